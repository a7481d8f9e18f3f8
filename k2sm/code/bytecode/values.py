"""What Python's names, attributes, displays and calls mean as expressions."""

from __future__ import annotations

import builtins
from typing import Any, Iterable

from k2sm.code import allowed
from k2sm.code import expression as ex
from k2sm.code.errors import NotAllowed, Untranslatable, UsesModel
from k2sm.code.expression import Expr
from k2sm.code.printing import printable

LIST_CHANGES = ("append", "extend", "insert")
_MESSAGE = "a formatted string"


def message() -> Expr:
    """Text for a print, an assertion or an op's name, none of which changes a result."""
    return ex.Opaque(_MESSAGE)


def literal(value: Any) -> Expr:
    """A constant, spelled out where Python versions differ in what they fold."""
    if isinstance(value, tuple):
        return sequence(ex.TupleOf, map(literal, value))
    if isinstance(value, slice):
        return builtin_call("slice", *map(literal, (value.start, value.stop, value.step)))
    return ex.Constant(value)


def global_name(name: str) -> Expr:
    if name in allowed.GLOBAL_MODULES:
        return library_name(name)
    if "." not in name and name in allowed.NAMES:
        return ex.Allowed(name)
    if name in ("True", "False"):  # Python 2 looks them up
        return ex.Constant(name == "True")
    if name == "Ellipsis":
        return ex.Constant(Ellipsis)
    if name in ("print", "str") or (name.endswith("Error") or name == "Exception"):
        return ex.Opaque(printable(name))
    if hasattr(builtins, name) or name.startswith("__"):
        raise NotAllowed(name)
    return ex.Supplied(name)


def library_name(path: str) -> Expr:
    """A dotted name in one of the allowed libraries."""
    name = allowed.canonical(path)
    if allowed.is_module(name):
        return ex.Module(name)
    if allowed.is_name(name):
        return ex.Allowed(name)
    raise NotAllowed(path)


def imported(path: str) -> Expr:
    if path.split(".")[0] not in allowed.PACKAGES:
        raise NotAllowed(path)
    return library_name(path)


def attribute(owner: Expr, name: str) -> Expr:
    _require_no_keras_object(owner)
    if isinstance(owner, ex.Module) or (isinstance(owner, ex.Allowed) and owner.name == "K.backend"):
        return library_name(f"{owner.name}.{name}")
    if name == "format" and isinstance(owner, ex.Constant):
        return message()
    if name in allowed.ATTRIBUTES or name in LIST_CHANGES:
        return ex.Attribute(name, owner)
    raise NotAllowed(f"{owner.name}.{name}" if isinstance(owner, (ex.Supplied, ex.Variable, ex.Allowed)) else name)


def _require_no_keras_object(node: Expr) -> None:
    if isinstance(node, ex.Constant) and isinstance(node.value, dict) and {"class_name", "config"} <= set(node.value):
        raise UsesModel(f"a {printable(str(node.value['class_name'])[:200])} from the function around it")


def share(nodes: Iterable[Expr]) -> None:
    """Note that something may now hold these values."""
    for node in nodes:
        node.is_unshared = False


def unshared(node: Expr) -> Expr:
    node.is_unshared = True
    return node


def spread(items: Expr) -> list[Expr]:
    """What `*items` adds to a display or a call."""
    return list(items.parts) if isinstance(items, (ex.ListOf, ex.TupleOf)) else [ex.Starred(items)]


def sequence(kind: type[Expr], items: Iterable[Expr]) -> Expr:
    node = kind(*items)
    share(node.parts)
    node.is_unshared = kind is ex.ListOf
    return node


def index(owner: Expr, key: Expr) -> Expr:
    is_written_out = isinstance(owner, (ex.ListOf, ex.TupleOf)) and not any(
        isinstance(part, ex.Starred) for part in owner.parts
    )
    if is_written_out and isinstance(key, ex.Constant) and type(key.value) is int and 0 <= key.value < len(owner.parts):
        return owner.parts[key.value]
    return ex.Operator(ex.INDEX, owner, key)


def sliced(owner: Expr, start: Expr, stop: Expr) -> Expr:
    return index(owner, builtin_call("slice", start, stop, ex.Constant(None)))


def choice(condition: Expr, yes: Expr, no: Expr) -> Expr:
    if yes is no or (isinstance(yes, (ex.Module, ex.Allowed)) and ex.is_named(no, type(yes), yes.name)):
        return yes
    return ex.Choice(condition, yes, no)


def comparison(symbol: str, left: Expr, right: Expr) -> Expr:
    """Decide `is None` at once for saved values, so that the branch not taken need not be translatable."""
    if symbol in ("is", "is not") and isinstance(left, ex.Constant) and ex.is_constant(right, None):
        return ex.Constant((left.value is None) == (symbol == "is"))
    return ex.Operator(symbol, left, right)


def call(function: Expr, args: Iterable[Expr], kwargs: dict[str, Expr]) -> Expr:
    if isinstance(function, ex.Opaque):
        return function
    if isinstance(function, ex.Constant) and isinstance(function.value, str):
        function = ex.Supplied(function.value)  # Keras saves a function in a closure as its name
    _require_no_keras_object(function)
    if not isinstance(function, (ex.Allowed, ex.Attribute, ex.Supplied, ex.Choice)):
        raise Untranslatable("It calls a value that is not a known function.")
    if isinstance(function, ex.Allowed) and function.name.startswith("tf."):
        kwargs = {key: value for key, value in kwargs.items() if key != "name"}
    node = ex.Call(function, args, kwargs)
    if not ex.is_named(function, ex.Allowed, "len", "list", "tuple"):
        share(node.parts)
    node.is_unshared = ex.is_named(function, ex.Allowed, "list") or ex.is_named(function, ex.Attribute, "as_list")
    return node


def builtin_call(name: str, *args: Expr) -> Expr:
    return call(ex.Allowed(name), args, {})


def mapping(entries: dict[str, Expr]) -> Expr:
    return call(ex.Allowed("dict"), [], entries)


def key_of(node: Expr) -> str:
    if not isinstance(node, ex.Constant) or not isinstance(node.value, str):
        raise Untranslatable("It builds a dict whose keys are not plain strings.")
    return node.value


def entries_of(node: Expr) -> dict[str, Expr]:
    if isinstance(node, ex.Constant) and isinstance(node.value, dict):
        return {key: ex.Constant(value) for key, value in node.value.items()}
    if isinstance(node, ex.Call) and ex.is_named(node.function, ex.Allowed, "dict") and not node.args:
        return node.kwargs
    raise Untranslatable("It passes keyword arguments from a dict that is not written out.")


def changed_list(items: Expr, method: str, args: list[Expr]) -> Expr:
    """The list that `items` becomes after one of LIST_CHANGES."""
    if len(args) != (2 if method == "insert" else 1):
        raise Untranslatable(f"It calls {method} with the wrong arguments.")
    if method == "insert":
        end = ex.Constant(None)
        return sequence(
            ex.ListOf, [*spread(sliced(items, end, args[0])), args[1], *spread(sliced(items, args[0], end))]
        )
    return sequence(ex.ListOf, spread(items) + (args if method == "append" else spread(args[0])))
