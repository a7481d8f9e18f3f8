"""An expression as one line of Python, of a length in proportion to its number of nodes."""

from __future__ import annotations

import collections
import reprlib
from typing import Any

from k2sm.code import expression as ex
from k2sm.code.expression import Node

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


def to_source(root: Node) -> str:
    return _Printer(root).text(root)


def plain_name(name: str) -> str:
    """A name from the file, safe to print."""
    return name if name.isidentifier() else ascii(name)


class _Printer:
    def __init__(self, root: Node) -> None:
        self.uses = collections.Counter(part for node in ex.walk(root) for part in node.parts)
        self.printed: dict[Node, tuple[str, int]] = {}
        self.named = 0

    def text(self, node: Node, level: int = 0) -> str:
        """Print a node, in brackets if it binds more loosely than `level`."""
        if node in self.printed:
            text, own = self.printed[node]
        else:
            text, own = self.printed[node] = getattr(self, node.kind)(node)
            if self.uses[node] > 1 and node.parts and (len(text) > _SHORT or "(" in text):
                self.named += 1
                self.printed[node] = (f"_{self.named}", _ATOM)
                return f"(_{self.named} := {text})"
        return text if own >= level else f"({text})"

    def joined(self, nodes: tuple[Node, ...]) -> str:
        return ", ".join([self.text(node) for node in nodes])

    def constant(self, node: Node) -> tuple[str, int]:
        text = _Abbreviation().repr(node.label)
        return text, _LEVEL[ex.NEGATIVE] if text.startswith("-") else _ATOM

    def variable(self, node: Node) -> tuple[str, int]:
        return node.label if node.label.isidentifier() else "args", _ATOM

    def name(self, node: Node) -> tuple[str, int]:
        return node.label, _ATOM

    def supplied(self, node: Node) -> tuple[str, int]:
        return plain_name(node.label), _ATOM

    def attribute(self, node: Node) -> tuple[str, int]:
        return f"{self.text(node.parts[0], _ATOM)}.{node.label}", _ATOM

    def starred(self, node: Node) -> tuple[str, int]:
        return f"*{self.text(node.parts[0], _ATOM)}", _ATOM

    def sequence(self, node: Node) -> tuple[str, int]:
        items = self.joined(node.parts)
        return f"[{items}]" if node.label is list else f"({items}{',' * (len(node.parts) == 1)})", _ATOM

    def call(self, node: Node) -> tuple[str, int]:
        function, args, kwargs = ex.split_call(node)
        callee = self.text(function, _ATOM)
        arguments = [self.text(value) for value in args]
        arguments += [f"{plain_name(key)}={self.text(value)}" for key, value in kwargs.items()]
        return f"{callee}({', '.join(arguments)})", _ATOM

    def choice(self, node: Node) -> tuple[str, int]:
        condition, yes, no = node.parts
        level = _LEVEL["if"]
        return (
            f"{self.text(yes, level + 1)} if {self.text(condition, level + 1)} else {self.text(no, level)}",
            level,
        )

    def function(self, node: Node) -> tuple[str, int]:
        return f"lambda {self.joined(node.parts[:-1])}".rstrip() + f": {self.text(node.parts[-1])}", 0

    def loop(self, node: Node) -> tuple[str, int]:
        step, items, *firsts = node.parts
        if len(firsts) != 1:
            return f"reduce({self.joined(node.parts)})", _ATOM
        (state, item, body), first = step.parts, firsts[0]
        conditions, uses_of_state = [], 2
        while body.kind == ex.CHOICE and state in body.parts[1:]:
            keeps_if_true = body.parts[2] is state
            conditions.append(body.parts[0] if keeps_if_true else ex.operation("not", body.parts[0]))
            body = body.parts[1 if keeps_if_true else 2]
            uses_of_state += 1
        appends = body.means(ex.SEQUENCE, list) and len(body.parts) == 2 and body.parts[0].parts == (state,)
        if not (appends and first.means(ex.SEQUENCE, list) and not first.parts) or self.uses[state] != uses_of_state:
            return f"reduce({self.joined(node.parts)})", _ATOM
        tight = _LEVEL["not"]
        text = f"{self.text(body.parts[1], 1)} for {self.text(item)} in {self.text(items, tight)}"
        return f"[{text}{''.join(f' if {self.text(one, tight)}' for one in conditions)}]", _ATOM

    def operator(self, node: Node) -> tuple[str, int]:
        symbol, first = node.label, node.parts[0]
        if symbol == ex.INDEX:
            return f"{self.text(first, _ATOM)}[{self.index(node.parts[1])}]", _ATOM
        if symbol == ex.SET_ITEM:
            return f"with_item({self.joined(node.parts)})", _ATOM
        if len(node.parts) == 1:
            return f"{'not ' if symbol == 'not' else symbol[-1]}{self.text(first, _LEVEL[symbol])}", _LEVEL[symbol]
        symbol = ex.without_assignment(symbol).replace(ex.CLASSIC_DIVIDE, "/")
        level = _LEVEL[symbol]
        left = self.text(first, level + (symbol == "**" or level == _LEVEL["<"]))
        return f"{left} {symbol} {self.text(node.parts[1], level + 1)}", level

    def index(self, node: Node, is_item: bool = False) -> str:
        if self.uses[node] > 1 and node.parts:
            return self.text(node)
        if node.means(ex.SEQUENCE, tuple) and node.parts and not is_item:
            return ", ".join([self.index(part, True) for part in node.parts]) + "," * (len(node.parts) == 1)
        if node.kind == ex.CALL and node.parts[0].means(ex.NAME, "slice") and len(node.parts) == 4 and not node.label:
            bounds = ["" if part.means(ex.CONSTANT, None) else self.text(part, 1) for part in node.parts[1:]]
            return ":".join(bounds if bounds[2] else bounds[:2])
        return self.text(node)
