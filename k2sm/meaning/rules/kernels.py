"""Rules for layers whose own kernels need a GPU, or a later TensorFlow than 1.15."""

from __future__ import annotations

import re

import numpy as np

from k2sm.arrays import LazyArray
from k2sm.errors import K2smError
from k2sm.meaning.rules.rule import Context, Rule, new_layer, surround
from k2sm.source.description import Layer
from k2sm.writers import KERAS3, TF_KERAS

_SPATIAL = re.compile(
    r"(?:(?:Depthwise|Separable)?Conv|ConvLSTM|(?:Adaptive)?(?:Max|Average)Pooling|UpSampling)(\d)D(?:Transpose)?"
)
_WRAPPERS = ("Bidirectional", "TimeDistributed", "SpectralNormalization")
_GATES = {"LSTM": 4, "GRU": 3}


def _wrapped(layer: Layer) -> list[Layer]:
    """The layers that do a wrapper's work, in the order of their weights, or else the layer itself."""
    if not layer.class_name.endswith(_WRAPPERS) or "layer" not in layer.inner:
        return [layer]
    held = [layer.inner["layer"]]
    if layer.class_name.endswith("Bidirectional"):
        held.append(layer.inner.get("backward_layer", held[0]))
    return [one for inner in held for one in _wrapped(inner)]


def cudnn_as_plain(layer: Layer, context: Context) -> bool:
    parts = _wrapped(layer)
    changed = False
    for part in parts:
        if part.class_name in ("CuDNNLSTM", "CuDNNGRU"):
            part.class_name, changed = part.class_name[len("CuDNN") :], True
            part.config.update(activation="tanh", recurrent_activation="sigmoid", implementation=2)
            part.config.update({"reset_after": True} if part.class_name == "GRU" else {})
    # Keras lets either kind of layer load the other's weights, and tells them apart by the bias.
    for start, part in zip(range(0, len(layer.weights), 3), parts if len(layer.weights) == 3 * len(parts) else []):
        gates = _GATES.get(part.class_name)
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


def channels_first(layer: Layer, context: Context) -> bool:
    """Have the tracer move the channels to the end and back, outside any wrapper."""
    if context.is_held(layer):  # by a wrapper that has been moved, or by custom code that has not
        return False
    parts = _wrapped(layer)
    if parts[0].class_name == "BatchNormalization" and parts[0].config.get("axis") in (1, [1], (1,)):
        if parts[0] in (layer, layer.inner.get("layer")):
            parts[0].config["axis"], layer.channel_axis = -1, 1 if parts[0] is layer else 2
        return False  # axis 1 is also how tf.keras records the last axis of a matrix
    changed = False
    for part in parts:
        spatial = _SPATIAL.fullmatch(part.class_name)
        if spatial and part.config.get("data_format") == "channels_first" and not part.is_operation:
            part.config["data_format"], changed = "channels_last", True
            layer.channel_axis = part.channel_axis = -1 - int(spatial.group(1))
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


def grouped_convolution(layer: Layer, context: Context) -> bool:
    is_grouped = bool(re.fullmatch(r"Conv\dD", layer.class_name)) and layer.config.get("groups", 1) != 1
    if is_grouped:
        layer.class_name = "GroupedConv"
    return is_grouped


def dilated_transpose(layer: Layer, context: Context) -> bool:
    if not re.fullmatch(r"Conv\dDTranspose", layer.class_name) or max(layer.config.get("dilation_rate", [1])) == 1:
        return False
    layer.class_name = "ConvTranspose"
    layer.config.pop("groups", None)  # Keras 3 saves it, and has no grouped form of this layer
    return True


RULES = (
    Rule("cudnn_as_plain", "CuDNNLSTM and CuDNNGRU are LSTM and GRU with their weights rearranged.", cudnn_as_plain),
    Rule("channels_first", "channels_first layers run as channels_last between transposes.", channels_first),
    Rule("grouped_convolution", "A grouped convolution runs depthwise, or group by group.", grouped_convolution),
    Rule(
        "dilated_transpose",
        "A dilated transposed convolution runs with the gaps in its kernel, as CPUs need.",
        dilated_transpose,
        lambda context: context.writer.family in (TF_KERAS, KERAS3),
    ),
)
