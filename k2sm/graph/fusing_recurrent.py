"""Run recurrent layers with TensorFlow's block kernels."""

from __future__ import annotations

from typing import Any, Sequence

import numpy as np
import tensorflow as tf

from k2sm.graph.frozen import FrozenGraph
from k2sm.graph.recurrent.cells import INPUT, STATE, Gru, Lstm, Step
from k2sm.graph.recurrent.gates import SIGMOID, TANH, Gate, joined
from k2sm.graph.recurrent.running import Job, masked, rewrite_recurrences, stepwise
from k2sm.graph.recurrent.unrolling import unrolled


def fuse_recurrences(graph: FrozenGraph) -> FrozenGraph:
    """Replace the loop of an LSTM, GRU or SimpleRNN.

    Before:  a loop, as Keras writes it
    After:   BlockLSTM for an LSTM with sigmoid and tanh. Other cells are unrolled as by `unroll_recurrences`,
             and a GRU with sigmoid and tanh that resets before its product steps with GRUBlockCell.
    Kept:    what `tighten_recurrences` keeps.
    """
    return rewrite_recurrences(graph, "fused", _run)


def _run(job: Job) -> tuple[Any, list[Any]]:
    cell = job.cell
    activations = [gate.activation for group in cell.groups() for gate in group]
    if isinstance(cell, Lstm) and [*activations, cell.squash] == [SIGMOID, SIGMOID, SIGMOID, TANH, TANH]:
        return _block_lstm(job, cell)
    if isinstance(cell, Gru) and activations == [SIGMOID, SIGMOID, TANH] and cell.late_bias is None:
        sequences, step = masked(job, [job.inputs], _gru_block_step(job, cell))
    else:
        sequences, step = masked(job, *stepwise(job))
    return unrolled(job, sequences, step)


def _block_weights(job: Job, gates: Sequence[Gate]) -> tuple[Any, Any]:
    """A block kernel multiplies the input and the state side by side.

    The two kernels are stored apart, so that quantising scales each by itself. A server joins them as it loads.
    """
    kernels = [job.weight("kernel", joined(gates, INPUT)), job.weight("recurrent_kernel", joined(gates, STATE))]
    return tf.concat(kernels, 0), job.weight("bias", np.concatenate([gate.bias for gate in gates]))


def _gru_block_step(job: Job, cell: Gru) -> Step:
    (w_ru, b_ru), (w_c, b_c) = (_block_weights(job, gates) for gates in cell.groups())

    def step(items: Sequence[Any], states: Sequence[Any]) -> list[Any]:
        return [tf.raw_ops.GRUBlockCell(x=items[0], h_prev=states[0], w_ru=w_ru, w_c=w_c, b_ru=b_ru, b_c=b_c).h]

    return step


def _block_lstm(job: Job, cell: Lstm) -> tuple[Any, list[Any]]:
    kernel, bias = _block_weights(job, [cell.input, cell.candidate, cell.forget, cell.output])
    no_peephole = tf.zeros(len(cell.input.bias))

    def run(inputs: Any, count: Any) -> list[Any]:
        block = tf.raw_ops.BlockLSTM(
            seq_len_max=tf.cast(count, tf.int64),
            x=inputs,
            h_prev=job.states[0],
            cs_prev=job.states[1],
            w=kernel,
            b=bias,
            **dict.fromkeys(("wci", "wcf", "wco"), no_peephole),
            forget_bias=0.0,
            cell_clip=-1.0,
        )
        return [block.h, block.cs]

    if job.mask is None:
        histories = run(job.inputs, job.step_count())
        return histories[0], [history[-1] for history in histories]
    # The kernel knows no mask. So each sample's real steps move to the front, and the results move back.
    is_real = job.mask[:, :, 0]
    done = tf.cumsum(tf.cast(is_real, tf.int32))
    samples = tf.zeros_like(done) + tf.range(tf.shape(done)[1])
    real, longest = tf.compat.v2.where(is_real), tf.maximum(tf.reduce_max(done[-1]), 1)
    targets = tf.gather_nd(tf.stack([done - 1, samples], -1), real)
    shape = [longest, tf.shape(done)[1], job.inputs.shape.as_list()[2]]
    packed = run(tf.scatter_nd(targets, tf.gather_nd(job.inputs, real), shape), longest)
    histories = [tf.concat([state[None], history], 0) for state, history in zip(job.states, packed)]
    places = tf.stack([done, samples], -1)
    return tf.gather_nd(histories[0], places), [tf.gather_nd(history, places[-1]) for history in histories]
