"""Jobs for test_workers.py. A worker imports this module, so it imports no TensorFlow."""

import ctypes
import os
import resource
import tempfile
import time
from pathlib import Path

from k2sm.errors import K2smError
from k2sm.export import staging


def process(progress):
    return {"process": os.getpid()}


def refuse(progress):
    raise K2smError("No.")


def bug(progress):
    return 1 / 0


def die(folder, number, progress):
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with staging.place_in(Path(folder)):
        tempfile.mkdtemp()
        os.kill(os.getpid(), number)


def hang(folder, keeps_the_interpreter, progress):
    with staging.place_in(Path(folder)):
        progress(f"hanging {os.getpid()}")
        while True:
            ctypes.PyDLL(None).sleep(60) if keeps_the_interpreter else time.sleep(60)
