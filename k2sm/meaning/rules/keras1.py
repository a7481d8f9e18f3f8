"""What files from Keras 1 mean. These rules leave a description in the terms of Keras 2."""

from __future__ import annotations

from typing import Any

from k2sm.errors import K2smError
from k2sm.meaning import vocabulary
from k2sm.meaning.rules import keras1_weights as weights
from k2sm.meaning.rules.eras import (
    ACTIVATIONS,
    CUSTOM,
    is_before,
    is_keras1,
    is_standalone,
    is_theano,
    stand_in,
    unwrap,
    writer_had,
)
from k2sm.meaning.rules.rule import Context, Rule
from k2sm.source.description import Layer

_CLASSES = {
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
_ORDERINGS = {"th": "channels_first", "tf": "channels_last"}
_ORDERING_UNSAVED = [f"{kind}{rank}D" for kind in ("UpSampling", "ZeroPadding", "Cropping") for rank in (2, 3)]
_MERGES = {"sum": "Add", "mul": "Multiply", "ave": "Average", "max": "Maximum"}


def custom_names(layer: Layer, context: Context) -> bool:
    """Keep a user's `Attention` or `gelu` from being taken for what a later Keras calls so."""
    if layer.model or vocabulary.is_custom(layer):
        return False
    if not writer_had(layer, context):
        layer.class_name = CUSTOM + layer.class_name
        return True
    keys = [key for key in vocabulary.ACTIVATION_KEYS if isinstance(layer.config.get(key), str)]
    custom = {key: CUSTOM + layer.config[key] for key in keys if layer.config[key] not in ACTIVATIONS}
    layer.config.update(custom)
    return bool(custom)


def argument_names(layer: Layer, context: Context) -> bool:
    if layer.model or vocabulary.is_custom(layer) or layer.class_name in ("InputLayer", "Lambda", "Merge"):
        return False
    saved = layer.config
    if layer.class_name == "Embedding":  # its dropout acted in training alone
        layer.config = {key: value for key, value in saved.items() if key not in ("init", "dropout")}
        return True
    config = {
        _KEYS.get(key, key): value
        for key, value in saved.items()
        if key not in (*_IDLE_KEYS, *_KERNEL_KEYS) and not key.endswith("_init")
    }
    if any(key in saved for key in _KERNEL_KEYS):
        config["kernel_size"] = [saved[key] for key in _KERNEL_KEYS if key in saved]
    if "dim_ordering" in config:
        config["data_format"] = _ORDERINGS[config.pop("dim_ordering")]
    if layer.class_name.startswith("ZeroPadding"):
        config["padding"] = _padding_pairs(config["padding"], layer.class_name, context)
    if layer.class_name in ("GRU", "LSTM"):
        config["implementation"] = 2
    layer.class_name = layer.saved_class = _CLASSES.get(layer.class_name, layer.class_name)
    layer.config = config
    return True


def _padding_pairs(padding: Any, class_name: str, context: Context) -> Any:
    if class_name == "ZeroPadding2D" and isinstance(padding, (list, tuple)) and is_before(context, 1, 1, 1):
        return padding[:2]  # it took four numbers, and used two
    if isinstance(padding, dict):
        sides = ("left", "right") if class_name == "ZeroPadding1D" else ("top", "bottom", "left", "right")
        padding = [padding.get(f"{side}_pad", 0) for side in sides]
    return [padding[:2], padding[2:]] if class_name == "ZeroPadding2D" and len(padding) == 4 else padding


def unsaved_ordering(layer: Layer, context: Context) -> bool:
    if layer is not context.model.layers[0]:  # one look at the whole model serves all its layers
        return False
    layers = context.model.walk()
    unsure = [one for one in layers if one.class_name in _ORDERING_UNSAVED and "data_format" not in one.config]
    if not unsure:
        return False
    saved = {one.config["data_format"] for one in layers if "data_format" in one.config}
    if len(saved) > 1:
        raise K2smError(
            f"Keras 1 did not save the dim_ordering of layer '{unsure[0].name}', and the model uses both.",
            'Add "dim_ordering" to that layer in the model\'s JSON, and pass it with --architecture.',
        )
    reason = "as in the model's other layers" if saved else "the default of that release"
    ordering = saved.pop() if saved else _ORDERINGS["th" if is_before(context, 1, 1) else "tf"]
    for one in unsure:
        one.config["data_format"] = ordering
    context.assume(
        f"Keras 1 saves no ordering for upsampling, padding and cropping; it is taken as {ordering}, {reason}."
    )
    return True


def deconvolution_size(layer: Layer, context: Context) -> bool:
    """Say what the stated output size adds to the smallest that the input allows."""
    if layer.class_name != "Conv2DTranspose":
        return False
    config = layer.config
    shape = config.pop("output_shape")
    sizes = shape[2:] if config["data_format"] == "channels_first" else shape[1:3]
    if is_before(context, 1, 1, 2) and max(config["strides"]) > 1:
        context.assume(f"Keras did not save the output_shape given to '{layer.name}'; the one it inferred is used.")
    axes = list(zip(sizes, config["kernel_size"], config["strides"]))
    if config["padding"] != "same" or any(size % stride for size, _, stride in axes):
        trimmed = {"valid": lambda width: 0, "same": lambda width: width // 2, "full": lambda width: width - 1}
        trim = trimmed[config["padding"]]
        config["output_padding"] = [(size - width + 2 * trim(width)) % stride for size, width, stride in axes]
    return True


def conv_lstm_strides(layer: Layer, context: Context) -> bool:
    if layer.class_name != "ConvLSTM2D":
        return False
    layer.config.setdefault("strides", (1, 1))
    context.assume("Keras 1 does not save the strides of ConvLSTM2D; they are taken as 1.")
    return True


def merge_modes(layer: Layer, context: Context) -> bool:
    if layer.class_name != "Merge":
        return False
    saved = layer.config
    mode = saved["mode"]
    for call in context.calls_of(layer):  # Keras 2 records the masks that it passed, which travel with the inputs
        call.kwargs.pop("mask", None)
    if saved.get("output_mask") is not None:
        raise K2smError(
            f"Layer '{layer.name}' is a Merge with an output_mask, which k2sm cannot reproduce.",
            "Cut the model before it with --output-layer, or rebuild it with Keras 2's merge layers.",
        )
    if saved.get("mode_type", "raw") != "raw":
        layer.class_name = "Lambda"
        layer.config = {key: saved[key] for key in ("name", "output_shape", "output_shape_type")}
        layer.config.update(function=mode, function_type=saved["mode_type"], arguments=saved.get("arguments") or {})
    elif mode in ("dot", "cos"):
        # Before 1.2.1, TensorFlow's product of two vectors was a matrix product across the batch.
        stand_in(
            layer,
            "BatchProduct",
            axes=saved["dot_axes"],
            counts_from_end=False,
            is_matmul=not is_theano(context),
            mixes_vectors=not is_theano(context) and is_before(context, 1, 2, 1),
            cosine_floor=None if mode == "dot" else 0.0 if is_before(context, 1, 0, 4) else 1e-7,
        )
    elif mode == "concat":
        layer.class_name, layer.config = "Concatenate", {"axis": saved["concat_axis"]}
    else:
        layer.class_name, layer.config = _MERGES[mode], {}
    return True


def retired_layers(layer: Layer, context: Context) -> bool:
    config = layer.config
    if unwrap(layer)[0].class_name == "Highway" and len(layer.weights) == 4 and is_before(context, 1, 2):
        layer.weights = [layer.weights[index] for index in (0, 2, 1, 3)]  # each bias followed its kernel
    if layer.class_name in ("Highway", "MaxoutDense"):  # Keras 2 kept these with Keras 1's arguments
        options = {_KEYS.get(key, key): value for key, value in config.items()}
        kept = {key: options[key] for key in ("units", "nb_feature", "activation", "use_bias") if key in options}
        stand_in(layer, f"Keras1{layer.class_name}", **kept)
    elif layer.class_name == "SReLU":
        stand_in(layer, "Keras1SReLU", shared_axes=config["shared_axes"], caps_both_sides=is_theano(context))
    elif layer.class_name == "ParametricSoftplus":
        stand_in(layer, "Keras1ParametricSoftplus", shared_axes=config["shared_axes"])
    else:
        return False
    return True


def batch_norm_modes(layer: Layer, context: Context) -> bool:
    if layer.class_name != "BatchNormalization":
        return False
    mode, epsilon = layer.config.pop("mode"), layer.config["epsilon"]
    if mode == 0:
        return False
    inner, outer = weights.epsilon_places(context)
    if mode == 1:
        inner, outer = not is_before(context, 1, 0, 5), True
    else:
        context.assume(f"Layer '{layer.name}' normalises over each batch, so a row's output depends on the others.")
    stand_in(
        layer,
        "Keras1InputNormalization",
        axis=layer.config["axis"],
        per_sample=mode == 1,
        inner_epsilon=epsilon * inner,
        outer_epsilon=epsilon * outer,
    )
    return True


RULES = (
    Rule(
        "custom_names",
        "A name that the writer lacked is the user's own, whatever later Keras means by it.",
        custom_names,
        is_standalone,
    ),
    Rule("keras1_argument_names", "Keras 1 has other names for layers and arguments.", argument_names, is_keras1),
    Rule(
        "keras1_unsaved_ordering",
        "Keras 1 does not save the dim_ordering of upsampling, padding and cropping.",
        unsaved_ordering,
        is_keras1,
    ),
    Rule(
        "keras1_deconvolution_size",
        "Keras 1's Deconvolution2D states the size of its output.",
        deconvolution_size,
        is_keras1,
    ),
    Rule("keras1_conv_lstm_strides", "Keras 1 does not save ConvLSTM2D's strides.", conv_lstm_strides, is_keras1),
    Rule(
        "keras1_gate_weights",
        "Keras 1 stores an RNN's gates apart, an LSTM's in the order i, c, f, o.",
        weights.join_gates,
        is_keras1,
    ),
    Rule(
        "keras1_kernel_layout",
        "Keras 1 orders a kernel's axes by dim_ordering, and gives Conv1D four of them.",
        weights.kernel_layout,
        is_keras1,
    ),
    Rule(
        "keras1_shared_axes",
        "Keras 1 does not save shared_axes, which the weights' shape gives away.",
        weights.shared_axes,
        is_keras1,
    ),
    Rule(
        "keras1_batch_norm_modes",
        "BatchNormalization's modes 1 and 2 use the statistics of their input.",
        batch_norm_modes,
        is_keras1,
    ),
    Rule(
        "keras1_running_std",
        "Early Keras 1.0 divides by a standard deviation plus epsilon.",
        weights.running_std,
        is_keras1,
    ),
    Rule("merge_modes", "Merge, up to Keras 2.1, is a layer for each mode.", merge_modes, is_standalone),
    Rule(
        "retired_layers",
        "Highway, MaxoutDense, SReLU and ParametricSoftplus are in no current Keras.",
        retired_layers,
        is_standalone,
    ),
)
