"""End the process on a signal, wherever it is, and clear up first.

No exception is raised, since libraries swallow them. Whichever of three gets there first ends the process:
Python's handler; a thread, while the main one is in a C call; and where there is `fork`, a small process that
kills this one when a C call keeps the interpreter to itself.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
import pickle
import signal
import socket
import sys
import tempfile
import threading
from pathlib import Path
from typing import Any, Callable, Iterator, NoReturn

from k2sm.stack import system

STOPPING = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK") if hasattr(signal, name)]
_GRACE_SECONDS = 5
_SET_PARENT_DEATH_SIGNAL = 1

# Held around steps that clearing up must not run beside.
clearing_up = threading.RLock()
_clean_ups: list[Callable[[], object]] = []
_watch: _Watch | None = None


@contextlib.contextmanager
def finally_even_on_signal(clean_up: Callable[[], object]) -> Iterator[None]:
    """A signal skips `finally` blocks, but not this. `clean_up` must be picklable, and harmless to repeat."""
    _clean_ups.append(clean_up)
    if _watch:
        _watch.tell_guard(clean_up)
    try:
        yield
    finally:
        clean_up()
        _clean_ups.remove(clean_up)


def stop_on_signals(last_words: Callable[[int], None]) -> None:
    """Call this first of all, and leave through `leave`. `last_words` gets the exit code, and may import nothing."""
    global _watch
    _watch = _Watch(last_words)


def serve_a_parent() -> None:
    """`stop_on_signals` for a worker. Its guard clears up after a crash too, and on Linux it dies with its parent."""
    global _watch
    _watch = _Watch(lambda code: None, clears_up_after_a_crash=True)
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)


def stop() -> None:
    """End as on a signal, from any thread."""
    assert _watch, "call stop_on_signals first"
    _watch.stop(signal.SIGTERM)


def is_stopping() -> bool:
    return _watch is not None and _watch.is_stopping


@contextlib.contextmanager
def own_temporary_folder() -> Iterator[None]:
    """Gather all temporary files, the libraries' too: this process ends without the usual clearing up."""
    with contextlib.ExitStack() as clean_up:
        with clearing_up, contextlib.suppress(OSError):  # most jobs need none, and the others will say so
            folder = Path(tempfile.mkdtemp(prefix="k2sm-"))
            clean_up.enter_context(finally_even_on_signal(functools.partial(system.remove_tree, folder)))
            tempfile.tempdir = str(folder)
        yield


def leave(code: int) -> NoReturn:
    with clearing_up:
        if _watch:
            _watch.dismiss_guard()
        os._exit(code)  # taking TensorFlow's objects down one by one would add half a second


class _Watch:
    def __init__(self, last_words: Callable[[int], None], clears_up_after_a_crash: bool = False) -> None:
        self.last_words = last_words
        self.clears_up_after_a_crash = clears_up_after_a_crash
        self.is_stopping = False
        self.guard = 0
        self.numbers = [number for number in STOPPING if signal.getsignal(number) != signal.SIG_IGN]
        receiver, self.sender = socket.socketpair()
        if sys.platform != "win32":
            receiver = self._start_guard(receiver)
            os.register_at_fork(after_in_child=self._forget)
        self.sender.setblocking(False)
        signal.set_wakeup_fd(self.sender.fileno(), warn_on_full_buffer=False)
        for number in self.numbers:
            signal.signal(number, self.stop)
        threading.Thread(target=self._listen, args=(receiver,), daemon=True).start()

    def _listen(self, receiver: socket.socket) -> None:
        for (number,) in iter(lambda: receiver.recv(1), b""):
            if number in self.numbers:
                self.stop(number)

    def stop(self, number: int, frame: Any = None) -> None:
        with clearing_up:
            if self.is_stopping:
                return
            self.is_stopping = True
            try:
                _run_all(_clean_ups)
                self.last_words(128 + number)
            finally:
                leave(128 + number)

    def _forget(self) -> None:
        """A forked child's signals are its own."""
        global _watch
        if _watch:
            _watch = None
            _clean_ups.clear()
            signal.set_wakeup_fd(-1)
            self.sender.close()
            for number in self.numbers:
                signal.signal(number, signal.SIG_DFL)

    def _start_guard(self, receiver: socket.socket) -> socket.socket:
        """Put the guard between the signals and the thread, and return the thread's end."""
        thread_end, guard_end = socket.socketpair()
        parent, self.guard = os.getpid(), os.fork()
        if not self.guard:
            try:
                for number in self.numbers:
                    signal.signal(number, signal.SIG_IGN)
                self.sender.close()
                self._guard(parent, receiver, guard_end)
            finally:
                os._exit(0)
        receiver.close()
        guard_end.close()
        return thread_end

    def _guard(self, parent: int, receiver: socket.socket, thread: socket.socket) -> None:
        """A signal arrives as one small byte, and a clean-up as a word of hexadecimal digits."""
        heard = bytearray()
        try:
            for piece in iter(lambda: receiver.recv(4096), b""):
                heard += bytes(byte for byte in piece if byte in b"0123456789abcdef ")
                numbers = bytes(byte for byte in piece if byte in self.numbers)
                if numbers:
                    thread.send(numbers)
                    receiver.settimeout(_GRACE_SECONDS)
        except socket.timeout:
            if os.getppid() == parent:
                os.kill(parent, signal.SIGKILL)
                with contextlib.suppress(socket.timeout):
                    receiver.recv(1)  # returns once it is dead
        else:
            if not self.clears_up_after_a_crash:
                return
        _run_all([pickle.loads(bytes.fromhex(word)) for word in heard.decode().split()])

    def tell_guard(self, clean_up: Callable[[], object]) -> None:
        if self.guard:
            with contextlib.suppress(OSError):  # someone killed it
                self.sender.sendall(f"{pickle.dumps(clean_up).hex()} ".encode())

    def dismiss_guard(self) -> None:
        if self.guard:
            with contextlib.suppress(OSError):
                os.kill(self.guard, signal.SIGKILL)
                os.waitpid(self.guard, 0)


def _run_all(clean_ups: list[Callable[[], object]]) -> None:
    for clean_up in clean_ups[::-1]:
        with contextlib.suppress(OSError):
            clean_up()
