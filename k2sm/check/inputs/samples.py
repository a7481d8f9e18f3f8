"""Seeded inputs that are valid for a model and exercise it.

Stored replay records hold only the recipe, so what `generate` returns for one must never change.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, List, Sequence, Union

import numpy as np

from k2sm.arrays import element_count
from k2sm.errors import K2smError

MAX_INPUT_ELEMENTS = 2**27
_INTEGER_LIMITS = {"unit": 2, "normal": 10, "pixel": 256}
_UNKNOWN_WORDS = ["k2sm", "zebra", "42"]

Sizes = Union[List[int], List[List[int]]]


@dataclass
class InputSpec:
    name: str
    dtype: str
    shape: list[int | None]
    vocabulary_size: int | None = None  # for token ids
    words: list[Any] = field(default_factory=list)  # the keys of a lookup table
    is_sentence: bool = False
    is_masked: bool = False  # steps of zeros are padding
    is_state: bool = False


@dataclass
class Recipe:
    """How to make one batch. The n-th dynamic dimension of an input takes the n-th of `sizes`, in a cycle.

    Where inputs need different sizes, `sizes` holds one such list for each input.
    """

    distribution: str
    batch: int
    sizes: Sizes
    seed: list[int]


def shape_for(spec: InputSpec, recipe: Recipe, index: int = 0) -> list[int]:
    """`index` is the input's place among the model's inputs."""
    sizes: Any = recipe.sizes[index] if recipe.sizes and isinstance(recipe.sizes[0], list) else recipe.sizes
    shape, dynamic = [], 0
    for axis, size in enumerate(spec.shape):
        if size is None and axis:
            size, dynamic = sizes[dynamic % len(sizes)], dynamic + 1
        shape.append(recipe.batch if size is None else size)
    return shape


def generate(specs: Sequence[InputSpec], recipe: Recipe) -> list[np.ndarray]:
    shapes = [shape_for(spec, recipe, index) for index, spec in enumerate(specs)]
    if sum(map(element_count, shapes)) > MAX_INPUT_ELEMENTS:
        raise K2smError(
            f"A batch of this model's inputs has more than {MAX_INPUT_ELEMENTS:,} values, the limit for samples.",
            "Convert with a smaller --input-shape, or with --no-verify.",
        )
    # NumPy keeps RandomState's streams the same in every release.
    random = np.random.RandomState(recipe.seed)
    return [_values(spec, shape, recipe.distribution, random) for spec, shape in zip(specs, shapes)]


def _values(spec: InputSpec, shape: list[int], distribution: str, random: Any) -> np.ndarray:
    if spec.dtype == "string":
        return _text(spec, shape, random)
    if spec.dtype == "bool":
        values = random.uniform(size=shape) < 0.75
        values[..., :1] = True  # a mask of nothing but padding is seldom valid
    elif spec.words:
        values = np.array([*spec.words, 0, max(spec.words) + 1])[
            random.randint(0, len(spec.words) + 2, shape, np.int64)
        ]
    elif spec.vocabulary_size:
        top = min(spec.vocabulary_size, _exact_integers(spec.dtype))
        values = random.randint(0, top, shape, np.int64)
        values.flat[0] = top - 1
        values = _padded(values, distribution, random)
    elif np.dtype(spec.dtype).kind in "iu":
        values = random.randint(0, min(_INTEGER_LIMITS[distribution], _exact_integers(spec.dtype)), shape, np.int64)
    elif spec.is_state:
        values = random.uniform(-1, 1, shape) * (distribution != "unit")
    else:
        values = random.standard_normal(shape) if distribution == "normal" else random.uniform(size=shape)
        values = np.floor(values * 256) if distribution == "pixel" else values
        values = _padded(values, distribution, random) if spec.is_masked and len(shape) > 2 else values
    return np.asarray(values).astype(spec.dtype)


def _exact_integers(dtype: str) -> int:
    return 2 ** (np.finfo(dtype).nmant + 1) if np.dtype(dtype).kind == "f" else int(np.iinfo(dtype).max)


def _padded(values: np.ndarray, distribution: str, random: Any) -> np.ndarray:
    """Zero some steps of every second sample: at the start for one distribution, at the end for the others."""
    if values.ndim > 1 and values.shape[1] > 1:
        for sample in values[1::2]:
            count = random.randint(1, len(sample), dtype=np.int64)
            sample[slice(count) if distribution == "normal" else slice(-count, None)] = 0
    return values


def _text(spec: InputSpec, shape: list[int], random: Any) -> np.ndarray:
    words = spec.words + _UNKNOWN_WORDS
    texts = []
    for _ in range(element_count(shape)):
        count = random.randint(1, 9, dtype=np.int64) if spec.is_sentence else 1
        texts.append(" ".join(words[index] for index in random.randint(0, len(words), count, np.int64)))
    return np.array([text.encode(errors="surrogateescape") for text in texts], object).reshape(shape)
