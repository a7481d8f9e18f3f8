"""Layers that stand for one function or op: TFOpLambda, TensorFlowOpLayer and Keras 3's op nodes."""

from __future__ import annotations

import functools
import inspect
from typing import Any, Callable

import tensorflow as tf
from google.protobuf import json_format

from k2sm import stack
from k2sm.code import Untranslatable, check_code_layer
from k2sm.code.evaluate.budget import Budget, require_items
from k2sm.code.evaluate.dialect import Dialect
from k2sm.code.evaluate.evaluation import resolve
from k2sm.code.evaluate.failures import perform, refusing
from k2sm.code.evaluate.operators import for_library
from k2sm.code.evaluate.wrapping import UserNames, keras_lambda
from k2sm.code.layers import library_function, require_raw_op
from k2sm.code.saved import restored
from k2sm.source.description import Layer, leaves, map_leaves


def build_op_layer(layer: Layer, dialect: Dialect, user: UserNames) -> Callable[..., Any]:
    function = user.replacement(layer) or _function(layer, dialect)

    def compute(args: Any, kwargs: dict[str, Any]) -> Any:
        with refusing(layer):
            keywords = {key: _argument(value, dialect) for key, value in kwargs.items() if key != "name"}
            result = perform(functools.partial(function, **keywords), *[_argument(one, dialect) for one in args])
            result = list(result) if hasattr(result, "_fields") and not layer.is_operation else result
            Budget().charge(result)
            return result

    def call(*args: Any, **kwargs: Any) -> Any:
        tensors = [leaf for leaf in leaves([args, kwargs]) if tf.is_tensor(leaf)]
        if layer.is_operation or not tensors:  # Keras 3's functions take symbolic tensors themselves
            return compute(args, kwargs)

        def on_tensors(inputs: Any) -> Any:
            given = {id(old): new for old, new in zip(tensors, leaves(inputs))}
            return compute(*map_leaves(lambda leaf: given.get(id(leaf), leaf), [args, kwargs]))

        return keras_lambda(layer, dialect.kit, on_tensors)(tensors)

    return call


def _argument(saved: Any, dialect: Dialect) -> Any:
    return dialect.with_cast_target(for_library(restored(saved)))


def _function(layer: Layer, dialect: Dialect) -> Callable[..., Any]:
    check_code_layer(layer)
    if layer.kind == "TensorFlowOpLayer" and not layer.is_operation:
        return functools.partial(_raw_op, layer, dialect)
    function = resolve(library_function(layer), dialect)
    return functools.partial(_keras3_op, function, layer.config, dialect) if layer.is_operation else function


def _keras3_op(function: Any, config: dict[str, Any], dialect: Dialect, *args: Any, **kwargs: Any) -> Any:
    """An op holds some of its function's arguments in its config, and is called with the rest, in order."""
    parameters = inspect.signature(function).parameters
    held = {key: _argument(value, dialect) for key, value in config.items() if key != "name"}
    if "dtype" not in parameters:
        held.pop("dtype", None)  # the policy that some releases give every op
    if function.__name__ == "quantile":
        held.pop("method", None)  # which the op saves, and leaves out when it computes
    rest, positional = list(args), []
    for name in parameters:
        if not rest:
            break
        positional.append(held.pop(name) if name in held else rest.pop(0))
    if function.__name__ == "get_item" and isinstance(positional[-1], list):
        positional[-1] = tuple(positional[-1])
    if function.__name__ == "where" and len([one for one in (*positional, *kwargs.values()) if one is not None]) < 3:
        raise Untranslatable("Keras declares one result for `where` without values, and computes several.")
    return function(*positional, *rest, **held, **kwargs)


def _raw_op(layer: Layer, dialect: Dialect, inputs: Any) -> Any:
    node, saved = tf.compat.v1.NodeDef(), layer.config["node_def"]
    if isinstance(saved, str):
        node.ParseFromString(saved.encode())
    else:
        json_format.ParseDict(saved, node)
    require_raw_op(node.op)
    definition = stack.op_definition(node.op)
    known = {attr.name for attr in definition.attr}
    for name, value in node.attr.items():
        # An attribute that a later TensorFlow added changes nothing while it is zero, empty or single precision.
        is_other_type = value.type and tf.as_dtype(value.type) not in (tf.float32, tf.complex64)
        is_set = value.i or value.b or value.f or value.s or is_other_type or value.list.ByteSize()
        if name not in known and not name.startswith("_") and is_set:
            raise ValueError(f"this TensorFlow's {node.op} has no attribute {name}")
    attrs = {name: value for name, value in node.attr.items() if name in known}
    for name, value in attrs.items():
        if value.type:
            value.type = dialect.with_cast_target(tf.as_dtype(value.type)).as_datatype_enum
        if any(name == one.number_attr for one in (*definition.input_arg, *definition.output_arg)):
            require_items(value.i)
    operands = leaves(inputs)
    for index, constant in sorted((int(key), value) for key, value in layer.config.get("constants", {}).items()):
        operands.insert(index, constant)
    dtypes = _input_dtypes(definition, attrs)
    if len(dtypes) != len(operands):
        raise Untranslatable(f"Its op {node.op} takes {len(dtypes)} inputs, and is given {len(operands)}.")
    tensors = [tf.convert_to_tensor(_argument(one, dialect), dtype) for one, dtype in zip(operands, dtypes)]
    outputs = tf.compat.v1.get_default_graph().create_op(node.op, tensors, attrs=attrs, op_def=definition).outputs
    return outputs[0] if len(outputs) == 1 else list(outputs)


def _input_dtypes(definition: Any, attrs: dict[str, Any]) -> list[Any]:
    """A saved constant has lost its dtype, but the op says what each input must be."""
    values = {**{attr.name: attr.default_value for attr in definition.attr}, **attrs}
    dtypes = []
    for argument in definition.input_arg:
        if argument.type_list_attr:
            dtypes += values[argument.type_list_attr].list.type
        else:
            count = values[argument.number_attr].i if argument.number_attr else 1
            dtypes += [argument.type or values[argument.type_attr].type] * count
    return list(map(tf.as_dtype, dtypes))
