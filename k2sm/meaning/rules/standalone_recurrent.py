"""What Keras 1 and standalone Keras 2 meant by their RNNs and masks."""

from __future__ import annotations

import copy

from k2sm.errors import K2smError
from k2sm.meaning.releases import standalone, tf_keras
from k2sm.meaning.rules.context import Context
from k2sm.meaning.rules.reshaping import (
    become,
)
from k2sm.meaning.rules.rule import Departs, rule
from k2sm.source.description import (
    Call,
    Layer,
    Port,
    input_call,
    leaves,
)

_STATE_COUNTS = {"SimpleRNNCell": 1, "GRUCell": 1, "LSTMCell": 2}


@rule("GRU GRUCell", standalone(), departs=Departs.NEVER)
def gru_resets_before(layer: Layer, context: Context) -> bool:
    """A GRU without reset_after resets before."""
    is_silent = "reset_after" not in layer.config
    layer.config.setdefault("reset_after", False)
    return is_silent


@rule([*_STATE_COUNTS, "SimpleRNN", "ConvLSTM2D", "GRU", "LSTM"], standalone(), departs=Departs.NEVER)
def rnn_arguments(layer: Layer, context: Context) -> bool:
    """Keras 2.0's `implementation` only schedules the same products, and its cells saved no config."""
    if layer.kind in _STATE_COUNTS and "units" not in layer.config:
        raise K2smError(
            f"Keras 2.0.9 to 2.1.2 did not save the size or the activations of the cell '{layer.name}'.",
            "Build the model in Keras 2.1.3 or later, load these weights, and save it again.",
        )
    if layer.kind in ("SimpleRNN", "ConvLSTM2D") and "implementation" in layer.config:
        del layer.config["implementation"]
    elif layer.kind in ("GRU", "LSTM") and layer.config.get("implementation") == 0:
        layer.config["implementation"] = 2
    else:
        return False
    return True


@rule("RNN Bidirectional", standalone() | tf_keras(), departs=Departs.NEVER)
def rnn_constants(layer: Layer, context: Context) -> bool:
    """An RNN's last `num_constants` inputs are constants, after its sequences and any initial state."""
    count = layer.config.pop("num_constants", None)
    if not count:
        return False
    for call in context.calls_of(layer):
        sequences, *others = leaves(call.args)
        if others:
            call.args = [sequences]
            call.kwargs.update(initial_state=others[:-count] or None, constants=others[-count:])
    if layer.kind == "RNN" and context.era.writer.is_standalone:
        layer.stand_in = "StandaloneRNN"
    return True


@rule(
    "RNN SimpleRNN GRU LSTM Bidirectional",
    standalone(before=(2, 2, 5), backend="tensorflow"),
    departs=Departs.ELSEWHERE,
)
def masked_step_gives_state(layer: Layer, context: Context) -> bool:
    """Up to Keras 2.2.4 on TensorFlow, an RNN's output at a masked step is its first state.

    Later releases repeat the last output. The two agree unless the RNN starts from a state that is not zero,
    or its cell gives something other than its first state.
    """
    core = layer.inner["layer"] if layer.kind == "Bidirectional" else layer
    if not context.has_masks or core.kind not in ("RNN", "SimpleRNN", "GRU", "LSTM") or core.config.get("unroll"):
        return False
    starts_from_state = core.config["stateful"] or any(len(call.ports()) > 1 for call in context.calls_of(layer))
    cell = core.inner.get("cell")
    if not starts_from_state and (cell is None or cell.kind in _STATE_COUNTS):
        return False
    is_reversed = cell and cell.kind == "StackedRNNCells" and context.era.standalone_before(2, 2, 3)
    core.config["shown"] = sum(_state_counts(core)[:-1]) if is_reversed else 0
    core.stand_in = f"Standalone{core.kind}"
    return True


@rule("RNN", standalone(), departs=Departs.ALWAYS)
def stacked_state_order(layer: Layer, context: Context) -> bool:
    """Stacked cells' states are one flat list, with the last cell first up to Keras 2.2.2."""
    cell, calls = layer.inner.get("cell"), context.calls_of(layer)
    if cell is None or cell.kind != "StackedRNNCells" or not calls:
        return False
    is_reversed = context.era.standalone_before(2, 2, 3)
    takes_state, gives_state = len(calls[0].ports()) > 1, layer.config["return_state"]
    if not takes_state and not (gives_state and is_reversed):
        return False
    counts = _state_counts(layer)
    by_cell = [range(sum(counts[:number]), sum(counts[: number + 1])) for number in range(len(counts))]
    saved_order = [state for states in (by_cell[::-1] if is_reversed else by_cell) for state in states]
    inputs = [input_call(f"{layer.name}_input_{number}") for number in range(1 + sum(counts) if takes_state else 1)]
    call = Call(copy.copy(layer), [Port(inputs[0])])
    if takes_state:
        nested = [[Port(inputs[1 + saved_order.index(state)]) for state in states] for states in by_cell]
        call.kwargs["initial_state"] = leaves(nested) if context.kit.takes_flat_states else nested
    outputs = [0, *(1 + state for state in saved_order if gives_state)]
    become(layer, inputs, [call], [Port(call, index) for index in outputs])
    return True


def _state_counts(layer: Layer) -> list[int]:
    cells = layer.inner["cell"].inner["cells"]
    if any(cell.kind not in _STATE_COUNTS for cell in cells):
        raise K2smError(
            f"Layer '{layer.name}' stacks custom cells, and the file does not say how many states each has.",
            "Rebuild the model with one RNN layer for each cell.",
        )
    return [_STATE_COUNTS[cell.kind] for cell in cells]


@rule("Bidirectional", standalone(), departs=Departs.ELSEWHERE)
def bidirectional_repeats_output(layer: Layer, context: Context) -> bool:
    """Bidirectional repeats its last output at a masked step, where tf.keras gives zeros."""
    if not context.has_masks or not layer.inner["layer"].config.get("return_sequences"):
        return False
    if context.kit.zeroes_masked_bidirectional:
        layer.stand_in = "AsSavedBidirectional"
    return True


@rule("TimeDistributed", standalone(before=(2, 2)), departs=Departs.ELSEWHERE)
def time_distributed_passes_mask(layer: Layer, context: Context) -> bool:
    """Before Keras 2.2, TimeDistributed passes a mask on, and keeps it from the layer inside."""
    if context.has_masks:
        layer.stand_in = "MaskPassingTimeDistributed"
    return context.has_masks
