"""Importing TensorFlow, and its private APIs."""

from __future__ import annotations

import contextlib
import importlib
import os
import sys
import threading
from typing import Any

from k2sm.stack.installed import is_reference_stack, release, require_supported_tensorflow
from k2sm.stack.patching import environment

_KERAS_3_OPTIMIZERS = "keras.src.optimizers"
OWN_PROCESS = threading.Event()  # set where every thread is k2sm's


def import_tensorflow() -> Any:
    """TensorFlow imports Keras 3 for its optimisers if it can. That takes 0.2 s, and most jobs need neither."""
    require_supported_tensorflow()
    modules: dict[str, Any] = sys.modules
    with environment("KERAS_BACKEND", "tensorflow"), contextlib.ExitStack() as undo:
        if _may_put_off_keras():
            modules[_KERAS_3_OPTIMIZERS] = None  # its import then fails, which TensorFlow allows for
            undo.callback(modules.pop, _KERAS_3_OPTIMIZERS)
        if OWN_PROCESS.is_set() and sys.platform != "win32":  # most functions of its libraries are never called
            undo.callback(sys.setdlopenflags, sys.getdlopenflags())
            sys.setdlopenflags(os.RTLD_LAZY)
        return importlib.import_module("tensorflow")


def _may_put_off_keras() -> bool:
    """Only on the releases known to allow it, and only if no other thread could be importing Keras meanwhile."""
    is_first_import = "tensorflow" not in sys.modules and "keras" not in sys.modules
    is_alone = OWN_PROCESS.is_set() or threading.active_count() == 1
    return is_first_import and is_alone and (2, 16) <= release("tensorflow") <= (2, 22)


def op_definition(op: str) -> Any:
    """The installed TensorFlow's definition of an op, or None if it has none."""
    registry = importlib.import_module("tensorflow.python.framework.op_def_registry")
    return registry.get_registered_ops().get(op) if is_reference_stack() else registry.get(op)
