"""Compute an expression on real values. This is the only place where translated code takes effect."""

from __future__ import annotations

from typing import Any, Callable, Mapping

import tensorflow as tf

from k2sm.code import Untranslatable, allowed
from k2sm.code import expression as ex
from k2sm.code.evaluate import keras_names, limits, operators, python_names, tensorflow_names
from k2sm.code.evaluate.dialect import Dialect
from k2sm.code.expression import Node

_ON_TENSORS = ("K.", "keras.", "tf.")


def resolve(name: str, dialect: Dialect) -> Any:
    """What an allowed name stands for."""
    if not allowed.is_name(name):
        raise Untranslatable(f"It uses {name!a}, which is not among the pure functions that k2sm allows.")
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


def as_function(function: Node, dialect: Dialect, supplied: Mapping[str, Any]) -> Callable[..., Any]:
    """Turn a FUNCTION into a Python function. Each call has a budget of its own."""
    return lambda *args: _Evaluation(dialect, supplied).value(function, {})(*args)


class _Evaluation:
    """Each method computes one kind of node. `known` holds what the current call has computed."""

    def __init__(self, dialect: Dialect, supplied: Mapping[str, Any]) -> None:
        self.dialect = dialect
        self.custom_objects = supplied
        self.budget = limits.Budget()

    def value(self, node: Node, known: dict[Node, Any]) -> Any:
        if node not in known:
            self.budget.step()
            known[node] = getattr(self, node.kind)(node, known)
            self.budget.charge(known[node])
        return known[node]

    def spread(self, nodes: tuple[Node, ...], known: dict[Node, Any]) -> list[Any]:
        items: list[Any] = []
        for node in nodes:
            value = self.value(node, known)
            items += value if node.kind == ex.STARRED else [value]
        limits.require_items(len(items))
        return items

    def constant(self, node: Node, known: dict[Node, Any]) -> Any:
        return node.label

    def variable(self, node: Node, known: dict[Node, Any]) -> Any:
        raise Untranslatable("It uses a loop's variable outside the loop.")

    def name(self, node: Node, known: dict[Node, Any]) -> Any:
        return resolve(node.label, self.dialect)

    def supplied(self, node: Node, known: dict[Node, Any]) -> Any:
        return self.custom_objects[node.label]

    def attribute(self, node: Node, known: dict[Node, Any]) -> Any:
        return operators.attribute(self.dialect, self.value(node.parts[0], known), node.label)

    def operator(self, node: Node, known: dict[Node, Any]) -> Any:
        return operators.operate(self.dialect, node.label, *self.spread(node.parts, known))

    def sequence(self, node: Node, known: dict[Node, Any]) -> Any:
        return node.label(self.spread(node.parts, known))

    def starred(self, node: Node, known: dict[Node, Any]) -> Any:
        return python_names.items_of(self.value(node.parts[0], known))

    def choice(self, node: Node, known: dict[Node, Any]) -> Any:
        condition = self.value(node.parts[0], known)
        if tf.is_tensor(condition):
            raise Untranslatable("It branches on the value of a tensor.")
        return self.value(node.parts[1 if condition else 2], known)

    def call(self, node: Node, known: dict[Node, Any]) -> Any:
        callee, args, kwargs = ex.split_call(node)
        function, positional = self.value(callee, known), self.spread(args, known)
        keywords = {key: self.value(value, known) for key, value in kwargs.items()}
        if callee.kind != ex.NAME or "." in callee.label:
            positional = operators.plain(positional)
            keywords = {key: operators.plain(value) for key, value in keywords.items()}
        if callee.means(ex.ATTRIBUTE, "astype") or (callee.kind == ex.NAME and callee.label.startswith(_ON_TENSORS)):
            positional = [self.dialect.with_cast_target(value) for value in positional]
            keywords = {key: self.dialect.with_cast_target(value) for key, value in keywords.items()}
        return function(*positional, **keywords)

    def function(self, node: Node, known: dict[Node, Any]) -> Any:
        # Computed now, so that they are made once, and outside the graph of any tf.cond or tf.map_fn.
        around = {one: self.value(one, known) for one in ex.captured(node)}
        *parameters, body = node.parts

        def function(*args: Any) -> Any:
            self.budget.step()
            if len(args) != len(parameters):
                raise Untranslatable("It passes a function arguments that the function does not take.")
            return self.value(body, {**around, **dict(zip(parameters, args))})

        return tf.autograph.experimental.do_not_convert(function)

    def loop(self, node: Node, known: dict[Node, Any]) -> Any:
        step, items, *state = self.spread(node.parts, known)
        for item in python_names.items_of(items):
            result = step(*state, item)
            state = [result] if len(state) == 1 else result
        return state[0] if len(state) == 1 else tuple(state)
