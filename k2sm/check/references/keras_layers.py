"""Compare a real Keras with k2sm's build layer by layer, and find what may be excused."""

from __future__ import annotations

import functools
from dataclasses import dataclass, field
from typing import Mapping, Sequence

import numpy as np

from k2sm.check.comparison import Difference, Tolerance, compare, has_nan, in_type_of
from k2sm.check.randomness import drawing_nodes
from k2sm.check.references.native import NativeKeras
from k2sm.check.references.traced import TracedReference
from k2sm.check.tolerance import Gauge, weigh

_DRAWS = 8  # a small dropout layer often draws the same twice


@dataclass
class LayerComparison:
    rows: list[tuple[str, Difference]] = field(default_factory=list)  # in the model's order, without excused layers
    replaced: dict[str, list[np.ndarray]] = field(default_factory=dict)  # k2sm's values, which Keras went on from
    departed: list[str] = field(default_factory=list)

    @property
    def first_diverging(self) -> int | None:
        return next((index for index, (_, difference) in enumerate(self.rows) if difference.failed), None)


class KerasLayers:
    """Keras goes on from k2sm's value wherever a difference could be excused, so that it cannot spread.

    Such a layer is still compared, and counts as excused only if it does differ.
    """

    def __init__(self, keras: NativeKeras, build: TracedReference, departures: Mapping[str, Sequence[str]]) -> None:
        self.keras, self.build, self.departures = keras, build, departures
        self.layers = [layer for layer in build.trace.layers if layer.tensors]
        drawing = drawing_nodes(build.runner.graph)
        self.random = {one.layer for one in self.layers if any(name.startswith(f"{one.scope}/") for name in drawing)}
        # Keras 3's predict retraces for a second length, and TimeDistributed then takes the batch size for it.
        # Replacing a layer has Keras call the model plainly instead. Such a layer must still agree.
        steps = {one.layer for one in self.layers if one.class_name == "TimeDistributed"}
        self.excusable = {*departures, *self.random}
        self._to_replace = self.excusable | steps
        self._replaceable: list[str] | None = None if self._to_replace else []  # those that Keras has alike
        self._seen_drawing: set[str] = set()

    def compare(self, inputs: Sequence[np.ndarray], precision: str) -> LayerComparison:
        tolerance, result = Tolerance(precision=precision), LayerComparison()
        places = [(layer.layer, tensor.name) for layer in self.layers for tensor in layer.tensors]
        values = self.build.fetch(inputs, [tensor for _, tensor in places])
        ours: dict[str, list[np.ndarray]] = {}
        for (path, _), value in zip(places, values):
            ours.setdefault(path, []).append(value)
        if self._replaceable is None:
            counts = {path: len(arrays) for path, arrays in self.keras.layer_outputs(inputs).items()}
            self._replaceable = [
                path for path in ours if path in self._to_replace and counts.get(path) == len(ours[path])
            ]
        result.replaced = {path: ours[path] for path in self._replaceable}
        theirs = self.keras.layer_outputs(inputs, result.replaced)
        pairs = [
            (path, tensor, _nearest(value, theirs[path], tolerance), value)
            for (path, tensor), value in zip(places, values)
            if theirs.get(path) and not has_nan(value)
        ]
        if precision != "float32":  # half precision overflows where float32 does not
            pairs = [pair for pair in pairs if pair[2].dtype.kind != "f" or np.isfinite(pair[2]).all()]
        gauge = Gauge(functools.partial(self.build.fetch, inputs, [pair[1] for pair in pairs]))
        differences = weigh([pair[2] for pair in pairs], [pair[3] for pair in pairs], tolerance, gauge)
        for (path, *_), difference in zip(pairs, differences):
            if not difference.passed and path in self.random and self._draws(path, inputs, theirs, result):
                continue
            if not difference.passed and path in self.departures:
                result.departed.append(path)
            else:
                result.rows.append((path, difference))
        return result

    def _draws(
        self, path: str, inputs: Sequence[np.ndarray], first: Mapping[str, list[np.ndarray]], result: LayerComparison
    ) -> bool:
        """Whether Keras too is random in this layer. If only k2sm is, it has misread the file."""
        for _ in range(_DRAWS):
            if path in self._seen_drawing:
                break
            again = self.keras.layer_outputs(inputs, result.replaced)
            self._seen_drawing.update(
                one for one in self.random & set(first) if not all(map(np.array_equal, first[one], again[one]))
            )
        return path in self._seen_drawing


def _nearest(ours: np.ndarray, theirs: Sequence[np.ndarray], tolerance: Tolerance) -> np.ndarray:
    """A shared layer's calls may be listed in another order. A wrong pairing of them shows in the next layer."""
    arrays = [in_type_of(ours, one) for one in theirs]
    return arrays[0] if len(arrays) == 1 else min(arrays, key=lambda one: compare(one, ours, tolerance).error)
