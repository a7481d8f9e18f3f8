"""Read an HDF5 file without letting it reach any other file, hang or crash this process, or obstruct a writer."""

from __future__ import annotations

import contextlib
import functools
import os
import shutil
import tempfile
import weakref
from typing import Any, Callable, Iterator

import h5py
import numpy as np

from k2sm.arrays import LazyArray, aligned_empty
from k2sm.errors import K2smError
from k2sm.source import limits
from k2sm.source.hdf5_survey import H5PY_ERRORS, survey, text
from k2sm.source.shared_file import SharedFile
from k2sm.stack import isolation

_CHUNK_BYTES = 2**20


class Hdf5File:
    """An open file, whose arrays are listed at once and read on demand. `file` is a path or a binary stream."""

    def __init__(self, file: Any, stored_bytes: int, files: contextlib.ExitStack) -> None:
        self.source = _shared(file, files)
        found = self._survey()
        self.lists: dict[str, dict[str, list[str]]] = found["lists"]  # `layer_names` and `weight_names`, by group
        with self._naming_damage():
            # Given a path, HDF5 would lock the file, and a writer truncates it before it meets that lock.
            self.root = h5py.File(self.source, "r")
            # Left open at exit, HDF5 would call into a Python that is gone.
            files.callback(weakref.finalize(self.source, _close, weakref.ref(self.root)))
            self.arrays = {
                name: self._lazy_array(name, tuple(shape), np.dtype(dtype))
                for name, (shape, dtype) in found["arrays"].items()
            }
        limits.require_plausible_size(sum(array.nbytes for array in self.arrays.values()), stored_bytes)

    def _survey(self) -> dict[str, Any]:
        """HDF5 trusts a file's structure, and damage there can make it spin or crash. So a child goes first."""
        source = self.source
        descriptor = source.place if isinstance(source.place, int) else None
        trial = functools.partial(survey, source.place if descriptor is None else 0, source.start, source.size)
        try:
            found = isolation.run_apart(trial, descriptor)
        except isolation.DidNotFinish:
            found = {"fault": "it makes the HDF5 library hang or crash"}
        source.require_unchanged()
        if "fault" in found:
            raise _damaged(found["fault"])
        if "refusal" in found:
            raise K2smError(*found["refusal"])
        return found

    @contextlib.contextmanager
    def _naming_damage(self) -> Iterator[None]:
        try:
            yield
        except (*H5PY_ERRORS, SystemError) as error:  # h5py 2 can bury an exception of the stream's in the last
            self.source.require_unchanged()
            if isinstance(error, OSError) and error.errno:  # the disk's fault
                raise
            raise _damaged(str(error)) from error

    def _lazy_array(self, name: str, shape: tuple[int, ...], dtype: np.dtype) -> LazyArray:
        is_bfloat16 = dtype.kind == "V" and dtype.itemsize == 2  # HDF5 has no such type, so Keras stores two bytes

        def read(rows: slice | None = None) -> np.ndarray:
            with self._naming_damage():
                if is_bfloat16:
                    halves = np.asarray(self.root[name][() if rows is None else rows]).view("<u2")
                    return np.asarray(halves.astype("u4") << np.uint32(16)).view("f4")
                if rows is not None:
                    return self.root[name][rows].astype(dtype, copy=False)
                if dtype.kind not in "biuf":
                    return np.asarray(self.root[name][()])
                array = aligned_empty(shape, dtype)
                h5py.h5d.open(self.root.id, name.encode()).read(h5py.h5s.ALL, h5py.h5s.ALL, array)
                return array

        return LazyArray(name, shape, np.dtype("f4") if is_bfloat16 else dtype, read, read)

    def layer_names(self) -> dict[str, str]:
        """The names that Keras 3 records for a model, under an empty path, and for its top-level layers."""
        owners = {"", *("/".join(path.split("/")[:2]) for path in self.arrays if path.startswith("layers/"))}
        with self._naming_damage():
            groups = {owner: self.root.get(f"{owner}/vars") for owner in owners}
            held = {owner: group.attrs for owner, group in groups.items() if isinstance(group, h5py.Group)}
            return {owner: text(attributes["name"]) for owner, attributes in held.items() if "name" in attributes}


def _shared(file: Any, files: contextlib.ExitStack) -> SharedFile:
    if isinstance(file, SharedFile):
        return file
    if not isinstance(file, (str, os.PathLike)):
        copy = files.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        file.seek(0)
        shutil.copyfileobj(file, copy, _CHUNK_BYTES)
        copy.flush()
        file = copy.fileno()
    return files.enter_context(SharedFile(file))


def _close(reference: Callable[[], Any]) -> None:
    root = reference()
    if root is not None:
        root.close()


def _damaged(fault: str) -> K2smError:
    state = "truncated" if "truncated" in fault else "damaged"
    return K2smError(
        f"This HDF5 file is {state} ({fault}).", "Download or copy it again, or wait if it is still being written."
    )
