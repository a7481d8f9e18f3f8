"""Stand-ins for variables, so that Keras builds a graph with nothing in it to freeze."""

from __future__ import annotations

from typing import Any

import numpy as np
import tensorflow as tf

from k2sm.arrays import LazyArray
from k2sm.names import graph_name


class Weight(tf.Variable):
    """A variable to Keras and a placeholder to TensorFlow. No initialiser runs and no memory is taken.

    Its values are `array`, which is set once the layer is built.
    """

    is_tensor_like = True

    def __init__(self, tensor: Any, name: str, trainable: bool, initial_value: Any) -> None:
        self.tensor = tensor
        self.array: LazyArray | None = None
        self.flag: LazyArray | None = None  # its value, where that is one boolean
        self.is_assigned = False
        self.given_value = initial_value
        self._weight_name = name
        self._is_trainable = trainable

    name = property(lambda self: f"{self._weight_name}:0")
    trainable = property(lambda self: self._is_trainable)
    shape = property(lambda self: self.tensor.shape)
    dtype = property(lambda self: self.tensor.dtype)
    graph = property(lambda self: self.tensor.graph)
    op = property(lambda self: self.tensor.op)
    device = property(lambda self: "")
    constraint = property(lambda self: None)

    def value(self) -> Any:
        return self.tensor

    read_value = value

    def __tf_tensor__(self, dtype: Any = None, name: str | None = None) -> Any:
        return tf.convert_to_tensor(self.tensor, dtype)

    def known_truth(self) -> bool | None:
        """Custom code keeps a flag to initialise itself once. The branch that it has left behind is not built."""
        return None if self.flag is None else bool(self.flag.read())

    def assign(self, value: Any, *args: Any, **kwargs: Any) -> Any:
        self.is_assigned = True
        return self.tensor

    assign_add = assign_sub = assign

    def __repr__(self) -> str:
        return f"<Weight {self.name} {self.shape}>"


tf.register_tensor_conversion_function(
    Weight, lambda weight, dtype=None, name=None, as_ref=False: weight.__tf_tensor__(dtype), priority=0
)


class WeightFactory:
    """A `variable_creator_scope` hook that makes a `Weight` wherever a variable is asked for."""

    def __init__(self, graph: Any) -> None:
        self.graph = graph
        self.created: list[Weight] = []
        self.flags: dict[str, LazyArray] = {}  # the saved booleans of the layer that is being called, by name

    def __call__(self, next_creator: Any, **request: Any) -> Weight:
        shape, dtype, initial = request.get("shape"), request.get("dtype"), request.get("initial_value")
        # Layers also build inside loops, but a weight belongs to the outermost graph.
        with tf.init_scope(), self.graph.as_default():
            if shape is None or dtype is None:
                initial = tf.convert_to_tensor(initial() if callable(initial) else initial, dtype)
                shape, dtype = initial.shape, initial.dtype
            name = str(request.get("name") or "weight")
            tensor = tf.compat.v1.placeholder(dtype, shape, name=graph_name(name.rpartition("/")[2]))
        weight = Weight(tensor, name, request.get("trainable") is not False, initial)
        weight.flag = self.flags.get(name.rpartition("/")[2])
        self.created.append(weight)
        return weight


def constant_value(weight: Weight) -> np.ndarray | None:
    """The value that custom code gave a variable which Keras does not save."""
    if weight.given_value is None or callable(weight.given_value):
        return None
    return tf.get_static_value(weight.given_value)
