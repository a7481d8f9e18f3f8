"""What stand-ins share, so that one definition serves whichever Keras builds the model."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any, Callable, ClassVar

import tensorflow as tf

from k2sm.stack import Kit


class StandIn:
    """The body of a Keras layer. `layer_class` joins it to a kit's Layer.

    `defaults` lists the config keys that it understands, which it finds in `self.options`.
    Keras refuses any other key, so none is ignored by accident.
    """

    defaults: ClassVar[dict[str, Any]] = {}
    keeps_mask: ClassVar[bool] = False
    kit: ClassVar[Kit]
    add_weight: Any
    call: Any
    dtype: Any

    def __init__(self, **config: Any) -> None:
        options = {key: config.pop(key, default) for key, default in self.defaults.items()}
        super().__init__(**config)
        self.options = SimpleNamespace(**options)
        self.supports_masking = self.keeps_mask

    def weight(self, name: str, shape: Any, wanted: bool = True) -> Any:
        return self.add_weight(name=name, shape=tuple(shape)) if wanted else None

    def as_float(self, inputs: Any) -> Any:
        return tf.cast(inputs, self.dtype or tf.float32)

    def compute_output_shape(self, input_shape: Any) -> Any:
        """TimeDistributed asks for this. The nodes that answer it are never used."""
        shape = self.call(tf.compat.v1.placeholder(self.dtype or tf.float32, input_shape)).shape
        return shape if isinstance(input_shape, tf.TensorShape) else tuple(shape.as_list())


def layer_class(body: type[StandIn]) -> Callable[[Kit], Any]:
    return lambda kit: type(body.__name__, (body, kit.keras.layers.Layer), {"kit": kit})


def sizes(shape: Any) -> list[Any]:
    """A shape as a list, with None for what is unknown."""
    return tf.TensorShape(shape).as_list()


def size_of(tensor: Any, axis: int) -> Any:
    """A dimension as a number if it is known, and otherwise as a tensor."""
    return sizes(tensor.shape)[axis] or tf.shape(tensor)[axis]


def axes_of(axis: Any, rank: int) -> list[int]:
    """An `axis` argument, which is None, a number or several, as positive numbers."""
    several = [] if axis is None else axis if isinstance(axis, (list, tuple)) else [axis]
    return sorted(one % rank for one in several)


def finish(outputs: Any, bias: Any, activation: Any) -> Any:
    outputs = outputs if bias is None else outputs + tf.convert_to_tensor(bias)
    return outputs if activation is None else activation(outputs)
