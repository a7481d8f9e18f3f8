"""Rules for files from any writer."""

from __future__ import annotations

from k2sm.meaning.rules.rule import Context, Rule, is_keras_layer
from k2sm.source.description import HIDDEN_STATE, RETURNED_STATE, Layer
from k2sm.source.topology import dtype_name

TRAINING_SUFFIXES = ("_initializer", "_regularizer", "_constraint")
_INPUT_KEYS = ("batch_input_shape", "batch_shape", "input_dtype")
_HALF_PRECISION = ("float16", "bfloat16", "mixed_float16", "mixed_bfloat16")


def drop_training_settings(layer: Layer, context: Context) -> bool:
    if layer.class_name != "InputLayer":
        for key in _INPUT_KEYS:
            layer.config.pop(key, None)
    if is_keras_layer(layer):
        layer.config = {key: value for key, value in layer.config.items() if not key.endswith(TRAINING_SUFFIXES)}
    return False


def half_precision_as_float32(layer: Layer, context: Context) -> bool:
    if layer.is_operation or layer.config.get("dtype") is None:
        return False
    name = dtype_name(layer.config["dtype"])
    layer.config["dtype"] = "float32" if name in _HALF_PRECISION else name
    return name in _HALF_PRECISION


def caller_carries_state(layer: Layer, context: Context) -> bool:
    recurrent = layer.inner_layers() if layer.class_name.endswith("Bidirectional") else [layer]
    if not any(one.config.get("stateful") for one in recurrent):
        return False
    layer.carried_state = RETURNED_STATE if recurrent[0].config.get("return_state") else HIDDEN_STATE
    for one in recurrent:
        one.config.update(stateful=False, return_state=True)
    return True


RULES = (
    Rule(
        "drop_training_settings",
        "Initialisers, regularisers and constraints do nothing at inference.",
        drop_training_settings,
    ),
    Rule(
        "half_precision_as_float32",
        "float16 and bfloat16 layers compute in float32, which every CPU runs.",
        half_precision_as_float32,
    ),
    Rule("caller_carries_state", "A stateful RNN's state becomes extra inputs and outputs.", caller_carries_state),
)
