"""The allowed `tf.*` names, with the meaning that they had in the writer's TensorFlow."""

from __future__ import annotations

import functools
import inspect
import math
import numbers
from typing import Any, Callable

import tensorflow as tf

from k2sm.code import allowed
from k2sm.code.errors import NotAllowed, changed_meaning
from k2sm.code.evaluate import activations, budget
from k2sm.code.evaluate.dialect import Dialect, renamed
from k2sm.code.evaluate.failures import Failed
from k2sm.code.evaluate.operators import Shape, like_tensors, operate
from k2sm.source.description import leaves
from k2sm.writers import KERAS1

tf1 = tf.compat.v1

# TensorFlow 1.0 renamed these. The others are names that one stack lacks.
_RENAMED = {
    "tf.inv": "tf.math.reciprocal",
    "tf.mul": "tf.multiply",
    "tf.neg": "tf.negative",
    "tf.nn.silu": "tf.nn.swish",
    "tf.pack": "tf.stack",
    "tf.select": "tf.compat.v1.where",
    "tf.sub": "tf.subtract",
    "tf.unpack": "tf.unstack",
}
_RESIZE_METHODS = {"BILINEAR": "bilinear", "NEAREST_NEIGHBOR": "nearest", "BICUBIC": "bicubic", "AREA": "area"}
# Parameters that must all have one dtype. A config saves a constant without its dtype.
_OPERANDS = ("x", "y", "a", "b", "q", "real", "imag")
# Parameters that say how many tensors to make, or how often to go round a loop in Python.
_COUNTS = ("N", "num", "num_split", "num_partitions", "num_or_size_splits", "top_paths", "num_lods")
_NUM_IS_A_SIZE = ("tf.linspace", "tf.lin_space", "tf.raw_ops.LinSpace")
# Parameters that TensorFlow 2 merely renamed.
_SAME_PARAMETERS = {
    **dict.fromkeys(("image", "images", "input_tensor", "string_tensor", "tensor", "value"), "input"),
    "box_ind": "box_indices",
    "dim": "axis",
    "filter": "filters",
    "keep_dims": "keepdims",
    "keep_prob": "rate",
}
_ALWAYS_DIFFER = ("tf.nn.ctc_beam_search_decoder", "tf.nn.ctc_loss", "tf.strings.split")
_OPERATORS = {"add": "+", "eq": "==", "ne": "!="}


def from_tensorflow(name: str, dialect: Dialect) -> Any:
    name, api = allowed.split_api(_RENAMED.get(allowed.split_api(name)[0], name))
    module, _, last = name.rpartition(".")
    if module == "tf.image.ResizeMethod":
        return _RESIZE_METHODS[last]
    if module == "tf.__operators__":
        return _getitem if last == "getitem" else functools.partial(_operator, dialect, _OPERATORS[last])
    if name in _OWN:
        return _OWN[name]
    first, second = _lookup(tf1, name), _lookup(tf.compat.v2, name)
    if "cross_entropy" in last and "weighted" not in last:
        return functools.partial(_crossentropy, second or first, dialect)
    if last == "mod":
        return lambda x, y: operate(dialect, "%", *like_tensors(dialect, x, y))
    if name in ("tf.image.resize", "tf.image.resize_images"):
        first = _resize_images
    if first is None and second is None and last != "newaxis":
        raise Failed(f"It uses {name}, which the installed TensorFlow does not have.")
    if name not in allowed.DERIVED:
        return second  # a dtype or a constant
    first, second = (_checked(name, one, dialect) for one in (first or second, second or first))
    return {1: first, 2: second}[api] if api else functools.partial(either, name, first, second, dialect)


def _checked(name: str, function: Any, dialect: Dialect) -> Any:
    """Bound the size of what one of TensorFlow's own functions makes, and hold its ops against the allow-list."""
    signature = inspect.signature(function)

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        given = {**dict(zip(signature.parameters, args)), **kwargs}
        for key in _COUNTS:
            if isinstance(given.get(key), numbers.Integral) and name not in _NUM_IS_A_SIZE:
                budget.require_items(given[key])
        operands = {key: value for key, value in given.items() if key in _OPERANDS and value is not None}
        if any(map(tf.is_tensor, operands.values())) and not name.startswith("tf.sparse"):
            given.update(zip(operands, like_tensors(dialect, *operands.values())))
            args = (
                *[given[key] for key in list(signature.parameters)[: len(args)]],
                *args[len(signature.parameters) :],
            )
        result = function(*args, **{key: given[key] for key in kwargs})
        if not any(map(callable, leaves([args, kwargs]))):  # a function that is passed is checked as it runs
            _require_pure(name, result, [args, kwargs])
        return result

    return call


def _require_pure(name: str, result: Any, arguments: Any) -> None:
    def ops_of(value: Any) -> set[Any]:
        return {one.op for one in tf.nest.flatten(value, expand_composites=True) if tf.is_tensor(one)}

    seen = ops_of(arguments)
    pending = ops_of(result) - seen
    while pending:
        op = pending.pop()
        seen.add(op)
        if op.type not in allowed.ADDED_OPS:
            raise NotAllowed(f"the TensorFlow op {op.type}, through {name}")
        pending |= {*[one.op for one in op.inputs], *op.control_inputs} - seen


def _lookup(root: Any, name: str) -> Any:
    return functools.reduce(lambda owner, part: getattr(owner, part, None), name.split(".")[1:], root)


def either(name: str, first: Any, second: Any, dialect: Dialect, *args: Any, **kwargs: Any) -> Any:
    """Call TensorFlow 1's function or TensorFlow 2's. The writer ran, so arguments that fit one alone decide."""
    as_first, as_second = _bound(first, args, kwargs), _bound(second, args, kwargs)
    if as_first is None or as_second is None:
        major = 1 if as_second is None else 2
    else:
        orders = [[_SAME_PARAMETERS.get(key, key) for key in one][: len(args)] for one in (as_first, as_second)]
        differs = orders[0] != orders[1] or _differs(name, as_first)
        major = dialect.tensorflow_for(name) if differs else dialect.era.tensorflow or 1
    return (second if major == 2 else first)(*args, **kwargs)


def _bound(function: Any, args: Any, kwargs: Any) -> dict[str, Any] | None:
    try:
        arguments = inspect.signature(function).bind(*args, **kwargs).arguments
    except TypeError:
        return None
    return dict(arguments) if isinstance(arguments.get("name"), (str, type(None))) else None


def _differs(name: str, as_first: dict[str, Any]) -> bool:
    """Whether a call that both versions accept gives different numbers in them."""
    if name == "tf.image.resize":  # half-pixel centres
        return not isinstance(as_first.get("method"), int)
    if name == "tf.nn.dropout":  # the share that is kept, or the share that is dropped
        return as_first.get("keep_prob", 0.5) != 0.5
    if name == "tf.where" and as_first.get("x") is not None:  # a vector picks rows, or columns
        ranks = [tf.convert_to_tensor(as_first[key]).shape.rank for key in ("condition", "x")]
        return ranks[0] == 1 and ranks[1] != 1
    return name in _ALWAYS_DIFFER


def _operator(dialect: Dialect, symbol: str, *args: Any, **kwargs: Any) -> Any:
    return operate(dialect, symbol, *args, *kwargs.values())


def _getitem(tensor: Any, slice_spec: Any, var: Any = None) -> Any:
    return tensor[tuple(slice_spec) if isinstance(slice_spec, list) else slice_spec]


def _resize_images(
    images: Any, size: Any, method: Any = 0, align_corners: bool = False, preserve_aspect_ratio: bool = False
) -> Any:
    number = list(_RESIZE_METHODS.values()).index(method) if isinstance(method, str) else method
    return tf1.image.resize_images(images, size, number, align_corners, preserve_aspect_ratio)


def _concat(*args: Any, **kwargs: Any) -> Any:
    """Before TensorFlow 1.0 the axis came first."""
    if args and isinstance(args[0], int):
        return tf.concat(*args[1:], axis=args[0], **kwargs)
    return tf.concat(*args, **renamed(kwargs, concat_dim="axis"))


def _split(*args: Any, **kwargs: Any) -> Any:
    is_old = bool(args) and isinstance(args[0], int)
    order = ("axis", "num_or_size_splits", "value") if is_old else ("value", "num_or_size_splits", "axis", "num")
    arguments = {**dict(zip(order, args)), **renamed(kwargs, split_dim="axis", num_split="num_or_size_splits")}
    sizes = arguments["num_or_size_splits"]
    if tf.is_tensor(sizes):
        budget.require_items(arguments.get("num") or sizes.shape.num_elements())
    else:
        budget.require_items(sizes if isinstance(sizes, numbers.Integral) else len(sizes))
    return tf.split(**arguments)


def _unstack(value: Any, num: Any = None, axis: int = 0, name: Any = None) -> Any:
    budget.require_items(num or tf.convert_to_tensor(value).shape.as_list()[axis] or 0)
    return tf.unstack(value, num, axis)


def _reverse(tensor: Any, axis: Any = None, dims: Any = None) -> Any:
    """Before TensorFlow 1.0 it took a flag for each axis."""
    axis = dims if axis is None else axis
    if isinstance(axis, (list, tuple)) and all(isinstance(flag, bool) for flag in axis):
        axis = [position for position, flag in enumerate(axis) if flag]
    return tf.reverse(tensor, axis)


def gelu(features: Any, approximate: bool = False) -> Any:
    if approximate:
        return 0.5 * features * (1 + tf.tanh(math.sqrt(2 / math.pi) * (features + 0.044715 * features**3)))
    return activations.gelu(features)


# TensorFlow 1.15's own functions accept these options and ignore them, so the ops are made directly.
def _diag(
    diagonal: Any,
    name: Any = None,
    k: Any = 0,
    num_rows: Any = -1,
    num_cols: Any = -1,
    padding_value: Any = 0,
    align: str = "RIGHT_LEFT",
) -> Any:
    options = {"num_rows": num_rows, "num_cols": num_cols, "padding_value": padding_value}
    return _diagonal_op("MatrixDiag", k, align, options, diagonal=diagonal)


def _diag_part(input: Any, name: Any = None, k: Any = 0, padding_value: Any = 0, align: str = "RIGHT_LEFT") -> Any:
    return _diagonal_op("MatrixDiagPart", k, align, {"padding_value": padding_value}, input=input)


def _set_diag(input: Any, diagonal: Any, name: Any = None, k: Any = 0, align: str = "RIGHT_LEFT") -> Any:
    return _diagonal_op("MatrixSetDiag", k, align, {}, input=input, diagonal=diagonal)


def _diagonal_op(op: str, k: Any, align: str, options: dict[str, Any], **operands: Any) -> Any:
    """The oldest version of the op that will do. Only a band of several diagonals is aligned."""
    defaults = {"k": 0, "num_rows": -1, "num_cols": -1, "padding_value": 0}
    options = {"k": k, **options}
    if all(isinstance(value, int) and value == defaults[key] for key, value in options.items()):
        return getattr(tf.raw_ops, op)(**operands)
    if isinstance(k, int):
        return getattr(tf.raw_ops, f"{op}V2")(**operands, **options)
    if not hasattr(tf.raw_ops, f"{op}V3"):
        raise Failed(f"It needs the op {op}V3, which the installed TensorFlow does not have.")
    return getattr(tf.raw_ops, f"{op}V3")(**operands, **options, align=align)


def eye(num_rows: Any, num_columns: Any = None, batch_shape: Any = None, dtype: Any = tf.float32) -> Any:
    columns = num_rows if num_columns is None else num_columns
    matrix = tf.cast(tf.equal(tf.range(num_rows)[:, None], tf.range(columns)), dtype)
    if batch_shape is None:
        return matrix
    return tf.broadcast_to(matrix, tf.concat([batch_shape, tf.shape(matrix)], 0))


def _angle(input: Any) -> Any:
    return tf.raw_ops.Angle(input=input, Tout=input.dtype.real_dtype)


def _crossentropy(function: Any, dialect: Dialect, *args: Any, **kwargs: Any) -> Any:
    """Logits came first before TensorFlow 1.0, and come second from 2.0. Between, both had to be named."""
    order = ("logits", "labels") if dialect.writer.family == KERAS1 else ("labels", "logits")
    if len(args) > len(order):
        raise changed_meaning("a cross-entropy's third argument")
    return function(**dict(zip(order, args)), **renamed(kwargs, targets="labels", dim="axis"))


def _trace(x: Any, name: Any = None) -> Any:
    return tf.reduce_sum(_diag_part(x), -1)


_OWN: dict[str, Callable[..., Any]] = {
    "tf.TensorShape": Shape,
    "tf.batch_matmul": lambda x, y, adj_x=False, adj_y=False: tf.matmul(x, y, adjoint_a=adj_x, adjoint_b=adj_y),
    "tf.concat": _concat,
    "tf.nn.gelu": gelu,
    "tf.nn.swish": lambda features, beta=1.0: features * tf.sigmoid(beta * features),
    # Of complex numbers only: releases disagree on the angle of a negative real.
    **dict.fromkeys(("tf.angle", "tf.math.angle"), _angle),
    "tf.reverse": _reverse,
    "tf.split": _split,
    "tf.unstack": _unstack,
    # TensorFlow 2 makes these with ops that 1.15 does not have.
    **dict.fromkeys(("tf.linalg.diag", "tf.matrix_diag"), _diag),
    **dict.fromkeys(("tf.linalg.diag_part", "tf.matrix_diag_part"), _diag_part),
    **dict.fromkeys(("tf.linalg.set_diag", "tf.matrix_set_diag"), _set_diag),
    **dict.fromkeys(("tf.linalg.eye", "tf.eye"), eye),
    **dict.fromkeys(("tf.linalg.trace", "tf.trace"), _trace),
}
