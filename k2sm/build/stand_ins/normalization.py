"""The normalisation layers of tf.keras 2, in the ops of TensorFlow 1.15."""

from __future__ import annotations

from typing import Any

import numpy as np
import tensorflow as tf

from k2sm.build.stand_ins.base import StandIn, axes_of, size_of, sizes


class Normalization(StandIn):
    defaults = {"axis": -1, "mean": None, "variance": None, "invert": False}

    def build(self, input_shape: Any) -> None:
        shape, options = sizes(input_shape), self.options
        kept = axes_of(options.axis, len(shape))
        options.shape = [shape[axis] for axis in kept]
        options.broadcast = [size if axis in kept else 1 for axis, size in enumerate(shape)]
        if options.mean is None:
            self.mean, self.variance = self.weight("mean", options.shape), self.weight("variance", options.shape)
            self.count = self.weight("count", ())
        else:
            self.mean, self.variance = (
                self.as_float(np.broadcast_to(one, options.shape)) for one in (options.mean, options.variance)
            )

    def call(self, inputs: Any) -> Any:
        mean, variance = (tf.reshape(one, self.options.broadcast) for one in (self.mean, self.variance))
        deviation = tf.maximum(tf.sqrt(variance), self.kit.keras.backend.epsilon())
        inputs = self.as_float(inputs)
        return mean + inputs * deviation if self.options.invert else (inputs - mean) / deviation


class GroupNormalization(StandIn):
    defaults = {"groups": 32, "axis": -1, "epsilon": 1e-3, "center": True, "scale": True}
    keeps_mask = True

    def build(self, input_shape: Any) -> None:
        channels = [sizes(input_shape)[self.options.axis]]
        self.gamma = self.weight("gamma", channels, self.options.scale)
        self.beta = self.weight("beta", channels, self.options.center)

    def call(self, inputs: Any) -> Any:
        rank = len(inputs.shape)
        axis, shape = self.options.axis % rank, [size_of(inputs, one) for one in range(rank)]
        groups = shape[axis] if self.options.groups == -1 else self.options.groups
        split = [groups, shape[axis] // groups]
        grouped = tf.reshape(inputs, shape[:axis] + split + shape[axis + 1 :])
        mean, variance = tf.compat.v2.nn.moments(grouped, [n for n in range(1, rank + 1) if n != axis], keepdims=True)
        gamma, beta = (
            None if one is None else tf.reshape(one, split + [1] * (rank - axis - 1)) for one in (self.gamma, self.beta)
        )
        outputs = tf.nn.batch_normalization(grouped, mean, variance, beta, gamma, self.options.epsilon)
        return tf.reshape(outputs, shape)


class UnitNormalization(StandIn):
    defaults = {"axis": -1}
    keeps_mask = True

    def call(self, inputs: Any) -> Any:
        return tf.math.l2_normalize(self.as_float(inputs), self.options.axis)


class SpectralNormalization(StandIn):
    """Training has normalised the kernel already."""

    defaults = {"layer": None, "power_iterations": 1}

    def build(self, input_shape: Any) -> None:
        self.layer = self.options.layer
        self.layer.build(input_shape)
        self.layer.built = True
        self.kernel = self.layer.weights[0]  # a .keras file has it in both places
        shape = (1, sizes(self.kernel.shape)[-1])
        self.vector_u = self.add_weight(name="vector_u", shape=shape, trainable=False)

    def call(self, inputs: Any) -> Any:
        return self.layer(inputs)
