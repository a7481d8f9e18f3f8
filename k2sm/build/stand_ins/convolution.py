"""Convolution and pooling layers that TensorFlow 1.15 lacks, in the ops that it has."""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from k2sm.build.stand_ins.base import StandIn, finish, layer_class, size_of, sizes
from k2sm.errors import K2smError

_CONVOLUTION = {
    **dict.fromkeys(["filters", "kernel_size", "strides", "dilation_rate", "activation"]),
    "padding": "valid",
    "use_bias": True,
    "data_format": "channels_last",  # the tracer moves the channels there
}


def convolve(inputs: Any, kernel: Any, options: Any) -> Any:
    steps = {"strides": list(options.strides), "dilations": list(options.dilation_rate)}
    return tf.nn.convolution(inputs, tf.convert_to_tensor(kernel), padding=options.padding.upper(), **steps)


def convolve_depthwise(inputs: Any, kernel: Any, options: Any) -> Any:
    """In one or two dimensions, with the same stride in both."""
    is_flat = len(inputs.shape) == 3
    kernel = tf.convert_to_tensor(kernel)
    outputs = tf.compat.v2.nn.depthwise_conv2d(
        tf.expand_dims(inputs, 1) if is_flat else inputs,
        tf.expand_dims(kernel, 0) if is_flat else kernel,
        [1, options.strides[0], options.strides[0], 1],
        options.padding.upper(),
        dilations=[1, *options.dilation_rate][-2:],
    )
    return tf.squeeze(outputs, 1) if is_flat else outputs


class GroupedConv(StandIn):
    defaults = {**_CONVOLUTION, "groups": 1}

    def build(self, input_shape: Any) -> None:
        options = self.options
        channels = sizes(input_shape)[-1] // options.groups
        self.kernel = self.weight("kernel", [*options.kernel_size, channels, options.filters])
        self.bias = self.weight("bias", [options.filters], options.use_bias)
        self.left_padding = 0
        if options.padding == "causal":
            options.padding, self.left_padding = "valid", options.dilation_rate[0] * (options.kernel_size[0] - 1)

    def call(self, inputs: Any) -> Any:
        options, kernel = self.options, tf.convert_to_tensor(self.kernel)
        if self.left_padding:
            inputs = tf.pad(inputs, [(0, 0), (self.left_padding, 0), (0, 0)])
        if sizes(kernel.shape)[-2] == 1 and len(options.strides) < 3 and len(set(options.strides)) == 1:
            kernel = tf.reshape(kernel, [*options.kernel_size, options.groups, -1])
            outputs = convolve_depthwise(inputs, kernel, options)
        else:
            parts = zip(tf.split(inputs, options.groups, -1), tf.split(kernel, options.groups, -1))
            outputs = tf.concat([convolve(part, weights, options) for part, weights in parts], -1)
        return finish(outputs, self.bias, options.activation)


class DepthwiseConv1D(StandIn):
    defaults = {**_CONVOLUTION, "depth_multiplier": 1}

    def build(self, input_shape: Any) -> None:
        options, channels = self.options, sizes(input_shape)[-1]
        self.kernel = self.weight("depthwise_kernel", [*options.kernel_size, channels, options.depth_multiplier])
        self.bias = self.weight("bias", [channels * options.depth_multiplier], options.use_bias)

    def call(self, inputs: Any) -> Any:
        return finish(convolve_depthwise(inputs, self.kernel, self.options), self.bias, self.options.activation)


class ConvTranspose(StandIn):
    """CPU kernels have no dilation here, so the gaps go into the weights."""

    defaults = {**_CONVOLUTION, "output_padding": None}

    def build(self, input_shape: Any) -> None:
        options = self.options
        self.kernel = self.weight("kernel", [*options.kernel_size, options.filters, sizes(input_shape)[-1]])
        self.bias = self.weight("bias", [options.filters], options.use_bias)

    def call(self, inputs: Any) -> Any:
        options, kernel, lengths = self.options, tf.convert_to_tensor(self.kernel), []
        for axis, (stride, dilation) in enumerate(zip(options.strides, options.dilation_rate)):
            kernel = _dilated(kernel, axis, dilation)
            width, is_same = sizes(kernel.shape)[axis], options.padding == "same"
            if options.output_padding is None:
                extra = 0 if is_same else max(width - stride, 0)
            else:
                extra = width - stride + options.output_padding[axis] - (width // 2 * 2 if is_same else 0)
            lengths.append(size_of(inputs, axis + 1) * stride + extra)
        unit = [1] if len(lengths) == 1 else []  # one dimension runs as two
        transposed = tf.nn.conv3d_transpose if len(lengths) == 3 else tf.nn.conv2d_transpose
        outputs = transposed(
            tf.expand_dims(inputs, 1) if unit else inputs,
            tf.expand_dims(kernel, 0) if unit else kernel,
            tf.stack([tf.shape(inputs)[0], *unit, *lengths, options.filters]),
            [1, *unit, *options.strides, 1],
            options.padding.upper(),
        )
        outputs = tf.squeeze(outputs, 1) if unit else outputs
        known = [length if isinstance(length, int) else None for length in lengths]
        outputs.set_shape([sizes(inputs.shape)[0], *known, options.filters])
        return finish(outputs, self.bias, options.activation)


def _dilated(kernel: Any, axis: int, dilation: int) -> Any:
    if dilation == 1:
        return kernel
    taps = tf.unstack(kernel, axis=axis)
    gap = [tf.zeros_like(taps[0])] * (dilation - 1)
    return tf.stack([one for tap in taps for one in (*gap, tap)][len(gap) :], axis)


class ConvLSTMCell(StandIn):
    defaults = {**_CONVOLUTION, "recurrent_activation": None}

    def build(self, input_shape: Any) -> None:
        options, gates = self.options, 4 * self.options.filters
        self.kernel = self.weight("kernel", [*options.kernel_size, sizes(input_shape)[-1], gates])
        self.recurrent_kernel = self.weight("recurrent_kernel", [*options.kernel_size, options.filters, gates])
        self.bias = self.weight("bias", [gates], options.use_bias)

    def call(self, inputs: Any, states: Any) -> Any:
        options = self.options
        recurrent = tf.nn.convolution(states[0], self.recurrent_kernel.value(), padding="SAME")
        gates = finish(convolve(inputs, self.kernel, options), self.bias, None) + recurrent
        enter, forget, candidate, leave = tf.split(gates, 4, -1)
        gate = options.recurrent_activation
        carry = gate(forget) * states[1] + gate(enter) * options.activation(candidate)
        output = gate(leave) * options.activation(carry)
        return output, [output, carry]


class ConvLSTM(StandIn):
    """In one or three dimensions."""

    defaults = {
        **ConvLSTMCell.defaults,
        **dict.fromkeys(["return_sequences", "return_state", "go_backwards", "stateful"], False),
        **dict.fromkeys(["unit_forget_bias", "unroll"]),  # neither changes the numbers
        **dict.fromkeys(["dropout", "recurrent_dropout"], 0.0),
    }

    def build(self, input_shape: Any) -> None:
        options = {key: getattr(self.options, key) for key in ConvLSTMCell.defaults}
        self.cell = layer_class(ConvLSTMCell)(self.kit)(dtype=self.dtype, **options)
        self.cell.build(input_shape)

    def call(self, inputs: Any, mask: Any = None, training: Any = None, initial_state: Any = None) -> Any:
        options = self.options
        if training and (options.dropout or options.recurrent_dropout):
            raise NotImplementedError("dropout at inference")
        first = convolve(inputs[:, 0], self.cell.kernel, options)[..., : options.filters]
        last, steps, states = self.kit.keras.backend.rnn(
            self.cell.call, inputs, initial_state or [tf.zeros_like(first)] * 2, options.go_backwards, mask
        )
        output = steps if options.return_sequences else last
        return [output, *states] if options.return_state else output

    def compute_mask(self, inputs: Any, mask: Any = None) -> Any:
        mask = mask if self.options.return_sequences else None
        return [mask, None, None] if self.options.return_state else mask


class UnambiguousBias(StandIn):
    """Passes a convolution's output on, unless its Keras could have taken the last axis for the channels."""

    defaults = {"convolution": "", "channel_axis": 1}

    def call(self, inputs: Any) -> Any:
        shape = sizes(inputs.shape)
        if shape[-1] == shape[self.options.channel_axis] != 1:
            raise K2smError(
                f"Layer '{self.options.convolution}' is channels_first with an output as wide as it has channels, "
                "where Keras 3.7 to 3.15 can add the bias along the width, depending on backend and hardware.",
                "Load the model in a current Keras, check that it still predicts well, and save it there.",
            )
        return inputs


class GlobalMaxPooling(StandIn):
    """With `keepdims`."""

    defaults = {"data_format": "channels_last", "keepdims": True}

    def axes(self, inputs: Any) -> list[int]:
        start = 2 if self.options.data_format == "channels_first" else 1
        return list(range(start, start + len(inputs.shape) - 2))

    def call(self, inputs: Any) -> Any:
        return tf.reduce_max(inputs, self.axes(inputs), keepdims=True)


class GlobalAveragePooling(GlobalMaxPooling):
    def call(self, inputs: Any, mask: Any = None) -> Any:
        axes = self.axes(inputs)
        if mask is None or len(axes) > 1:
            return tf.reduce_mean(inputs, axes, keepdims=True)
        weights = tf.expand_dims(tf.cast(mask, inputs.dtype), 3 - axes[0])
        return tf.reduce_sum(inputs * weights, axes, keepdims=True) / tf.reduce_sum(weights, axes, keepdims=True)


LAYERS = {body.__name__: layer_class(body) for body in (GroupedConv, ConvTranspose, UnambiguousBias)}
