"""Read an HDF5 file without letting it reach any other file."""

from __future__ import annotations

from contextlib import ExitStack
from typing import Any

import h5py
import numpy as np

from k2sm.arrays import LazyArray, aligned_empty
from k2sm.errors import K2smError
from k2sm.source import limits

_SAVE_AGAIN = "Keras never writes such a file; save the model again with model.save()."


class Hdf5File:
    """An open file, whose arrays are listed at once and read on demand."""

    def __init__(self, file: Any, stored_bytes: int, files: ExitStack) -> None:
        try:
            self.root = files.enter_context(h5py.File(file, "r"))
            self.arrays = self._list_arrays()
        except (OSError, RuntimeError, KeyError, ValueError, TypeError) as error:
            raise _damaged(error) from error
        limits.require_plausible_size(sum(array.nbytes for array in self.arrays.values()), stored_bytes)

    def _list_arrays(self) -> dict[str, LazyArray]:
        links: list[tuple[bytes, int]] = []
        self.root.id.links.visit(lambda name, info: links.append((name, info.type)), info=True)
        if any(kind != h5py.h5l.TYPE_HARD for _, kind in links):
            raise K2smError("The file holds an HDF5 link, which could read another file.", _SAVE_AGAIN)
        arrays = {}
        for name, _ in links:
            if name.startswith(b"optimizer"):
                continue
            item = h5py.h5o.open(self.root.id, name)
            if isinstance(item, h5py.h5d.DatasetID):
                arrays[name.decode()] = self._lazy_array(name, item)
        return arrays

    def _lazy_array(self, name: bytes, dataset: Any) -> LazyArray:
        layout = dataset.get_create_plist()
        if layout.get_external_count() or layout.get_layout() == h5py.h5d.VIRTUAL:
            raise K2smError(
                f"The array '{name.decode()}' is external storage or a virtual dataset, which would read another file.",
                _SAVE_AGAIN,
            )
        shape, dtype = dataset.shape, dataset.dtype.newbyteorder("=")

        def read(rows: slice | None = None) -> np.ndarray:
            try:
                if rows is not None:
                    return self.root[name][rows].astype(dtype, copy=False)
                if dtype.kind not in "biuf":
                    return np.asarray(self.root[name][()])
                array = aligned_empty(shape, dtype)
                h5py.h5d.open(self.root.id, name).read(h5py.h5s.ALL, h5py.h5s.ALL, array)
                return array
            except OSError as error:
                raise _damaged(error) from error

        return LazyArray(name.decode(), shape, dtype, read, read)


def text(value: Any) -> str:
    """An attribute is bytes or str, depending on the h5py that wrote it and the one that reads it."""
    return value.decode() if isinstance(value, bytes) else str(value)


def name_list(group: Any, key: str) -> list[str]:
    """Read a list of names, which Keras splits into `key0`, `key1`... when it outgrows an attribute."""
    attributes = group.attrs
    keys = [key] if key in attributes else []
    while key not in keys and f"{key}{len(keys)}" in attributes:
        keys.append(f"{key}{len(keys)}")
    # h5py 2 cannot read the empty lists that h5py 3 writes.
    filled = [one for one in keys if attributes.get_id(one).shape not in (None, (0,))]
    return [text(name) for one in filled for name in attributes[one]]


def _damaged(error: Exception) -> K2smError:
    if "unable to lock" in str(error).lower() or "already open" in str(error):
        return K2smError("Another program is writing this file.", "Try again once it has finished.")
    state = "truncated" if "truncated" in str(error) else "damaged"
    return K2smError(f"This HDF5 file is {state} ({error}).", "Download or copy it again.")
