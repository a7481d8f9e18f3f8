# mypy: allow-untyped-defs
# ruff: noqa: UP010
"""Spare the installed Keras work that a few batches do not repay. The Keras of --python is left as it is."""

from __future__ import absolute_import

import contextlib
import importlib
import os

_WITH_TRAINING_BRANCH = ("BatchNormalization", "Dropout")


def prepare_tensorflow(keras):
    """Optimising a graph takes longer than running it. TensorFlow 1 inspects each new op's arguments, only to warn."""
    if not _uses_onednn():
        keras.tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": True})
    if not keras.is_eager:
        importlib.import_module("tensorflow.python.util.deprecation")._PRINT_DEPRECATION_WARNINGS = False
        _set_default_of_training(keras, None)  # as it was before an earlier model


def load_plain(keras, load):
    """Call `load` for a model that has no code but Keras's own, which therefore cannot change the learning phase."""
    if not keras.is_eager:
        _set_default_of_training(keras, False)
        with _initialised_by_loading(keras.tf):
            return load()
    model = load()
    if keras.is_keras3 or _uses_onednn():  # run eagerly, Keras 3 holds every layer's output until the end
        return model
    # Tracing, once for each of the first two batch sizes, pays only where a layer loops.
    if not any(hasattr(layer, "cell") for layer in model._flatten_layers()):
        model.run_eagerly = True
    return model


def _set_default_of_training(keras, value):
    """With False only the branch that `predict` takes is built. A call that the file gives a value keeps it."""
    for name in _WITH_TRAINING_BRANCH:
        getattr(keras.module.layers, name).call.__defaults__ = (value,)


@contextlib.contextmanager
def _initialised_by_loading(tf):
    """Keras would run every initialiser first. It still does so, later, for a variable that the file did not fill."""
    tf.keras.backend.manual_variable_initialization(True)
    try:
        yield
    finally:
        tf.keras.backend.manual_variable_initialization(False)
    for variable in tf.compat.v1.global_variables():
        if hasattr(variable, "_assign_op"):
            variable._keras_initialized = True


def _uses_onednn():
    """Its kernels, which take channels first, come in by rewriting a graph."""
    return os.environ.get("TF_ENABLE_ONEDNN_OPTS") == "1"
