"""Run a job with the TensorFlow that the command line has, without changing the caller's."""

from __future__ import annotations

import functools
import gc
import os
import pickle
import subprocess
import sys
from typing import IO, Any, Callable, NoReturn

from k2sm.errors import K2smError, as_known
from k2sm.stack import signals
from k2sm.stack.onednn import WITHOUT_ONEDNN, may_use_onednn

# multiprocessing would run the caller's script again. The path is set first, as -c puts the working folder on it.
_CHILD = "import sys; sys.path[:] = sys.argv[1:]; from k2sm.jobs.isolation import serve; serve()"


def run_job(job: Callable[..., Any], *arguments: Any, **callbacks: Callable[..., Any]) -> Any:
    """Return `job(*arguments, **callbacks)`, from a child process if this one would compute other numbers."""
    if not may_use_onednn():
        return job(*arguments, **callbacks)
    environment = {"TF_CPP_MIN_LOG_LEVEL": "3", **os.environ, **WITHOUT_ONEDNN, "CUDA_VISIBLE_DEVICES": "-1"}
    command = [sys.executable, "-c", _CHILD, *map(str, sys.path)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment) as child:
        assert child.stdin and child.stdout
        try:
            _send(child.stdin, (job, arguments, list(callbacks)))
            while child.stdout.peek(1):  # type: ignore[attr-defined]
                kind, content = pickle.load(child.stdout)
                if kind == "result":
                    return content
                if kind == "error":
                    raise content
                _send(child.stdin, callbacks[kind](*content))
        except BaseException:
            child.terminate()
            raise
    raise K2smError(
        f"The process that ran the job ended with status {child.returncode}.",
        "If memory ran out, try --no-verify; otherwise run the command with --debug.",
    )


def _send(stream: IO[bytes], message: Any) -> None:
    stream.write(pickle.dumps(message))
    stream.flush()


def serve() -> NoReturn:
    gc.disable()
    signals.stop_on_signals(lambda code: None)
    answers, messages = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # the user's code may read, and print
    os.dup2(2, 1)

    def relay(name: str, *content: Any) -> Any:
        _send(messages, (name, content))
        return pickle.load(answers)

    job, arguments, callbacks = pickle.load(answers)
    try:
        _send(messages, ("result", job(*arguments, **{name: functools.partial(relay, name) for name in callbacks})))
    except (Exception, SystemExit) as error:
        _send(messages, ("error", as_known(error)))
    finally:
        sys.stdout.flush()
        signals.leave(0)
