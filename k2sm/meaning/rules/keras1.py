"""What the configs of Keras 1 mean. These rules leave them in the terms of Keras 2."""

from __future__ import annotations

from typing import Any

from k2sm.errors import K2smError
from k2sm.meaning import catalogue
from k2sm.meaning.catalogue import names
from k2sm.meaning.era import DATA_FORMATS, Era
from k2sm.meaning.releases import KERAS_1, standalone
from k2sm.meaning.rules.context import Context
from k2sm.meaning.rules.reshaping import (
    replace_by,
    unwrap,
)
from k2sm.meaning.rules.rule import Departs, rule
from k2sm.source.description import (
    Config,
    ConfigError,
    Layer,
    Origin,
)

KERAS_2_CLASSES = {
    **{f"Convolution{rank}D": f"Conv{rank}D" for rank in (1, 2, 3)},
    **{f"AtrousConvolution{rank}D": f"Conv{rank}D" for rank in (1, 2)},
    "Deconvolution2D": "Conv2DTranspose",
    "SeparableConvolution2D": "SeparableConv2D",
    "TimeDistributedDense": "Dense",
}
_KEYS = {
    "atrous_rate": "dilation_rate",
    "bias": "use_bias",
    "border_mode": "padding",
    "dropout_U": "recurrent_dropout",
    "dropout_W": "dropout",
    "inner_activation": "recurrent_activation",
    "length": "size",
    "nb_filter": "filters",
    "output_dim": "units",
    "p": "rate",
    "pool_length": "pool_size",
    "sigma": "stddev",
    "stride": "strides",
    "subsample": "strides",
    "subsample_length": "strides",
}
_KERNEL_KEYS = ("filter_length", "nb_row", "nb_col", "kernel_dim1", "kernel_dim2", "kernel_dim3")
# These say how weights start, how a product is scheduled, or what the input's shape says too.
_IDLE_KEYS = ("init", "transform_bias", "consume_less", "input_dim", "input_length")
_MERGES = {"sum": "Add", "mul": "Multiply", "ave": "Average", "max": "Maximum"}
_RENAMED = [name for name in catalogue.LAYERS if name not in ("InputLayer", "Lambda", "Merge")]
_ORDERING_UNSAVED = names("UpSampling2D UpSampling3D ZeroPadding2D ZeroPadding3D Cropping2D Cropping3D")


@rule(_RENAMED, KERAS_1, departs=Departs.NEVER)
def keras1_argument_names(layer: Layer, context: Context) -> bool:
    """Keras 1 has other names for layers and arguments."""
    in_keras_2_terms(layer.kind, layer.config, context.era)
    layer.kind = KERAS_2_CLASSES.get(layer.kind, layer.kind)
    return True


def in_keras_2_terms(kind: str, config: Config, era: Era) -> None:
    saved = dict(config)
    if kind == "Embedding":
        config.drop("init", "dropout")  # its dropout acted in training alone
        return
    config.drop(*_IDLE_KEYS, *_KERNEL_KEYS, *(key for key in saved if key.endswith("_init")))
    config.reset(**{_KEYS.get(key, key): value for key, value in config.items()})
    if any(key in saved for key in _KERNEL_KEYS):
        config["kernel_size"] = [saved[key] for key in _KERNEL_KEYS if key in saved]
    if "dim_ordering" in config:
        ordering = config.take("dim_ordering")
        config["data_format"] = DATA_FORMATS.get(ordering, ordering)
    if kind.startswith("ZeroPadding"):
        config["padding"] = _padding_pairs(config["padding"], kind, era)
    if kind in ("GRU", "LSTM"):
        config["implementation"] = 2


def _padding_pairs(padding: Any, kind: str, era: Era) -> Any:
    if isinstance(padding, dict):
        sides = ("left", "right") if kind == "ZeroPadding1D" else ("top", "bottom", "left", "right")
        padding = [padding.get(f"{side}_pad", 0) for side in sides]
    elif kind == "ZeroPadding2D" and isinstance(padding, (list, tuple)) and era.standalone_before(1, 1, 1):
        return padding[:2]  # it took four numbers, and used two
    has_four = kind == "ZeroPadding2D" and isinstance(padding, (list, tuple)) and len(padding) == 4
    return [padding[:2], padding[2:]] if has_four else padding


@rule(_ORDERING_UNSAVED, KERAS_1, departs=Departs.ELSEWHERE)
def keras1_unsaved_ordering(layer: Layer, context: Context) -> bool:
    """Keras 1 does not save the dim_ordering of upsampling, padding and cropping."""
    if "data_format" in layer.config:
        return False
    if len(context.era.shown_data_formats) > 1:
        cause = f"Keras 1 did not save the dim_ordering of layer '{layer.name}', and the model uses both."
        context.doubt("data-format", "channels_last", cause)
    layer.config["data_format"] = context.era.data_format_for("Keras 1's upsampling, padding and cropping")
    return True


@rule("Conv2DTranspose", KERAS_1, departs=Departs.ELSEWHERE)
def keras1_deconvolution_size(layer: Layer, context: Context) -> bool:
    """Keras 1's Deconvolution2D states the size of its output."""
    config = layer.config
    shape = config.take("output_shape")
    sizes = shape[2:] if config["data_format"] == "channels_first" else shape[1:3]
    if context.era.standalone_before(1, 1, 2) and max(config["strides"]) > 1:
        text = f"Keras did not save the output_shape given to '{layer.name}'; the one it inferred is used."
        context.assume("deconvolution-size", "inferred", text)
    axes = list(zip(sizes, config["kernel_size"], config["strides"]))
    if config["padding"] != "same" or any(size % stride for size, _, stride in axes):
        config["output_padding"] = [
            (size - width + 2 * {"same": width // 2, "full": width - 1}.get(config["padding"], 0)) % stride
            for size, width, stride in axes
        ]
    return True


@rule("ConvLSTM2D", KERAS_1, departs=Departs.ELSEWHERE)
def keras1_conv_lstm_strides(layer: Layer, context: Context) -> bool:
    """Keras 1 does not save ConvLSTM2D's strides."""
    if "strides" not in layer.config:
        text = "Keras 1 does not save the strides of ConvLSTM2D; they are taken as 1."
        layer.config["strides"] = (int(context.assume("conv-lstm-strides", "1", text)),) * 2
    return True


@rule("Merge", standalone(), departs=Departs.NEVER)
def merge_modes(layer: Layer, context: Context) -> bool:
    """Merge, up to Keras 2.1, is a layer for each mode."""
    saved, era = layer.config, context.era
    mode = saved["mode"]
    for call in context.calls_of(layer):  # Keras 2 records the masks that it passed, which travel with the inputs
        call.kwargs.pop("mask", None)
    if saved.get("output_mask") is not None:
        raise K2smError(
            f"Layer '{layer.name}' is a Merge with an output_mask, which k2sm cannot reproduce.",
            "Cut the model before it with --output-layer, or rebuild it with Keras 2's merge layers.",
        )
    if saved.get("mode_type", "raw") != "raw":
        shape = {key: saved[key] for key in ("name", "output_shape", "output_shape_type")}
        function = {"function": mode, "function_type": saved["mode_type"], "arguments": saved.get("arguments") or {}}
        replace_by(layer, "Lambda", **shape, **function)
        layer.origin = Origin.CODE
    elif mode in ("dot", "cos"):
        # Before 1.2.1, TensorFlow's product of two vectors was a matrix product across the batch.
        replace_by(
            layer,
            "BatchProduct",
            axes=saved["dot_axes"],
            counts_from_end=False,
            is_matmul=not era.is_theano,
            mixes_vectors=not era.is_theano and era.standalone_before(1, 2, 1),
            cosine_floor=None if mode == "dot" else 0.0 if era.standalone_before(1, 0, 4) else 1e-7,
        )
    elif mode == "concat":
        replace_by(layer, "Concatenate", axis=saved["concat_axis"])
    elif str(mode) in _MERGES:
        replace_by(layer, _MERGES[mode])
    else:
        raise ConfigError(f"layer '{layer.name}' has the merge mode {mode}")
    return True


@rule("Highway MaxoutDense SReLU ParametricSoftplus", standalone(), departs=Departs.NEVER, wrapped=True)
def retired_layers(layer: Layer, context: Context) -> bool:
    """Highway, MaxoutDense, SReLU and ParametricSoftplus are in no current Keras."""
    core, _ = unwrap(layer)
    if core.kind == "Highway" and len(layer.weights) == 4 and context.era.standalone_before(1, 2):
        layer.weights = [layer.weights[index] for index in (0, 2, 1, 3)]  # each bias followed its kernel
    if core is layer:
        options = {_KEYS.get(key, key): value for key, value in layer.config.items()}  # Keras 2 kept the old names
        kept = ("units", "nb_feature", "activation", "use_bias", "shared_axes")
        layer.config.reset(**{key: options[key] for key in kept if key in options})
        layer.config.update({"caps_both_sides": context.era.is_theano} if layer.kind == "SReLU" else {})
        layer.stand_in = f"Keras1{layer.kind}"
    return True
