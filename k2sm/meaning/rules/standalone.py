"""What files from standalone Keras 2 mean. Keras 1's files, in these terms by now, pass through here too."""

from __future__ import annotations

import numpy as np

from k2sm.code import replacement_names
from k2sm.meaning.rules import standalone_recurrent as recurrent
from k2sm.meaning.rules.eras import is_before, is_standalone, is_theano, stand_in, unwrap
from k2sm.meaning.rules.rule import Context, Rule
from k2sm.source.description import Call, Layer, Port, leaves
from k2sm.source.wiring import keep_needed
from k2sm.writers import KERAS3

# TensorFlow 1's fused batch normalisation raises any smaller epsilon to this, and TensorFlow 2's does not.
FUSED_EPSILON = 1.001e-5


def dtype_of_input(layer: Layer, context: Context) -> bool:
    if layer.class_name == "InputLayer" or layer.config.get("dtype") in (None, context.floatx):
        return False
    layer.config["dtype"] = context.floatx
    return True


def corner_bilinear(layer: Layer, context: Context) -> bool:
    config = layer.config
    if layer.class_name != "UpSampling2D" or config.get("interpolation") != "bilinear":
        return False
    stand_in(layer, "CornerBilinear", size=config["size"], channels_first=config["data_format"] == "channels_first")
    return True


def dot_product(layer: Layer, context: Context) -> bool:
    if layer.class_name != "Dot":
        return False
    is_matmul = not is_theano(context) and is_before(context, 2, 2, 5)
    has_larger_floor = is_theano(context) and layer.config["normalize"] and not is_before(context, 2, 0, 7)
    if not is_matmul and not has_larger_floor:
        return False
    floor = (1e-7 if has_larger_floor else 1e-12) if layer.config["normalize"] else None
    stand_in(layer, "BatchProduct", axes=layer.config["axes"], is_matmul=is_matmul, normalize_floor=floor)
    return True


def small_epsilon(layer: Layer, context: Context) -> bool:
    normalization, _ = unwrap(layer)
    config = normalization.config
    # 1e-5 itself is common, and within rounding of the limit.
    if normalization.class_name != "BatchNormalization" or config["epsilon"] > 0.99e-5 or not layer.weights:
        return False
    fused_axes = (3,) if is_before(context, 2, 2, 1) else (3, -1)
    if not is_theano(context) and not is_before(context, 2, 2) and config["axis"] in fused_axes:
        if not is_before(context, 2, 3):
            context.assume(f"The epsilon of layer '{layer.name}' is taken to act as on TensorFlow 1.")
        normalization.class_name, config["smallest"] = "FusedEpsilonNormalization", FUSED_EPSILON
    else:  # the sum of variance and epsilon stays, and no kernel has anything to raise
        excess = FUSED_EPSILON - config["epsilon"]
        layer.weights[-1] = layer.weights[-1].map(lambda variance: variance - np.asarray(excess, variance.dtype))
        config["epsilon"] = FUSED_EPSILON
    return True


def multi_gpu_wrapper(layer: Layer, context: Context) -> bool:
    """Call the wrapped model once, on the whole batch. The outputs keep their names."""
    model = context.model
    joins = [port.call for port in model.outputs]
    if layer is not joins[0].layer or not all(_joins_replicas(join) for join in joins):
        return False
    replica = joins[0].ports()[0].call
    if any(join.ports()[0].call is not replica for join in joins):
        return False
    replica.args = [[port.call.args[0] for port in replica.ports()]]
    for join in joins:
        join.args = [join.ports()[0]]
        stand_in(join.layer, "Activation", activation="linear")
    keep_needed(model)
    return True


def _joins_replicas(join: Call) -> bool:
    """Whether a call joins one output of one model, run on each slice of the same inputs in turn."""
    if join.layer.class_name != "Concatenate" or join.layer.config["axis"] != 0:
        return False
    ports = join.ports()
    sources = {
        (port.call.layer, port.index, tuple(_sliced(one, number, len(ports)) for one in port.call.ports()))
        for number, port in enumerate(ports)
    }
    return len(sources) == 1 and ports[0].call.layer.model is not None and None not in sources.pop()[2]


def _sliced(port: Port, number: int, parts: int) -> Port | None:
    """The tensor of which `port` is this slice, if multi_gpu_model made it."""
    layer = port.call.layer
    is_slice = layer.class_name == "Lambda" and layer.config.get("arguments") == {"i": number, "parts": parts}
    return leaves(port.call.args)[0] if is_slice and "get_slice" in replacement_names(layer)[1:] else None


RULES = (
    Rule(
        "multi_gpu_wrapper",
        "multi_gpu_model's slicing and joining leave the numbers of the model inside.",
        multi_gpu_wrapper,
        lambda context: context.writer.family != KERAS3,
    ),
    Rule(
        "dtype_of_input",
        "Before Keras 2.2.5, a layer's dtype is that of its input and not of its weights.",
        dtype_of_input,
        lambda context: is_before(context, 2, 2, 5),
    ),
    Rule("corner_bilinear", "Bilinear upsampling has no half-pixel centres.", corner_bilinear, is_standalone),
    Rule(
        "dot_product",
        "Dot takes all leading dimensions as the batch up to Keras 2.2.4, and Theano's norm has a larger floor.",
        dot_product,
        is_standalone,
    ),
    Rule(
        "small_epsilon",
        "An epsilon below 1e-5 is raised only where the writer's kernel raised it.",
        small_epsilon,
        is_standalone,
    ),
    *recurrent.RULES,
)
