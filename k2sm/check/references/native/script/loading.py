# mypy: allow-untyped-defs
# ruff: noqa: UP010, UP020
"""Gather the custom objects, and have Keras load the file."""

from __future__ import absolute_import

import io
import pickle
import sys
import types

import numpy as np

from . import building, importing, sparing


def custom_objects(keras, modules, kept, provider):
    """What the modules define or register. A provider is a pickled function, and has the last word."""
    if modules and keras.module.__name__ == "tf_keras":
        _stand_in_for_keras_2(keras.module)
    if modules:
        importing.run_only(kept)
    objects = {}
    for module in map(importing.imported, modules):
        objects.update((key, value) for key, value in vars(module).items() if not key.startswith("__"))
    if provider is None:
        return objects
    name, folder = provider["package"]
    if name not in sys.modules:  # by its folder, so that nothing beside it comes along
        sys.modules[name] = types.ModuleType(name)
        sys.modules[name].__path__ = [folder]
    return pickle.loads(provider["pickle"].tobytes())(keras.module, objects)


def _stand_in_for_keras_2(tf_keras):
    """Code that was written for Keras 2 knows it under the names that now lead to Keras 3."""
    for name in [name for name in sys.modules if (name + ".").startswith(("keras.", "tensorflow.keras."))]:
        del sys.modules[name]
    sys.modules["keras"] = sys.modules["tensorflow.keras"] = sys.modules["tensorflow"].keras = tf_keras


def load(keras, file, architecture, objects, runs_saved_code, weight_options):
    def loaded():
        return _load(keras, file, architecture, objects, runs_saved_code, weight_options)

    return loaded() if objects or runs_saved_code else sparing.load_plain(keras, loaded)


def _load(keras, file, architecture, objects, runs_saved_code, weight_options):
    models = keras.module.models
    if runs_saved_code and not keras.is_keras3 and file.endswith(".h5"):
        # A Lambda is saved without its globals. These are the usual ones, and only the older loader hands them on.
        objects = dict({"K": keras.backend, "keras": keras.module, "np": np, "tf": keras.tf}, **objects)
    options = {"compile": False} if keras.version >= (2, 1) else {}  # the file has no training config anyway
    if runs_saved_code and keras.version >= (2, 13):
        options["safe_mode"] = False
    if runs_saved_code and keras.is_keras3:
        keras.module.config.enable_unsafe_deserialization()
    if architecture is None:
        return models.load_model(file, custom_objects=objects, **options)
    with io.open(architecture, encoding="utf-8") as text:
        model = models.model_from_json(text.read(), custom_objects=objects)
    building.load_weights(model, file, weight_options)
    return model
