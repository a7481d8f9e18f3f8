"""Rules for files that show a sign against their plain reading."""

from __future__ import annotations

from typing import Any

from k2sm.errors import K2smError
from k2sm.meaning.era import Era
from k2sm.meaning.releases import EVERY, standalone, tf_keras
from k2sm.meaning.rules.context import Context
from k2sm.meaning.rules.rule import Departs, model_rule, rule
from k2sm.names import split_number
from k2sm.source.description import (
    Layer,
)


@model_rule(EVERY, Departs.ALWAYS)
def renumbered_weights(context: Context) -> list[Layer]:
    """Automatic names can show that a nested model's weights were saved with other layers frozen."""
    layers = [layer for layer in context.layers if layer.renumbered_weights is not None]
    if not layers:
        return []
    cause = (
        f"By their order, layer '{layers[0].name}' gets other weights than by the numbers in their names. The "
        "architecture is from another run, in which other layers were frozen or were made in another order."
    )
    if context.doubt("weight-order", "numbers", cause) == "saved":
        return []
    for layer in layers:
        layer.weights = layer.renumbered_weights or []
    return layers


def _default_gate(era: Era) -> str | None:
    if era.writer.is_standalone:
        return "hard_sigmoid" if era.standalone_before(2, 3) else "sigmoid"
    return {1: "hard_sigmoid", 2: "sigmoid", None: None}[era.tensorflow]


@rule("LSTM GRU LSTMCell GRUCell", departs=Departs.ALWAYS)
def changed_rnn_defaults(layer: Layer, context: Context) -> bool:
    """An architecture from another release may hold that release's default gates, and not those of the weights."""
    described = context.era.architecture_writer
    if described is None or described == context.era.writer:
        return False
    trained = _default_gate(Era(context.era.writer, context.era.assumptions))
    stated = _default_gate(Era(described, shown_tensorflow=context.era.shown_tensorflow))
    if trained == stated or layer.config.get("recurrent_activation") != stated:
        return False
    other = "sigmoid" if stated == "hard_sigmoid" else "hard_sigmoid"
    cause = (
        f"The weights are from {context.era.writer} and the architecture from {described}. "
        f"Its RNNs have {stated} gates, its own default, where the weights may be for {other}."
    )
    if (context.doubt if trained else context.assume)("rnn-defaults", "architecture", cause) == "architecture":
        return False
    layer.config["recurrent_activation"] = other
    holder = context.holders.get(layer, layer)
    if "reset_after" in layer.config and holder.weights and layer.config["use_bias"]:
        layer.config["reset_after"] = len(holder.weights[-1].shape) == 2
    return True


@model_rule(standalone() | tf_keras(before=(2, 3)), Departs.ALWAYS)
def lambdas_from_a_loop(context: Context) -> list[Layer]:
    """Lambdas made in a loop all save their variable's last value, though in TensorFlow 1 each ran with its own.

    TensorFlow 2 calls them again to predict, so there the last value is the true one.
    """
    if context.era.tensorflow == 2 and not context.era.writer.is_standalone:
        return []
    alike: dict[Any, list[Layer]] = {}
    for call in context.every_call():
        layer, function = call.layer, call.layer.config.get("function")
        has_closure = layer.kind == "Lambda" and isinstance(function, (list, tuple)) and any(function[2:])
        if has_closure and layer.name not in context.user:
            alike.setdefault((repr(function), repr(layer.config.get("arguments")), *call.ports()), []).append(layer)
    groups = [list(dict.fromkeys(group)) for group in alike.values() if len(set(group)) > 1]
    return [layer for group in groups for layer in _counted(group, context)]


def _counted(layers: list[Layer], context: Context) -> list[Layer]:
    cause = (
        f"The Lambdas '{layers[0].name}' and '{layers[1].name}' apply one function with one closure to one tensor. "
        "If a loop made them, the file holds only the last value of its variable."
    )
    if context.doubt("loop-variable", "last", cause) == "last":
        return []
    code, defaults, closure = layers[0].config["function"]
    whole = [place for place, value in enumerate(closure) if type(value) is int]
    places = whole if len(whole) == 1 else [place for place in whole if closure[place] == len(layers) - 1]
    if len(places) != 1:
        raise K2smError(
            f"The closure of layer '{layers[0].name}' does not show which of its values counted the loop.",
            "Define a function of each such layer's name in a file, and pass it with --custom-objects.",
        )
    for back, layer in enumerate(sorted(layers, key=lambda one: split_number(one.name)[1])[::-1]):
        values = [value - back if place in places else value for place, value in enumerate(closure)]
        layer.config["function"] = [code, defaults, values]
    return layers
