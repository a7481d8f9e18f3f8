"""What Python's names, attributes, displays and calls mean as expressions."""

from __future__ import annotations

import builtins
from typing import Any, Iterable

from k2sm.code import allowed
from k2sm.code import expression as ex
from k2sm.code.errors import Untranslatable
from k2sm.code.expression import Node
from k2sm.code.printing import plain_name

LIST_CHANGES = ("append", "extend", "insert")
_MESSAGE = "a formatted string"


def message() -> Node:
    """Text for a print, an assertion or an op's name, none of which changes a result."""
    return Node(ex.OPAQUE, _MESSAGE)


def literal(value: Any) -> Node:
    """A constant, spelled out where Python versions differ in what they fold."""
    if isinstance(value, tuple):
        return sequence(tuple, map(literal, value))
    if isinstance(value, slice):
        return builtin_call("slice", *map(literal, (value.start, value.stop, value.step)))
    return ex.constant(value)


def global_name(name: str) -> Node:
    if name in allowed.GLOBAL_MODULES:
        return library_name(name)
    if "." not in name and name in allowed.NAMES:
        return Node(ex.NAME, name)
    if name in ("True", "False"):  # Python 2 looks them up
        return ex.constant(name == "True")
    if name == "Ellipsis":
        return ex.constant(Ellipsis)
    if name in ("print", "str") or (name.endswith("Error") or name == "Exception"):
        return Node(ex.OPAQUE, plain_name(name))
    if hasattr(builtins, name) or name.startswith("__"):
        raise not_allowed(name)
    return Node(ex.SUPPLIED, name)


def library_name(path: str) -> Node:
    """A dotted name in one of the allowed libraries."""
    name = allowed.canonical(path)
    if allowed.is_module(name):
        return Node(ex.MODULE, name)
    if allowed.is_name(name):
        return Node(ex.NAME, name)
    raise not_allowed(path)


def imported(path: str) -> Node:
    if path.split(".")[0] not in allowed.PACKAGES:
        raise not_allowed(path)
    return library_name(path)


def not_allowed(path: str) -> Untranslatable:
    shown = ".".join(map(plain_name, path[:200].split(".")))
    return Untranslatable(f"It uses {shown}, which is not among the pure functions that k2sm allows.")


def attribute(owner: Node, name: str) -> Node:
    if owner.kind == ex.MODULE or owner.means(ex.NAME, "K.backend"):
        return library_name(f"{owner.label}.{name}")
    if name == "format" and owner.kind == ex.CONSTANT:
        return message()
    if name in allowed.ATTRIBUTES or name in LIST_CHANGES:
        return Node(ex.ATTRIBUTE, name, [owner])
    raise not_allowed(f"{owner.label}.{name}" if owner.kind in (ex.SUPPLIED, ex.VARIABLE, ex.NAME) else name)


def share(nodes: Iterable[Node]) -> None:
    """Note that something may now hold these values."""
    for node in nodes:
        node.is_unshared = False


def unshared(node: Node) -> Node:
    node.is_unshared = True
    return node


def spread(items: Node) -> list[Node]:
    """What `*items` adds to a display or a call."""
    return list(items.parts) if items.kind == ex.SEQUENCE else [Node(ex.STARRED, None, [items])]


def sequence(kind: type, items: Iterable[Node]) -> Node:
    node = Node(ex.SEQUENCE, kind, items)
    share(node.parts)
    node.is_unshared = kind is list
    return node


def index(owner: Node, key: Node) -> Node:
    is_written_out = owner.kind == ex.SEQUENCE and all(part.kind != ex.STARRED for part in owner.parts)
    if is_written_out and key.kind == ex.CONSTANT and type(key.label) is int and 0 <= key.label < len(owner.parts):
        return owner.parts[key.label]
    return ex.operation(ex.INDEX, owner, key)


def sliced(owner: Node, start: Node, stop: Node) -> Node:
    return index(owner, builtin_call("slice", start, stop, ex.constant(None)))


def choice(condition: Node, yes: Node, no: Node) -> Node:
    if yes is no or (yes.kind in (ex.MODULE, ex.NAME) and no.means(yes.kind, yes.label)):
        return yes
    return Node(ex.CHOICE, None, [condition, yes, no])


def comparison(symbol: str, left: Node, right: Node) -> Node:
    """Decide `is None` at once for saved values, so that the branch not taken need not be translatable."""
    if symbol in ("is", "is not") and left.kind == ex.CONSTANT and right.means(ex.CONSTANT, None):
        return ex.constant((left.label is None) == (symbol == "is"))
    return ex.operation(symbol, left, right)


def call(function: Node, args: Iterable[Node], kwargs: dict[str, Node]) -> Node:
    if function.kind == ex.OPAQUE:
        return function
    if function.kind == ex.CONSTANT and isinstance(function.label, str):
        function = Node(ex.SUPPLIED, function.label)  # Keras saves a function in a closure as its name
    if function.kind not in (ex.NAME, ex.ATTRIBUTE, ex.SUPPLIED, ex.CHOICE):
        raise Untranslatable("It calls a value that is not a known function.")
    if function.kind == ex.NAME and function.label.startswith("tf."):
        kwargs = {key: value for key, value in kwargs.items() if key != "name"}
    node = Node(ex.CALL, tuple(kwargs), [function, *args, *kwargs.values()])
    if not function.means(ex.NAME, "len", "list", "tuple"):
        share(node.parts)
    node.is_unshared = function.means(ex.NAME, "list") or function.means(ex.ATTRIBUTE, "as_list")
    return node


def builtin_call(name: str, *args: Node) -> Node:
    return call(Node(ex.NAME, name), args, {})


def mapping(entries: dict[str, Node]) -> Node:
    return call(Node(ex.NAME, "dict"), [], entries)


def key_of(node: Node) -> str:
    if node.kind != ex.CONSTANT or not isinstance(node.label, str):
        raise Untranslatable("It builds a dict whose keys are not plain strings.")
    return node.label


def entries_of(node: Node) -> dict[str, Node]:
    if node.kind == ex.CONSTANT and isinstance(node.label, dict):
        return {key: ex.constant(value) for key, value in node.label.items()}
    if node.kind == ex.CALL and node.parts[0].means(ex.NAME, "dict") and len(node.parts) == len(node.label) + 1:
        return ex.split_call(node)[2]
    raise Untranslatable("It passes keyword arguments from a dict that is not written out.")


def changed_list(items: Node, method: str, args: list[Node]) -> Node:
    """The list that `items` becomes after one of LIST_CHANGES."""
    if len(args) != 1 + (method == "insert"):
        raise Untranslatable(f"It calls {method} with the wrong arguments.")
    if method == "insert":
        end = ex.constant(None)
        return sequence(list, [*spread(sliced(items, end, args[0])), args[1], *spread(sliced(items, args[0], end))])
    return sequence(list, spread(items) + (args if method == "append" else spread(args[0])))


def require_complete(root: Node) -> None:
    """Refuse a result that depends on something which exists only during translation."""
    for node in ex.walk(root):
        if node.kind == ex.OPAQUE:
            raise Untranslatable(f"Its result depends on {node.label}.")
        if node.kind == ex.MODULE:
            raise Untranslatable(f"It uses the module {node.label} as a value.")
        if node.kind == ex.INNER or node.means(ex.ATTRIBUTE, *LIST_CHANGES):
            raise Untranslatable("It keeps a function as a value, instead of calling it.")
