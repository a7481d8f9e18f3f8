"""The expressions that saved code is translated to: nodes that may be shared, and never form a cycle."""

from __future__ import annotations

import itertools
from typing import Any, Iterable, Iterator

from k2sm.code.errors import Untranslatable

MAX_DEPTH = 120
MAX_PARTS = 1000

# A node's kind, and what its label and parts hold.
CONSTANT = "constant"  # label: the value
VARIABLE = "variable"  # label: its name
NAME = "name"  # label: a name on the allow-list
SUPPLIED = "supplied"  # label: a name that only the user's custom objects can supply
ATTRIBUTE = "attribute"  # label: its name; parts: the owner
OPERATOR = "operator"  # label: its symbol; parts: the operands
CALL = "call"  # label: the keywords; parts: the function, positional arguments, keyword arguments
SEQUENCE = "sequence"  # label: `list` or `tuple`; parts: the items
STARRED = "starred"  # parts: a sequence, spread among arguments or items
CHOICE = "choice"  # parts: the condition, the value if true, the value if false
FUNCTION = "function"  # parts: its parameters, then its body
LOOP = "loop"  # parts: a function from (*state, item) to the next state, the items, the first state's values
# These exist only during translation.
MODULE = "module"  # label: its name
INNER = "inner"  # label: a function defined inside the saved one
OPAQUE = "opaque"  # label: what it is; harmless unless the result depends on it

CLASSIC_DIVIDE = "classic /"  # Python 2's, which floors integers
INDEX = "[]"
SET_ITEM = "[]="  # operands: a list, an index, a value; gives the changed list
NEGATIVE, POSITIVE = "unary -", "unary +"

_serials = itertools.count()


class Node:
    """Nodes compare by identity: a shared node is computed once, so a shared random draw is one draw."""

    __slots__ = ("depth", "is_unshared", "kind", "label", "parts", "serial")

    def __init__(self, kind: str, label: Any = None, parts: Iterable[Node] = ()) -> None:
        self.kind = kind
        self.label = label
        self.parts = tuple(parts)
        self.serial = next(_serials)
        self.depth: int = 1 + max((part.depth for part in self.parts), default=0)
        self.is_unshared = False  # a new list that nothing else holds, so that changing it is safe
        if self.depth > MAX_DEPTH or len(self.parts) > MAX_PARTS:
            raise Untranslatable(f"It nests more than {MAX_DEPTH} operations, or lists more than {MAX_PARTS:,}.")

    def means(self, kind: str, *labels: Any) -> bool:
        return self.kind == kind and any(self.label is label or self.label == label for label in labels)


class SavedList(list):
    """A list in the config. JSON does not say whether it was a list, a tuple or an array."""


def constant(value: Any) -> Node:
    return Node(CONSTANT, value)


def operation(symbol: str, *operands: Node) -> Node:
    return Node(OPERATOR, symbol, operands)


def walk(root: Node, since: int = 0) -> Iterator[Node]:
    """Yield each node once, without looking inside those made before the serial number `since`."""
    seen, pending = {root}, [root]
    while pending:
        node = pending.pop()
        yield node
        for part in node.parts if node.serial >= since else ():
            if part not in seen:
                seen.add(part)
                pending.append(part)


def captured(function: Node) -> list[Node]:
    """The values that a function takes from around it. All else in it is computed anew on each call."""
    start = function.label
    return sorted((node for node in walk(function, start) if node.serial < start), key=lambda node: node.serial)


def next_serial() -> int:
    """A mark between the nodes made so far and those to come. A FUNCTION has the one at its start as label."""
    return next(_serials)


def split_call(call: Node) -> tuple[Node, tuple[Node, ...], dict[str, Node]]:
    first_keyword = len(call.parts) - len(call.label)
    return call.parts[0], call.parts[1:first_keyword], dict(zip(call.label, call.parts[first_keyword:]))


def without_assignment(symbol: str) -> str:
    """Turn `+=` into `+`, and leave `<=` alone."""
    return symbol[:-1] if symbol.endswith("=") and symbol not in ("<=", ">=", "==", "!=", SET_ITEM) else symbol
