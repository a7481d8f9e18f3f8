# mypy: allow-untyped-defs
# ruff: noqa: UP010
"""End the process if Keras's loader goes round its layers for ever, waiting for a call that it cannot make."""

from __future__ import absolute_import

import collections
import contextlib
import os
import sys
import threading

_SECONDS_APART = 0.1
_SAMPLES = 40


@contextlib.contextmanager
def unless_stalled():
    finished = threading.Event()
    watcher = threading.Thread(target=_watch, args=(threading.current_thread().ident, finished))
    watcher.daemon = True
    watcher.start()
    try:
        yield
    finally:
        finished.set()


def _watch(thread, finished):
    """A slow layer makes no progress either, but there the loader stays within one step."""
    seen = collections.deque(maxlen=_SAMPLES)
    while not finished.wait(_SECONDS_APART):
        seen.append(_state(sys._current_frames().get(thread)))
        if len(seen) == _SAMPLES and None not in seen:
            steps, progress = zip(*seen)
            moves = sum(one is None or one is not other for one, other in zip(steps, steps[1:]))
            if moves > _SAMPLES // 2 and len(set(progress)) == 1:
                os.write(2, b"\nKeras's loader cannot finish wiring the layers\n")
                os._exit(1)


def _state(frame):
    """The frame that the loader has called, and how many layers and calls it has made."""
    step = None
    while frame is not None:
        names = frame.f_locals if frame.f_code.co_name.endswith("from_config") else {}
        if "unprocessed_nodes" in names and "created_layers" in names:
            layers = list(names["created_layers"].values())
            calls = sum(len(vars(one).get("inbound_nodes") or getattr(one, "_inbound_nodes", ())) for one in layers)
            return step, (len(layers), calls)
        step, frame = frame, frame.f_back
    return None
