"""What files from standalone Keras 2 mean. Keras 1's files, in these terms by now, pass through here too."""

from __future__ import annotations

import numpy as np

from k2sm.meaning import catalogue
from k2sm.meaning.releases import standalone, tf_keras
from k2sm.meaning.rules.context import Context
from k2sm.meaning.rules.reshaping import (
    replace_by,
    unwrap,
)
from k2sm.meaning.rules.rule import Departs, model_rule, rule
from k2sm.source.architecture import marshalled_code
from k2sm.source.description import (
    Call,
    Layer,
    Port,
    leaves,
)
from k2sm.source.wiring import keep_needed

# TensorFlow 1's fused batch normalisation raises any smaller epsilon to this, and TensorFlow 2's does not.
FUSED_EPSILON = 1.001e-5


@model_rule(standalone() | tf_keras(), Departs.NEVER)
def multi_gpu_wrapper(context: Context) -> list[Layer]:
    """multi_gpu_model's slicing and joining leave the numbers of the model inside.

    So that model is called once, on the whole batch. The outputs keep their names.
    """
    joins = [port.call for port in context.model.outputs]
    if not all(map(_joins_replicas, joins)) or len({join.ports()[0].call for join in joins}) > 1:
        return []
    replica = joins[0].ports()[0].call
    replica.args = [[port.call.args[0] for port in replica.ports()]]
    for join in joins:
        join.args = [join.ports()[0]]
        replace_by(join.layer, "Activation", activation="linear")
    keep_needed(context.model)
    return [join.layer for join in joins]


def _joins_replicas(join: Call) -> bool:
    """Whether a call joins one output of one model, run on each slice of the same inputs in turn."""
    if join.layer.kind != "Concatenate" or join.layer.config["axis"] != 0:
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
    is_slice = layer.kind == "Lambda" and layer.config.get("arguments") == {"i": number, "parts": parts}
    code = leaves(layer.config["function"])[0] if is_slice else None
    return leaves(port.call.args)[0] if isinstance(code, str) and b"get_slice" in marshalled_code(code) else None


@rule([name for name in catalogue.LAYERS if name != "InputLayer"], standalone(before=(2, 2, 5)), departs=Departs.NEVER)
def dtype_of_input(layer: Layer, context: Context) -> bool:
    """Before Keras 2.2.5, a layer's dtype is that of its input and not of its weights."""
    if layer.config.get("dtype") in (None, context.era.floatx):
        return False
    layer.config["dtype"] = context.era.floatx
    return True


@rule("UpSampling2D", standalone(), departs=Departs.ELSEWHERE)
def corner_bilinear(layer: Layer, context: Context) -> bool:
    """Bilinear upsampling has no half-pixel centres."""
    config = layer.config
    if config.get("interpolation") != "bilinear":
        return False
    replace_by(layer, "CornerBilinear", size=config["size"], channels_first=config["data_format"] == "channels_first")
    return True


@rule("Dot", standalone(), departs=Departs.ALWAYS)
def dot_product(layer: Layer, context: Context) -> bool:
    """Dot takes all leading dimensions as the batch up to Keras 2.2.4, and Theano's norm has a larger floor."""
    is_matmul = not context.era.is_theano and context.era.standalone_before(2, 2, 5)
    has_larger_floor = (
        context.era.is_theano and layer.config["normalize"] and not context.era.standalone_before(2, 0, 7)
    )
    if not is_matmul and not has_larger_floor:
        return False
    floor = (1e-7 if has_larger_floor else 1e-12) if layer.config["normalize"] else None
    replace_by(layer, "BatchProduct", axes=layer.config["axes"], is_matmul=is_matmul, normalize_floor=floor)
    return True


@rule("BatchNormalization", standalone(), departs=Departs.ALWAYS, wrapped=True)
def small_epsilon(layer: Layer, context: Context) -> bool:
    """An epsilon below 1e-5 is raised only where the writer's kernel raised it."""
    normalization, _ = unwrap(layer)
    config, era = normalization.config, context.era
    # 1e-5 itself is common, and within rounding of the limit.
    if config["epsilon"] > 0.99e-5 or not layer.weights:
        return False
    fused_axes = (3,) if era.standalone_before(2, 2, 1) else (3, -1)
    was_fused = not era.is_theano and not era.standalone_before(2, 2) and config["axis"] in fused_axes
    text = f"The epsilon of layer '{layer.name}' is taken to act as on TensorFlow 1."
    if was_fused and (era.tensorflow or int(context.assume("tensorflow", "1", text))) == 1:
        normalization.stand_in, config["smallest"] = "FusedEpsilonNormalization", FUSED_EPSILON
    else:  # the sum of variance and epsilon stays, and no kernel has anything to raise
        excess = FUSED_EPSILON - config["epsilon"]
        layer.weights[-1] = layer.weights[-1].map(lambda variance: variance - np.asarray(excess, variance.dtype))
        config["epsilon"] = FUSED_EPSILON
    return True
