"""The user's own inputs, and the outputs recorded for them. Neither ever enters an export."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Iterator, Sequence

import numpy as np

from k2sm.check.inputs.samples import InputSpec
from k2sm.check.inputs.shapes import batch_size, guessed_bytes
from k2sm.check.inputs.specs import probe_of
from k2sm.check.inputs.stored import StoredArray, stored_arrays
from k2sm.check.inputs.trials import Trial
from k2sm.errors import K2smError
from k2sm.export.keys import Keys
from k2sm.graph.frozen import Endpoint, Signature

_LARGEST_BATCH = 32


class UserSamples:
    """`shapes` holds the shape of one sample for each input. No more than a batch is ever read."""

    def __init__(self, inputs: Any, expected: Any, signature: Signature, layer_names: Keys, state_count: int) -> None:
        self.path, self.endpoints = Path(inputs), signature.inputs

        def load(path: Any, side: str, ends: Sequence[Endpoint], names: Sequence[str]) -> list[StoredArray]:
            return _load(Path(path), side, [(end.key, name) for end, name in zip(ends, names)], len(ends) - state_count)

        self.arrays = load(inputs, "input", signature.inputs, layer_names.inputs)
        self.shapes = [_sample_shape(array, endpoint) for array, endpoint in zip(self.arrays, signature.inputs)]
        self.recorded = load(expected, "output", signature.outputs, layer_names.outputs) if expected else []
        if len({array.shape[:1] for array in self.arrays + self.recorded}) > 1 or not self.arrays[0].shape[0]:
            raise K2smError("The arrays are empty, or differ in their number of samples.", "", str(self.path))

    def batches(self, specs: Sequence[InputSpec] = ()) -> Iterator[tuple[Trial, list[np.ndarray]]]:
        """Split the samples into batches, each with its part of the recorded outputs.

        With `specs` from `input_specs`, the graph's activations set the size of a batch; without, a guess at them.
        """
        states = self.endpoints[len(self.arrays) :]
        state_shapes = [[size or 1 for size in (end.shape or [])[1:]] for end in states]
        probe = probe_of(specs)
        needed = probe.fit(self.shapes + state_shapes).sample_bytes if probe else 0
        size = self._fixed_batch() or batch_size(needed or guessed_bytes(self.shapes), _LARGEST_BATCH)
        for number, parts in enumerate(zip(*(array.batches(size) for array in self.arrays + self.recorded))):
            count = len(parts[0])
            inputs = [_typed(*each) for each in zip(parts, self.shapes, self.endpoints)]
            inputs += [np.zeros([count, *shape], end.dtype) for shape, end in zip(state_shapes, states)]
            yield self._batch(inputs, parts[len(self.arrays) :], range(number * size, number * size + count))

    def singly(self, trial: Trial, recorded: Sequence[np.ndarray]) -> Iterator[tuple[Trial, list[np.ndarray]]]:
        """Split one of `batches` into a batch for each sample, so that a bad sample does not hide the others."""
        for index, row in enumerate(trial.rows or []):
            part = slice(index, index + 1)
            yield self._batch([one[part] for one in trial.inputs], [one[part] for one in recorded], range(row, row + 1))

    def _fixed_batch(self) -> int | None:
        return (self.endpoints[0].shape or [None])[0]

    def _batch(
        self, inputs: Sequence[np.ndarray], recorded: Sequence[np.ndarray], rows: range
    ) -> tuple[Trial, list[np.ndarray]]:
        repeated = np.arange(self._fixed_batch() or len(rows)) % len(rows)
        return Trial(self.path.name, [one[repeated] for one in inputs], rows=rows), [one[repeated] for one in recorded]


def encoded(array: np.ndarray) -> np.ndarray:
    return np.char.encode(array, "utf-8") if array.dtype.kind == "U" else array


def _load(path: Path, side: str, names: Sequence[Sequence[str]], required: int) -> list[StoredArray]:
    """Find one array for each of the model's inputs or outputs, which `names` lists with their aliases.

    Those past `required` are recurrent state and may be left out.
    """
    arrays = stored_arrays(path)
    count = len(arrays)
    if required <= count <= len(names):
        spellings = [[aliases[index % len(aliases)] for aliases in names[:count]] for index in range(2)]
        spellings += [[f"{prefix}_{index}" for index in range(count)] for prefix in (side, "arr")]
        for keys in [*spellings, list(arrays)[:1]]:
            if set(keys) == set(arrays):
                return [arrays[key] for key in keys]
    raise K2smError(
        f"The file holds the arrays {', '.join(arrays)}, which do not match the model's {side}s.",
        f"Name them {', '.join(aliases[0] for aliases in names[:required])}, or {side}_0, {side}_1 and so on.",
        str(path),
    )


def _sample_shape(array: StoredArray, endpoint: Endpoint) -> list[int]:
    shape, given = endpoint.shape, list(array.shape)
    if shape and len(given) == len(shape) - 1 and shape[-1] == 1:
        given.append(1)  # as Keras's predict does
    fits = shape is None or (len(given) == len(shape) and all(a in (None, b) for a, b in zip(shape[1:], given[1:])))
    if not fits or not array.shape or array.dtype.kind not in ("SU" if endpoint.dtype == "string" else "biufc"):
        raise K2smError(
            f"The samples for '{endpoint.key}' are {array.dtype} {array.shape}, "
            f"and the model takes {endpoint.dtype} {shape}.",
            "The first dimension counts the samples.",
            str(array.path),
        )
    return given[1:]


def _typed(rows: np.ndarray, shape: Sequence[int], endpoint: Endpoint) -> np.ndarray:
    return encoded(rows).astype(object if endpoint.dtype == "string" else endpoint.dtype).reshape(len(rows), *shape)
