"""The process that runs the script: starting it, asking it, ending it, and keeping it for the next model."""

from __future__ import annotations

import contextlib
import os
import queue
import subprocess
import sys
import tempfile
import threading
from pathlib import Path
from typing import Any, Iterator

from k2sm.check.references.native.failures import USE_PYTHON, Unavailable
from k2sm.check.references.native.script import wire

PATIENCE_SECONDS = 600  # for one answer
_SCRIPT = Path(__file__).with_name("script")
_CHECK_PYTHON = "Give --python the path of an interpreter that can import Keras."
_LAST_WORDS_BYTES = 2000

_idle: list[list[Child]] = []  # a list for each `reusing_children` that is open
_idle_lock = threading.Lock()
_running: set[Child] = set()


class KerasFailed(Exception):
    """A request raised an error in the child. `is_final` says that other inputs would not help."""

    def __init__(self, reply: dict[str, Any]) -> None:
        text = "".join(one if one.isprintable() else " " for one in f"{reply['error']}: {reply['text']}")
        super().__init__(text.replace("Unsupported: ", "", 1).rstrip(". "))
        self.is_final = reply["is_final"]


class Child:
    """One process, which takes one request at a time. `stop` may come from any thread."""

    def __init__(self, python: str | None, one_dnn: bool = False) -> None:
        self.is_reusable = python is None
        self._one_dnn = one_dnn
        self._python = python or sys.executable
        self._remedy = _CHECK_PYTHON if python else USE_PYTHON
        self._replies: queue.Queue[Any] = queue.Queue()
        self._noise = tempfile.TemporaryFile()  # noqa: SIM115
        environment = _environment()
        if python is None:
            environment.pop("TF_USE_LEGACY_KERAS", None)
            environment.update(
                KERAS_HOME=os.devnull,  # no keras.json is read or written
                KERAS_BACKEND="tensorflow",
                TF_ENABLE_ONEDNN_OPTS="1" if one_dnn else "0",
            )
        try:
            self.process: Any = subprocess.Popen(
                [self._python, "-u", str(_SCRIPT)],  # -u also makes Python 2's streams binary on Windows
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._noise,
                env=environment,
            )
        except OSError as error:
            self._noise.close()
            raise Unavailable(f"{self._python} cannot be started: {error.strerror}.", self._remedy) from error
        _running.add(self)
        threading.Thread(target=self._listen, daemon=True).start()

    @classmethod
    def take(cls, python: str | None, one_dnn: bool = False) -> Child:
        """An idle child of this interpreter if one is kept, or else a new one."""
        with _idle_lock:
            kept = _idle[-1] if python is None and _idle else []
            for child in [one for one in kept if one._one_dnn == one_dnn]:
                kept.remove(child)
                if child.process.poll() is None:
                    return child
                child.stop()
        return cls(python, one_dnn)

    @property
    def will_be_kept(self) -> bool:
        return self.is_reusable and bool(_idle)

    def release(self) -> None:
        """Keep this idle child for the next model, where that is wanted and safe, or else stop it."""
        with _idle_lock:
            if self.will_be_kept:
                _idle[-1].append(self)
                return
        self.stop()

    def ask(self, action: str, **arguments: Any) -> Any:
        """Return the result of a method of the script's `Server`, or raise KerasFailed or Unavailable."""
        with contextlib.suppress(OSError, ValueError):  # it has ended, which the listener reports
            wire.send(self.process.stdin, {"do": action, **arguments})
        try:
            reply = self._replies.get(timeout=PATIENCE_SECONDS)
        except queue.Empty:
            self.stop()
            raise Unavailable(f"Keras gave no answer in {PATIENCE_SECONDS} s.", self._remedy) from None
        if reply is None:
            self._replies.put(None)
            raise self._ended()
        if "error" in reply:
            raise KerasFailed(reply)
        return reply["result"]

    def stop(self) -> None:
        self.is_reusable = False
        self.process.kill()
        self.process.stdin.close()  # this ends the script even if the process was only its launcher
        self._replies.put(None)
        self.process.wait()
        _running.discard(self)
        self._noise.close()

    def _listen(self) -> None:
        with self.process.stdout as stream:
            try:
                if any(line.endswith(wire.GREETING) for line in iter(stream.readline, b"")):
                    while True:
                        self._replies.put(wire.receive(stream))
            except EOFError:
                pass
            finally:
                self._replies.put(None)

    def _ended(self) -> Unavailable:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(timeout=1)
        lines = []
        with contextlib.suppress(ValueError):  # it was stopped, and the file is closed
            self._noise.seek(max(self._noise.seek(0, os.SEEK_END) - _LAST_WORDS_BYTES, 0))
            lines = self._noise.read().decode(errors="replace").strip().splitlines()
        self.stop()
        last_words = f" Its last words were {lines[-1][:200]!r}." if lines else ""
        status = self.process.returncode
        return Unavailable(f"The process that runs Keras ended with status {status}.{last_words}", self._remedy)


def _environment() -> dict[str, str]:
    """An empty or relative entry of PYTHONPATH would import from the working folder."""
    paths = filter(os.path.isabs, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    quiet = {"CUDA_VISIBLE_DEVICES": "-1", "TF_CPP_MIN_LOG_LEVEL": "3", "PYTHONWARNINGS": "ignore"}
    environment = {**os.environ, **quiet, "PYTHONPATH": os.pathsep.join(paths)}
    return {key: value for key, value in environment.items() if value or key != "PYTHONPATH"}


def stop_children() -> None:
    """For a process that is about to end. They would follow it, but not at once."""
    for child in list(_running):
        child.process.kill()
        with contextlib.suppress(subprocess.TimeoutExpired):
            child.process.wait(timeout=1)


@contextlib.contextmanager
def reusing_children() -> Iterator[None]:
    """Within this block, a child of this interpreter serves one model after another, and saves each its imports.

    A child that ran any code of the user's, or that was still busy, is never kept. Do not fork within the block.
    """
    kept: list[Child] = []
    with _idle_lock:
        _idle.append(kept)
    try:
        yield
    finally:
        with _idle_lock:
            _idle[:] = [one for one in _idle if one is not kept]
        for child in kept:
            child.stop()
