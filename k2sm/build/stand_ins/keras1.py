"""The layers of Keras 1 that no installed Keras has."""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from k2sm.build.stand_ins.base import StandIn, finish, layer_class, sizes


class Highway(StandIn):
    defaults = {"activation": None, "use_bias": True}

    def build(self, input_shape: Any) -> None:
        width = sizes(input_shape)[-1]
        self.kernel, self.gate_kernel = (self.weight(name, [width, width]) for name in ("W", "W_carry"))
        self.bias, self.gate_bias = (self.weight(name, [width], self.options.use_bias) for name in ("b", "b_carry"))

    def call(self, inputs: Any) -> Any:
        gate = finish(tf.matmul(inputs, self.gate_kernel), self.gate_bias, tf.sigmoid)
        return gate * finish(tf.matmul(inputs, self.kernel), self.bias, self.options.activation) + (1 - gate) * inputs


class MaxoutDense(StandIn):
    defaults = {"units": 0, "nb_feature": 4, "use_bias": True}

    def build(self, input_shape: Any) -> None:
        options = self.options
        self.kernel = self.weight("W", [options.nb_feature, sizes(input_shape)[-1], options.units])
        self.bias = self.weight("b", [options.nb_feature, options.units], options.use_bias)

    def call(self, inputs: Any) -> Any:
        pieces = tf.tensordot(inputs, tf.convert_to_tensor(self.kernel), [[1], [1]])
        return tf.reduce_max(finish(pieces, self.bias, None), 1)


class LearnedActivation(StandIn):
    """An activation with a set of weights for each element, or one set along each shared axis."""

    keeps_mask = True
    names: tuple[str, ...] = ()

    def build(self, input_shape: Any) -> None:
        shared = self.options.shared_axes or ()
        shape = [1 if axis in shared else size for axis, size in enumerate(sizes(input_shape))][1:]
        self.options.weights = [tf.convert_to_tensor(self.weight(name, shape)) for name in self.names]


class ParametricSoftplus(LearnedActivation):
    defaults = {"shared_axes": None}
    names = ("alphas", "betas")

    def call(self, inputs: Any) -> Any:
        alpha, beta = self.options.weights
        return alpha * tf.math.softplus(beta * inputs)


class SReLU(LearnedActivation):
    """Three linear pieces. On Theano, the middle one's cap also limits a left one that slopes down."""

    defaults = {"shared_axes": None, "caps_both_sides": False}
    names = ("t_left", "a_left", "t_right", "a_right")

    def call(self, inputs: Any) -> Any:
        start, left_slope, width, right_slope = self.options.weights
        offset, width = inputs - start, tf.abs(width)
        left = left_slope * tf.minimum(offset, 0)
        if self.options.caps_both_sides:
            left = tf.minimum(left, width)
        return start + left + tf.minimum(tf.nn.relu(offset), width) + right_slope * tf.nn.relu(offset - width)


class InputNormalization(StandIn):
    """BatchNormalization by the statistics of each sample's last axis (mode 1) or of the batch (mode 2)."""

    defaults = {"axis": -1, "per_sample": False, "inner_epsilon": 0.0, "outer_epsilon": 0.0}
    keeps_mask = True

    def build(self, input_shape: Any) -> None:
        shape = [sizes(input_shape)[self.options.axis]]
        names = ("gamma", "beta", "running_mean", "running_std")  # the last two are saved and never used
        self.gamma, self.beta, _, _ = (self.weight(name, shape) for name in names)

    def call(self, inputs: Any) -> Any:
        options, rank = self.options, len(inputs.shape)
        kept = rank - 1 if options.per_sample else options.axis % rank
        axes = [kept] if options.per_sample else [axis for axis in range(rank) if axis != kept]
        mean, variance = tf.compat.v2.nn.moments(inputs, axes, keepdims=True)
        gamma, beta = (tf.reshape(one, [-1] + [1] * (rank - 1 - kept)) for one in (self.gamma, self.beta))
        return gamma * (inputs - mean) / (tf.sqrt(variance + options.inner_epsilon) + options.outer_epsilon) + beta


LAYERS = {
    f"Keras1{body.__name__}": layer_class(body)
    for body in (Highway, MaxoutDense, ParametricSoftplus, SReLU, InputNormalization)
}
