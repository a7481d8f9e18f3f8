"""Write a recurrent layer again, as a loop that does as little as it can in each step."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Callable, Sequence

import numpy as np
import tensorflow as tf

from k2sm.graph.frozen import FrozenGraph
from k2sm.graph.recurrent.cells import INPUT, Cell, Step, Weight
from k2sm.graph.recurrent.gates import Gate, joined
from k2sm.graph.recurrent.layers import GIVES_ZEROS, KEEPS_STATE, Recurrence, recurrences_of
from k2sm.graph.splicing import Splice

# The products of all steps are held at once, so they are made first only up to this multiple of the input's size.
_MOST_GROWTH = 32


@dataclass
class Job:
    """One layer to write. `inputs` is (steps, batch, features), and `mask` is (steps, batch, 1)."""

    cell: Cell
    inputs: Any
    states: list[Any]
    mask: Any
    needs_sequence: bool
    weight: Weight

    def step_count(self) -> Any:
        return self.inputs.shape.as_list()[0] or tf.shape(self.inputs)[0]


# Returns the first state after each step, or None where that is not needed, and the final states.
Run = Callable[[Job], "tuple[Any, list[Any]]"]
# From an item of each sequence and the states, to an output and the next states.
Turn = Callable[["list[Any]", "list[Any]"], "tuple[Any, list[Any]]"]


def tighten_recurrences(graph: FrozenGraph) -> FrozenGraph:
    """Take out of the loop of an LSTM, GRU or SimpleRNN all that does not depend on the state.

    Before:  each step slices its weights, multiplies its input and stores its output
    After:   one product for all steps, then a loop of the same form that stores only what is read
    Kept:    any other loop or cell, one that is not float32, and one inside another loop or a branch.
    """
    return rewrite_recurrences(graph, "steps", run_in_loop)


def rewrite_recurrences(graph: FrozenGraph, label: str, run: Run) -> FrozenGraph:
    found = list(recurrences_of(graph))
    if not found:
        return graph
    splice = Splice(graph)
    for recurrence in found:
        with splice.beside(recurrence.name, label):
            _rewrite(splice, recurrence, run)
    return splice.result()


def _rewrite(splice: Splice, layer: Recurrence, run: Run) -> None:
    gate = layer.cell.groups()[0][0]
    inputs, states = splice.borrow(layer.inputs), [splice.borrow(one) for one in layer.initial_states]
    for state in states:
        state.set_shape([None, len(gate.bias)])
    job = Job(layer.cell, inputs, states, None, bool(layer.sequences), splice.weight)
    if layer.mask:  # a layer that shortens a sequence may pass its mask on unshortened
        job.mask = splice.borrow(layer.mask, tf.bool)[: job.step_count()]
    mask, (sequence, finals) = job.mask, run(job)
    last, units = finals[0], len(gate.bias)
    last.set_shape([None, units])
    if layer.sequences:  # TensorFlow 1 forgets the length, by which a later pass recognises the next layer
        sequence.set_shape([inputs.shape.as_list()[0], None, units])
    if layer.when_masked == GIVES_ZEROS:
        last = _or_zeros(mask[-1], last)
        sequence = _or_zeros(mask, sequence) if layer.sequences else None
    elif layer.when_masked != KEEPS_STATE:
        last = _or_zeros(tf.reduce_any(mask, 0), last)
        sequence = _or_zeros(tf.cumsum(tf.cast(mask, tf.int32)) > 0, sequence) if layer.sequences else None
    replacements = [(layer.sequences, sequence), (layer.last_outputs, last), (layer.last_as_sequences, last[None])]
    for names, new in replacements + [([name], final) for name, final in zip(layer.final_states, finals) if name]:
        for name in names:
            splice.replace(name, new)


def _or_zeros(condition: Any, values: Any) -> Any:
    return tf.compat.v1.where(_tiled(condition, values), values, tf.zeros_like(values))


def _tiled(mask: Any, values: Any) -> Any:
    """A select that broadcasts takes six times as long on TensorFlow 1.15."""
    *others, units = values.shape.as_list()
    return tf.tile(mask, [1] * len(others) + [units])


def stepwise(job: Job) -> tuple[list[Any], Step]:
    """The sequences to walk along, and the step that takes one item of each."""
    groups, step = job.cell.groups(), job.cell.step(job.weight)
    products = [_input_product(job.weight, gates) for gates in groups]
    features, widths = job.inputs.shape.as_list()[2], [len(gates) * len(gates[0].bias) for gates in groups]
    if sum(widths) > _MOST_GROWTH * features:
        return [job.inputs], lambda items, states: step([product(items[0]) for product in products], states)
    rows, steps = tf.reshape(job.inputs, [-1, features]), job.step_count()
    return [tf.reshape(product(rows), [steps, -1, width]) for product, width in zip(products, widths)], step


def _input_product(weight: Weight, gates: Sequence[Gate]) -> Callable[[Any], Any]:
    kernel, bias = weight("kernel", joined(gates, INPUT)), weight("bias", np.concatenate([one.bias for one in gates]))
    return lambda rows: tf.nn.bias_add(tf.matmul(rows, kernel), bias)


def masked(job: Job, sequences: list[Any], step: Step) -> tuple[list[Any], Step]:
    if job.mask is None:
        return sequences, step

    def masked_step(items: Sequence[Any], states: Sequence[Any]) -> list[Any]:
        is_real = _tiled(items[-1], states[0])
        return [tf.compat.v1.where(is_real, new, old) for new, old in zip(step(items[:-1], states), states)]

    return [*sequences, job.mask], masked_step


def run_in_loop(job: Job) -> tuple[Any, list[Any]]:
    return looped(job, *masked(job, *stepwise(job)))


def looped(job: Job, sequences: list[Any], step: Step) -> tuple[Any, list[Any]]:
    def turn(items: list[Any], states: list[Any]) -> tuple[Any, list[Any]]:
        following = step(items, states)
        return following[0], following

    return loop(job.step_count(), sequences, job.states, turn, job.states[0].shape if job.needs_sequence else None)


def loop(count: Any, sequences: list[Any], states: list[Any], turn: Turn, shape: Any) -> tuple[Any, list[Any]]:
    """`shape` is that of each turn's output, or None where the outputs are not needed."""

    def body(index: Any, states: list[Any], written: list[Any]) -> Any:
        output, following = turn([tf.gather(sequence, index) for sequence in sequences], states)
        for new, old in zip(following, states):
            new.set_shape(old.shape)
        return index + 1, following, [one.write(index, output) for one in written]

    written = [] if shape is None else [tf.TensorArray(tf.float32, count, element_shape=shape)]
    _, states, written = tf.while_loop(lambda index, *_: index < count, body, (0, states, written))
    return written[0].stack() if written else None, states
