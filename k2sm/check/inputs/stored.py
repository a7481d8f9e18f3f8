"""The arrays of a .npy or .npz file, read a few rows at a time."""

from __future__ import annotations

import contextlib
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Iterator

import numpy as np
from numpy.lib import format as npy

from k2sm.arrays import element_count
from k2sm.errors import K2smError

_NPY_SUFFIX = ".npy"


@dataclass(frozen=True)
class StoredArray:
    path: Path
    member: str | None  # its file inside a .npz
    shape: tuple[int, ...]
    dtype: np.dtype
    is_by_column: bool

    def batches(self, size: int) -> Iterator[np.ndarray]:
        starts = range(0, self.shape[0], size)
        with _opened(self.path, self.member) as file:
            if self.is_by_column:  # each row is spread over the whole file
                whole = npy.read_array(file) if self.member else npy.open_memmap(str(self.path), "r")
                yield from (np.ascontiguousarray(whole[start : start + size]) for start in starts)
                return
            _header(file)
            for start in starts:
                shape = (min(size, self.shape[0] - start), *self.shape[1:])
                content = bytearray(file.read(element_count(shape) * self.dtype.itemsize))
                yield np.frombuffer(content, self.dtype).reshape(shape)


def stored_arrays(path: Path) -> dict[str, StoredArray]:
    """Read the headers only. The array of a .npy file is called arr_0."""
    with _opened(path, None) as file:
        members: dict[str, tuple[str | None, int]] = {"arr_0": (None, path.stat().st_size)}
        if file.read(2) == b"PK":
            with zipfile.ZipFile(file) as archive:
                members = {_key(one.filename): (one.filename, one.file_size) for one in archive.infolist()}
    arrays = {}
    for key, (member, size) in members.items():
        with _opened(path, member) as file:
            shape, is_by_column, dtype = _header(file)
            if dtype.hasobject:
                raise ValueError("it holds pickled objects")
            if min(shape, default=0) < 0 or file.tell() + element_count(shape) * dtype.itemsize > size:
                raise ValueError("it is cut short")
            arrays[key] = StoredArray(path, member, shape, dtype, is_by_column)
    return arrays


def _key(member: str) -> str:
    return member[: -len(_NPY_SUFFIX)] if member.endswith(_NPY_SUFFIX) else member


def _header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    read = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    return read(file)


@contextlib.contextmanager
def _opened(path: Path, member: str | None) -> Iterator[IO[bytes]]:
    try:
        with contextlib.ExitStack() as files:
            file: IO[bytes] = files.enter_context(path.open("rb"))
            if member:
                file = files.enter_context(files.enter_context(zipfile.ZipFile(file)).open(member))
            yield file
    except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise K2smError(
            f"This cannot be read as a .npy or .npz file of plain arrays ({error}).",
            "Write it with numpy.save or numpy.savez.",
            str(path),
        ) from error
