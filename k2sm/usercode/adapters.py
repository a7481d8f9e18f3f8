"""Make the user's layer classes behave as they did under the Keras that they were written for."""

from __future__ import annotations

import contextlib
import functools
import inspect
from typing import Any, Callable, Iterator

import tensorflow as tf

from k2sm import stack
from k2sm.meaning.era import Era
from k2sm.usercode.era_names import new_weight
from k2sm.writers import KERAS3

_ADD_WEIGHT_ORDERS = {
    "keras 1": ("shape", "initializer", "name", "trainable", "regularizer", "constraint"),
    "keras 2": ("name", "shape", "dtype", "initializer", "regularizer", "trainable", "constraint"),
}
_SHAPE_METHODS = ("compute_output_shape", "get_output_shape_for")


def adapt(cls: type, own_modules: set[str], era: Era, reads_value: bool) -> None:
    """Change one of the user's classes in place, if it is a layer."""
    if era.writer.family == KERAS3 or not hasattr(cls, "add_weight"):
        return
    is_standalone, old_shapes = era.writer.is_standalone, reads_value and era.tensorflow != 2
    if is_standalone:
        _give_old_interface(cls, own_modules, era)
    if is_standalone or old_shapes:
        _wrap_methods(cls, is_standalone, old_shapes)


def _give_old_interface(cls: Any, own_modules: set[str], era: Era) -> None:
    if any(base.__module__ in own_modules and hasattr(base, "add_weight") for base in cls.__bases__):
        return
    members: dict[str, Any] = {"add_weight": _add_weight}
    if "get_output_shape_for" in vars(cls):
        members["compute_output_shape"] = lambda layer, input_shape: layer.get_output_shape_for(input_shape)
    bases = {base.__name__ for base in cls.__bases__ if hasattr(base, "add_weight")}
    if bases == {"Wrapper"} and era.standalone_before(2, 3):
        members.update(_WEIGHTS_OF_WRAPPED)
    if bases == {"Layer"}:
        if era.standalone_before(2, 3):
            members.update(_UNTRACKED)
        members["supports_masking"] = _SUPPORTS_MASKING
        if era.standalone_before(2):
            members["add_updates"] = lambda *args: None
            members["regularizers"], members["constraints"] = [], {}
    for name, member in members.items():
        if name not in vars(cls):
            setattr(cls, name, member)


def _add_weight(layer: Any, *args: Any, **kwargs: Any) -> Any:
    """Keras 1 takes the shape first, which Keras 2 allowed until 2.2.4."""
    order = _ADD_WEIGHT_ORDERS["keras 1" if args and isinstance(args[0], (tuple, list)) else "keras 2"]
    given = {**dict(zip(order, args)), **kwargs}
    weight = new_weight(given.get("shape") or (), given.get("name"), given.get("dtype") or layer.dtype or "float32")
    return stack.enlist_weight(layer, weight, given.get("trainable", True))


def _weight_list(trainable: bool) -> property:
    def replace(layer: Any, weights: Any) -> None:
        stack.weight_list(layer, trainable)[:] = list(weights)

    return property(lambda layer: stack.weight_list(layer, trainable), replace)


def _set_attribute(layer: Any, name: str, value: Any) -> None:
    member = getattr(type(layer), name, None)
    if not isinstance(member, property) or member.fset:  # old code sets `updates`, `losses` and `name`
        object.__setattr__(layer, name, value)


# Before Keras 2.3, a layer's weights are those in its two lists, in that order, whatever its attributes hold.
_UNTRACKED = {
    "__setattr__": _set_attribute,
    "trainable_weights": _weight_list(True),
    "non_trainable_weights": _weight_list(False),
}
_WEIGHTS_OF_WRAPPED = {
    "trainable_weights": property(lambda wrapper: wrapper.layer.trainable_weights),
    "non_trainable_weights": property(lambda wrapper: wrapper.layer.non_trainable_weights),
}
# Old code sets this before it calls the base class, which would now reset it.
_SUPPORTS_MASKING = property(
    lambda layer: vars(layer).get("_passes_mask", False),
    lambda layer, value: vars(layer).update(_passes_mask=value or layer.supports_masking),
)


def _wrap_methods(cls: Any, wants_tuples: bool, old_shapes: bool) -> None:
    for name in ("build", "call", *_SHAPE_METHODS):
        method = vars(cls).get(name)
        if not inspect.isfunction(method):
            continue
        wrapped: Any = method
        if wants_tuples:
            wrapped = _with_known_shapes(method) if name == "call" else _with_tuples(method)
            # Old code branches in Python alone, and AutoGraph would only slow it down.
            wrapped = tf.autograph.experimental.do_not_convert(wrapped)
        if old_shapes:
            wrapped = _tensorflow_1_shapes()(wrapped)
        wrapped.__signature__ = inspect.signature(method)
        setattr(cls, name, wrapped)


def _with_tuples(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def wrapper(layer: Any, *args: Any, **kwargs: Any) -> Any:
        return method(layer, *map(_as_tuples, args), **kwargs)

    return wrapper


def _as_tuples(shape: Any) -> Any:
    if isinstance(shape, tf.TensorShape):
        return tuple(shape.as_list())
    return [_as_tuples(one) for one in shape] if isinstance(shape, list) else shape


def _with_known_shapes(call: Callable[..., Any]) -> Callable[..., Any]:
    """Old Keras hung a shape on each tensor, and took a layer's word for the shape of its output."""

    @functools.wraps(call)
    def wrapper(layer: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        for tensor in tf.nest.flatten(inputs):
            if not hasattr(tensor, stack.KERAS_SHAPE) and tensor.shape.rank is not None:
                setattr(tensor, stack.KERAS_SHAPE, _as_tuples(tensor.shape))
        outputs = call(layer, inputs, *args, **kwargs)
        if tf.is_tensor(outputs) and not outputs.shape[1:].is_fully_defined() and not args:
            # Keras passes a state by position to a cell alone, whose output shape is another's business.
            with contextlib.suppress(NotImplementedError, ValueError, TypeError):
                shapes = tf.nest.map_structure(lambda tensor: tensor.shape, inputs)
                outputs.set_shape([None, *_stated_shape(layer, _as_tuples(shapes))[1:]])
        return outputs

    return wrapper


def _stated_shape(layer: Any, input_shape: Any) -> Any:
    for name in _SHAPE_METHODS:
        method: Any = getattr(layer, name, None)
        if hasattr(method, "__signature__"):  # the user's own, and not Keras's default
            return method(input_shape)
    raise NotImplementedError


@contextlib.contextmanager
def _tensorflow_1_shapes() -> Iterator[None]:
    """Have a shape's dimensions be objects with a `value`."""
    were_numbers = isinstance(tf.TensorShape([1])[0], int)
    tf.compat.v1.disable_v2_tensorshape()
    try:
        yield
    finally:
        if were_numbers:
            tf.compat.v1.enable_v2_tensorshape()
