"""The hidden folder in which an export is written, and clearing away those that killed conversions left."""

from __future__ import annotations

import contextlib
import functools
import os
import threading
import time
from pathlib import Path
from typing import Any, Iterator

from k2sm.stack import signals, system

_PREFIX = ".k2sm-staging-"
_NEW = "new"
_PREVIOUS = "previous"
_HEARTBEAT_SECONDS = 60
_SILENT_SECONDS = 24 * 3600  # far more than clocks differ by

_held_locks: dict[Path, Any] = {}


@contextlib.contextmanager
def place_in(parent: Path) -> Iterator[Path]:
    """Yield a path to write to. Its folder shows life by a lock to this host, and by its time to others."""
    parent.mkdir(parents=True, exist_ok=True)
    sweep(parent)
    folder = parent / f"{_PREFIX}{os.urandom(5).hex()}"
    lock, finished = _lock_of(folder), threading.Event()
    with signals.finally_even_on_signal(functools.partial(_clear, folder)):
        folder.mkdir(system.PRIVATE_FOLDER_MODE)
        with contextlib.suppress(OSError, NotImplementedError):  # where the disk has no locks, time alone tells
            lock.acquire(timeout=0)
            _held_locks[folder] = lock
            _mark_of_this_host(folder).touch()
        threading.Thread(target=_keep_fresh, args=(folder, finished), daemon=True).start()
        try:
            yield folder / _NEW
        finally:
            finished.set()


def swap_in(staged: Path, path: Path) -> None:
    """Replace a folder in one step where the system can, and otherwise in two that `_clear` can undo."""
    if not system.exchange(staged, path):
        previous = staged.parent / _PREVIOUS
        previous.mkdir()
        os.rename(path, previous / path.name)
        os.rename(staged, path)


def sweep(parent: Path) -> None:
    """Remove what killed conversions left. On a shared disk, another host's lock may not show here."""
    for folder in parent.glob(f"{_PREFIX}*"):
        with contextlib.suppress(OSError):  # among them, the timeout of a lock that is held
            if folder.is_symlink() or not folder.is_dir():
                continue
            if _mark_of_this_host(folder).exists() or time.time() - folder.stat().st_mtime > _SILENT_SECONDS:
                with contextlib.suppress(NotImplementedError), _lock_of(folder).acquire(timeout=0):
                    pass
                _clear(folder)


def _lock_of(folder: Path) -> Any:
    import filelock  # slow to import

    return filelock.FileLock(str(folder / "lock"), thread_local=False)


def _mark_of_this_host(folder: Path) -> Path:
    return folder / f"host-{system.lock_scope()}"


def _keep_fresh(folder: Path, finished: threading.Event) -> None:
    while not finished.wait(_HEARTBEAT_SECONDS):
        with contextlib.suppress(OSError):
            os.utime(folder)


def _clear(folder: Path) -> None:
    lock = _held_locks.pop(folder, None)
    if lock:  # Windows and NFS keep a folder that has an open file
        lock.release()
    if os.path.exists(folder / _NEW):  # stopped between the two steps, if there is a previous export here
        for previous in folder.glob(f"{_PREVIOUS}/*"):
            home = folder.parent / previous.name
            with contextlib.suppress(OSError):
                os.rename(previous, home)
            if not home.exists():  # the only copy stays, for the next sweep to bring back
                return
    system.remove_tree(folder)
