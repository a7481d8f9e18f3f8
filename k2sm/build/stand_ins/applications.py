"""The layers that keras.applications and FeatureSpace define for their own models, and that Keras does not export."""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from k2sm.build.stand_ins.base import StandIn, layer_class


class LayerScale(StandIn):
    defaults = {"projection_dim": 0, "init_values": None}

    def build(self, input_shape: Any) -> None:
        self.gamma = self.weight("gamma", [self.options.projection_dim])

    def call(self, inputs: Any) -> Any:
        return inputs * tf.convert_to_tensor(self.gamma)


class StochasticDepth(StandIn):
    defaults = {"drop_path_rate": 0.0}

    def call(self, inputs: Any, training: Any = None) -> Any:
        if not training:
            return tf.identity(inputs)
        whole_rows = [tf.shape(inputs)[0]] + [1] * (len(inputs.shape) - 1)
        return tf.nn.dropout(inputs, rate=self.options.drop_path_rate, noise_shape=whole_rows)


class CustomScaleLayer(StandIn):
    defaults = {"scale": 1.0}

    def call(self, inputs: Any) -> Any:
        return inputs[0] + inputs[1] * self.options.scale


class TFDConcat(StandIn):
    defaults = {"axis": -1}

    def call(self, inputs: Any) -> Any:
        return tf.concat(list(inputs), self.options.axis)


class TFDIdentity(StandIn):
    def call(self, inputs: Any) -> Any:
        return tf.identity(inputs)


_BODIES = (LayerScale, StochasticDepth, CustomScaleLayer, TFDConcat, TFDIdentity)
LAYERS = {body.__name__: layer_class(body) for body in _BODIES}
