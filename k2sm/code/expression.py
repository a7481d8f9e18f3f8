"""The expressions that saved code is translated to. They may be shared, and never form a cycle."""

from __future__ import annotations

import itertools
from typing import Any, Iterable, Iterator

from k2sm.code.errors import Untranslatable

MAX_DEPTH = 120
MAX_PARTS = 1000

CLASSIC_DIVIDE = "classic /"  # Python 2's, which floors integers
INDEX = "[]"
SET_ITEM = "[]="  # operands: a list, an index, a value; gives the changed list
NEGATIVE, POSITIVE = "unary -", "unary +"

_serials = itertools.count()


class Expr:
    """Expressions compare by identity: a shared one is computed once, so a shared random draw is one draw."""

    def __init__(self, *parts: Expr) -> None:
        self.parts = parts
        self.serial = next(_serials)
        self.depth: int = 1 + max((part.depth for part in parts), default=0)
        self.is_unshared = False  # a new list that nothing else holds, so that changing it is safe
        if self.depth > MAX_DEPTH or len(parts) > MAX_PARTS:
            raise Untranslatable(f"It nests more than {MAX_DEPTH} operations, or lists more than {MAX_PARTS:,}.")

    def detail(self) -> object:
        """What tells it from others of its class that have the same parts."""
        return None


class Constant(Expr):
    def __init__(self, value: Any) -> None:
        super().__init__()
        self.value = value

    def detail(self) -> object:
        return repr(self.value) if isinstance(self.value, (int, float, str)) else id(self.value)


class Named(Expr):
    def __init__(self, name: str, *parts: Expr) -> None:
        super().__init__(*parts)
        self.name = name

    def detail(self) -> object:
        return self.name


class Variable(Named):
    """A parameter of a `Function`."""


class Allowed(Named):
    """A name on the allow-list."""


class Supplied(Named):
    """A name that only the user's custom objects can supply."""


class Attribute(Named):
    """Its one part is the owner."""


class Operator(Named):
    """Its name is the symbol, and its parts are the operands."""


class Module(Named):
    """A library or one of its modules. It exists only during translation."""


class Opaque(Named):
    """Something that is harmless unless the result depends on it. It exists only during translation."""


class Call(Expr):
    def __init__(self, function: Expr, args: Iterable[Expr], kwargs: dict[str, Expr]) -> None:
        self.function, self.args, self.kwargs = function, tuple(args), kwargs
        super().__init__(function, *self.args, *kwargs.values())

    def detail(self) -> object:
        return tuple(self.kwargs)


class ListOf(Expr):
    """A list that is written out."""


class TupleOf(Expr):
    """A tuple that is written out."""


class Starred(Expr):
    """Its one part is a sequence, spread among arguments or items."""


class Choice(Expr):
    """Its parts are the condition, the value if true and the value if false."""


class Function(Expr):
    """What was made before the serial number `start` comes from around it. All else is computed on each call."""

    def __init__(self, start: int, parameters: Iterable[Variable], body: Expr) -> None:
        self.start, self.parameters, self.body = start, tuple(parameters), body
        super().__init__(*self.parameters, body)

    def captured(self) -> list[Expr]:
        return sorted((one for one in walk(self, self.start) if one.serial < self.start), key=lambda one: one.serial)


class Loop(Expr):
    """Its parts are a function from (*state, item) to the next state, the items, and the first state's values."""


class SavedList(list):
    """A list in the config. JSON does not say whether it was a list, a tuple or an array."""


def is_named(node: Expr, kind: type[Named], *names: str) -> bool:
    return isinstance(node, kind) and node.name in names


def is_constant(node: Expr, *values: int | None) -> bool:
    return isinstance(node, Constant) and any(type(node.value) is type(one) and node.value == one for one in values)


def walk(root: Expr, since: int = 0) -> Iterator[Expr]:
    """Yield each expression once, without looking inside those made before the serial number `since`."""
    seen, pending = {root}, [root]
    while pending:
        node = pending.pop()
        yield node
        for part in node.parts if node.serial >= since else ():
            if part not in seen:
                seen.add(part)
                pending.append(part)


def structure(root: Expr) -> list[object]:
    """A value that is equal for two expressions exactly if they are made alike, and share the same parts."""
    numbers = {node: number for number, node in enumerate(walk(root))}
    return [(type(node), node.detail(), [numbers[part] for part in node.parts]) for node in numbers]


def next_serial() -> int:
    """A mark between the expressions made so far and those to come."""
    return next(_serials)


def without_assignment(symbol: str) -> str:
    """Turn `+=` into `+`, and leave `<=` alone."""
    return symbol[:-1] if symbol.endswith("=") and symbol not in ("<=", ">=", "==", "!=", SET_ITEM) else symbol
