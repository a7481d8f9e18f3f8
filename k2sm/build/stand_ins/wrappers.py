"""Variants of Keras's wrapper layers, and the layer that stands for a model inside one."""

from __future__ import annotations

from typing import Any, Callable

import tensorflow as tf

from k2sm import stack
from k2sm.build.stand_ins.base import StandIn, layer_class, size_of, sizes
from k2sm.stack import Kit


class WrappedModel(StandIn):
    """Calls `run(inputs, mask, training)`, which traces the model's layers. They hold the weights."""

    defaults = {"run": None, "input_dtypes": ()}

    def call(self, inputs: Any, mask: Any = None, training: Any = None) -> Any:
        return self.options.run(inputs, mask, training)

    def compute_mask(self, inputs: Any, mask: Any = None) -> Any:
        return tf.nest.map_structure(stack.mask_of, self.call(inputs, mask))

    def build(self, input_shape: Any) -> None:
        """Build the model's layers here, since the first real call can be inside a loop."""
        several = input_shape if len(self.options.input_dtypes) > 1 else [input_shape]
        samples = list(map(tf.compat.v1.placeholder, self.options.input_dtypes, several))
        self.options.sample_outputs = self.call(samples)

    def compute_output_shape(self, input_shape: Any) -> Any:
        if not hasattr(self.options, "sample_outputs"):
            self.build(input_shape)
        shapes = [self.kit.shape(tensor.shape) for tensor in tf.nest.flatten(self.options.sample_outputs)]
        return tf.nest.pack_sequence_as(self.options.sample_outputs, shapes)


class _Caller(StandIn):
    defaults = {"run": None}

    def call(self, inputs: Any, training: Any = None) -> Any:
        self.options.run()
        return inputs


def with_training(kit: Kit, training: Any, call: Callable[[], Any]) -> Any:
    """Make a call as if inside a model, from which Keras hands `training` down to sublayers at any depth."""
    graph, results = tf.compat.v1.get_default_graph(), []
    scope = graph.get_name_scope()

    def run() -> None:
        with graph.name_scope(scope and f"{scope}/"):
            results.append(call())

    layer_class(_Caller)(kit)(name="caller", run=run)(tf.constant(0.0), training=training)
    return results[-1]


def as_saved_bidirectional(kit: Kit) -> Any:
    class AsSavedBidirectional(kit.keras.layers.Bidirectional):  # type: ignore[name-defined]
        """Leaves `zero_output_for_mask` as each direction's config has it."""

        def __init__(self, layer: Any, backward_layer: Any = None, **config: Any) -> None:
            flags = [one.zero_output_for_mask for one in (layer, backward_layer or layer)]
            super().__init__(layer, backward_layer=backward_layer, **config)
            self.forward_layer.zero_output_for_mask, self.backward_layer.zero_output_for_mask = flags

    return AsSavedBidirectional


def folded_time_distributed(kit: Kit) -> Any:
    class FoldedTimeDistributed(kit.keras.layers.TimeDistributed):  # type: ignore[name-defined]
        """Runs all steps as one batch. Keras 3 would repeat the layer's nodes for each."""

        def call(self, inputs: Any, training: Any = None, mask: Any = None) -> Any:
            outputs = _call_inner(kit, self, _folded(inputs), training, None if mask is None else _folded(mask))
            rest = [size_of(outputs, axis) for axis in range(1, len(outputs.shape))]
            return tf.reshape(outputs, [sizes(inputs.shape)[0] or -1, size_of(inputs, 1), *rest])

    return FoldedTimeDistributed


def stepwise_time_distributed(kit: Kit) -> Any:
    class StepwiseTimeDistributed(kit.keras.layers.TimeDistributed):  # type: ignore[name-defined]
        """Loops over an unknown number of steps. Keras 3 would take the batch size for it."""

        def call(self, inputs: Any, training: Any = None, mask: Any = None) -> Any:
            if sizes(inputs.shape)[1] is not None:
                return super().call(inputs, training=training, mask=mask)

            def step(index: Any) -> Any:
                return _call_inner(kit, self, inputs[:, index], training, None if mask is None else mask[:, index])

            form = tf.TensorSpec.from_tensor(step(0))
            outputs = tf.map_fn(step, tf.range(tf.shape(inputs)[1]), fn_output_signature=form)
            return tf.transpose(outputs, [1, 0, *range(2, len(outputs.shape))])

    return StepwiseTimeDistributed


def _call_inner(kit: Kit, wrapper: Any, inputs: Any, training: Any, mask: Any) -> Any:
    given, wanted = {"training": training, "mask": mask}, kit.call_argument_names(wrapper.layer)
    return wrapper.layer.call(inputs, **{key: given[key] for key in given if key in wanted})


def _folded(sequences: Any) -> Any:
    return tf.reshape(sequences, [-1, *(size_of(sequences, axis) for axis in range(2, len(sequences.shape)))])


LAYERS = {
    "AsSavedBidirectional": as_saved_bidirectional,
    "FoldedTimeDistributed": folded_time_distributed,
    "StepwiseTimeDistributed": stepwise_time_distributed,
}
