"""Ways in which rules look into a layer, or put something else in its place."""

from __future__ import annotations

import copy
from typing import Any, Sequence

from k2sm.meaning.catalogue import LAYERS, names
from k2sm.source.description import Call, Config, Layer, Model, Origin, Port, input_call

CONVOLUTIONS = names("Conv#D Conv2DTranspose Conv3DTranspose ConvLSTM2D")
DEPTHWISE_CONVOLUTIONS = names("SeparableConv1D SeparableConv2D DepthwiseConv2D")


def unwrap(layer: Layer) -> tuple[Layer, int]:
    """The layer that the weights of `layer` belong to, and how many copies of it they hold."""
    copies = 1
    while layer.kind in ("TimeDistributed", "Bidirectional"):
        copies *= 2 if layer.kind == "Bidirectional" else 1
        layer = layer.inner["layer"]
    return layer, copies


def kernel_positions(layer: Layer) -> list[int]:
    """Where a convolution's list of weights has kernels."""
    return [position for position, array in enumerate(layer.weights) if len(array.shape) > 1]


def replace_by(layer: Layer, other: str, **options: Any) -> None:
    """Have one of Keras's layers or a stand-in, with these options alone, take the layer's place and weights."""
    layer.kind, layer.stand_in = (other, None) if other in LAYERS else ("", other)
    layer.config.reset(**options)


def new_layer(owner: Layer, name: str, **options: Any) -> Layer:
    layer = Layer(f"{owner.name}_{name.lower()}", name, {})
    replace_by(layer, name, **options)
    return layer


def surround(layer: Layer, before: Sequence[Layer] = (), after: Sequence[Layer] = ()) -> None:
    """Make `layer` stand for a chain of `before`, its present self and `after`."""
    calls = [input_call(f"{layer.name}_input")]
    for step in (*before, copy.copy(layer), *after):
        calls.append(Call(step, [Port(calls[-1], None)]))
    become(layer, calls[:1], calls[1:], [Port(calls[-1], None)])


def become(layer: Layer, inputs: list[Call], calls: list[Call], outputs: list[Port]) -> None:
    """Make `layer` stand for a small model of other layers, which take over its weights."""
    layers = list(dict.fromkeys(call.layer for call in calls))
    layer.model = Model(layer.name, layers, inputs, calls, outputs, is_one_layer=True)
    layer.origin, layer.kind, layer.weights = Origin.MODEL, "", []
    layer.config, layer.inner = Config({}, layer.name), Config({}, layer.name)
    layer.stand_in = layer.shortcut = layer.carried_state = layer.channel_axis = None
