"""Follow every structure of an HDF5 file that reading its model will follow. This runs in a child process."""

from __future__ import annotations

import io
import re
from typing import Any, Iterator

import h5py
import numpy as np

from k2sm.errors import K2smError
from k2sm.source import limits
from k2sm.source.shared_file import SharedFile
from k2sm.stack import isolation

H5PY_ERRORS = (OSError, RuntimeError, KeyError, ValueError, TypeError, OverflowError)
_SAVE_AGAIN = "Keras never writes such a file; save the model again with model.save()."
_KERAS_ATTRIBUTE = re.compile(rb"name|model_config|keras_version|backend|(layer|weight)_names\d*")
_OPTIMIZER = (b"optimizer", b"optimizer_weights")
_SLOWEST_BYTES_PER_SECOND = 2**22  # at which HDF5 and h5py work through one structure


def survey(place: Any, start: int, size: int, advance: isolation.Advance) -> dict[str, Any]:
    """Return the `arrays` and each group's `lists` of names, or else a `refusal`, or the `fault` that HDF5 found."""
    arrays, lists = {}, {}
    try:
        file = _WatchedFile(advance, place, start, size)
        root = h5py.File(io.BufferedReader(file), "r")  # HDF5 asks for a few bytes at a time
        lists[""] = _name_lists(root.id)
        # No export needs the optimiser's arrays. But where the layers lie at the top, they may have any name.
        skipped = () if "layer_names" in lists[""] else _OPTIMIZER
        for path, item in _objects(root.id):
            file.advance()
            if path.partition(b"/")[0] in skipped:
                continue
            if isinstance(item, h5py.h5g.GroupID):
                lists[path.decode(errors="surrogateescape")] = _name_lists(item)
            elif isinstance(item, h5py.h5d.DatasetID):
                arrays[path.decode()] = _shape_and_type(path.decode(), item)
    except K2smError as error:
        return {"refusal": [error.cause, error.remedy]}
    except (*H5PY_ERRORS, SystemError, MemoryError) as error:
        return {"fault": str(error)[:300] or type(error).__name__}
    advance(size / _SLOWEST_BYTES_PER_SECOND)  # to send the answer
    return {"arrays": arrays, "lists": lists}


def text(value: Any) -> str:
    """An attribute is bytes or str, depending on the h5py that wrote it and the one that reads it."""
    return value.decode() if isinstance(value, bytes) else str(value)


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
        if self._position not in self._seen:
            self._seen.add(self._position)
            self._largest_read = max(self._largest_read, len(buffer))
            self.advance()
        return super().readinto(buffer)


def _objects(root: Any) -> Iterator[tuple[bytes, Any]]:
    """Open each group and array, depth first and by name. A group that has several names is entered once."""
    entered, pending = {h5py.h5o.get_info(root).addr}, _links(root, b"")
    while pending:
        group, name, path, address = pending.pop()
        limits.require_within(path.count(b"/"), limits.GROUP_DEPTH, "groups inside each other")
        item = h5py.h5o.open(group, name)
        if isinstance(item, h5py.h5g.GroupID) and address not in entered:
            entered.add(address)
            pending += _links(item, path + b"/")
        yield path, item


def _links(group: Any, prefix: bytes) -> list[tuple[Any, bytes, bytes, int]]:
    links: list[tuple[bytes, int, int]] = []
    group.links.iterate(lambda name, info: links.append((name, info.type, info.u)), info=True)
    if any(kind != h5py.h5l.TYPE_HARD for _, kind, _ in links):
        raise K2smError("The file holds an HDF5 link, which could read another file.", _SAVE_AGAIN)
    if any(b"/" in name for name, _, _ in links):  # opening it would follow links that have not been looked at
        raise ValueError("the name of a link is a path")
    return [(group, name, prefix + name, address) for name, _, address in sorted(links, reverse=True)]


def _name_lists(group: Any) -> dict[str, list[str]]:
    """Read Keras's attributes. It splits a list into `key0`, `key1`... when that outgrows one attribute."""
    keys: list[bytes] = []
    h5py.h5a.iterate(group, keys.append)
    parts = {key.decode(): _names(group, key) for key in filter(_KERAS_ATTRIBUTE.fullmatch, keys)}
    lists: dict[str, list[str]] = {}
    for key in ("layer_names", "weight_names"):
        number = 0
        while key not in parts and f"{key}{number}" in parts:
            lists.setdefault(key, []).extend(parts[f"{key}{number}"])
            number += 1
        if key in parts:
            lists[key] = parts[key]
    return lists


def _names(group: Any, key: bytes) -> list[str]:
    if h5py.h5a.open(group, key).shape in (None, (0,)):  # h5py 2 cannot read the empty lists that h5py 3 writes
        return []
    value = h5py.Group(group).attrs[key]
    if not isinstance(value, np.ndarray) or not value.ndim:
        return []
    return [text(one).encode().decode() for one in value]  # h5py 3 lets bytes through that are not UTF-8


def _shape_and_type(path: str, dataset: Any) -> tuple[Any, str]:
    layout = dataset.get_create_plist()
    if layout.get_external_count() or layout.get_layout() == h5py.h5d.VIRTUAL:
        raise K2smError(
            f"The array '{path}' is external storage or a virtual dataset, which would read another file.", _SAVE_AGAIN
        )
    dataset.get_storage_size()  # walks the index of chunks
    dtype = dataset.dtype
    if dtype.hasobject:  # strings lie in a heap
        h5py.Dataset(dataset)[()]
    return dataset.shape, dtype.newbyteorder("=").str
