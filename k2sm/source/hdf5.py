"""Read an HDF5 file without letting it reach any other file, hang or crash this process, or obstruct a writer."""

from __future__ import annotations

import contextlib
import functools
import os
import re
import shutil
import tempfile
import weakref
from typing import Any, Callable, Iterator

import h5py
import numpy as np

from k2sm.arrays import LazyArray, aligned_empty
from k2sm.errors import K2smError
from k2sm.source import limits
from k2sm.source.shared_file import SharedFile
from k2sm.stack import isolation

_SAVE_AGAIN = "Keras never writes such a file; save the model again with model.save()."
_H5PY_ERRORS = (OSError, RuntimeError, KeyError, ValueError, TypeError, OverflowError)
_KERAS_ATTRIBUTE = re.compile(rb"name|model_config|keras_version|backend|(layer|weight)_names\d*")
_CHUNK_BYTES = 2**20
_SLOWEST_BYTES_PER_SECOND = 2**22  # at which HDF5 and h5py work through one structure


class Hdf5File:
    """An open file, whose arrays are listed at once and read on demand. `file` is a path or a binary stream."""

    def __init__(self, file: Any, stored_bytes: int, files: contextlib.ExitStack) -> None:
        self._source = _shared(file, files)
        self._require_sound()
        with self._naming_damage():
            # Given a path, HDF5 would lock the file, and a writer truncates it before it meets that lock.
            self.root = h5py.File(self._source, "r")
            # Left open at exit, HDF5 would call into a Python that is gone.
            files.callback(weakref.finalize(self._source, _close, weakref.ref(self.root)))
            self.arrays = {
                name.decode(): self._lazy_array(name, item)
                for name, item in _objects(self.root)
                if isinstance(item, h5py.h5d.DatasetID)
            }
        limits.require_plausible_size(sum(array.nbytes for array in self.arrays.values()), stored_bytes)

    def _require_sound(self) -> None:
        """HDF5 trusts a file's structure, and damage there can make it spin or crash. So a child goes first."""
        source = self._source
        descriptor = source.place if isinstance(source.place, int) else None
        trial = functools.partial(_first_fault, source.place if descriptor is None else 0, source.start, source.size)
        try:
            fault = isolation.run_apart(trial, descriptor)
        except isolation.DidNotFinish:
            fault = "it makes the HDF5 library hang or crash"
        source.require_unchanged()
        if fault:
            raise _damaged(fault)

    @contextlib.contextmanager
    def _naming_damage(self) -> Iterator[None]:
        try:
            yield
        except (*_H5PY_ERRORS, SystemError) as error:  # h5py 2 can bury an exception of the stream's in the last
            self._source.require_unchanged()
            if isinstance(error, OSError) and error.errno:  # the disk's fault
                raise
            raise _damaged(str(error)) from error

    def _lazy_array(self, name: bytes, dataset: Any) -> LazyArray:
        if _is_elsewhere(dataset.get_create_plist()):
            raise K2smError(
                f"The array '{name.decode()}' is external storage or a virtual dataset, which would read another file.",
                _SAVE_AGAIN,
            )
        shape, dtype = dataset.shape, dataset.dtype.newbyteorder("=")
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
                h5py.h5d.open(self.root.id, name).read(h5py.h5s.ALL, h5py.h5s.ALL, array)
                return array

        return LazyArray(name.decode(), shape, np.dtype("f4") if is_bfloat16 else dtype, read, read)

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


def _objects(root: Any) -> Iterator[tuple[bytes, Any]]:
    """Open each group and array, but for the optimiser's, which no export needs."""
    links: list[tuple[bytes, int]] = []

    def note(name: bytes, info: Any) -> bool:
        links.append((name, info.type))
        return name.count(b"/") > limits.GROUP_DEPTH  # true ends the visit

    root.id.links.visit(note, info=True)
    limits.require_within(links[-1][0].count(b"/") if links else 0, limits.GROUP_DEPTH, "groups inside each other")
    if any(kind != h5py.h5l.TYPE_HARD for _, kind in links):
        raise K2smError("The file holds an HDF5 link, which could read another file.", _SAVE_AGAIN)
    # Where the layers lie at the top, they may have any name.
    has_layers_on_top = "layer_names" in root.attrs or "layer_names0" in root.attrs
    for name, _ in links:
        if has_layers_on_top or name.partition(b"/")[0] not in (b"optimizer", b"optimizer_weights"):
            yield name, h5py.h5o.open(root.id, name)


class _WatchedFile(SharedFile):
    """Reaching a new part of the file is progress, so no file is too large."""

    def __init__(self, advance: isolation.Advance, *where: Any) -> None:
        super().__init__(*where)
        self._advance = advance
        self._seen: set[int] = set()
        self._largest_read = 0

    def advance(self) -> None:
        self._advance(self._largest_read / _SLOWEST_BYTES_PER_SECOND)

    def readinto(self, buffer: Any) -> int:
        if self.tell() not in self._seen:
            self._seen.add(self.tell())
            self._largest_read = max(self._largest_read, len(buffer))
            self.advance()
        return super().readinto(buffer)


def _first_fault(place: Any, start: int, size: int, advance: isolation.Advance) -> str | None:
    """Follow every structure that reading the model will follow, and return what HDF5 objects to."""
    try:
        file = _WatchedFile(advance, place, start, size)
        root = h5py.File(file, "r")
        _read_attributes(root)
        for name, item in _objects(root):
            file.advance()
            if isinstance(item, h5py.h5g.GroupID):
                _read_attributes(h5py.Group(item))
            elif isinstance(item, h5py.h5d.DatasetID):
                _read_structure(root, name, item)
    except K2smError:  # the parent meets it too
        return None
    except (*_H5PY_ERRORS, SystemError, MemoryError) as error:
        return str(error)[:300] or type(error).__name__
    return None


def _read_attributes(group: Any) -> None:
    names: list[bytes] = []
    h5py.h5a.iterate(group.id, names.append)
    for name in filter(_KERAS_ATTRIBUTE.fullmatch, names):
        if _is_filled(group.attrs, name):
            value = group.attrs[name]
            for one in value if isinstance(value, np.ndarray) and value.ndim else []:
                text(one).encode()


def _read_structure(root: Any, name: bytes, dataset: Any) -> None:
    layout = dataset.get_create_plist()
    if not _is_elsewhere(layout):
        dataset.get_storage_size()  # walks the index of chunks
        if dataset.dtype.hasobject:  # strings lie in a heap
            root[name][()]


def _is_elsewhere(layout: Any) -> bool:
    return bool(layout.get_external_count()) or layout.get_layout() == h5py.h5d.VIRTUAL


def _is_filled(attributes: Any, name: str | bytes) -> bool:
    """h5py 2 cannot read the empty lists that h5py 3 writes."""
    return attributes.get_id(name).shape not in (None, (0,))


def text(value: Any) -> str:
    """An attribute is bytes or str, depending on the h5py that wrote it and the one that reads it."""
    return value.decode() if isinstance(value, bytes) else str(value)


def name_list(group: Any, key: str) -> list[str]:
    """Read a list of names, which Keras splits into `key0`, `key1`... when it outgrows an attribute."""
    attributes = group.attrs
    keys = [key] if key in attributes else []
    while key not in keys and f"{key}{len(keys)}" in attributes:
        keys.append(f"{key}{len(keys)}")
    return [text(name) for one in keys if _is_filled(attributes, one) for name in attributes[one]]


def _damaged(fault: str) -> K2smError:
    state = "truncated" if "truncated" in fault else "damaged"
    return K2smError(
        f"This HDF5 file is {state} ({fault}).", "Download or copy it again, or wait if it is still being written."
    )
