"""The user's own inputs, and the outputs recorded for them. Neither ever enters an export."""

from __future__ import annotations

import zipfile
from pathlib import Path
from typing import Any, Iterator, Sequence

import numpy as np

from k2sm.check.inputs.trials import Trial
from k2sm.errors import K2smError
from k2sm.export.keys import Keys
from k2sm.graph.frozen import Endpoint, Signature

_BATCH = 32


class UserSamples:
    def __init__(self, inputs: Any, expected: Any, signature: Signature, layer_names: Keys, state_count: int) -> None:
        self.path, self.endpoints = Path(inputs), signature.inputs

        def load(path: Any, side: str, ends: Sequence[Endpoint], names: Sequence[str]) -> list[np.ndarray]:
            return _load(Path(path), side, [(end.key, name) for end, name in zip(ends, names)], len(ends) - state_count)

        arrays = load(inputs, "input", signature.inputs, layer_names.inputs)
        self.arrays = [_fitted(self.path, array, endpoint) for array, endpoint in zip(arrays, signature.inputs)]
        self.recorded = load(expected, "output", signature.outputs, layer_names.outputs) if expected else []
        if len({array.shape[:1] for array in self.arrays + self.recorded}) > 1 or not len(self.arrays[0]):
            raise K2smError("The arrays are empty, or differ in their number of samples.", "", str(self.path))

    def batches(self) -> Iterator[tuple[Trial, list[np.ndarray]]]:
        """Split the samples into batches, each with its part of the recorded outputs."""
        count, fixed = len(self.arrays[0]), (self.endpoints[0].shape or [None])[0]
        for start in range(0, count, fixed or _BATCH):
            # A fixed batch is filled up from the start.
            rows = np.arange(start, start + fixed) % count if fixed else np.arange(start, min(start + _BATCH, count))
            states = self.endpoints[len(self.arrays) :]
            zeros = [np.zeros([len(rows), *(size or 1 for size in (end.shape or [])[1:])], end.dtype) for end in states]
            trial = Trial(self.path.name, [array[rows] for array in self.arrays] + zeros)
            yield trial, [array[rows] for array in self.recorded]


def encoded(array: np.ndarray) -> np.ndarray:
    return np.char.encode(array, "utf-8") if array.dtype.kind == "U" else array


def _load(path: Path, side: str, names: Sequence[Sequence[str]], required: int) -> list[np.ndarray]:
    """Read one array for each of the model's inputs or outputs, which `names` lists with their aliases.

    Those past `required` are recurrent state and may be left out.
    """
    try:
        loaded = np.load(path, allow_pickle=False)
        arrays = {"arr_0": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
    except (OSError, ValueError, EOFError, zipfile.BadZipFile) as error:
        raise K2smError(
            f"This cannot be read as a .npy or .npz file of plain arrays ({error}).",
            "Write it with numpy.save or numpy.savez.",
            str(path),
        ) from error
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


def _fitted(path: Path, array: np.ndarray, endpoint: Endpoint) -> np.ndarray:
    shape = endpoint.shape
    if shape is not None and array.ndim == len(shape) - 1 and shape[-1] == 1:
        array = array[..., None]  # as Keras's predict does
    fits = shape is None or (
        array.ndim == len(shape) and all(size in (None, given) for size, given in zip(shape[1:], array.shape[1:]))
    )
    if not fits or not array.ndim or (endpoint.dtype == "string") != (array.dtype.kind in "SU"):
        raise K2smError(
            f"The samples for '{endpoint.key}' are {array.dtype} {array.shape}, "
            f"and the model takes {endpoint.dtype} {shape}.",
            "The first dimension counts the samples.",
            str(path),
        )
    return encoded(array).astype(object if endpoint.dtype == "string" else endpoint.dtype)
