"""What Keras 1 and standalone Keras 2 meant by their RNNs and masks."""

from __future__ import annotations

from typing import Callable

from k2sm.errors import K2smError
from k2sm.model.rules.eras import CUSTOM, is_before, is_standalone, is_theano, stand_in, subclass
from k2sm.model.rules.rule import Context, Rule, become
from k2sm.source.description import Call, Layer, Port, input_call

_STATE_COUNTS = {"SimpleRNNCell": 1, "GRUCell": 1, "LSTMCell": 2}


def gru_resets_before(layer: Layer, context: Context) -> bool:
    if layer.class_name not in ("GRU", "GRUCell") or "reset_after" in layer.config:
        return False
    layer.config["reset_after"] = False
    return True


def rnn_implementation(layer: Layer, context: Context) -> bool:
    if layer.class_name == "SimpleRNN" and "implementation" in layer.config:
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
    for call in context.calls_of(layer) if count else []:
        sequences, *others = call.args[0]
        call.args = [sequences]
        call.kwargs.update(initial_state=others[:-count] or None, constants=others[-count:])
    return bool(count)


def masked_step_gives_state(layer: Layer, context: Context) -> bool:
    """That differs from the last output with a given or carried state, and in a cell of other outputs."""
    core = layer.inner["layer"] if layer.class_name == "Bidirectional" else layer
    if core.class_name not in ("RNN", "SimpleRNN", "GRU", "LSTM") or core.config.get("unroll"):
        return False
    starts_from_state = core.config["stateful"] or any(len(call.ports()) > 1 for call in context.calls_of(layer))
    cell = core.inner.get("cell")
    if not starts_from_state and (cell is None or cell.class_name in _STATE_COUNTS):
        return False
    is_reversed = cell and cell.class_name == "StackedRNNCells" and is_before(context, 2, 2, 3)
    subclass(core, f"StateShowing{core.class_name}", shown=sum(_state_counts(core)[:-1]) if is_reversed else 0)
    return True


def stacked_state_order(layer: Layer, context: Context) -> bool:
    cell, calls = layer.inner.get("cell"), context.calls_of(layer)
    if cell is None or cell.class_name != "StackedRNNCells" or not calls:
        return False
    takes_state, gives_state = len(calls[0].ports()) > 1, layer.config["return_state"]
    if not takes_state and not gives_state:
        return False
    counts = _state_counts(layer)
    starts = [sum(counts[:number]) for number in range(len(counts))]
    saved_order = [start + offset for start, count in reversed(list(zip(starts, counts))) for offset in range(count)]
    inputs = [input_call(f"{layer.name}_input_{number}") for number in range(1 + takes_state * sum(counts))]
    states = [Port(inputs[1 + saved_order.index(state)]) for state in range(len(inputs) - 1)]
    core = Layer(layer.name, layer.class_name, layer.config, layer.weights, layer.inner)
    call = Call(core, [Port(inputs[0])], {"initial_state": states} if states else {})
    outputs = [0, *(1 + state for state in saved_order if gives_state)]
    become(layer, inputs, [call], [Port(call, index) for index in outputs])
    return True


def _state_counts(layer: Layer) -> list[int]:
    cells = layer.inner["cell"].inner["cells"]
    if any(cell.class_name not in _STATE_COUNTS for cell in cells):
        raise K2smError(
            f"Layer '{layer.name}' stacks custom cells, whose states this Keras listed in reverse order.",
            "Rebuild the model with one RNN layer for each cell.",
        )
    return [_STATE_COUNTS[cell.class_name] for cell in cells]


def bidirectional_repeats_output(layer: Layer, context: Context) -> bool:
    if layer.class_name != "Bidirectional" or not layer.inner["layer"].config.get("return_sequences"):
        return False
    subclass(layer, "RepeatingBidirectional")
    return True


def time_distributed_passes_mask(layer: Layer, context: Context) -> bool:
    if layer.class_name != "TimeDistributed":
        return False
    subclass(layer, "MaskPassingTimeDistributed")
    return True


def softmax_ignores_mask(layer: Layer, context: Context) -> bool:
    if layer.class_name != "Softmax":
        return False
    stand_in(layer, "UnmaskedSoftmax", axis=layer.config["axis"])
    return True


def _with_masks(is_writer: Callable[[Context], bool]) -> Callable[[Context], bool]:
    return lambda context: is_writer(context) and any(map(_may_make_mask, context.model.walk()))


def _may_make_mask(layer: Layer) -> bool:
    is_custom = layer.class_name.startswith(CUSTOM)
    return is_custom or layer.class_name == "Masking" or bool(layer.config.get("mask_zero"))


RULES = (
    Rule("gru_resets_before", "A GRU without reset_after resets before.", gru_resets_before, is_standalone),
    Rule(
        "rnn_implementation",
        "Keras 2.0's `implementation` only schedules the same products.",
        rnn_implementation,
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
        "Up to Keras 2.2.2, stacked cells list their states last cell first.",
        stacked_state_order,
        lambda context: is_before(context, 2, 2, 3),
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
    Rule("softmax_ignores_mask", "The Softmax layer ignores a mask.", softmax_ignores_mask, _with_masks(is_standalone)),
)
