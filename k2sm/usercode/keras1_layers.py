"""Keras 1's layers, for code that makes a model.

They take Keras 1's arguments, and serve to wire the model and to describe it. The rules for a saved Keras 1 model
then decide what each computes.
"""

from __future__ import annotations

import collections
import functools
import inspect
import re
from typing import Any, Callable

import tensorflow as tf

from k2sm.code.evaluate.dialect import Dialect
from k2sm.errors import K2smError
from k2sm.meaning import catalogue
from k2sm.meaning.catalogue import names
from k2sm.meaning.era import Era
from k2sm.meaning.rules.keras1 import KERAS_2_CLASSES, in_keras_2_terms
from k2sm.source.description import Config, leaves
from k2sm.stack.making import is_making_models
from k2sm.usercode.keras1_models import as_model, merging, sequential_class
from k2sm.writers import KERAS1

_WINDOW = "init activation weights border_mode"
# The parameters that code gives by position, as far as all releases have them in one order.
_POSITIONAL = {
    "Dense TimeDistributedDense": "output_dim init activation weights",
    "Convolution1D AtrousConvolution1D LocallyConnected1D": f"nb_filter filter_length {_WINDOW} subsample_length",
    "Convolution2D AtrousConvolution2D SeparableConvolution2D LocallyConnected2D": (
        f"nb_filter nb_row nb_col {_WINDOW} subsample"
    ),
    "Convolution3D": f"nb_filter kernel_dim1 kernel_dim2 kernel_dim3 {_WINDOW} subsample",
    "Deconvolution2D": f"nb_filter nb_row nb_col output_shape {_WINDOW} subsample",
    "MaxPooling1D AveragePooling1D": "pool_length stride border_mode",
    "MaxPooling2D MaxPooling3D AveragePooling2D AveragePooling3D": "pool_size strides border_mode dim_ordering",
    "GlobalMaxPooling#D GlobalAveragePooling#D": "dim_ordering",
    "UpSampling#D": "size dim_ordering",
    "ZeroPadding#D": "padding dim_ordering",
    "Cropping#D": "cropping dim_ordering",
    "SimpleRNN": "output_dim init inner_init activation",
    "GRU": "output_dim init inner_init activation inner_activation",
    "LSTM": "output_dim init inner_init forget_bias_init activation inner_activation",
    "ConvLSTM2D": "nb_filter nb_row nb_col init inner_init forget_bias_init activation inner_activation",
    "Embedding": "input_dim output_dim init input_length",
    "BatchNormalization": "epsilon mode axis momentum weights",
    "TimeDistributed Bidirectional": "layer merge_mode",
    "Dropout GaussianDropout SpatialDropout#D": "p",
    "GaussianNoise": "sigma",
    "Activation": "activation",
    "LeakyReLU ELU": "alpha",
    "ThresholdedReLU": "theta",
    "Masking": "mask_value",
    "Reshape": "target_shape",
    "Permute": "dims",
    "RepeatVector": "n",
    "MaxoutDense": "output_dim nb_feature init",
    "Flatten PReLU Highway SReLU ParametricSoftplus": "init",
}
_ALIASES = {
    **{f"Conv{rank}D": f"Convolution{rank}D" for rank in (1, 2, 3)},
    **{f"AtrousConv{rank}D": f"AtrousConvolution{rank}D" for rank in (1, 2)},
    "Deconv2D": "Deconvolution2D",
    "SeparableConv2D": "SeparableConvolution2D",
}
_RETIRED = names("Deconvolution2D Highway MaxoutDense ParametricSoftplus SReLU")
_LEFT_TO_RULES = re.compile(r".*([Cc]onv|LSTM|GRU|RNN|Normalization|Connected).*|(Max|Average)Pooling\dD")
_TRAINING_ONLY = re.compile(r"weights|\w+_(regularizer|constraint|initializer)")
_OF_ANY_LAYER = ("name", "trainable", "input_shape", "batch_input_shape")


def layers_for_builders(dialect: Dialect, bases: dict[str, Any]) -> dict[str, Any]:
    """Those that the writer had. `bases` take precedence over the building Keras's classes."""
    era, keras = dialect.era, dialect.kit.keras
    counts: dict[str, int] = collections.Counter()

    def next_name(class_name: str) -> str:
        counts[class_name] += 1
        separated = class_name if era.writer.family == KERAS1 else re.sub("(?<=[a-z])(?=[A-Z])", "_", class_name)
        return f"{separated.lower()}_{counts[class_name]}"

    found = merging(dialect, next_name) if era.standalone_before(2, 2) else {}
    for group, positional in _POSITIONAL.items():
        for name in names(group):
            kind = KERAS_2_CLASSES.get(name, name)
            if era.writer.family == KERAS1 or (name in _RETIRED and era in catalogue.LAYERS[name]):
                base = _retired(keras, name) if name in _RETIRED else bases.get(kind) or getattr(keras.layers, kind)
                found[name] = _layer_class(name, base, positional.split(), era, next_name)
    if era.writer.family == KERAS1:
        found.update({alias: found[name] for alias, name in _ALIASES.items()})
        found["Sequential"] = sequential_class(keras, next_name)
    return found


def _layer_class(name: str, base: Any, positional: list[str], era: Era, next_name: Callable[[str], str]) -> Any:
    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        if len(args) > len(positional):
            raise TypeError(f"k2sm takes {len(positional)} arguments of {name} by position; give the others by name")
        given = {**dict(zip(positional, args)), **kwargs}
        given["name"] = given.get("name") or next_name(name)
        input_dtype = given.pop("input_dtype", "int32" if name == "Embedding" else None)
        saved_too = _take_keras_1_keys(name, given, era)
        base.__init__(self, **_keras_2_arguments(name, given, era))
        vars(self).update(input_dtype=input_dtype, saved_too=saved_too)

    def get_config(self: Any) -> dict[str, Any]:
        return {**base.get_config(self), **self.saved_too}

    members = {"__init__": __init__, "get_config": get_config}
    if name in _RETIRED or _LEFT_TO_RULES.fullmatch(name):
        members["call"] = _only_for_wiring(name, base.call)
    return type(name, (base,), members)


def _only_for_wiring(name: str, call: Any) -> Any:
    @functools.wraps(call)
    def guarded(*args: Any, **kwargs: Any) -> Any:
        if not is_making_models():
            raise K2smError(
                f"The code has Keras 1's {name} inside a Lambda or a layer of its own, or gives it an activation of "
                "its own. k2sm computes it only as a layer of the model.",
                "Make it a layer of the model, followed by an Activation.",
            )
        return call(*args, **kwargs)

    unconverted = tf.autograph.experimental.do_not_convert(guarded)
    unconverted.__signature__ = inspect.signature(call)  # Keras passes `training` and `mask` where it names them
    return unconverted


def _take_keras_1_keys(name: str, given: dict[str, Any], era: Era) -> dict[str, Any]:
    """What rules read of a Keras 1 config, and no later layer keeps."""
    if name == "BatchNormalization":
        cause = (
            "Keras 1's weights record no release, and BatchNormalization's epsilon and statistics changed "
            "between its releases."
        )
        era.assumptions.doubt("keras1-release", "1.2.2", cause)
        epsilon = 1e-6 if era.standalone_before(1, 0, 8) else 1e-5 if era.standalone_before(1, 2) else 1e-3
        given.setdefault("epsilon", epsilon)
        return {"mode": given.pop("mode", 0)}
    return {"inner_init": None} if "LSTM" in name or name == "GRU" else {}


def _keras_2_arguments(name: str, given: dict[str, Any], era: Era) -> dict[str, Any]:
    """Keras 2's own pass through: code is often brought up to date while its weights stay as they were."""
    config = Config({key: value for key, value in given.items() if not _TRAINING_ONLY.fullmatch(key)}, given["name"])
    if config.get("input_dim") and name != "Embedding":
        steps = () if name in ("Dense", "Highway", "MaxoutDense") else (config.get("input_length"),)
        config["input_shape"] = (*steps, config["input_dim"])
    if "layer" in config:
        config["layer"] = as_model(config["layer"])
    if name.startswith("ZeroPadding"):
        config.setdefault("padding", 1)
    in_keras_2_terms(name, config, era)
    if "kernel_size" in config:
        sizes = leaves(config["kernel_size"])
        config["kernel_size"] = tuple(sizes) if sizes[1:] else sizes[0]
    if name.endswith(("2D", "3D")) and config.get("data_format") in (None, "default"):
        config["data_format"] = era.data_format_for("A layer without dim_ordering")
    return dict(config)


def _retired(keras: Any, name: str) -> Any:
    """A layer that no installed Keras has, or not with these arguments. It knows only the shape of its output."""

    class Retired(keras.layers.Layer):
        def __init__(self, **config: Any) -> None:
            super().__init__(**{key: config.pop(key) for key in _OF_ANY_LAYER if key in config})
            self.supports_masking = True
            if "activation" in config:
                self.activation = keras.activations.get(config.pop("activation"))
            defaults = {"strides": (1, 1), "padding": "valid"} if name == "Deconvolution2D" else {}
            self.settings: dict[str, Any]
            object.__setattr__(self, "settings", {**defaults, **config})  # Keras would wrap what it holds

        def get_config(self) -> dict[str, Any]:
            activation = {"activation": self.activation.__name__} if hasattr(self, "activation") else {}
            return {"name": self.name, "trainable": self.trainable, **activation, **self.settings}

        def compute_output_shape(self, input_shape: Any) -> Any:
            batch, *sizes = tf.TensorShape(input_shape).as_list()
            if name == "Deconvolution2D":
                sizes = self.settings["output_shape"][1:]
            return (batch, self.settings["units"]) if name == "MaxoutDense" else (batch, *sizes)

        def call(self, inputs: Any) -> Any:
            return tf.compat.v1.placeholder(inputs.dtype, self.compute_output_shape(inputs.shape))

    return Retired
