"""Rules for layers whose own kernels need a GPU, or a later TensorFlow than 1.15."""

from __future__ import annotations

import re

import numpy as np

from k2sm.arrays import LazyArray
from k2sm.errors import K2smError
from k2sm.meaning.catalogue import names
from k2sm.meaning.releases import from_tf_keras
from k2sm.meaning.rules.context import Context
from k2sm.meaning.rules.reshaping import (
    new_layer,
    surround,
)
from k2sm.meaning.rules.rule import Departs, rule
from k2sm.source.description import (
    Layer,
    leaves,
)

_SPATIAL = names(
    """Conv#D Conv#DTranspose DepthwiseConv#D SeparableConv#D ConvLSTM#D MaxPooling#D AveragePooling#D
    AdaptiveMaxPooling#D AdaptiveAveragePooling#D UpSampling#D"""
)
_WRAPPERS = ("Bidirectional", "TimeDistributed", "SpectralNormalization")
_GATES = {"LSTM": 4, "GRU": 3}


def _wrapped(layer: Layer) -> list[Layer]:
    """The layers that do a wrapper's work, in the order of their weights, or else the layer itself."""
    if layer.kind not in _WRAPPERS:
        return [layer]
    held = [layer.inner["layer"]]
    if layer.kind == "Bidirectional":
        held.append(layer.inner.get("backward_layer", held[0]))
    return [one for inner in held for one in _wrapped(inner)]


@rule("CuDNNLSTM CuDNNGRU LSTM GRU", departs=Departs.NEVER, wrapped=True)
def cudnn_as_plain(layer: Layer, context: Context) -> bool:
    """CuDNNLSTM and CuDNNGRU are LSTM and GRU with their weights rearranged."""
    parts = _wrapped(layer)
    changed = False
    for part in parts:
        if part.kind in ("CuDNNLSTM", "CuDNNGRU"):
            part.kind, changed = part.kind[len("CuDNN") :], True
            part.config.update(activation="tanh", recurrent_activation="sigmoid", implementation=2)
            part.config.update({"reset_after": True} if part.kind == "GRU" else {})
    # Keras lets either kind of layer load the other's weights, and tells them apart by the bias.
    for start, part in zip(range(0, len(layer.weights), 3), parts if len(layer.weights) == 3 * len(parts) else []):
        gates = _GATES.get(part.kind)
        if gates and layer.weights[start + 2].shape == (2 * gates * part.config["units"],):
            layer.weights[start : start + 3] = _from_cudnn(gates, *layer.weights[start : start + 3])
            changed = True
    return changed


def _from_cudnn(gates: int, kernel: LazyArray, recurrent: LazyArray, bias: LazyArray) -> list[LazyArray]:
    """cuDNN reads each gate's block as (units, inputs), and adds separate input and recurrent biases."""

    def transpose_gates(array: np.ndarray) -> np.ndarray:
        return np.hstack([block.reshape(block.shape[::-1]).T for block in np.hsplit(array, gates)])

    biases = bias.map(lambda flat: flat.reshape(2, -1), (2, bias.size // 2))
    if gates == _GATES["LSTM"]:
        biases = biases.map(lambda pair: pair.sum(axis=0), biases.shape[1:])
    return [kernel.map(transpose_gates), recurrent.map(transpose_gates), biases]


@rule((*_SPATIAL, *_WRAPPERS, "BatchNormalization"), departs=Departs.NEVER)
def channels_first(layer: Layer, context: Context) -> bool:
    """channels_first layers run as channels_last, between transposes outside any wrapper."""
    if layer in context.holders:  # by a wrapper that has been moved, or by custom code that has not
        return False
    parts = _wrapped(layer)
    if parts[0].kind == "BatchNormalization" and parts[0].config.get("axis") in (1, [1], (1,)):
        if parts[0] in (layer, layer.inner.get("layer")):
            parts[0].config["axis"], layer.channel_axis = -1, 1 if parts[0] is layer else 2
        return False  # axis 1 is also how tf.keras records the last axis of a matrix
    changed = False
    for part in parts:
        if part.kind in _SPATIAL and part.config.get("data_format") == "channels_first":
            part.config["data_format"], changed = "channels_last", True
            layer.channel_axis = part.channel_axis = -1 - int(re.sub(r"\D", "", part.kind))
    if changed and layer.config.get("merge_mode") == "concat":
        _join_afterwards(layer, context)
    return changed


def _join_afterwards(layer: Layer, context: Context) -> None:
    """Bidirectional joins its directions along the last axis, wherever the channels are."""
    if layer.inner["layer"].config["return_state"] or any(len(call.ports()) > 1 for call in context.calls_of(layer)):
        raise K2smError(
            f"Layer '{layer.name}' is a channels_first Bidirectional that joins its outputs and takes or gives state.",
            "Save it with merge_mode=None, followed by a Concatenate layer.",
        )
    layer.config["merge_mode"] = None
    surround(layer, after=[new_layer(layer, "Concatenate", axis=-1)])


@rule(names("Conv#D"), from_tf_keras(), departs=Departs.NEVER)
def grouped_convolution(layer: Layer, context: Context) -> bool:
    """A grouped convolution runs depthwise, or group by group."""
    if layer.config.get("groups", 1) == 1:
        return False
    layer.shortcut = "GroupedConv"
    if context.kit.predates_tensorflow_2:
        layer.stand_in = layer.shortcut
    return True


@rule(names("Conv#DTranspose"), from_tf_keras(), departs=Departs.NEVER)
def dilated_transpose(layer: Layer, context: Context) -> bool:
    """A dilated transposed convolution runs with the gaps in its kernel, as CPUs need."""
    if set(leaves(layer.config.get("dilation_rate", 1))) == {1}:
        return False
    layer.stand_in = "ConvTranspose"
    layer.config.drop("groups")  # Keras 3 saves it, and has no grouped form of this layer
    return True
