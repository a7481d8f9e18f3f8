"""The allowed built-ins, `math` and NumPy: functions of plain values, each with a bounded result."""

from __future__ import annotations

import builtins
import functools
import math
from typing import Any, Callable

import numpy as np
import tensorflow as tf

from k2sm.code import Untranslatable
from k2sm.code.evaluate import budget
from k2sm.code.evaluate.dialect import Dialect
from k2sm.code.evaluate.operators import numeric_array, numeric_dtype, operate, require_broadcast

_ITERATORS = ("enumerate", "map", "reversed", "zip")
_NUMPY_REDUCTIONS = ("max", "mean", "min", "prod", "std", "sum")
_NUMPY_REARRANGEMENTS = ("expand_dims", "reshape", "transpose")


def items_of(value: Any) -> list[Any]:
    if not isinstance(value, (list, tuple, dict, np.ndarray)):
        raise Untranslatable(f"It loops over a {'tensor' if tf.is_tensor(value) else type(value).__name__}.")
    budget.require_items(len(value))
    return list(value)


def builtin(name: str, dialect: Dialect) -> Any:
    def add_up(items: Any, start: Any = 0) -> Any:
        return functools.reduce(functools.partial(operate, dialect, "+"), items_of(items), start)

    def rounded(number: Any, digits: Any = None) -> Any:
        budget.require_bits(abs(digits or 0))
        if not dialect.is_python2:
            return round(number, digits)
        scale = 10.0 ** (digits or 0)  # Python 2 rounds halves away from zero, to a float
        return math.copysign(math.floor(abs(number) * scale + 0.5), number) / scale

    if name in _ITERATORS:
        return lambda *args, **kwargs: list(getattr(builtins, name)(*args, **kwargs))
    special = {
        "divmod": lambda a, b: (operate(dialect, "//", a, b), operate(dialect, "%", a, b)),
        "pow": lambda base, exponent: operate(dialect, "**", base, exponent),
        "range": _range,
        "round": rounded,
        "sum": add_up,
        "xrange": _range,
    }
    return special.get(name) or getattr(builtins, name)


def _range(*bounds: int) -> list[int]:
    return items_of(list(range(*bounds)[: budget.MAX_ITEMS + 1]))


def from_math(name: str, dialect: Dialect) -> Any:
    if dialect.is_python2 and name in ("ceil", "floor"):
        return lambda number: float(getattr(math, name)(number))
    return getattr(math, name)


def from_numpy(name: str, dialect: Dialect) -> Any:
    if name in _NUMPY:
        return _NUMPY[name]
    found = getattr(np, name)
    if isinstance(found, np.ufunc):
        return functools.partial(_elementwise, found, found.nin, dialect)
    if name in _NUMPY_REDUCTIONS:
        return lambda a, axis=None, *, keepdims=False: found(numeric_array(a), axis=axis, keepdims=keepdims)
    if name in _NUMPY_REARRANGEMENTS:
        return lambda a, *args, **kwargs: found(numeric_array(a), *args, **kwargs)
    return found  # a constant or a dtype


def _elementwise(function: Callable[..., Any], count: int, dialect: Dialect, *operands: Any) -> Any:
    if len(operands) != count:  # one more would be an array to write into
        raise Untranslatable(f"It calls np.{function.__name__} with {len(operands)} arguments.")
    require_broadcast(*operands)
    if function is np.divide and dialect.is_python2:
        return operate(dialect, "classic /", *map(numeric_array, operands))
    return function(*[numeric_array(one) if isinstance(one, (list, tuple)) else one for one in operands])


def _array(values: Any, dtype: Any = None) -> Any:
    return np.array(numeric_array(values), numeric_dtype(dtype))


def _filled(make: Callable[..., Any], shape: Any, dtype: Any = None) -> Any:
    budget.require_array(*np.ravel(shape))
    return make(shape, numeric_dtype(dtype))


def _eye(N: int, M: int | None = None, k: int = 0, dtype: Any = None) -> Any:
    budget.require_array(N, N if M is None else M)
    return np.eye(N, M, k, numeric_dtype(dtype))


def _arange(start: Any, stop: Any = None, step: Any = 1, dtype: Any = None) -> Any:
    start, stop = (0, start) if stop is None else (start, stop)
    budget.require_array((stop - start) / step)
    return np.arange(start, stop, step, dtype=numeric_dtype(dtype))


def _linspace(start: float, stop: float, num: int = 50, endpoint: bool = True, *, dtype: Any = None) -> Any:
    budget.require_array(num)
    return np.linspace(float(start), float(stop), num, endpoint, dtype=numeric_dtype(dtype))


def _clip(a: Any, a_min: Any, a_max: Any) -> Any:
    require_broadcast(a, a_min, a_max)
    return np.clip(a, a_min, a_max)


_NUMPY: dict[str, Any] = {
    "arange": _arange,
    "array": _array,
    "asarray": _array,
    "bool": bool,
    "clip": _clip,
    "eye": _eye,
    "float": float,
    "int": int,
    "linspace": _linspace,
    "ones": functools.partial(_filled, np.ones),
    "round": lambda a, decimals=0: np.round(numeric_array(a), max(-300, min(decimals, 300))),
    "zeros": functools.partial(_filled, np.zeros),
}
