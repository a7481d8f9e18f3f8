# mypy: allow-untyped-defs
# ruff: noqa: UP004, UP010, UP032
"""Find a Keras, and hide how its releases differ."""

from __future__ import absolute_import

import importlib
import os
import re
import sys

import numpy as np

from . import sparing

_KERAS_3_OPTIMIZERS = "keras.src.optimizers"


def import_tensorflow():
    """Get ahead with the slow part. TensorFlow 2 would import Keras 3 for its optimisers, if it could."""
    sys.modules[_KERAS_3_OPTIMIZERS] = None
    if hasattr(os, "RTLD_LAZY"):  # most functions of its libraries are never called
        sys.setdlopenflags(os.RTLD_LAZY)
    try:
        importlib.import_module("tensorflow")
    except Exception:  # Keras may have another backend, and reports this itself if it has not
        return
    finally:
        del sys.modules[_KERAS_3_OPTIMIZERS]


def first_installed(packages, floatx):
    """Each of `packages` is a module's name and the major versions that will do. `floatx` None keeps keras.json."""
    errors = []
    for package, majors in packages:
        try:
            module = importlib.import_module(package)
        except ImportError as error:
            errors.append("{}: {}".format(package, error))
            continue
        keras = Keras(package, module)
        if keras.version[0] in majors:
            if floatx:
                keras.pin(str(floatx))
                sparing.prepare_tensorflow(keras)
            return keras
        errors.append("{} is of another generation".format(keras.description))
    raise ImportError("; ".join(errors))


def flatten(nested):
    if isinstance(nested, dict):
        nested = [nested[key] for key in sorted(nested)]
    if isinstance(nested, (list, tuple)):
        return [leaf for item in nested for leaf in flatten(item)]
    return [nested]


def map_leaves(change, nested):
    """Visit the leaves in the order of `flatten`."""
    if isinstance(nested, dict):
        return {key: map_leaves(change, nested[key]) for key in sorted(nested)}
    if isinstance(nested, (list, tuple)):
        items = [map_leaves(change, item) for item in nested]
        return tuple(items) if isinstance(nested, tuple) else items
    return change(nested)


def _numbers(version):
    return tuple(int(number) for number in re.findall(r"\d+", version)[:2])


class Keras(object):
    def __init__(self, package, module):
        self.module, self.backend = module, module.backend
        self.registered = {}
        self.tf = sys.modules.get("tensorflow")
        release = getattr(module, "__version__", None) or self.tf.__version__
        self.version = _numbers(release)
        self.is_keras3 = self.version >= (3,)
        self.is_standalone = package == "keras" and self.version < (2, 4)
        if package == "tensorflow.keras" and not self.is_keras3:
            self.description = "tf.keras " + self.tf.__version__
        else:
            self.description = "{} {}".format("keras" if self.is_keras3 else package, release)
        backend = self.backend.backend() if hasattr(self.backend, "backend") else self.backend._BACKEND
        if backend != "tensorflow":
            self.description += " on " + backend
        self.is_eager = self.is_keras3 or (not self.is_standalone and self.tf.executing_eagerly())
        # Whether a model runs its layers through `call`, and not `__call__`.
        self.calls_directly = self.is_standalone or (not self.is_keras3 and _numbers(self.tf.__version__) < (1, 14))

    def pin(self, floatx):
        self.registered = dict(self.module.utils.get_custom_objects())
        self.backend.set_floatx(floatx)
        self.backend.set_image_data_format("channels_last")
        self.backend.set_epsilon(1e-7)
        if self.is_eager:
            self.module.mixed_precision.set_global_policy(floatx)

    def clear(self):
        """Forget the last model, and whatever its code registered."""
        self.backend.clear_session()
        registry = self.module.utils.get_custom_objects()
        registry.clear()
        registry.update(self.registered)

    def is_model(self, layer):
        return isinstance(layer, self.module.models.Model)

    def is_tensor(self, value):
        return hasattr(value, "dtype") and hasattr(value, "shape" if self.is_eager else "name")

    def tensor(self, array):
        """Only for a Keras that runs eagerly."""
        if self.is_keras3 and array.dtype.kind != "O":
            return self.module.ops.convert_to_tensor(array)
        return self.tf.constant(array, "string" if array.dtype.kind == "O" else None)

    def dtype(self, tensor):
        return self.module.ops.dtype(tensor) if self.is_keras3 else self.backend.dtype(tensor)

    def array(self, value):
        """A result as an array of numbers or of bytes."""
        if type(value).__name__.startswith(("Ragged", "Sparse")):
            raise TypeError("a result is ragged or sparse")
        if hasattr(value, "detach"):
            value = value.detach().cpu()
        array = np.array(value, object) if isinstance(value, bytes) else np.asarray(value)
        return array.astype("float32") if array.dtype.name == "bfloat16" else array

    def read(self, variable):
        return self.array(variable.numpy() if self.is_eager else self.backend.get_value(variable))

    def assign(self, variable, array):
        if self.is_keras3:
            variable.assign(array)
        else:
            self.backend.set_value(variable, array)

    def function(self, inputs, outputs, updates):
        """Only for a Keras that runs a graph: compute the outputs, in inference mode."""
        phase = self.backend.learning_phase()
        phases = [] if isinstance(phase, int) else [phase]
        if hasattr(outputs[0], "get_shape"):  # TensorFlow fetches nothing that it is fed
            outputs = [self.tf.identity(one) for one in outputs]
        function = self.backend.function(inputs + phases, outputs, updates=updates)
        return lambda values: function(values + [0] * len(phases))
