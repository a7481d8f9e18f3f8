"""Rules for files from any writer."""

from __future__ import annotations

from k2sm.errors import K2smError
from k2sm.meaning.catalogue import names
from k2sm.meaning.era import HALF_PRECISION
from k2sm.meaning.releases import EVERY
from k2sm.meaning.rules.context import Context
from k2sm.meaning.rules.rule import Departs, model_rule, rule
from k2sm.source.description import (
    HIDDEN_STATE,
    RETURNED_STATE,
    Layer,
    Origin,
)
from k2sm.source.topology import dtype_name


@model_rule(EVERY, Departs.ALWAYS)
def half_precision_as_float32(context: Context) -> list[Layer]:
    """float16 and bfloat16 layers compute in float32, which every CPU runs."""
    halves = []
    for layer in context.layers:
        if layer.origin is not Origin.USER and not layer.is_operation and layer.config.get("dtype") is not None:
            name = str(dtype_name(layer.config["dtype"]))
            layer.config["dtype"] = "float32" if name in HALF_PRECISION else name
            halves += [layer] if name in HALF_PRECISION else []
    return halves


@rule(names("RNN SimpleRNN GRU LSTM ConvLSTM#D Bidirectional"), departs=Departs.NEVER)
def caller_carries_state(layer: Layer, context: Context) -> bool:
    """A stateful RNN's state becomes extra inputs and outputs."""
    recurrent = layer.inner_layers() if layer.kind == "Bidirectional" else [layer]
    if not any(one.config.get("stateful") for one in recurrent):
        return False
    if any(one.origin is Origin.USER for one in recurrent):
        raise K2smError(
            f"Layer '{layer.name}' is a Bidirectional of a stateful custom layer, whose state k2sm cannot take out.",
            "Save the model with stateful=False.",
        )
    layer.carried_state = RETURNED_STATE if recurrent[0].config.get("return_state") else HIDDEN_STATE
    for one in recurrent:
        one.config.update(stateful=False, return_state=True)
    return True
