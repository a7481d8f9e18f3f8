"""Take several steps of a recurrent layer in each turn of its loop, since a turn costs more than a small step."""

from __future__ import annotations

import functools
from typing import Any, Sequence

import tensorflow as tf

from k2sm.graph.frozen import FrozenGraph
from k2sm.graph.recurrent.cells import Step
from k2sm.graph.recurrent.running import Job, loop, looped, masked, rewrite_recurrences, stepwise

_STRIDES = range(10, 5, -1)  # longer ones gain little, and a server takes time to load each node


def unroll_recurrences(graph: FrozenGraph) -> FrozenGraph:
    """Tighten each loop, and unroll it if its length is fixed. Call it before quantising.

    Before:  a loop of 83 turns of one step
    After:   2 steps, then a loop of 9 turns of 9 steps
    Kept:    what `tighten_recurrences` keeps.
    """
    return rewrite_recurrences(graph, "steps", _run)


def _run(job: Job) -> tuple[Any, list[Any]]:
    return unrolled(job, *masked(job, *stepwise(job)))


def unrolled(job: Job, sequences: list[Any], step: Step) -> tuple[Any, list[Any]]:
    count = job.inputs.shape.as_list()[0]
    if not count:
        return looped(job, sequences, step)
    stride = min(_STRIDES, key=lambda one: count % one)
    turns, first = divmod(count, stride)

    def take(steps: int, blocks: Sequence[Any], states: list[Any]) -> tuple[Any, list[Any]]:
        outputs = []
        for items in zip(*(tf.unstack(block, steps) for block in blocks)):
            states = step(items, states)
            outputs.append(states[0])
        return tf.stack(outputs) if job.needs_sequence else None, states

    if turns < 2:
        return take(count, sequences, job.states)
    head, states = take(first, [one[:first] for one in sequences], job.states) if first else (None, job.states)
    rests = [one[first:] if first else one for one in sequences]
    blocks = [tf.reshape(one, [turns, stride, -1, one.shape.as_list()[2]]) for one in rests]
    shape = [stride, *job.states[0].shape.as_list()] if job.needs_sequence else None
    rest, states = loop(turns, blocks, states, functools.partial(take, stride), shape)
    if not job.needs_sequence:
        return None, states
    rest = tf.reshape(rest, [turns * stride, -1, states[0].shape.as_list()[1]])
    return tf.concat([head, rest], 0) if first else rest, states
