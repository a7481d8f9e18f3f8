"""Rules for masks, whose passage through layers has changed from release to release."""

from __future__ import annotations

from typing import Sequence

from k2sm.meaning.catalogue import names
from k2sm.meaning.releases import Releases, keras3, standalone, tf_keras
from k2sm.meaning.rules.context import Context
from k2sm.meaning.rules.reshaping import (
    new_layer,
)
from k2sm.meaning.rules.rule import Departs, Rule, model_rule
from k2sm.source.description import (
    Call,
    Layer,
    Origin,
    Port,
)

_MERGES = "Add Subtract Multiply Average Maximum Minimum Concatenate"
_RECURRENT = "RNN SimpleRNN GRU LSTM Bidirectional TimeDistributed"
_MULTI_HEAD = "MultiHeadAttention GroupQueryAttention"
_ATTENTION = "Attention AdditiveAttention"
_READ_MASKS = names(
    f"""{_RECURRENT} {_MULTI_HEAD} {_ATTENTION} ConvLSTM#D Softmax GlobalAveragePooling1D BatchNormalization Lambda
    Multiply Maximum Minimum"""
)


def _from_here_on(layers: Sequence[Layer], context: Context) -> list[Layer]:
    """Where a difference in these layers' masks can show: in them, and in each later layer that reads masks."""
    first = context.layers.index(layers[0]) if layers else len(context.layers)
    later = (one for one in context.layers[first:] if one.kind in _READ_MASKS or one.origin is Origin.USER)
    return list(dict.fromkeys([*layers, *later]))


def _behaviour(name: str, kinds: str, writers: Releases, about: str, behaviour: str | None = None) -> Rule:
    """A rule that asks for a change in k2sm.stack.behaviours, which reaches the layers inside custom ones too."""
    layers = names(kinds)

    def apply(context: Context) -> list[Layer]:
        context.behaviours[name] = behaviour or name
        changed = [one for one in context.layers if one.kind in layers] if context.has_masks else []
        return _from_here_on(changed, context)

    return Rule(name, about, apply, writers, Departs.ELSEWHERE, layers)


standalone_relu_keeps_mask = _behaviour(
    "standalone_relu_keeps_mask", "ReLU", standalone(), "Standalone Keras's ReLU passes a mask on.", "relu_keeps_mask"
)
softmax_ignores_mask = _behaviour(
    "softmax_ignores_mask", "Softmax", standalone(), "Its Softmax ignores a mask.", "softmax_takes_no_mask"
)
relu_drops_mask = _behaviour(
    "relu_drops_mask", "ReLU", tf_keras(before=(2, 5)), "Up to TensorFlow 2.4, a ReLU layer ends the mask."
)
relu_keeps_mask = _behaviour(
    "relu_keeps_mask", "ReLU", tf_keras((2, 5)), "From TensorFlow 2.5, a ReLU layer passes the mask on."
)
softmax_takes_no_mask = _behaviour(
    "softmax_takes_no_mask", "Softmax", tf_keras(before=(2, 4)), "Up to TensorFlow 2.2, Softmax ignores the mask."
)
attention_ignores_masks = _behaviour(
    "attention_ignores_masks",
    _MULTI_HEAD,
    tf_keras((2, 4), (2, 10)),
    "Up to TensorFlow 2.9, MultiHeadAttention ignores the masks of its inputs, and ends them.",
)
merges_end_masks = _behaviour(
    "merges_end_masks",
    f"{_MERGES} {_ATTENTION}",
    keras3(before=(3, 4)),
    "Up to Keras 3.3, a layer with several inputs passes no mask on, and a merge ignores them.",
)
given_mask_ends = _behaviour(
    "given_mask_ends",
    _RECURRENT,
    keras3((3, 4), (3, 11)),
    "Up to Keras 3.10, a layer passes on its input's mask, not one that it is given as an argument.",
)
recurrent_keeps_mask = _behaviour(
    "recurrent_keeps_mask",
    _RECURRENT,
    keras3(before=(3, 16)),
    "Up to Keras 3.15, an RNN or TimeDistributed passes the mask on with its sequences.",
)
recurrent_ends_mask = _behaviour(
    "recurrent_ends_mask",
    _RECURRENT,
    keras3((3, 16), (3, 17)),
    "In Keras 3.16, an RNN or TimeDistributed ends the mask.",
)
attention_leaves_masks = _behaviour(
    "attention_leaves_masks",
    "MultiHeadAttention",
    keras3(before=(3, 8)),
    "Up to Keras 3.7, MultiHeadAttention leaves its inputs their masks for other layers to read.",
)
softmax_adds_mask = _behaviour(
    "softmax_adds_mask",
    f"Softmax {_MULTI_HEAD}",
    keras3(before=(3, 10)),
    "Up to Keras 3.9, a softmax over a wholly masked row is uniform, not zero.",
)
softmax_scales_by_mask = _behaviour(
    "softmax_scales_by_mask",
    "Softmax",
    keras3((3, 10), (3, 13)),
    "In Keras 3.10 to 3.12, Softmax multiplies by its mask, and does not round it to true or false.",
)
attention_averages_masked_rows = _behaviour(
    "attention_averages_masked_rows",
    _ATTENTION,
    keras3(before=(3, 16)),
    "Up to Keras 3.15, Attention averages over a wholly masked row, and does not give zero.",
)


def _is_from_1_13(layer: Layer) -> bool:
    zeroes = layer.kind == "Bidirectional" and layer.inner["layer"].saved.get("zero_output_for_mask")
    return bool(zeroes) or layer.class_name == "BatchNormalizationV1"


@model_rule(tf_keras(before=(2, 3), tensorflow=1), Departs.ALWAYS)
def nested_model_ends_mask(context: Context) -> list[Layer]:
    """In tf.keras 1.13, a nested model ends the mask."""
    nested = {layer: layer.model for layer in context.layers if layer.model and context.calls_of(layer)}
    if not nested or not context.has_masks:
        return []
    text = "A nested model is taken to pass its mask on, as it does in every tf.keras but 1.13."
    if not any(map(_is_from_1_13, context.layers)) and context.assume("nested-mask", "passed", text) == "passed":
        return []
    for layer, model in nested.items():
        copies = [Call(new_layer(layer, "Unchanged"), [port]) for port in model.outputs]
        model.calls += copies
        model.layers += [call.layer for call in copies]
        model.outputs = [Port(call, None) for call in copies]
    return _from_here_on(list(nested), context)
