"""What differs between operating systems in files and terminals. `signals` and `isolation` cover processes."""

from __future__ import annotations

import contextlib
import ctypes
import errno
import hashlib
import io
import os
import re
import shutil
import signal
import socket
import stat
import sys
from pathlib import Path
from typing import IO, Any

from k2sm.errors import K2smError

IS_WINDOWS = sys.platform == "win32"
# Windows lets no one rename a file onto an open one, however that is shared.
OPEN_FILES_OBSTRUCT = IS_WINDOWS
# Windows turns 0o700 into an access list, which all that is made inside would keep when it is moved out.
PRIVATE_FOLDER_MODE = 0o777 if IS_WINDOWS else 0o700

_WINDOWS_PATH_LENGTH = 259
_WINDOWS_BAD_NAME = re.compile(r'(?is)(con|prn|aux|nul|com[1-9¹²³]|lpt[1-9¹²³]) *(\..*)?|.*[<>:"|?*\x00-\x1f].*|.*[ .]')

if sys.platform == "win32":
    import _winapi
    import msvcrt

    _KERNEL = ctypes.WinDLL("kernel32", use_last_error=True)
    _KERNEL.CreateFileW.restype = ctypes.c_ssize_t

    def _open_descriptor(path: str, flags: int) -> int:
        share_all = 7  # reading, writing and deleting
        # _winapi.CreateFile takes the name in the ANSI code page on older Pythons.
        handle = _KERNEL.CreateFileW(path, _winapi.GENERIC_READ, share_all, None, _winapi.OPEN_EXISTING, 0, None)
        if handle == -1:
            error = ctypes.WinError(ctypes.get_last_error())
            error.filename = path
            raise error
        return msvcrt.open_osfhandle(handle, flags)

    def copy_permissions(source: Path, target: Path) -> None:
        """Give `target` the access list of `source`, where the file system has them."""
        security, access_list, size = ctypes.WinDLL("advapi32", use_last_error=True), 4, ctypes.c_ulong(2**17)
        descriptor = ctypes.create_string_buffer(size.value)
        if security.GetFileSecurityW(
            str(source), access_list, descriptor, size, ctypes.byref(size)
        ) and not security.SetFileSecurityW(str(target), access_list, descriptor):
            raise ctypes.WinError(ctypes.get_last_error())
        shutil.copymode(source, target)

    def is_terminal(stream: IO[str]) -> bool:
        """Whether escape codes work there. A console has to be told, and NUL only claims to be one."""
        if not stream.isatty():
            return False
        mode, escape_codes = ctypes.c_ulong(), 4
        handle = ctypes.c_void_p(msvcrt.get_osfhandle(stream.fileno()))
        return bool(
            _KERNEL.GetConsoleMode(handle, ctypes.byref(mode))
            and _KERNEL.SetConsoleMode(handle, mode.value | escape_codes)
        )

    def _has_long_paths() -> bool:
        enabled = getattr(ctypes.WinDLL("ntdll"), "RtlAreLongPathsEnabled", None)  # from Windows 10 on
        return enabled is not None and bool(enabled() & 0xFF)

else:
    _open_descriptor = os.open

    def copy_permissions(source: Path, target: Path) -> None:
        """Give `target` the owner, group, mode and access lists of `source`, as far as this user may."""
        status = source.stat()
        for owner, group in ((-1, status.st_gid), (status.st_uid, -1)):
            with contextlib.suppress(OSError):
                os.chown(target, owner, group)
        mode = stat.S_IMODE(status.st_mode)
        if target.stat().st_gid != status.st_gid:  # another group gets no more than everyone had
            mode &= ~stat.S_IRWXG | (mode & stat.S_IRWXO) << 3
        if sys.platform == "linux":
            for name in ("system.posix_acl_access", "system.posix_acl_default"):
                with contextlib.suppress(OSError):
                    os.removexattr(target, name)
                with contextlib.suppress(OSError):  # there is none
                    os.setxattr(target, name, os.getxattr(source, name))
        if stat.S_IMODE(target.stat().st_mode) != mode:  # a file system without modes refuses any change
            target.chmod(mode)

    def is_terminal(stream: IO[str]) -> bool:
        return stream.isatty()

    def _has_long_paths() -> bool:
        return True


def open_shared(path: str | os.PathLike[str]) -> io.FileIO:
    """Open a file for reading, and leave others free to write, move and delete it."""
    return io.FileIO(os.fspath(path), opener=_open_descriptor)


def is_closed_pipe(error: OSError) -> bool:
    return error.errno == errno.EPIPE or (IS_WINDOWS and error.errno == errno.EINVAL)


def real_path(path: Path) -> Path:
    """Before Python 3.8, `realpath` follows no link on Windows."""
    return path.absolute().resolve() if IS_WINDOWS else Path(os.path.realpath(path))


def comparable(path: Path) -> Path:
    """Equal for two paths that lead to one place. The usual disks of macOS and Windows ignore case."""
    return Path(str(real_path(path)).lower()) if sys.platform in ("darwin", "win32") else real_path(path)


def how_it_ended(status: int) -> str:
    """A process's return code in words."""
    with contextlib.suppress(ValueError):
        return f"was ended by {signal.Signals(-status).name}"
    return f"ended with status {status}"


def require_usable_path(path: Path, room: int) -> None:
    """Refuse a path that Windows reserves or alters, or that has no `room` for the characters of names beside it."""
    if not IS_WINDOWS:
        return
    for name in path.parts:
        if name not in (path.anchor, "..") and _WINDOWS_BAD_NAME.fullmatch(name):
            raise K2smError(f"Windows does not allow the name '{name}'.", "Choose another OUTPUT.")
    whole = os.path.abspath(path)
    if len(whole) + room > _WINDOWS_PATH_LENGTH and not whole.startswith("\\\\?\\") and not _has_long_paths():
        raise K2smError(
            f"The export's files would pass Windows's limit of {_WINDOWS_PATH_LENGTH} characters in a path.",
            "Choose a shorter OUTPUT, or turn on Windows's LongPathsEnabled.",
        )


def exchange(one: Path, other: Path) -> bool:
    """Swap two folders in one step, and return whether this system could."""
    if IS_WINDOWS:
        return False
    libc, first, second = ctypes.CDLL(None), os.fsencode(one), os.fsencode(other)
    at_working_folder, swap = -100, 2
    if hasattr(libc, "renameat2"):
        return libc.renameat2(at_working_folder, first, at_working_folder, second, swap) == 0
    return hasattr(libc, "renamex_np") and libc.renamex_np(first, second, swap) == 0


def remove_tree(folder: Path) -> None:
    """Remove all that can be removed, read-only files and folders included."""
    shutil.rmtree(folder, ignore_errors=True)
    if folder.is_symlink():
        return
    for parent, folders, files in os.walk(folder):
        for name in folders + files if IS_WINDOWS else folders:
            with contextlib.suppress(OSError):
                if not Path(parent, name).is_symlink():
                    Path(parent, name).chmod(stat.S_IRWXU)
    shutil.rmtree(folder, ignore_errors=True)


def lock_scope() -> str:
    """A name that two processes share only if each is sure to see the other's file locks."""
    identity: list[Any] = [socket.gethostname()]
    with contextlib.suppress(OSError):  # Linux alone has it, and cloned machines often share a name
        identity.append(Path("/proc/sys/kernel/random/boot_id").read_bytes())
    return hashlib.sha256(ascii(identity).encode()).hexdigest()[:16]
