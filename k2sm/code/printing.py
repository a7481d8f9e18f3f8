"""An expression as one line of Python, of a length in proportion to its number of nodes."""

from __future__ import annotations

import collections
import reprlib
from typing import Any

from k2sm.code import expression as ex
from k2sm.code.expression import Expr

# Operators, from the loosest to the tightest.
_LEVELS = (
    ["lambda"],
    ["if"],
    ["not"],
    ["<", "<=", "==", "!=", ">", ">=", "in", "not in", "is", "is not"],
    ["|"],
    ["^"],
    ["&"],
    ["<<", ">>"],
    ["+", "-"],
    ["*", "/", "//", "%", "@"],
    [ex.NEGATIVE, ex.POSITIVE, "~"],
    ["**"],
    ["atom"],
)
_LEVEL = {symbol: level for level, symbols in enumerate(_LEVELS) for symbol in symbols}
_ATOM = _LEVEL["atom"]
_SHORT = 16  # a shared value this short is repeated, not named


class _Abbreviation(reprlib.Repr):
    def __init__(self) -> None:
        super().__init__()
        self.maxlevel, self.maxlong, self.maxstring = 3, 80, 60
        self.maxlist = self.maxtuple = 8

    def repr_SavedList(self, value: Any, level: int) -> str:
        return self.repr_list(value, level)

    def repr_ellipsis(self, value: Any, level: int) -> str:
        return "..."


def to_source(root: Expr) -> str:
    return _Printer(root).text(root)


def printable(name: str) -> str:
    """A name from the file, safe to print."""
    return name if name.isidentifier() else ascii(name)


def _as_tuple(items: list[str]) -> str:
    return f"{items[0]}," if len(items) == 1 else ", ".join(items)


class _Printer:
    def __init__(self, root: Expr) -> None:
        self.uses = collections.Counter(part for node in ex.walk(root) for part in node.parts)
        self.printed: dict[Expr, tuple[str, int]] = {}
        self.named = 0

    def text(self, node: Expr, level: int = 0) -> str:
        """Print a node, in brackets if it binds more loosely than `level`."""
        if node in self.printed:
            text, own = self.printed[node]
        else:
            text, own = self.printed[node] = self.with_level(node)
            if self.uses[node] > 1 and node.parts and (len(text) > _SHORT or "(" in text):
                self.named += 1
                self.printed[node] = (f"_{self.named}", _ATOM)
                return f"(_{self.named} := {text})"
        return text if own >= level else f"({text})"

    def joined(self, nodes: tuple[Expr, ...]) -> str:
        return ", ".join([self.text(node) for node in nodes])

    def with_level(self, node: Expr) -> tuple[str, int]:
        if isinstance(node, ex.Constant):
            text = _Abbreviation().repr(node.value)
            return text, _LEVEL[ex.NEGATIVE] if text.startswith("-") else _ATOM
        if isinstance(node, ex.Operator):
            return self.operator(node)
        if isinstance(node, ex.Choice):
            (condition, yes, no), level = node.parts, _LEVEL["if"]
            text = f"{self.text(yes, level + 1)} if {self.text(condition, level + 1)} else {self.text(no, level)}"
            return text, level
        if isinstance(node, ex.Function):
            return f"lambda {self.joined(node.parameters)}".rstrip() + f": {self.text(node.body)}", 0
        return self.atom(node), _ATOM

    def atom(self, node: Expr) -> str:
        if isinstance(node, ex.Variable):
            return node.name if node.name.isidentifier() else "args"
        if isinstance(node, ex.Attribute):
            return f"{self.text(node.parts[0], _ATOM)}.{node.name}"
        if isinstance(node, ex.Named):
            return node.name if isinstance(node, ex.Allowed) else printable(node.name)
        if isinstance(node, ex.Starred):
            return f"*{self.text(node.parts[0], _ATOM)}"
        if isinstance(node, ex.Call):
            callee, arguments = self.text(node.function, _ATOM), [self.text(value) for value in node.args]
            arguments += [f"{printable(key)}={self.text(value)}" for key, value in node.kwargs.items()]
            return f"{callee}({', '.join(arguments)})"
        if isinstance(node, ex.Loop):
            return self.loop(node)
        items = [self.text(part) for part in node.parts]
        return f"[{', '.join(items)}]" if isinstance(node, ex.ListOf) else f"({_as_tuple(items)})"

    def loop(self, node: Expr) -> str:
        """As a comprehension, where it is one."""
        step, items, *firsts = node.parts
        if len(firsts) != 1:
            return f"reduce({self.joined(node.parts)})"
        (state, item, body), first = step.parts, firsts[0]
        conditions, uses_of_state = [], 2
        while isinstance(body, ex.Choice) and state in body.parts[1:]:
            keeps_if_true = body.parts[2] is state
            conditions.append(body.parts[0] if keeps_if_true else ex.Operator("not", body.parts[0]))
            body = body.parts[1] if keeps_if_true else body.parts[2]
            uses_of_state += 1
        appends = isinstance(body, ex.ListOf) and len(body.parts) == 2 and body.parts[0].parts == (state,)
        if not (appends and isinstance(first, ex.ListOf) and not first.parts) or self.uses[state] != uses_of_state:
            return f"reduce({self.joined(node.parts)})"
        tight = _LEVEL["not"]
        text = f"{self.text(body.parts[1], 1)} for {self.text(item)} in {self.text(items, tight)}"
        return f"[{text}{''.join(f' if {self.text(one, tight)}' for one in conditions)}]"

    def operator(self, node: ex.Operator) -> tuple[str, int]:
        symbol, first = node.name, node.parts[0]
        if symbol == ex.INDEX:
            return f"{self.text(first, _ATOM)}[{self.index(node.parts[1])}]", _ATOM
        if symbol == ex.SET_ITEM:
            return f"with_item({self.joined(node.parts)})", _ATOM
        if len(node.parts) == 1:
            return f"{'not ' if symbol == 'not' else symbol[-1]}{self.text(first, _LEVEL[symbol])}", _LEVEL[symbol]
        symbol = ex.without_assignment(symbol).replace(ex.CLASSIC_DIVIDE, "/")
        level = _LEVEL[symbol]
        left = self.text(first, level + 1 if symbol == "**" or level == _LEVEL["<"] else level)
        return f"{left} {symbol} {self.text(node.parts[1], level + 1)}", level

    def index(self, node: Expr, is_item: bool = False) -> str:
        if self.uses[node] > 1 and node.parts:
            return self.text(node)
        if isinstance(node, ex.TupleOf) and node.parts and not is_item:
            return _as_tuple([self.index(part, True) for part in node.parts])
        if isinstance(node, ex.Call) and ex.is_named(node.function, ex.Allowed, "slice") and len(node.args) == 3:
            bounds = ["" if ex.is_constant(part, None) else self.text(part, 1) for part in node.parts[1:]]
            return ":".join(bounds if bounds[2] else bounds[:2])
        return self.text(node)
