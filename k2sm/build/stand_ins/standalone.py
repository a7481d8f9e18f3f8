"""Maths of standalone Keras, on TensorFlow or Theano, that the building Keras does differently."""

from __future__ import annotations

import functools
from typing import Any

import tensorflow as tf

from k2sm.build.stand_ins.base import StandIn, layer_class, size_of, sizes
from k2sm.code.evaluate.batch_dot import matmul_batch_dot
from k2sm.errors import K2smError
from k2sm.stack import Kit


class PadOrCrop(StandIn):
    """Pad each axis before and after or, with negative amounts, crop it."""

    defaults = {"sides": (), "fill": 0.0}
    keeps_mask = True

    def call(self, inputs: Any) -> Any:
        sides = self.options.sides
        if min(map(min, sides)) < 0:
            return inputs[tuple(slice(-start, end or None) for start, end in sides)]
        return tf.pad(inputs, sides, constant_values=self.options.fill or 0)


class AverageInside(StandIn):
    """Average pooling over a padded input, in which the padding does not count."""

    defaults = {"sides": (), "pool_size": (), "strides": (), "channels_first": False}

    def call(self, inputs: Any) -> Any:
        options, rank = self.options, len(inputs.shape)
        strides = options.strides if isinstance(options.strides, (list, tuple)) else [options.strides]

        def pool(values: Any) -> Any:
            values = tf.pad(values, options.sides)
            values = tf.transpose(values, [0, *range(2, rank), 1]) if options.channels_first else values
            # tf.nn.pool refuses a stride larger than the window.
            average = (tf.nn.avg_pool1d, tf.nn.avg_pool2d, tf.nn.avg_pool3d)[rank - 3]
            values = average(values, [1, *options.pool_size, 1], [1, *strides, 1], "VALID")
            return tf.transpose(values, [0, rank - 1, *range(1, rank - 1)]) if options.channels_first else values

        shape = [1, *(size_of(inputs, axis) for axis in range(1, rank))]
        shape[1 if options.channels_first else -1] = 1
        return pool(inputs) / pool(tf.ones(shape, inputs.dtype))


class CornerBilinear(StandIn):
    """Bilinear upsampling in which the first pixels of the input and the output coincide."""

    defaults = {"size": (2, 2), "channels_first": False}

    def call(self, inputs: Any) -> Any:
        options = self.options
        images = tf.transpose(inputs, [0, 2, 3, 1]) if options.channels_first else inputs
        target = [size_of(images, axis) * factor for axis, factor in zip((1, 2), options.size)]
        resized = tf.cast(tf.compat.v1.image.resize_bilinear(images, target), inputs.dtype)
        return tf.transpose(resized, [0, 3, 1, 2]) if options.channels_first else resized


class BatchProduct(StandIn):
    """Dot, and Merge's `dot` and `cos`.

    With `normalize_floor` the inputs are scaled to unit length; with `cosine_floor` the result is, and gains an axis.
    """

    defaults = {
        "axes": -1,
        "counts_from_end": True,
        "is_matmul": False,
        "mixes_vectors": False,
        "normalize_floor": None,
        "cosine_floor": None,
    }

    def call(self, inputs: Any) -> Any:
        options = self.options
        if options.mixes_vectors and len(inputs[0].shape) == 2:
            raise K2smError(
                f"Layer '{self.name}' multiplies vectors, which this Keras did across the rows of a batch.",  # type: ignore[attr-defined]
                "Save the model again with Keras 1.2.2, which multiplies each row's own vectors.",
            )
        axes = [options.axes] * 2 if isinstance(options.axes, int) else options.axes
        if options.counts_from_end:
            axes = [axis % len(one.shape) for axis, one in zip(axes, inputs)]
        if options.normalize_floor is not None:
            inputs = [tf.math.l2_normalize(one, axis, options.normalize_floor) for one, axis in zip(inputs, axes)]
        dot = functools.partial(matmul_batch_dot if options.is_matmul else self.kit.keras.backend.batch_dot, axes=axes)
        x, y = inputs
        if options.cosine_floor is None:
            return dot(x, y)
        return tf.expand_dims(dot(x, y) / tf.maximum(tf.sqrt(dot(x, x) * dot(y, y)), options.cosine_floor), 1)

    def compute_mask(self, inputs: Any, mask: Any = None) -> None:
        return None

    def compute_output_shape(self, input_shape: Any) -> Any:
        return tuple(sizes(self.call([tf.compat.v1.placeholder(self.dtype, one) for one in input_shape]).shape))


def fused_epsilon_normalization(kit: Kit) -> Any:
    class FusedEpsilonNormalization(kit.keras.layers.BatchNormalization):  # type: ignore[name-defined]
        def __init__(self, smallest: float, **config: Any) -> None:
            super().__init__(**config)
            self.smallest = smallest

        def build(self, input_shape: Any) -> None:
            if len(input_shape) == 4:
                self.epsilon = self.smallest
            super().build(input_shape)

    return FusedEpsilonNormalization


def mask_passing_time_distributed(kit: Kit) -> Any:
    class MaskPassingTimeDistributed(kit.keras.layers.TimeDistributed):  # type: ignore[name-defined]
        def call(self, inputs: Any, training: Any = None) -> Any:
            return super().call(tf.identity(inputs), training=training)  # a fresh tensor carries no mask

        def compute_mask(self, inputs: Any, mask: Any = None) -> Any:
            return mask

    return MaskPassingTimeDistributed


def standalone_rnn(base: str, kit: Kit) -> Any:
    class StandaloneRNN(getattr(kit.keras.layers, base)):  # type: ignore[misc]
        """An RNN whose cell is built with the shapes of its constants too.

        With `shown`, its output at a masked step is the state of that number.
        """

        def __init__(self, shown: int | None = None, **config: Any) -> None:
            super().__init__(**config)
            self.shown = shown

        def get_config(self) -> dict[str, Any]:
            """Bidirectional copies a layer through its config."""
            return {**super().get_config(), "shown": self.shown}

        def build(self, input_shape: Any) -> None:
            if self.constants_spec and not kit.builds_cells_with_constants:
                batch, _, *features = sizes(input_shape[0] if isinstance(input_shape, list) else input_shape)
                self.cell.build([(batch, *features), *(tuple(spec.shape) for spec in self.constants_spec)])
                self.cell.built = True
            super().build(input_shape)

        def call(
            self, inputs: Any, mask: Any = None, training: Any = None, initial_state: Any = None, constants: Any = None
        ) -> Any:
            given = {"training": training, **({} if constants is None else {"constants": constants})}
            steps_mask = tf.nest.flatten(mask)[0]
            if steps_mask is None or self.shown is None:
                return super().call(inputs, mask=mask, initial_state=initial_state, **given)
            sequences, *start = tf.nest.flatten(inputs)  # Keras may have moved states and constants here
            count = len(self.constants_spec or ())
            if start and count:
                start, given["constants"] = start[:-count], start[-count:]
            start = start or tf.nest.flatten(initial_state or self.get_initial_state(sequences))
            given = {key: given[key] for key in given if key in kit.call_argument_names(self.cell)}
            outputs, states = _run_showing_state(self, sequences, steps_mask, start, given, kit)
            output = outputs if self.return_sequences else outputs[:, -1]
            return [output, *states] if self.return_state else output

    return StandaloneRNN


def _run_showing_state(layer: Any, sequences: Any, mask: Any, start: list[Any], options: Any, kit: Kit) -> Any:
    def step(current: Any, states: Any) -> Any:
        output, states = layer.cell.call(current, list(states), **options)
        states = tf.nest.flatten(states)
        return tf.stack([output, states[layer.shown]], 1), states

    _, both, states = kit.keras.backend.rnn(step, sequences, start, layer.go_backwards, mask)
    is_real = tf.cast(tf.reverse(mask, [1]) if layer.go_backwards else mask, tf.int32)[..., None]
    # The loop repeats its last output at a masked step, and gives zeros before its first.
    state = tf.compat.v2.where(tf.cumsum(is_real, 1) > 0, both[:, :, 1], start[layer.shown][:, None])
    return tf.compat.v2.where(is_real > 0, both[:, :, 0], state), list(states)


LAYERS = {
    **{body.__name__: layer_class(body) for body in (PadOrCrop, AverageInside, CornerBilinear, BatchProduct)},
    **{f"Standalone{base}": functools.partial(standalone_rnn, base) for base in ("RNN", "SimpleRNN", "GRU", "LSTM")},
    "FusedEpsilonNormalization": fused_epsilon_normalization,
    "MaskPassingTimeDistributed": mask_passing_time_distributed,
}
