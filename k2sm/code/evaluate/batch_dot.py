"""The two meanings that `K.batch_dot` has had."""

from __future__ import annotations

import string
from typing import Any

import tensorflow as tf

from k2sm.code import Untranslatable


def matmul_batch_dot(x: Any, y: Any, axes: Any = None) -> Any:
    """`K.batch_dot` on TensorFlow up to Keras 2.2.4: a matrix product of the last two axes."""
    x, y = tf.convert_to_tensor(x), tf.convert_to_tensor(y)
    x_rank, y_rank = len(x.shape), len(y.shape)
    rank, gap = max(x_rank, y_rank), abs(x_rank - y_rank)
    axes = (x_rank - 1, y_rank - 2) if axes is None else (axes, axes) if isinstance(axes, int) else axes
    if rank == 2:
        return tf.reduce_sum((x if axes[0] == axes[1] else tf.transpose(x)) * y, axes[1])[:, None]
    x, y = (one[(..., *[None] * (rank - len(one.shape)))] if gap else one for one in (x, y))
    product = tf.matmul(x, y, transpose_a=axes[0] != rank - 1, transpose_b=axes[1] == rank - 1)
    first_added = x_rank + y_rank - 3 if x_rank > y_rank else x_rank - 1
    return tf.squeeze(product, list(range(first_added, first_added + gap))) if gap else product


def tensor_batch_dot(x: Any, y: Any, axes: Any) -> Any:
    """Sum over one axis of each. The result has the batch, then x's other axes, then y's."""
    if 0 in axes:
        raise Untranslatable("It uses K.batch_dot over the batch axis.")
    left = ["b", *string.ascii_lowercase[2 : len(x.shape) + 1]]
    right = ["b", *string.ascii_lowercase[13 : len(y.shape) + 12]]
    left[axes[0]] = right[axes[1]] = "a"
    kept = [letter for letter in left + right[1:] if letter != "a"]
    return tf.einsum(f"{''.join(left)},{''.join(right)}->{''.join(kept)}", x, y)
