"""Choose the batches that a model is checked on."""

from __future__ import annotations

import itertools
from dataclasses import dataclass, field
from typing import Any, Callable, Iterator, Sequence

import numpy as np
import tensorflow as tf

from k2sm.arrays import element_count
from k2sm.check.candidates.runner import RunError
from k2sm.check.comparison import is_continuous
from k2sm.check.inputs.samples import MAX_INPUT_ELEMENTS, InputSpec, Recipe, Sizes, generate
from k2sm.check.inputs.shapes import BATCH_BYTES, batch_size
from k2sm.check.inputs.sizes import SizeSearch
from k2sm.check.inputs.specs import probe_of
from k2sm.graph.frozen import Endpoint
from k2sm.graph.image_input import image_layout
from k2sm.graph.session import open_session

_LIGHT_BATCHES = (("unit", 5), ("normal", 16), ("pixel", 3), ("normal", 1))
_HEAVY_BATCHES = (("unit", 2), ("normal", 1), ("pixel", 1))
_HEAVY_INPUT, _HEAVY_WEIGHTS = 20_000, 2_000_000
_HUGE_SAMPLE = 2 * BATCH_BYTES  # past this, one sample is checked; below it, a batch of two is worth its memory
# What keras.applications does to RGB pixels, written apart from the export's decoder, which it checks.
_PREPROCESSING: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "none": lambda rgb: rgb,
    "0to1": lambda rgb: rgb / 255,
    "-1to1": lambda rgb: 2 * rgb / 255 - 1,
    "torch": lambda rgb: (rgb / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225],
    "caffe": lambda rgb: np.flip(rgb - [123.68, 116.779, 103.939], -1),
}

Run = Callable[[Sequence[np.ndarray]], "list[np.ndarray]"]


@dataclass
class Trial:
    """One batch, with what the reference gave for it."""

    label: str
    inputs: list[np.ndarray]
    expected: list[np.ndarray] = field(default_factory=list)
    recipe: Recipe | None = None  # for the synthetic batches that a replay record can repeat
    encoded: np.ndarray | None = None  # the same batch as image files, for the image signature
    rows: range | None = None  # which of the user's samples it holds; a fixed batch repeats them until it is full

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


def synthetic_trials(
    specs: Sequence[InputSpec], weight_count: int, seed: int, run: Run, like: Sequence[Sequence[int]] = ()
) -> TrialSet:
    """Make batches that `run` accepts.

    Pass `specs` as `input_specs` returned them: a copy has no graph to work out sizes and memory from.
    `like` is `UserSamples.shapes`; dynamic dimensions then take those sizes, in every second batch.
    """
    trials, search = TrialSet(), SizeSearch(specs, probe_of(specs))
    given = [search.sizes_of(like)] if like else []
    accepted: dict[bool, list[Sizes]] = {False: [], True: []}

    def candidates(distribution: str, most: int, number: int) -> Iterator[Trial]:
        is_second, tried = number % 2 == 1, []
        known = accepted[is_second] + ([] if is_second else given)
        for sizes in itertools.chain(known, search.proposals(is_second), accepted[not is_second], given):
            if search.shapes(sizes) not in tried:
                tried.append(search.shapes(sizes))
                recipe = Recipe(distribution, _batch(search, sizes, most), sizes, [seed, number])
                yield Trial(distribution, generate(specs, recipe), recipe=recipe)

    def attempt(distribution: str, most: int, number: int) -> Recipe | None:
        trial = trials.attempt(candidates(distribution, most, number), run)
        if trial and trial.recipe:
            accepted[number % 2 == 1] = [trial.recipe.sizes]
        return trial.recipe if trial else None

    # A model may take only long inputs, such as one that crops thousands of steps.
    tried = [[32], *given, next(search.proposals(False))]
    elements = max(sum(map(element_count, search.shapes(sizes))) for sizes in tried)
    is_heavy = elements > _HEAVY_INPUT or weight_count > _HEAVY_WEIGHTS
    for number, (distribution, most) in enumerate(_HEAVY_BATCHES if is_heavy else _LIGHT_BATCHES):
        recipe = attempt(distribution, most, number)
        # Values of both signs show more than those of the first batch, so a huge model stops after them.
        if recipe and number and search.sample_bytes(recipe.sizes) > _HUGE_SAMPLE:
            return trials
    recipes = [trial.recipe for trial in trials.usable if trial.recipe]
    if len({recipe.batch for recipe in recipes}) < 2 or len({recipe.seed[1] % 2 for recipe in recipes}) < 2:
        # What was set aside must not leave one batch size, or one size of a dynamic dimension.
        last = recipes[-1] if recipes else Recipe("unit", 2, [], [seed, 0])
        attempt(last.distribution, 2 if last.batch == 1 else 1, last.seed[1] + 5)
    return trials


def _batch(search: SizeSearch, sizes: Sizes, most: int) -> int:
    needed = search.sample_bytes(sizes)
    wanted = 1 if needed > _HUGE_SAMPLE else max(batch_size(needed, most), min(most, 2))
    return max(1, min(wanted, MAX_INPUT_ELEMENTS // max(sum(map(element_count, search.shapes(sizes))), 1)))


def image_trial(image: Endpoint, scaling: str, seed: int, resizing: str | None = None) -> Trial:
    """PNG files that decode to known pixels: of the model's own size, or of twice that to show a `resizing`."""
    (height, width, channels), is_channels_first = image_layout(image)
    size = [2 * height, 2 * width, channels] if resizing else [height, width, channels]
    batch = (image.shape or [None])[0] or 2
    pixels = np.random.RandomState(seed).randint(0, 256, [batch, *size]).astype(np.uint8)
    with tf.Graph().as_default() as graph:
        files = [tf.image.encode_png(one) for one in pixels]
    with open_session(graph) as session:
        encoded = np.array(session.run(files), object)
    if resizing:
        blocks = pixels.reshape(batch, height, 2, width, 2, channels)
        pixels = blocks[:, :, 1, :, 1] if resizing == "nearest" else blocks.mean((2, 4))
    values = _PREPROCESSING[scaling](pixels.astype(np.float64)).astype(image.dtype)
    return Trial("PNG images", [values.transpose(0, 3, 1, 2) if is_channels_first else values], encoded=encoded)
