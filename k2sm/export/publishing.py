"""Put a finished export in place in one step, and never at the cost of the user's own files."""

from __future__ import annotations

import contextlib
import ctypes
import errno
import fcntl
import os
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Iterator, Sequence

from k2sm.errors import K2smError, about
from k2sm.export import manifest
from k2sm.source import sniff

_STAGING_PREFIX = ".k2sm-staging-"
_NEW = "new"
_PREVIOUS = "previous"
_ELSEWHERE = "Choose another OUTPUT."
_OCCUPIED = (errno.EEXIST, errno.ENOTEMPTY)


@dataclass
class Destination:
    """Where an export goes: `output` itself, or with `version` a numbered folder inside it."""

    output: Path
    is_file: bool
    force: bool
    version: str | None
    protected: Sequence[Path]  # the files that the export is made from

    @property
    def path(self) -> Path:
        """Symbolic links are followed, so that a link stays a link."""
        base = Path(os.path.realpath(self.output))
        if self.version == "next":
            numbers = [int(one.name) for one in base.glob("*") if one.name.isascii() and one.name.isdigit()]
            return base / str(max(numbers, default=0) + 1)
        return base / self.version if self.version else base

    def shown(self, path: Path) -> Path:
        return self.output / path.name if self.version else self.output

    def require_free(self) -> None:
        """Raise unless what is there now may be replaced."""
        with about(self.output):
            if self.version:
                self._require_free_version()
            elif self.path.exists():
                self._require_replaceable(self.path)

    def _require_free_version(self) -> None:
        if self.output.exists() and (not self.output.is_dir() or sniff.kind_of(self.output) != sniff.FOLDER):
            raise K2smError("This is not a folder of versions.", _ELSEWHERE)
        if self.version != "next" and os.path.lexists(self.path):
            raise K2smError(
                f"Version {self.version} exists, and a version is never overwritten.", "Use --model-version next."
            )

    def _require_replaceable(self, path: Path) -> None:
        for file in self.protected:
            for place in (file.resolve(), file.parent.resolve() / file.name):
                if path == place or path in place.parents:
                    raise K2smError(
                        f"Replacing this would delete {file.name}, which the export is made from.", _ELSEWHERE
                    )
        if path.is_dir() == self.is_file:
            raise K2smError(
                f"This is a {'folder' if self.is_file else 'file'}, and k2sm does not replace it.", _ELSEWHERE
            )
        if path.is_dir() and (os.path.ismount(path) or path in (Path.cwd(), *Path.cwd().parents)):
            raise K2smError(
                "The working folder or a mount point cannot be replaced in one step.", "Name a folder inside it."
            )
        doubt = _doubt_about_file(path) if self.is_file else _doubt_about_folder(path)
        if doubt and not self.force:
            raise K2smError(doubt, "Pass --force to replace it, or choose another OUTPUT.")

    @contextlib.contextmanager
    def staging(self) -> Iterator[Path]:
        """Yield a path to write to, beside the target, and clear it away whatever happens."""
        parent = self.path.parent
        parent.mkdir(parents=True, exist_ok=True)
        _sweep(parent)
        folder = Path(tempfile.mkdtemp(prefix=_STAGING_PREFIX, dir=parent))
        try:
            with _locked(folder):
                yield folder / _NEW
        finally:
            _clear(folder)

    def publish(self, staged: Path) -> Path:
        while True:
            # Checked again, since a conversion takes a while and another may be racing this one.
            self.require_free()
            path = self.path
            try:
                os.rename(staged, path)
            except OSError as error:
                if error.errno not in _OCCUPIED:
                    raise
                if self.version:
                    continue
                _exchange(staged, path)
            return self.shown(path)


def _doubt_about_file(path: Path) -> str | None:
    if not path.is_file():
        raise K2smError("This is not a regular file.", _ELSEWHERE)
    if not path.stat().st_size or manifest.is_own_graph_def(path):
        return None
    with contextlib.suppress(K2smError):
        if sniff.kind_of(path) == sniff.GRAPH_DEF:
            return "This GraphDef was written by another tool."
    raise K2smError("This file exists and is not a GraphDef, so k2sm does not replace it.", _ELSEWHERE)


def _doubt_about_folder(path: Path) -> str | None:
    if not any(path.iterdir()):
        return None
    record = manifest.read(path)
    if record is not None:
        added = [name for name in manifest.files_in(path) if name not in record.get("files", {})]
        return f"This export holds files that k2sm did not write, such as {added[0]}." if added else None
    if sniff.kind_of(path) == sniff.SAVED_MODEL:
        return "This SavedModel was written by another tool."
    raise K2smError("This folder is not empty and is not a SavedModel, so k2sm does not replace it.", _ELSEWHERE)


def _exchange(staged: Path, path: Path) -> None:
    """Swap two folders in one step where the system can, and otherwise in two that `_clear` can undo."""
    libc, names = ctypes.CDLL(None), (os.fsencode(staged), os.fsencode(path))
    at_working_folder, swap = -100, 2
    if (
        hasattr(libc, "renameat2")
        and libc.renameat2(at_working_folder, names[0], at_working_folder, names[1], swap) == 0
    ):
        return
    if hasattr(libc, "renamex_np") and libc.renamex_np(*names, swap) == 0:
        return
    previous = staged.parent / _PREVIOUS
    previous.mkdir()
    os.rename(path, previous / path.name)
    os.rename(staged, path)


def _clear(folder: Path) -> None:
    if (folder / _NEW).exists():  # stopped between the two steps, if there is a previous export here
        for previous in folder.glob(f"{_PREVIOUS}/*"):
            with contextlib.suppress(OSError):
                os.rename(previous, folder.parent / previous.name)
    shutil.rmtree(folder, ignore_errors=True)


@contextlib.contextmanager
def _locked(folder: Path) -> Iterator[bool]:
    """Yield whether the lock was had. The system releases it when its process dies."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            is_held = True
        except OSError:
            is_held = False
        yield is_held
    finally:
        os.close(descriptor)


def _sweep(parent: Path) -> None:
    """Remove what killed conversions left. An empty folder may be one that is about to be locked."""
    for folder in parent.glob(f"{_STAGING_PREFIX}*"):
        with contextlib.suppress(OSError):
            if any(folder.iterdir()):
                with _locked(folder) as is_abandoned:
                    if is_abandoned:
                        _clear(folder)


def touch(folder: Path) -> None:
    """Make an unchanged export newer than its sources, whichever of its files a Makefile names."""
    for path in (*folder.rglob("*"), folder):
        os.utime(path)
