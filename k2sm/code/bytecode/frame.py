"""The state of one function call during translation: expressions in place of values."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any, Sequence

from k2sm.code import expression as ex
from k2sm.code.bytecode import values
from k2sm.code.bytecode.unmarshal import Code
from k2sm.code.errors import Malformed, Untranslatable
from k2sm.code.expression import Expr

# What Python 3.11 and later put beside a function that is not a method.
NULL = ex.Opaque("an empty stack slot")
UNASSIGNED = ex.Opaque("a variable that may have no value")
# Two variables that no source can name.
RESULT, YIELDED = "<result>", "<yielded>"

_HAS_STAR_ARGS, _HAS_STAR_KWARGS, _IS_GENERATOR = 0x4, 0x8, 0x20


@dataclass(frozen=True, eq=False)
class Definition:
    """A function as `def` makes it."""

    code: Code
    defaults: tuple[Expr, ...] = ()
    keyword_defaults: dict[str, Expr] = field(default_factory=dict)
    defined_in: int = -1  # the `start` of the call that defined it

    @property
    def parameters(self) -> tuple[str, ...]:
        return self.code.variables[: self.code.positional]

    def default_values(self) -> dict[str, Expr]:
        return {**dict(zip(self.parameters[::-1], self.defaults[::-1])), **self.keyword_defaults}

    def bind(self, args: Sequence[Expr], kwargs: dict[str, Expr]) -> dict[str, Expr]:
        """Match arguments to parameters, as Python does."""
        code = self.code
        if any(isinstance(value, ex.Starred) for value in args):
            raise Untranslatable("It spreads a list of unknown length over a function of its own.")
        named = code.variables[: code.positional + code.keyword_only]
        starred = iter(code.variables[len(named) :])
        given = dict(zip(self.parameters, args))
        bound = {**self.default_values(), **given, **{key: kwargs[key] for key in named if key in kwargs}}
        more_args = list(args[code.positional :])
        more_kwargs = {key: value for key, value in kwargs.items() if key not in bound}
        if code.flags & _HAS_STAR_ARGS:
            bound[next(starred)], more_args = values.sequence(ex.TupleOf, more_args), []
        if code.flags & _HAS_STAR_KWARGS:
            bound[next(starred)], more_kwargs = values.mapping(more_kwargs), {}
        unfilled = [name for name in named if name not in bound]
        if unfilled:
            raise Untranslatable(f"The file holds no value for its parameter {unfilled[0]!a}.")
        if more_args or more_kwargs or given.keys() & kwargs.keys():
            raise Untranslatable("It passes a function arguments that the function does not take.")
        if code.flags & _IS_GENERATOR:
            bound[YIELDED] = values.sequence(ex.ListOf, [])
        return bound


class Inner(Expr):
    """A function defined inside the saved one. It exists only during translation."""

    def __init__(self, definition: Definition) -> None:
        super().__init__()
        self.definition = definition


@dataclass(eq=False)
class Frame:
    code: Code
    variables: dict[str, Expr]
    caller: Frame | None
    start: int = field(default_factory=ex.next_serial)
    stack: list[Expr] = field(default_factory=list)
    keywords: tuple[str, ...] = ()  # of the next call, in Python 3.11 and 3.12

    def copy(self) -> Frame:
        return replace(self, variables=dict(self.variables), stack=list(self.stack))

    def push(self, *nodes: Expr) -> None:
        self.stack += nodes

    def take(self, count: int) -> list[Expr]:
        """Remove the top `count` values, and return them deepest first."""
        if not 0 <= count <= len(self.stack):
            raise Malformed
        split = len(self.stack) - count
        taken, self.stack[split:] = self.stack[split:], []
        return taken

    def pop(self) -> Expr:
        return self.take(1)[0]

    def position(self, depth: int) -> int:
        """The index in `stack` of the value at `depth`, where the top is 1."""
        if not 1 <= depth <= len(self.stack):
            raise Malformed
        return len(self.stack) - depth

    def slots(self) -> dict[Any, Expr]:
        """Everything held: variables by name, and the stack by index."""
        return {**dict(enumerate(self.stack)), **self.variables}

    def set_slot(self, slot: Any, node: Expr) -> None:
        (self.stack if isinstance(slot, int) else self.variables)[slot] = node

    def may_change(self, node: Expr, holders: int = 1) -> bool:
        """Whether a change to this list would show nowhere else. Expressions cannot model one that does."""
        if not node.is_unshared or node.serial < self.start:
            return False
        return self.stack.count(node) + list(self.variables.values()).count(node) <= holders

    def change_list(self, old: Expr, new: Expr) -> None:
        if not self.may_change(old):
            raise Untranslatable("It changes a list or a tensor in place, and that value may be used elsewhere.")
        self.substitute(old, values.unshared(new))

    def substitute(self, old: Expr, new: Expr) -> None:
        for slot, held in self.slots().items():
            if held is old:
                self.set_slot(slot, new)


def entry(table: Sequence[Any], index: int) -> Any:
    if index >= len(table):
        raise Malformed
    return table[index]
