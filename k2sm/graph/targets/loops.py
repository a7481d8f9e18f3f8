"""Write recurrent layers in the form that TFLite's converter takes for any batch size and length."""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from k2sm.graph.frozen import FrozenGraph
from k2sm.graph.recurrent.running import Job, masked, rewrite_recurrences, stepwise


def loop_without_lists(graph: FrozenGraph) -> FrozenGraph:
    """TFLite has no lists of tensors, and its converter replaces only those whose items have a fixed shape.

    Before:  a loop that writes each step's output to a list
    After:   a loop that appends it to a tensor
    Kept:    what `tighten_recurrences` keeps.
    """
    return rewrite_recurrences(graph, "dense", _run)


def _run(job: Job) -> tuple[Any, list[Any]]:
    sequences, step = masked(job, *stepwise(job))
    count = job.step_count()

    def body(index: Any, states: list[Any], written: list[Any]) -> Any:
        following = step([tf.gather(sequence, index) for sequence in sequences], states)
        for new, old in zip(following, states):
            new.set_shape(old.shape)
        return index + 1, following, [tf.concat([one, following[0][None]], 0) for one in written]

    # It starts with the initial state, since the interpreter takes an empty tensor for one that was never written.
    written = [job.states[0][None]] if job.needs_sequence else []
    shapes = [state.shape for state in job.states]
    growing = [tf.TensorShape([None]).concatenate(shapes[0]) for _ in written]
    _, states, written = tf.while_loop(
        lambda index, *_: index < count, body, (0, job.states, written), (tf.TensorShape([]), shapes, growing)
    )
    if not written:
        return None, states
    length = job.inputs.shape.as_list()[0] or count
    return tf.reshape(written[0][1:], [length, -1, shapes[0][1]]), states
