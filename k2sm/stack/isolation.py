"""Try something that may spin or crash in C code, in a child process."""

from __future__ import annotations

import contextlib
import ctypes
import faulthandler
import gc
import itertools
import json
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
import time
import traceback
from pathlib import Path
from typing import Any, Callable, Iterator

from k2sm.errors import InternalError

Advance = Callable[[float], None]
Trial = Callable[[Advance], Any]

FORKS = sys.platform == "linux"  # a fork costs milliseconds, but is unsafe on macOS
_STALL_CPU_SECONDS = 0.5  # of the child's own, so neither a slow disk nor a busy machine counts
_STALL_SECONDS_ON_WINDOWS = 10
_SPARE_BYTES = 2**30
_SET_PARENT_DEATH_SIGNAL = 1
_NO_CRASH_DIALOG = 2
_STARTED = b"started\n"
_LINES = 3  # that it has started, its progress, and its outcome
_CHILD = """
import json, pickle, sys
sys.path[:] = json.loads(sys.argv[1])
from k2sm.stack.isolation import _serve
_serve(pickle.loads(bytes.fromhex(sys.argv[2])), 1)
"""


class DidNotFinish(Exception):
    """The trial crashed, or stalled and was ended."""


def run_apart(trial: Trial, stdin: int | None = None) -> Any:
    """Return `trial(advance)`, which must be JSON.

    Whenever it makes progress, the trial calls `advance` with the extra CPU seconds that its next step may need.
    It must be picklable, and finds the descriptor `stdin` as its number 0.
    """
    # From another thread, a fork hangs while the main one holds a session of TensorFlow 1.15.
    may_fork = FORKS and threading.current_thread() is threading.main_thread()
    said = _forked(trial, stdin) if may_fork else _spawned(trial, stdin)
    before, started, answer = said.partition(_STARTED)
    if not started:
        raise InternalError(RuntimeError(before.decode(errors="replace")[-400:]), "a child process")
    try:
        outcome = json.loads(answer.splitlines()[-1])
    except (ValueError, IndexError):
        raise DidNotFinish from None
    if "bug" in outcome:
        raise InternalError(RuntimeError(outcome["bug"]), "a child process")
    return outcome["result"]


def _spawned(trial: Trial, stdin: int | None) -> bytes:
    folders = json.dumps([str(Path(__file__).parents[2]), *(str(folder) for folder in sys.path if folder)])
    command = [sys.executable, "-I", "-c", _CHILD, folders, pickle.dumps(trial).hex()]
    given = subprocess.DEVNULL if stdin is None else stdin
    pieces: queue.Queue[bytes] = queue.Queue()
    said = bytearray()
    with subprocess.Popen(command, bufsize=0, stdin=given, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as child:
        threading.Thread(target=_relay, args=(child.stdout, pieces), daemon=True).start()
        try:
            # On Windows a crashed process may linger, and no longer heed its own timer.
            with contextlib.suppress(queue.Empty):
                for piece in iter(lambda: pieces.get(timeout=_patience(said)), b""):
                    said.extend(piece)
        finally:
            child.kill()
    return bytes(said)


def _relay(stream: Any, pieces: queue.Queue[bytes]) -> None:
    for piece in iter(lambda: stream.read(4096), b""):
        pieces.put(piece)
    pieces.put(b"")


def _patience(said: bytearray) -> float | None:
    return _STALL_SECONDS_ON_WINDOWS if sys.platform == "win32" and _STARTED in said else None


def _forked(trial: Trial, stdin: int | None) -> bytes:
    from h5py._objects import phil

    reading, writing = os.pipe()
    with open(reading, "rb") as answers:
        # `phil` is h5py's lock: the child would wait for ever on another thread that holds it.
        with open(writing, "wb"), phil, _without_collecting():
            child = os.fork()
            if not child:
                try:
                    _confine()
                    if stdin is not None:
                        os.dup2(stdin, 0)
                    _serve(trial, writing)
                finally:
                    os._exit(0)
        try:
            # Not to the end of the pipe, which a fork of another thread may hold open.
            return b"".join(itertools.islice(answers, _LINES))
        except BaseException:
            os.kill(child, signal.SIGKILL)
            raise
        finally:
            with contextlib.suppress(ChildProcessError):  # the program ignores SIGCHLD
                os.waitpid(child, 0)


@contextlib.contextmanager
def _without_collecting() -> Iterator[None]:
    """The caller's garbage may own a session, whose closing waits on threads that a forked child does not have."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _confine() -> None:
    """Make a forked child end with its parent, crash quietly, and stop short of filling the memory."""
    import resource

    faulthandler.disable()
    ctypes.CDLL(None).prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)
    with contextlib.suppress(OSError, ValueError):  # no /proc, or a lower limit already
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        size = int(Path("/proc/self/statm").read_bytes().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (size + _SPARE_BYTES, size + _SPARE_BYTES))


def _serve(trial: Trial, answers: int) -> None:
    # Both timers end the process without the interpreter's help.
    if sys.platform == "win32":
        ctypes.WinDLL("kernel32").SetErrorMode(_NO_CRASH_DIALOG)

        last = 0.0

        def advance(extra_seconds: float) -> None:
            nonlocal last
            if time.monotonic() > last + 0.1:  # each new timer is a new thread
                last = time.monotonic()
                os.write(answers, b".")
                faulthandler.dump_traceback_later(_STALL_SECONDS_ON_WINDOWS, exit=True)

    else:
        signal.signal(signal.SIGVTALRM, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGVTALRM])

        def advance(extra_seconds: float) -> None:
            signal.setitimer(signal.ITIMER_VIRTUAL, _STALL_CPU_SECONDS + extra_seconds)

    with open(answers, "wb", closefd=False) as stream:
        os.write(answers, _STARTED)
        advance(0)
        try:
            outcome = {"result": trial(advance)}
        except Exception:
            outcome = {"bug": traceback.format_exc()[-400:]}
        stream.write(b"\n" + json.dumps(outcome).encode() + b"\n")
    os._exit(0)
