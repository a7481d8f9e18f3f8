"""Activations that a file can name and some Keras lacks. Keras's own is used where there is one."""

from __future__ import annotations

import math
from typing import Any, Callable

import tensorflow as tf


def gelu(x: Any) -> Any:
    return 0.5 * x * (1 + tf.math.erf(x / math.sqrt(2)))


def swish(x: Any) -> Any:
    return x * tf.sigmoid(x)


def mish(x: Any) -> Any:
    return x * tf.tanh(tf.math.softplus(x))


# Keras saves `activation=tf.nn.leaky_relu` and the like by name alone.
FALLBACKS: dict[str, Callable[[Any], Any]] = {
    "gelu": gelu,
    "leaky_relu": tf.nn.leaky_relu,
    "log_softmax": tf.nn.log_softmax,
    "log_softmax_v2": tf.nn.log_softmax,
    "mish": mish,
    "relu6": tf.nn.relu6,
    "silu": swish,
    "softmax_v2": tf.nn.softmax,
    "swish": swish,
}
