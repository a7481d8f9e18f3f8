"""Importing TensorFlow, and its private APIs."""

from __future__ import annotations

import contextlib
import importlib
import sys
from typing import Any

from k2sm.stack.installed import is_reference_stack
from k2sm.stack.patching import environment

_KERAS_3_OPTIMIZERS = "keras.src.optimizers"


def import_tensorflow() -> Any:
    """TensorFlow 2 imports Keras 3 for its optimisers if it can. That takes 0.2 s, and most jobs need neither."""
    modules: dict[str, Any] = sys.modules
    with environment("KERAS_BACKEND", "tensorflow"), contextlib.ExitStack() as undo:
        if "tensorflow" not in modules and _KERAS_3_OPTIMIZERS not in modules:
            modules[_KERAS_3_OPTIMIZERS] = None  # its import then fails, which TensorFlow allows for
            undo.callback(modules.pop, _KERAS_3_OPTIMIZERS)
        return importlib.import_module("tensorflow")


def op_definition(op: str) -> Any:
    """The installed TensorFlow's definition of an op, or None if it has none."""
    registry = importlib.import_module("tensorflow.python.framework.op_def_registry")
    return registry.get_registered_ops().get(op) if is_reference_stack() else registry.get(op)
