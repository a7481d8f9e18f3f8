"""The process that `isolation` starts. It runs one job after another, until its input closes."""

from __future__ import annotations

import contextlib
import faulthandler
import functools
import gc
import os
import pickle
import queue
import sys
import threading
import traceback
from typing import IO, Any, NoReturn

from k2sm.errors import as_known
from k2sm.jobs.isolation import ERROR, RESULT
from k2sm.stack import signals, tensorflow_api

_MODULES_OF_A_LIBRARY = 100


def serve() -> NoReturn:
    gc.set_threshold(0)  # no collections; h5py 2 undoes gc.disable() whenever it closes a file
    tensorflow_api.OWN_PROCESS.set()
    signals.serve_a_parent()
    requests, messages = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # the user's code may read, and print
    os.dup2(2, 1)
    try:
        from k2sm.check.references.native import reusing_children, stop_children

        inbox: queue.Queue[bytes] = queue.Queue()
        threading.Thread(target=_listen, args=(requests, inbox), daemon=True).start()
        with signals.own_temporary_folder(), signals.finally_even_on_signal(stop_children), reusing_children():
            _run_jobs(inbox, messages)
    except BaseException:
        traceback.print_exc()
    finally:
        signals.leave(1)


def _listen(requests: IO[bytes], inbox: queue.Queue[bytes]) -> None:
    try:
        while True:
            inbox.put(pickle.load(requests))
    finally:
        signals.stop()


def _run_jobs(inbox: queue.Queue[bytes], messages: IO[bytes]) -> None:
    def send(kind: str, content: Any) -> None:
        with contextlib.suppress(AttributeError, OSError, ValueError):  # the user's code may have closed it
            sys.stdout.flush()
        messages.write(pickle.dumps((kind, content)))
        messages.flush()

    def relay(name: str, *content: Any) -> Any:
        send(name, content)
        return pickle.loads(inbox.get())

    request, modules = inbox.get(), 0
    while True:
        job, arguments, callbacks, shows_tracebacks = pickle.loads(request)
        if shows_tracebacks:
            faulthandler.enable(2)
        try:
            send(RESULT, job(*arguments, **{name: functools.partial(relay, name) for name in callbacks}))
        except BaseException as error:  # the user's own code may raise anything, or call exit()
            if shows_tracebacks:
                traceback.print_exc()
            send(ERROR, as_known(error))
        request = inbox.get()
        gc.collect()
        if len(sys.modules) > modules + _MODULES_OF_A_LIBRARY:
            gc.freeze()  # or each collection would walk TensorFlow's million objects
            modules = len(sys.modules)
