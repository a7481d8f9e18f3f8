"""Read a file that its writer may save again at any moment, without standing in the writer's way."""

from __future__ import annotations

import contextlib
import io
import os
from typing import Any

from k2sm.errors import K2smError
from k2sm.stack import system


class FileChanged(K2smError):
    def __init__(self) -> None:
        super().__init__("The file changed while it was being read.", "Try again once it is written.")


class SharedFile(io.RawIOBase):
    """A file, or `size` bytes of it from `start`. It takes no lock, and gives no byte of a later save.

    `place` is a path, or a descriptor that stays the caller's.
    """

    def __init__(self, place: str | os.PathLike[str] | int, start: int = 0, size: int | None = None) -> None:
        self.place, self.start, self._position = place, start, 0
        self._held: io.FileIO | None = None
        if not system.OPEN_FILES_OBSTRUCT:
            self._held = self._open()
        with self._opened() as file:
            self._as_found = _identity(file)
            available = max(os.fstat(file.fileno()).st_size - start, 0)
        self.size = available if size is None else min(size, available)

    def _open(self) -> io.FileIO:
        return io.FileIO(self.place, closefd=False) if isinstance(self.place, int) else system.open_shared(self.place)

    def _opened(self) -> contextlib.AbstractContextManager[io.FileIO]:
        return contextlib.nullcontext(self._held) if self._held else self._open()

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(offset + (0, self._position, self.size)[whence], 0)
        return self._position

    def readinto(self, buffer: Any) -> int:
        """Fill the buffer as far as the file goes: h5py takes no notice of a short read."""
        wanted, count = memoryview(buffer).cast("B")[: max(self.size - self._position, 0)], 0
        try:
            with self._opened() as file:
                file.seek(self.start + min(self._position, self.size))
                while count < len(wanted):
                    more = file.readinto(wanted[count:])
                    if not more:
                        raise FileChanged
                    count += more
                if _identity(file) != self._as_found:
                    raise FileChanged
        except FileNotFoundError as error:
            raise FileChanged from error
        self._position += count
        return count

    def is_same_save(self, other: SharedFile | None) -> bool:
        return other is not None and (self.place, self._as_found) == (other.place, other._as_found)

    def require_unchanged(self) -> None:
        self.readinto(bytearray())

    def close(self) -> None:
        if self._held:
            self._held.close()
        super().close()


def _identity(file: io.FileIO) -> tuple[int, ...]:
    status = os.fstat(file.fileno())
    return status.st_ino, status.st_size, status.st_mtime_ns
