"""Run jobs in worker processes, which have the TensorFlow that the command line has and leave the caller's alone.

The standard library's pools run the caller's script again, and fail every job when one worker dies.
"""

from __future__ import annotations

import contextlib
import os
import pickle
import queue
import subprocess
import sys
import threading
import time
from collections import deque
from dataclasses import dataclass, field
from typing import Any, Callable, Iterable, Mapping, Sequence

from k2sm.errors import K2smError
from k2sm.stack import signals, system, tensorflow_api
from k2sm.stack.onednn import WITHOUT_ONEDNN, may_use_onednn

# The path is set first, as -c puts the working folder on it.
_WORKER = "import sys; sys.path[:] = sys.argv[1:]; from k2sm.jobs.worker import serve; serve()"
_GRACE_SECONDS = 2
RESULT, ERROR, _ENDED = "the result", "an error", "the end"  # any other message is a callback's name

_running: set[_Worker] = set()


@dataclass
class Task:
    """`job(*arguments, **callbacks)`. The callbacks and `finish` run in the caller's thread."""

    job: Callable[..., Any]
    arguments: Sequence[Any]
    finish: Callable[[Any], None]  # gets the result, or a K2smError
    callbacks: Mapping[str, Callable[..., Any]] = field(default_factory=dict)
    spoils_worker: bool = False  # as does any job that raises


def run_job(job: Callable[..., Any], *arguments: Any, **callbacks: Callable[..., Any]) -> Any:
    """Return `job(*arguments, **callbacks)`, from a worker if this process would compute other numbers."""
    if not may_use_onednn():
        return job(*arguments, **callbacks)
    outcomes: list[Any] = []
    run_in_workers([Task(job, arguments, outcomes.append, callbacks)], 1)
    if isinstance(outcomes[0], K2smError):
        raise outcomes[0]
    return outcomes[0]


def run_in_workers(tasks: Iterable[Task], count: int) -> None:
    """Start the tasks in order, `count` at a time. However this ends, no worker outlives it."""
    waiting = deque(tasks)
    busy: dict[_Worker, Task] = {}
    inbox: queue.Queue[tuple[_Worker, str, Any]] = queue.Queue()
    with signals.finally_even_on_signal(_stop_if_ending), contextlib.ExitStack() as stop:
        stop.callback(_stop, busy)
        while waiting or busy:
            while waiting and len(busy) < count:
                worker = _Worker(inbox)
                busy[worker] = worker.begin(waiting.popleft())
            try:
                worker, kind, content = inbox.get(timeout=1)  # on Windows, Ctrl-C interrupts no wait
            except queue.Empty:
                continue
            if worker not in busy:
                continue
            task = busy[worker]
            if kind not in (RESULT, ERROR, _ENDED):
                worker.send(task.callbacks[kind](*content))
                continue
            if waiting and kind == RESULT and not task.spoils_worker:
                busy[worker] = worker.begin(waiting.popleft())
            else:
                _stop([worker])
                del busy[worker]
            task.finish(_crash(worker.process.returncode, count) if kind == _ENDED else content)


class _Worker:
    def __init__(self, inbox: queue.Queue[tuple[_Worker, str, Any]]) -> None:
        environment = {**os.environ, **WITHOUT_ONEDNN, "CUDA_VISIBLE_DEVICES": "-1"}
        if not tensorflow_api.OWN_PROCESS.is_set():  # the command line has seen to TensorFlow's logging
            environment.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
        command = [sys.executable, "-c", _WORKER, *map(os.path.abspath, sys.path)]
        with signals.clearing_up:
            self.process: Any = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment
            )
            _running.add(self)
        threading.Thread(target=self._listen, args=(inbox,), daemon=True).start()

    def begin(self, task: Task) -> Task:
        shows_tracebacks = tensorflow_api.OWN_PROCESS.is_set()  # there only --debug lets them through
        self.send((task.job, task.arguments, list(task.callbacks), shows_tracebacks))
        return task

    def send(self, message: Any) -> None:
        """Wrapped once more, so that the thread that receives it has nothing to import."""
        with contextlib.suppress(OSError, ValueError):  # it has ended, which the listener reports
            pickle.dump(pickle.dumps(message), self.process.stdin)
            self.process.stdin.flush()

    def _listen(self, inbox: queue.Queue[tuple[_Worker, str, Any]]) -> None:
        try:
            with self.process.stdout as messages, contextlib.suppress(EOFError, pickle.UnpicklingError):
                while True:
                    kind, content = pickle.load(messages)
                    inbox.put((self, kind, content))
        finally:
            inbox.put((self, _ENDED, None))


def _stop(workers: Iterable[_Worker]) -> None:
    """A worker clears up and leaves when its input closes. After a kill, its guard clears up."""
    deadline = time.monotonic() + _GRACE_SECONDS
    for worker in workers:
        with contextlib.suppress(OSError, RuntimeError):  # a signal may have interrupted a write
            worker.process.stdin.close()
    for worker in workers:
        try:
            worker.process.wait(max(deadline - time.monotonic(), 0))
        except subprocess.TimeoutExpired:
            worker.process.kill()
            with contextlib.suppress(subprocess.TimeoutExpired):  # or a signal interrupted another wait
                worker.process.wait(_GRACE_SECONDS)
        _running.discard(worker)


def _stop_if_ending() -> None:
    if signals.is_stopping():  # otherwise those that are left belong to other threads
        _stop(list(_running))


def _crash(status: int, count: int) -> K2smError:
    less_memory = "--jobs 1 or --no-verify" if count > 1 else "--no-verify"
    return K2smError(
        f"The process that ran the job {system.how_it_ended(status)}.",
        f"If memory ran out, try {less_memory}; otherwise run the command with --debug.",
    )
