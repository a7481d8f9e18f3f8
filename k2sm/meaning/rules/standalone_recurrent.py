"""What Keras 1 and standalone Keras 2 meant by their RNNs and masks."""

from __future__ import annotations

from dataclasses import replace
from typing import Callable

from k2sm.errors import K2smError
from k2sm.meaning.rules.eras import is_before, is_standalone, is_theano
from k2sm.meaning.rules.rule import Context, Rule, become
from k2sm.source.description import Call, Layer, Port, input_call, leaves

_RECURRENT = ("RNN", "StandaloneRNN", "SimpleRNN", "GRU", "LSTM")
_STATE_COUNTS = {"SimpleRNNCell": 1, "GRUCell": 1, "LSTMCell": 2}


def gru_resets_before(layer: Layer, context: Context) -> bool:
    if layer.class_name not in ("GRU", "GRUCell") or "reset_after" in layer.config:
        return False
    layer.config["reset_after"] = False
    return True


def rnn_arguments(layer: Layer, context: Context) -> bool:
    if layer.class_name in _STATE_COUNTS and "units" not in layer.config:
        raise K2smError(
            f"Keras 2.0.9 to 2.1.2 did not save the size or the activations of the cell '{layer.name}'.",
            "Build the model in Keras 2.1.3 or later, load these weights, and save it again.",
        )
    if layer.class_name in ("SimpleRNN", "ConvLSTM2D") and "implementation" in layer.config:
        del layer.config["implementation"]
    elif layer.class_name in ("GRU", "LSTM") and layer.config.get("implementation") == 0:
        layer.config["implementation"] = 2
    else:
        return False
    return True


def rnn_constants(layer: Layer, context: Context) -> bool:
    """A call lists its sequences, any initial state and then its constants."""
    if layer.class_name not in ("RNN", "Bidirectional") or "num_constants" not in layer.config:
        return False
    count = layer.config.pop("num_constants")
    if not count:
        return False
    for call in context.calls_of(layer):
        sequences, *others = call.args[0]
        call.args = [sequences]
        call.kwargs.update(initial_state=others[:-count] or None, constants=others[-count:])
    if layer.class_name == "RNN":
        layer.class_name = "StandaloneRNN"
    return True


def masked_step_gives_state(layer: Layer, context: Context) -> bool:
    """That differs from the last output with a given or carried state, and in a cell of other outputs."""
    core = layer.inner["layer"] if layer.class_name == "Bidirectional" else layer
    if core.class_name not in _RECURRENT or core.config.get("unroll"):
        return False
    starts_from_state = core.config["stateful"] or any(len(call.ports()) > 1 for call in context.calls_of(layer))
    cell = core.inner.get("cell")
    if not starts_from_state and (cell is None or cell.class_name in _STATE_COUNTS):
        return False
    is_reversed = cell and cell.class_name == "StackedRNNCells" and is_before(context, 2, 2, 3)
    core.config["shown"] = sum(_state_counts(core)[:-1]) if is_reversed else 0
    core.class_name = f"Standalone{core.saved_class}"
    return True


def stacked_state_order(layer: Layer, context: Context) -> bool:
    cell, calls = layer.inner.get("cell"), context.calls_of(layer)
    if cell is None or cell.class_name != "StackedRNNCells" or not calls:
        return False
    is_reversed = is_before(context, 2, 2, 3)
    takes_state, gives_state = len(calls[0].ports()) > 1, layer.config["return_state"]
    if not takes_state and not (gives_state and is_reversed):
        return False
    counts = _state_counts(layer)
    by_cell = [range(sum(counts[:number]), sum(counts[: number + 1])) for number in range(len(counts))]
    saved_order = [state for states in (by_cell[::-1] if is_reversed else by_cell) for state in states]
    inputs = [input_call(f"{layer.name}_input_{number}") for number in range(1 + takes_state * sum(counts))]
    call = Call(replace(layer), [Port(inputs[0])])
    if takes_state:
        nested = [[Port(inputs[1 + saved_order.index(state)]) for state in states] for states in by_cell]
        call.kwargs["initial_state"] = leaves(nested) if context.kit.takes_flat_states else nested
    outputs = [0, *(1 + state for state in saved_order if gives_state)]
    become(layer, inputs, [call], [Port(call, index) for index in outputs])
    return True


def _state_counts(layer: Layer) -> list[int]:
    cells = layer.inner["cell"].inner["cells"]
    if any(cell.class_name not in _STATE_COUNTS for cell in cells):
        raise K2smError(
            f"Layer '{layer.name}' stacks custom cells, and the file does not say how many states each has.",
            "Rebuild the model with one RNN layer for each cell.",
        )
    return [_STATE_COUNTS[cell.class_name] for cell in cells]


def bidirectional_repeats_output(layer: Layer, context: Context) -> bool:
    if layer.class_name != "Bidirectional" or not layer.inner["layer"].config.get("return_sequences"):
        return False
    if context.kit.zeroes_masked_bidirectional:
        layer.class_name = "AsSavedBidirectional"
    return True


def time_distributed_passes_mask(layer: Layer, context: Context) -> bool:
    if layer.class_name != "TimeDistributed":
        return False
    layer.class_name = "MaskPassingTimeDistributed"
    return True


def softmax_ignores_mask(layer: Layer, context: Context) -> bool:
    context.behaviours.add("softmax_takes_no_mask")
    return layer.class_name == "Softmax"


def relu_keeps_mask(layer: Layer, context: Context) -> bool:
    context.behaviours.add("relu_keeps_mask")
    return layer.class_name == "ReLU"


def _with_masks(is_writer: Callable[[Context], bool]) -> Callable[[Context], bool]:
    return lambda context: is_writer(context) and context.has_masks()


RULES = (
    Rule("gru_resets_before", "A GRU without reset_after resets before.", gru_resets_before, is_standalone),
    Rule(
        "rnn_arguments",
        "Keras 2.0's `implementation` only schedules the same products, and its cells saved no config.",
        rnn_arguments,
        is_standalone,
    ),
    Rule("rnn_constants", "An RNN's last `num_constants` inputs are constants.", rnn_constants, is_standalone),
    Rule(
        "masked_step_gives_state",
        "Up to Keras 2.2.4 on TensorFlow, an RNN's output at a masked step is its first state.",
        masked_step_gives_state,
        _with_masks(lambda context: is_before(context, 2, 2, 5) and not is_theano(context)),
    ),
    Rule(
        "stacked_state_order",
        "Stacked cells' states are one flat list, with the last cell first up to Keras 2.2.2.",
        stacked_state_order,
        is_standalone,
    ),
    Rule(
        "bidirectional_repeats_output",
        "Bidirectional repeats its last output at a masked step, where tf.keras gives zeros.",
        bidirectional_repeats_output,
        _with_masks(is_standalone),
    ),
    Rule(
        "time_distributed_passes_mask",
        "Before Keras 2.2, TimeDistributed passes a mask on, and keeps it from the layer inside.",
        time_distributed_passes_mask,
        _with_masks(lambda context: is_before(context, 2, 2)),
    ),
    Rule("standalone_relu_keeps_mask", "The ReLU layer passes a mask on.", relu_keeps_mask, _with_masks(is_standalone)),
    Rule("softmax_ignores_mask", "The Softmax layer ignores a mask.", softmax_ignores_mask, _with_masks(is_standalone)),
)
