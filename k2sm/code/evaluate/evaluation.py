"""Compute an expression on real values. This is the only place where translated code takes effect."""

from __future__ import annotations

from typing import Any, Callable, Mapping

import tensorflow as tf

from k2sm.code import Untranslatable, allowed
from k2sm.code import expression as ex
from k2sm.code.errors import NotAllowed
from k2sm.code.evaluate import budget, keras_names, operators, python_names, tensorflow_names
from k2sm.code.evaluate.dialect import Dialect
from k2sm.code.evaluate.failures import perform
from k2sm.code.expression import Expr

_ON_TENSORS = ("K.", "keras.", "tf.")


def resolve(name: str, dialect: Dialect) -> Any:
    """What an allowed name stands for."""
    if not allowed.is_name(name):
        raise NotAllowed(name)
    library, _, rest = name.partition(".")
    if not rest:
        return python_names.builtin(name, dialect)
    if library == "math":
        return python_names.from_math(rest, dialect)
    if library == "np":
        return python_names.from_numpy(rest, dialect)
    if library == "K":
        return keras_names.from_backend(rest, dialect)
    return (tensorflow_names.from_tensorflow if library == "tf" else keras_names.from_keras)(name, dialect)


def as_function(function: Expr, dialect: Dialect, supplied: Mapping[str, Any]) -> Callable[..., Any]:
    """Turn a Function into a Python function. Each call has a budget of its own."""
    return lambda *args: _Evaluation(dialect, supplied).value(function, {})(*args)


class _Evaluation:
    """`known` holds what the current call of a function has computed."""

    def __init__(self, dialect: Dialect, supplied: Mapping[str, Any]) -> None:
        self.dialect = dialect
        self.supplied = supplied
        self.budget = budget.Budget()

    def value(self, node: Expr, known: dict[Expr, Any]) -> Any:
        if node not in known:
            self.budget.step()
            known[node] = self.compute(node, known)
            self.budget.charge(known[node])
        return known[node]

    def spread(self, nodes: tuple[Expr, ...], known: dict[Expr, Any]) -> list[Any]:
        items: list[Any] = []
        for node in nodes:
            value = self.value(node, known)
            items += value if isinstance(node, ex.Starred) else [value]
        budget.require_items(len(items))
        return items

    def compute(self, node: Expr, known: dict[Expr, Any]) -> Any:
        if isinstance(node, ex.Constant):
            return node.value
        if isinstance(node, ex.Variable):
            raise Untranslatable("It uses a loop's variable outside the loop.")
        if isinstance(node, ex.Allowed):
            return resolve(node.name, self.dialect)
        if isinstance(node, ex.Supplied):
            return self.supplied[node.name]
        if isinstance(node, ex.Choice):
            condition, yes, no = node.parts
            return self.value(yes if perform(_is_true, self.value(condition, known)) else no, known)
        if isinstance(node, ex.Call):
            return self.call(node, known)
        if isinstance(node, ex.Function):
            return self.function(node, known)
        parts = self.spread(node.parts, known)
        if isinstance(node, ex.Attribute):
            return perform(operators.attribute, self.dialect, parts[0], node.name)
        if isinstance(node, ex.Operator):
            return perform(operators.operate, self.dialect, node.name, *parts)
        if isinstance(node, ex.Starred):
            return python_names.items_of(parts[0])
        if isinstance(node, ex.Loop):
            return _loop(*parts)
        return parts if isinstance(node, ex.ListOf) else tuple(parts)

    def call(self, node: ex.Call, known: dict[Expr, Any]) -> Any:
        function, args = self.value(node.function, known), self.spread(node.args, known)
        kwargs = {key: self.value(value, known) for key, value in node.kwargs.items()}
        name = node.function.name if isinstance(node.function, (ex.Allowed, ex.Attribute)) else ""

        def passed(value: Any) -> Any:
            if name == "astype" or name.startswith(("K.", "keras.", "tf.")):
                value = self.dialect.with_cast_target(value)
            is_builtin = isinstance(node.function, ex.Allowed) and "." not in name
            return value if is_builtin else operators.for_library(value)

        return perform(lambda: function(*map(passed, args), **{key: passed(value) for key, value in kwargs.items()}))

    def function(self, node: ex.Function, known: dict[Expr, Any]) -> Any:
        # Computed now, so that they are made once, and outside the graph of any tf.cond or tf.map_fn.
        around = {one: self.value(one, known) for one in node.captured()}

        def function(*args: Any) -> Any:
            self.budget.step()
            if len(args) != len(node.parameters):
                raise Untranslatable("It passes a function arguments that the function does not take.")
            return self.value(node.body, {**around, **dict(zip(node.parameters, args))})

        return tf.autograph.experimental.do_not_convert(function)


def _is_true(condition: Any) -> bool:
    if tf.is_tensor(condition):
        raise Untranslatable("It branches on the value of a tensor.")
    return bool(condition)


def _loop(step: Callable[..., Any], items: Any, *state: Any) -> Any:
    for item in python_names.items_of(items):
        result = step(*state, item)
        state = (result,) if len(state) == 1 else result
    return state[0] if len(state) == 1 else tuple(state)
