"""Standalone Keras 2 took Keras 1's arguments too, and much code of its day relies on that."""

from __future__ import annotations

import functools
import re
from contextlib import ExitStack
from typing import Any, Callable

from k2sm.stack.patching import patch

_TRAINING_ONLY = re.compile(r"(\w+_)?init|[WUb]_(regularizer|constraint)|consume_less|dropout_[WU]|forget_bias_init")
_WINDOW = {"border_mode": "padding", "dim_ordering": "data_format"}
_CONVOLUTION = {
    **_WINDOW,
    **dict.fromkeys(["subsample", "subsample_length"], "strides"),
    **dict.fromkeys(["nb_filter"], "filters"),
    "filter_length": "kernel_size",
    "bias": "use_bias",
}
_RENAMED = {
    r"Dense": {"output_dim": "units", "bias": "use_bias"},
    r"SimpleRNN|GRU|LSTM": {"output_dim": "units", "inner_activation": "recurrent_activation"},
    r"(Separable)?Conv\dD|Conv2DTranspose": _CONVOLUTION,
    r"(Global)?(Max|Average)Pooling\dD": {**_WINDOW, "pool_length": "pool_size", "stride": "strides"},
    r"(UpSampling|ZeroPadding|Cropping)\dD": {**_WINDOW, "length": "size"},
    r"(Spatial|Gaussian)?Dropout(\dD)?": {**_WINDOW, "p": "rate"},
    r"GaussianNoise": {"sigma": "stddev"},
    r"BatchNormalization|Embedding|PReLU": {},
}
_FORMATS = {"th": "channels_first", "tf": "channels_last", "default": None}
_KERNEL_KEYS = ("nb_row", "nb_col", "kernel_dim1", "kernel_dim2", "kernel_dim3")


def take_keras_1_arguments(undo: ExitStack, keras: Any, functional: Any) -> list[str]:
    """The list gains each class that is called in a way which today's Keras takes too, with another meaning."""
    misread: list[str] = []
    classes: set[Any] = {one for one in vars(keras.layers).values() if isinstance(one, type)}
    for pattern, renamed in _RENAMED.items():
        for cls in (cls for cls in classes if re.fullmatch(pattern, cls.__name__)):
            patch(
                undo, cls, "__init__", _translating(cls.__init__, functools.partial(_for_layer, cls, renamed, misread))
            )
    patch(undo, keras.Model, "__new__", staticmethod(_translating(keras.Model.__new__, _for_model)))
    for cls in (keras.Model, functional):
        patch(undo, cls, "__init__", _translating(cls.__init__, _for_model))
    return misread


def _translating(function: Any, translate: Callable[[list[Any], dict[str, Any]], None]) -> Any:
    @functools.wraps(function)
    def call(first: Any, *args: Any, **kwargs: Any) -> Any:
        rest = list(args)
        translate(rest, kwargs)
        return function(first, *rest, **kwargs)

    return call


def _for_model(args: list[Any], kwargs: dict[str, Any]) -> None:
    kwargs.update({f"{key}s": kwargs.pop(key) for key in ("input", "output") if key in kwargs})


def _for_layer(cls: type, renamed: dict[str, str], misread: list[str], args: list[Any], kwargs: dict[str, Any]) -> None:
    name = cls.__name__
    if kwargs.get("dim_ordering") in _FORMATS:
        kwargs["dim_ordering"] = _FORMATS[kwargs["dim_ordering"]]
    kwargs.update({new: kwargs.pop(old) for old, new in renamed.items() if old in kwargs})
    unused = {"Embedding": ["dropout"], "BatchNormalization": ["mode"] if kwargs.get("mode") == 0 else []}
    for key in [*filter(_TRAINING_ONLY.fullmatch, kwargs), *unused.get(name, [])]:
        kwargs.pop(key, None)
    if renamed is not _CONVOLUTION:
        return
    if "1D" in name:
        if "input_dim" in kwargs:
            kwargs["input_shape"] = (kwargs.pop("input_length", None), kwargs.pop("input_dim"))
        return
    # Conv2D(32, 3, 3) has a kernel of 3 by 3, where tf.keras would take the last for strides.
    sizes = [*args[1:], *(kwargs.pop(key) for key in _KERNEL_KEYS if key in kwargs)]
    if len(sizes) == (3 if "3D" in name else 2) and all(isinstance(size, int) for size in sizes):
        args[1:], kwargs["kernel_size"] = [], tuple(sizes)
        misread.append(name)
