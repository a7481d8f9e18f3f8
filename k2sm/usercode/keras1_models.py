"""How Keras 1 joined layers, for code that makes a model: Merge, and a Sequential that may start with one."""

from __future__ import annotations

import functools
from typing import Any, Callable

import tensorflow as tf

from k2sm.code.evaluate.dialect import Dialect
from k2sm.errors import K2smError
from k2sm.source.description import leaves
from k2sm.stack.making import ModelInTheMaking, declared_input, is_making_models

NextName = Callable[[str], str]

_ELEMENTWISE = {"sum": tf.add, "ave": tf.add, "mul": tf.multiply, "max": tf.maximum}


def as_model(layer: Any) -> Any:
    return layer.model if isinstance(layer, ModelInTheMaking) else layer


def _one_or_list(values: list[Any]) -> Any:
    return values if values[1:] else values[0]


def merging(dialect: Dialect, next_name: NextName) -> dict[str, Any]:
    """`Merge` and `merge`, which lasted until Keras 2.1."""
    keras = dialect.kit.keras

    class Merge(keras.layers.Layer):  # type: ignore[name-defined]
        def __init__(self, mode: str, concat_axis: int, dot_axes: Any, name: str) -> None:
            super().__init__(name=name)
            if mode not in (*_ELEMENTWISE, "concat", "dot", "cos"):
                raise ValueError(f"Invalid merge mode: {mode}")
            self.mode, self.concat_axis = mode, concat_axis
            self.dot_axes = dot_axes if isinstance(dot_axes, int) else tuple(dot_axes)

        def get_config(self) -> dict[str, Any]:
            return {key: getattr(self, key) for key in ("name", "mode", "concat_axis", "dot_axes")}

        def compute_mask(self, inputs: Any, mask: Any = None) -> Any:
            if self.mode == "concat":
                return keras.layers.Concatenate(self.concat_axis, name=self.name).compute_mask(inputs, mask)
            return keras.layers.Add(name=self.name).compute_mask(inputs, mask) if self.mode in _ELEMENTWISE else None

        def compute_output_shape(self, input_shape: Any) -> Any:
            first, *others = (tf.TensorShape(one).as_list() for one in input_shape)
            if self.mode == "concat":
                sizes = [shape[self.concat_axis] for shape in (first, *others)]
                first[self.concat_axis] = None if None in sizes else sum(sizes)
            elif self.mode in ("dot", "cos"):
                pair = (first, others[0])
                axes = [self.dot_axes] * 2 if isinstance(self.dot_axes, int) else leaves(self.dot_axes)
                self.dot_axes = tuple(axis % len(shape) for axis, shape in zip(axes, pair))
                kept = [size for shape, axis in zip(pair, self.dot_axes) for size in shape[1:axis] + shape[axis + 1 :]]
                first[1:] = [1] * (self.mode == "cos") + (kept or [1])
            return tuple(first)

        @tf.autograph.experimental.do_not_convert
        def call(self, inputs: Any) -> Any:
            if self.mode == "concat":
                return tf.concat(inputs, self.concat_axis)
            if self.mode in _ELEMENTWISE:
                joined = functools.reduce(_ELEMENTWISE[self.mode], inputs)
                return joined / len(inputs) if self.mode == "ave" else joined
            if not is_making_models():
                raise K2smError(
                    f"The code has a Merge of mode {self.mode} inside a Lambda or a layer of its own.",
                    "Use K.batch_dot there.",
                )
            return tf.compat.v1.placeholder(inputs[0].dtype, self.compute_output_shape([one.shape for one in inputs]))

    def merge_layer(
        layers: Any = None,
        mode: Any = "sum",
        concat_axis: int = -1,
        dot_axes: Any = -1,
        output_shape: Any = None,
        *,
        arguments: Any = None,
        name: str | None = None,
    ) -> Any:
        name = name or next_name("Merge")
        if callable(mode):
            layer = keras.layers.Lambda(mode, output_shape=output_shape, arguments=arguments, name=name)
        else:
            layer = Merge(mode, concat_axis, dot_axes, name)
        if layers:
            layer([branch.output for branch in layers])
            vars(layer)["branches"] = list(layers)
        return layer

    def merge(inputs: Any, *args: Any, **kwargs: Any) -> Any:
        return merge_layer(None, *args, **kwargs)(list(inputs))

    return {"Merge": merge_layer, "merge": merge}


def sequential_class(keras: Any, next_name: NextName) -> Any:
    class Sequential(ModelInTheMaking):
        """As in Keras 1, it wires each layer at once, and leaves the rest to a functional `model`."""

        def __init__(self, layers: Any = None, name: str | None = None) -> None:
            self.name = name or next_name("Sequential")
            self.layers: list[Any] = []
            self.inputs: list[Any] = []
            self.outputs: list[Any] = []  # which code sets itself after `layers.pop()`
            self._results: dict[int, Any] = {}  # by layer
            self._ends_in: Any = None  # the output that `_model` was made for
            for layer in layers or ():
                self.add(layer)

        def add(self, layer: Any) -> None:
            layer = as_model(layer)
            if self.layers:
                result = layer(self.output)
            elif hasattr(layer, "branches") or isinstance(layer, keras.layers.InputLayer):
                result = layer.output
                self.inputs = leaves(keras.utils.get_source_inputs(result))
            else:
                self.inputs = _inputs_for(layer, keras, next_name)
                result = layer(_one_or_list(self.inputs))
            self.layers.append(layer)
            self._results[id(layer)], self.outputs = result, [result]

        def pop(self) -> None:
            self.layers.pop()
            self.outputs = [self._results[id(layer)] for layer in self.layers[-1:]]

        @property
        def output(self) -> Any:
            return self.outputs[0]

        @property
        def flattened_layers(self) -> list[Any]:
            """In the order of the saved weights, where the layers of a Merge's branches come first."""
            branches = getattr(self.layers[0], "branches", ())
            inner = [getattr(one, "flattened_layers", None) or getattr(one, "layers", [one]) for one in branches]
            return [*leaves(inner), *self.layers]

        @property
        def model(self) -> Any:
            if self._ends_in is not self.output:
                self._ends_in = self.output
                self._model = keras.Model(_one_or_list(self.inputs), self.output, name=self.name)
                vars(self._model)["saved_order"] = [layer.name for layer in self.flattened_layers]
            return self._model

        def __getattr__(self, name: str) -> Any:
            if name.startswith("_") or name in ("model", "flattened_layers"):
                raise AttributeError(name)
            return getattr(self.model, name)

        def __call__(self, inputs: Any) -> Any:
            return self.model(inputs)

    return Sequential


def _inputs_for(layer: Any, keras: Any, next_name: NextName) -> list[Any]:
    if isinstance(layer, keras.Model):
        forms = [(keras.backend.int_shape(one), one.dtype.name) for one in layer.inputs]
    elif declared_input(layer):
        forms = [(tuple(declared_input(layer)["batch_input_shape"]), getattr(layer, "input_dtype", None))]
    else:
        raise ValueError("The first layer in a Sequential model must get an `input_shape` or `batch_input_shape`.")
    stem = f"{type(layer).__name__}_input"
    return [keras.Input(batch_shape=shape, dtype=dtype, name=next_name(stem)) for shape, dtype in forms]
