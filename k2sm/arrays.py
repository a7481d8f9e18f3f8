"""Arrays that stay on disk until someone needs their values."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass
from typing import Any, Callable, Iterable, Iterator, Sequence

import numpy as np

TENSORFLOW_ALIGNMENT = 64
_BLOCK_BYTES = 2**22


def element_count(shape: Sequence[int]) -> int:
    """Multiply with Python's integers, which a hostile shape cannot overflow."""
    count = 1
    for size in shape:
        count *= int(size)
    return count


def aligned_empty(shape: Sequence[int], dtype: Any) -> np.ndarray:
    """Allocate an array that TensorFlow can use in place; it copies any other on every run."""
    nbytes = element_count(shape) * np.dtype(dtype).itemsize
    raw = np.empty(nbytes + TENSORFLOW_ALIGNMENT, np.uint8)
    start = -raw.ctypes.data % TENSORFLOW_ALIGNMENT
    return raw[start : start + nbytes].view(dtype).reshape(shape)


def digest(blocks: Iterable[np.ndarray]) -> bytes:
    """Equal for equal bytes, however they are split."""
    found = hashlib.sha256()
    for block in blocks:
        found.update(np.ascontiguousarray(block).reshape(-1).view(np.uint8).data)
    return found.digest()


@dataclass(frozen=True, eq=False)
class LazyArray:
    """The name, shape and dtype of an array. Every `read()` gives a fresh copy of its values."""

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype
    read: Callable[[], np.ndarray]
    read_rows: Callable[[slice], np.ndarray] | None = None  # where a part can be read without the rest

    @classmethod
    def of(cls, value: Any, name: str = "") -> LazyArray:
        array = np.asarray(value)
        return cls(name, array.shape, array.dtype, array.copy)

    @property
    def size(self) -> int:
        return element_count(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def map(
        self, change: Callable[[np.ndarray], np.ndarray], shape: Sequence[int] | None = None, dtype: Any = None
    ) -> LazyArray:
        """Return `change(self)`, computed when read. Give `shape` and `dtype` where they change."""
        return LazyArray(
            self.name,
            self.shape if shape is None else tuple(shape),
            self.dtype if dtype is None else np.dtype(dtype),
            lambda: change(self.read()),
        )

    def blocks(self) -> Iterator[np.ndarray]:
        """Yield the values in order, a few megabytes at a time where that is possible."""
        if self.read_rows is None or self.nbytes <= _BLOCK_BYTES:
            yield self.read()
            return
        step = max(_BLOCK_BYTES * self.shape[0] // self.nbytes, 1)
        for start in range(0, self.shape[0], step):
            yield self.read_rows(slice(start, start + step))

    def astype(self, dtype: Any) -> LazyArray:
        return self if self.dtype == dtype else self.map(lambda array: array.astype(dtype), dtype=dtype)
