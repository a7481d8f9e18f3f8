"""Run a job with the TensorFlow that the command line has, without changing the caller's."""

from __future__ import annotations

import gc
import os
import pickle
import subprocess
import sys
from typing import Any, Callable, NoReturn

from k2sm.errors import K2smError, as_known
from k2sm.stack import signals
from k2sm.stack.onednn import WITHOUT_ONEDNN, may_use_onednn

# multiprocessing would run the caller's script again. The path is set first, as -c puts the working folder on it.
_CHILD = "import sys; sys.path[:] = sys.argv[1:]; from k2sm.jobs.isolation import serve; serve()"


def run_job(job: Callable[..., Any], *arguments: Any, **callbacks: Callable[..., None]) -> Any:
    """Return `job(*arguments, **callbacks)`, from a child process if this one would compute other numbers."""
    if not may_use_onednn():
        return job(*arguments, **callbacks)
    environment = {"TF_CPP_MIN_LOG_LEVEL": "3", **os.environ, **WITHOUT_ONEDNN, "CUDA_VISIBLE_DEVICES": "-1"}
    command = [sys.executable, "-c", _CHILD, *map(str, sys.path)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment) as child:
        assert child.stdin and child.stdout
        try:
            pickle.dump((job, arguments, list(callbacks)), child.stdin)
            child.stdin.close()
            while child.stdout.peek(1):  # type: ignore[attr-defined]
                kind, content = pickle.load(child.stdout)
                if kind == "result":
                    return content
                if kind == "error":
                    raise content
                callbacks[kind](*content)
        except BaseException:
            child.terminate()
            raise
    raise K2smError(
        f"The process that ran the job ended with status {child.returncode}.",
        "If memory ran out, try --no-verify; otherwise run the command with --debug.",
    )


def serve() -> NoReturn:
    gc.disable()
    signals.stop_on_signals(lambda code: None)
    messages = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # the user's code may print

    def send(kind: str, content: Any) -> None:
        messages.write(pickle.dumps((kind, content)))
        messages.flush()

    def relay(name: str) -> Callable[..., None]:
        return lambda *content: send(name, content)

    job, arguments, callbacks = pickle.load(sys.stdin.buffer)
    try:
        send("result", job(*arguments, **{name: relay(name) for name in callbacks}))
    except (Exception, SystemExit) as error:
        send("error", as_known(error))
    finally:
        sys.stdout.flush()
        signals.leave(0)
