"""Check the configs of Keras's own layers, so that neither a rule nor Keras meets what no Keras writes."""

from __future__ import annotations

from typing import Any, Callable

from k2sm.meaning.gate import DATA_CLASSES, UserFunction, entries_in, names_code
from k2sm.source.description import ACTIVATION_KEYS, ConfigError, Model, Origin, leaves

# These act in training alone, or are read apart, and Keras never gets them.
TRAINING_SUFFIXES = ("_initializer", "_regularizer", "_constraint")
_READ_APART = ("dtype", "feature_columns", "init", "quantization_config")


def _is_sizes(value: Any) -> bool:
    sizes = value if isinstance(value, (list, tuple)) else [value]
    return bool(sizes) and all(type(one) is int and one > 0 for one in sizes)


def _of_type(*types: Any) -> Callable[[Any], bool]:
    return lambda value: isinstance(value, types)


_NOTHING = type(None)
# The values that rules compute with.
_SETTINGS: dict[str, Callable[[Any], bool]] = {
    **dict.fromkeys(["strides", "subsample", "dilation_rate", "atrous_rate", "pool_size"], _is_sizes),
    **dict.fromkeys(["nb_row", "nb_col", "filter_length", "units", "filters"], _is_sizes),
    **dict.fromkeys(["dim_ordering", "border_mode"], _of_type(str)),
    **dict.fromkeys(["num_constants", "num_oov_indices", "lora_rank", "max_tokens"], _of_type(int, _NOTHING)),
    **dict.fromkeys(ACTIVATION_KEYS, _of_type(str, UserFunction, _NOTHING)),
    "kernel_size": lambda value: isinstance(value, (list, tuple)) and _is_sizes(value),
    "epsilon": _of_type(int, float),
    "output_mode": _of_type(str),
    "attention_axes": lambda value: all(isinstance(one, (int, _NOTHING)) for one in leaves(value)),
}


def require_plain_settings(model: Model) -> None:
    for layer in model.walk():
        for key, value in layer.config.items() if layer.origin is Origin.KERAS else ():
            if not isinstance(key, str):
                raise ConfigError(f"layer '{layer.name}' has the key {key!r}")
            for entry in entries_in(value) if key not in _READ_APART and not key.endswith(TRAINING_SUFFIXES) else ():
                if entry["class_name"] not in DATA_CLASSES:
                    raise names_code(layer.name, entry)
            if key in _SETTINGS and not _SETTINGS[key](value):
                raise ConfigError(f"the `{key}` of layer '{layer.name}' is {str(value)[:80]}")
