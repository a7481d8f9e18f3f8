"""Python's operators and the allowed attributes, on plain values and on tensors."""

from __future__ import annotations

import functools
import operator
from typing import Any, Callable

import numpy as np
import tensorflow as tf

from k2sm.code import Untranslatable
from k2sm.code import expression as ex
from k2sm.code.errors import changed_meaning
from k2sm.code.evaluate import budget
from k2sm.code.evaluate.dialect import Dialect
from k2sm.code.expression import SavedList
from k2sm.stack import KERAS_SHAPE
from k2sm.writers import KERAS1

_OPERATORS: dict[str, Callable[..., Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "//": operator.floordiv,
    "%": operator.mod,
    "**": operator.pow,
    "@": operator.matmul,
    "<<": operator.lshift,
    ">>": operator.rshift,
    "&": operator.and_,
    "|": operator.or_,
    "^": operator.xor,
    "<": operator.lt,
    "<=": operator.le,
    "==": operator.eq,
    "!=": operator.ne,
    ">": operator.gt,
    ">=": operator.ge,
    "is": operator.is_,
    "is not": operator.is_not,
    "in": lambda item, items: item in items,
    "not in": lambda item, items: item not in items,
    "not": operator.not_,
    "~": operator.invert,
    ex.NEGATIVE: operator.neg,
    ex.POSITIVE: lambda value: value if tf.is_tensor(value) else +value,
}
_NOT_ARITHMETIC = ("is", "is not", "in", "not in", "not")
_SEQUENCES = (list, tuple)


class Shape(tuple):
    """A static shape. Its sizes are integers or None, whichever TensorFlow is installed."""


def static_shape(value: Any) -> tuple[Any, ...]:
    # Standalone Keras keeps a shape of its own, which can say more than TensorFlow's.
    known = getattr(value, KERAS_SHAPE, None)
    return tuple(known or tf.TensorShape(value.shape).as_list())


def for_library(value: Any) -> Any:
    """A value as the libraries expect it."""
    if type(value) in (list, SavedList, Shape):
        return [for_library(item) for item in value]
    return tuple(map(for_library, value)) if type(value) is tuple else value


def operate(dialect: Dialect, symbol: str, *operands: Any) -> Any:
    if symbol == ex.INDEX:
        return _index(dialect, *operands)
    if symbol == ex.SET_ITEM:
        return _with_item(*operands)
    if symbol != ex.without_assignment(symbol) and isinstance(operands[0], (list, np.ndarray)):
        raise Untranslatable("It changes a list or an array in place, and that value may be used elsewhere.")
    symbol = ex.without_assignment(symbol)
    if symbol in _NOT_ARITHMETIC:
        return _OPERATORS[symbol](*operands)
    if any(map(tf.is_tensor, operands)):
        return _on_tensors(dialect, symbol, *operands)
    if len(operands) == 1:
        return _OPERATORS[symbol](_as_array_if_saved(operands[0]))
    return _on_plain_values(symbol, *operands)


def _on_tensors(dialect: Dialect, symbol: str, *operands: Any) -> Any:
    if symbol in ("==", "!="):
        if any(one is None for one in operands) or dialect.tensorflow_for(f"{symbol} on tensors") == 1:
            return (operands[0] is operands[1]) == (symbol == "==")  # TensorFlow 1 compares the objects
        return (tf.equal if symbol == "==" else tf.not_equal)(*like_tensors(dialect, *operands))
    if symbol == "%" and dialect.writer.family == KERAS1 and not dialect.era.is_theano:
        raise changed_meaning("% on tensors")  # TensorFlow 1.0 changed the sign of the remainder
    if symbol == ex.CLASSIC_DIVIDE:
        return tf.compat.v1.div(*like_tensors(dialect, *operands))
    return _OPERATORS[symbol](*like_tensors(dialect, *operands))


def like_tensors(dialect: Dialect, *operands: Any) -> list[Any]:
    """Give plain operands the dtype of the tensor among them. Theano also promotes other tensors to float."""
    dtypes = [one.dtype.base_dtype for one in operands if tf.is_tensor(one)]
    floats = [dtype for dtype in dtypes if dtype.is_floating]
    if dialect.era.is_theano and floats:
        operands = tuple(tf.cast(one, floats[0]) if tf.is_tensor(one) else one for one in operands)
    dtype = next(iter(floats + dtypes), None)
    return [one if tf.is_tensor(one) else tf.convert_to_tensor(for_library(one), dtype) for one in operands]


def _as_array_if_saved(value: Any) -> Any:
    return numeric_array(value) if isinstance(value, SavedList) else value


def numeric_array(value: Any) -> Any:
    array = np.asarray(for_library(value))
    if array.dtype.kind not in "biufc":
        raise Untranslatable("It gives NumPy something other than plain numbers.")
    return array


def _on_plain_values(symbol: str, left: Any, right: Any) -> Any:
    is_sequence = [isinstance(one, _SEQUENCES) for one in (left, right)]
    if symbol in ("==", "!=") and all(is_sequence) and {type(left), type(right)} & {Shape, SavedList}:
        return _OPERATORS[symbol](list(left), list(right))
    if symbol == "+" and all(is_sequence):
        _require_not_an_array(left, right)
        budget.require_items(len(left) + len(right))
        return (list if isinstance(left, SavedList) else type(left))([*left, *right])
    for items, count in ((left, right), (right, left)):
        if symbol == "*" and isinstance(items, (*_SEQUENCES, str, bytes)) and isinstance(count, (int, np.integer)):
            _require_not_an_array(items)
            budget.require_items(len(items) * int(count))
            return items * int(count)
    if symbol not in ("==", "!="):
        # No list does any other arithmetic, so a saved one was an array.
        left, right = _as_array_if_saved(left), _as_array_if_saved(right)
    return _on_numbers(symbol, left, right)


def _require_not_an_array(*sequences: Any) -> None:
    for items in sequences:
        if isinstance(items, SavedList) and not all(isinstance(item, (int, type(None))) for item in items):
            raise Untranslatable("It adds or multiplies a saved value that could have been a list or an array.")


def _on_numbers(symbol: str, left: Any, right: Any) -> Any:
    if symbol == "%" and isinstance(left, (str, bytes)):
        raise Untranslatable("Its result depends on a formatted string.")
    if symbol in ("**", "<<") and isinstance(left, int) and isinstance(right, int):
        budget.require_bits(right if symbol == "<<" else max(left.bit_length() - 1, 0) * max(right, 0))
    if any(isinstance(one, (np.ndarray, np.generic)) for one in (left, right)):
        require_broadcast(left, right)
        if symbol == "@":
            budget.require_array(np.size(left), np.size(right))
    if symbol == ex.CLASSIC_DIVIDE:
        are_integers = all(np.asarray(one).dtype.kind in "biuO" for one in (left, right))
        symbol = "//" if are_integers else "/"
    return _OPERATORS[symbol](left, right)


def require_broadcast(*values: Any) -> None:
    shapes = [numeric_array(value).shape for value in values if value is not None]
    rank = max(map(len, shapes))
    budget.require_array(*map(max, zip(*[(1,) * (rank - len(shape)) + shape for shape in shapes])))


def _index(dialect: Dialect, owner: Any, key: Any) -> Any:
    parts = key if isinstance(key, tuple) else (key,)
    picks = [part for part in parts if isinstance(part, (*_SEQUENCES, np.ndarray))]
    if tf.is_tensor(owner):
        if picks and dialect.era.is_theano:
            raise Untranslatable("It indexes a tensor with a list, which TensorFlow does differently from Theano.")
        return owner[for_library(key)]
    if isinstance(owner, SavedList) and (isinstance(key, tuple) or key is None):
        owner = numeric_array(owner)
    if isinstance(owner, np.ndarray) and picks:
        budget.require_array(owner.size, *map(np.size, picks))
    keeps_type = isinstance(owner, (Shape, SavedList)) and isinstance(key, slice)
    return type(owner)(owner[key]) if keeps_type else owner[key]


def _with_item(items: Any, key: Any, value: Any) -> list[Any]:
    if not isinstance(items, list):
        raise Untranslatable("It assigns to an item of something other than a list.")
    changed = list(items)
    changed[key] = value
    return changed


def attribute(dialect: Dialect, owner: Any, name: str) -> Any:
    """Look a name up in a table for the owner's kind, never on the object itself."""
    if tf.is_tensor(owner):
        found = _of_tensor(dialect, owner)
    elif isinstance(owner, Shape):
        found = {"as_list": lambda: lambda: list(owner), "dims": lambda: list(owner)}
        found.update(dict.fromkeys(("ndims", "rank"), lambda: len(owner)))
    elif isinstance(owner, (np.ndarray, np.generic, SavedList)):
        found = _of_array(numeric_array(owner))
    elif isinstance(owner, tf.DType):
        found = {"name": lambda: owner.name, "base_dtype": lambda: owner.base_dtype}
    elif isinstance(owner, tuple) and hasattr(owner, "_fields"):  # such as top_k's
        found = {field: functools.partial(owner.__getitem__, index) for index, field in enumerate(owner._fields)}
    else:
        found = {"value": lambda: owner} if owner is None or isinstance(owner, int) else {}  # a Dimension
    if name not in found:
        raise Untranslatable(f"It uses the attribute {name} of a {type(owner).__name__}.")
    return found[name]()


def _of_tensor(dialect: Dialect, tensor: Any) -> dict[str, Callable[[], Any]]:
    def shape() -> Shape:
        sizes = tensor.shape.as_list()
        if dialect.era.is_theano:  # whose shapes are symbolic
            sizes = [tf.shape(tensor)[axis] if size is None else size for axis, size in enumerate(sizes)]
        return Shape(sizes)

    return {
        "shape": shape,
        "get_shape": lambda: shape,
        "set_shape": lambda: lambda sizes: with_shape(tensor, for_library(sizes)),
        KERAS_SHAPE: lambda: static_shape(tensor),
        "ndim": lambda: len(tensor.shape),
        "dtype": lambda: tensor.dtype,
        "T": lambda: tf.transpose(tensor),
        "astype": lambda: lambda dtype: tf.cast(tensor, dtype),
        "reshape": lambda: lambda *sizes: tf.reshape(tensor, _sizes(sizes)),
    }


def _of_array(array: Any) -> dict[str, Callable[[], Any]]:
    return {
        "shape": lambda: array.shape,
        "ndim": lambda: array.ndim,
        "dtype": lambda: array.dtype,
        "T": lambda: array.T,
        "astype": lambda: lambda dtype: array.astype(numeric_dtype(dtype)),
        "reshape": lambda: lambda *sizes: array.reshape(_sizes(sizes)),
    }


def _sizes(given: tuple[Any, ...]) -> Any:
    return for_library(given[0] if len(given) == 1 and isinstance(given[0], _SEQUENCES) else given)


def numeric_dtype(dtype: Any) -> Any:
    if dtype is not None and np.dtype(dtype).kind not in "biufc":
        raise Untranslatable("It asks NumPy for something other than plain numbers.")
    return dtype


def with_shape(tensor: Any, shape: Any) -> Any:
    copy = tf.identity(tensor)
    copy.set_shape(shape)
    return copy
