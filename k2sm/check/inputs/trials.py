"""Choose the batches that a model is checked on."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Callable, Iterator, Sequence

import numpy as np
import tensorflow as tf

from k2sm.arrays import element_count
from k2sm.check.candidates.runner import RunError
from k2sm.check.comparison import is_continuous
from k2sm.check.inputs.samples import InputSpec, Recipe, generate, shape_for
from k2sm.graph.frozen import Endpoint
from k2sm.graph.image_input import image_layout, scaled
from k2sm.graph.session import open_session

_LIGHT_BATCHES = (("unit", 5), ("normal", 16), ("pixel", 3), ("normal", 1))
_HEAVY_BATCHES = (("unit", 2), ("normal", 1), ("pixel", 1))
_HEAVY_INPUT, _HEAVY_WEIGHTS = 20_000, 2_000_000
# Odd sizes show wrong padding; a U-Net needs multiples of a power of two; deep CNNs need large ones.
_IMAGE_SIZES = ((21, 35), (32, 64), (96, 128), (256, 384), (4, 8))
_SEQUENCE_SIZES = ((11, 18), (32, 64), (3, 5), (256, 512), (1, 2), (4096, 8192))

Run = Callable[[Sequence[np.ndarray]], "list[np.ndarray]"]


@dataclass
class Trial:
    """One batch, with what the reference gave for it."""

    label: str
    inputs: list[np.ndarray]
    expected: list[np.ndarray] = field(default_factory=list)
    recipe: Recipe | None = None  # for the synthetic batches that a replay record can repeat
    encoded: np.ndarray | None = None  # the same batch as image files, for the image signature

    def summary(self) -> dict[str, Any]:
        return {"inputs": self.label, "shapes": [list(array.shape) for array in self.inputs]}


@dataclass
class TrialSet:
    usable: list[Trial] = field(default_factory=list)
    set_aside: list[str] = field(default_factory=list)

    def attempt(self, candidates: Iterator[Trial], run: Run) -> Trial | None:
        """Keep the first candidate that the reference can run, unless it gives NaN."""
        reason = None
        for trial in candidates:
            try:
                trial.expected = run(trial.inputs)
            except RunError as error:
                reason = reason or f"{trial.label}: the model refuses them ({error})"
                continue
            if any(is_continuous(array) and np.isnan(array).any() for array in trial.expected):
                reason = f"{trial.label}: the model itself gives NaN"
                break
            if all(array.size for array in trial.expected):
                self.usable.append(trial)
                return trial
            reason = reason or f"{trial.label}: the model gives an empty result"
        if reason and reason not in self.set_aside:
            self.set_aside.append(reason)
        return None


def synthetic_trials(specs: Sequence[InputSpec], weight_count: int, seed: int, run: Run) -> TrialSet:
    trials = TrialSet()
    is_image = any(len(spec.shape) > 3 and None in spec.shape[1:] for spec in specs)
    is_dynamic = any(None in spec.shape[1:] for spec in specs)
    ladder = list(_IMAGE_SIZES if is_image else _SEQUENCE_SIZES)[: None if is_dynamic else 1]
    sample_size = sum(element_count(shape_for(spec, Recipe("", 1, [32], []))) for spec in specs)
    is_heavy = sample_size > _HEAVY_INPUT or weight_count > _HEAVY_WEIGHTS

    def candidates(distribution: str, batch: int, number: int) -> Iterator[Trial]:
        for pair in list(ladder):
            first, second = pair[::-1] if number % 2 else pair
            tried = []
            for sizes in ([first, second], [first]):
                recipe = Recipe(distribution, batch, sizes, [seed, number])
                shapes = [shape_for(spec, recipe) for spec in specs]
                if shapes not in tried:
                    tried.append(shapes)
                    ladder.insert(0, ladder.pop(ladder.index(pair)))  # the next batch starts where this one ends
                    yield Trial(distribution, generate(specs, recipe), recipe=recipe)

    plan = _HEAVY_BATCHES if is_heavy else _LIGHT_BATCHES
    preferred = list(ladder)
    for number, (distribution, batch) in enumerate(plan):
        if trials.attempt(candidates(distribution, batch, number), run) is None:
            ladder[:] = preferred
        preferred = list(ladder)
    recipes = [trial.recipe for trial in trials.usable if trial.recipe]
    if len({recipe.batch for recipe in recipes}) < 2 or len({recipe.seed[1] % 2 for recipe in recipes}) < 2:
        # What was set aside must not leave one batch size, or one size of a dynamic dimension.
        last = recipes[-1] if recipes else Recipe("unit", 2, [], [seed, 0])
        trials.attempt(candidates(last.distribution, 1 + (last.batch == 1), last.seed[1] + 5), run)
    return trials


def image_trial(image: Endpoint, scaling: str, seed: int) -> Trial:
    """PNG files of the model's own size, which decode to known pixels."""
    size, is_channels_first = image_layout(image)
    batch = (image.shape or [None])[0] or 2
    pixels = np.random.RandomState(seed).randint(0, 256, [batch, *size]).astype(np.uint8)
    with tf.Graph().as_default() as graph:
        files = [tf.image.encode_png(one) for one in pixels]
    with open_session(graph) as session:
        encoded = np.array(session.run(files), object)
    values = scaled(pixels.astype(np.float32), scaling).astype(image.dtype)
    return Trial("PNG images", [values.transpose(0, 3, 1, 2) if is_channels_first else values], encoded=encoded)
