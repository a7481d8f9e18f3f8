"""How each Python version lays out a call, and the making of a function, on its stack."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Callable

from k2sm.code import expression as ex
from k2sm.code.bytecode import values
from k2sm.code.bytecode.decoding import Instruction
from k2sm.code.bytecode.frame import NULL, Definition, Frame, Inner, entry
from k2sm.code.bytecode.unmarshal import Code
from k2sm.code.errors import Malformed
from k2sm.code.expression import Expr

if TYPE_CHECKING:
    from k2sm.code.bytecode.machine import Machine

_DEFAULTS, _KEYWORD_DEFAULTS, _ANNOTATIONS, _CLOSURE = 1, 2, 4, 8


def _call(machine: Machine, frame: Frame, one: Instruction) -> None:
    if machine.version < (3, 6):
        args, kwargs = _arguments_before_3_6(frame, one)
    elif one.name == "CALL_FUNCTION_EX":
        keywords = frame.pop() if one.argument & 1 or machine.version >= (3, 14) else NULL
        args, kwargs = values.spread(frame.pop()), {} if keywords is NULL else values.entries_of(keywords)
    else:
        names = _strings(frame.pop()) if one.name.endswith("_KW") else frame.keywords
        kwargs = dict(zip(names, frame.take(len(names))))
        args, frame.keywords = frame.take(one.argument - len(names)), ()
    # From 3.11 two slots come first: the function, and either nothing or its first argument.
    leading = [node for node in frame.take(2 if machine.version >= (3, 11) else 1) if node is not NULL]
    if not leading:
        raise Malformed
    frame.push(machine.call(frame, leading[0], leading[1:] + args, kwargs))


def _arguments_before_3_6(frame: Frame, one: Instruction) -> tuple[list[Expr], dict[str, Expr]]:
    more_kwargs = values.entries_of(frame.pop()) if one.name.endswith("_KW") else {}
    more_args = values.spread(frame.pop()) if "_VAR" in one.name else []
    keywords, positional = divmod(one.argument, 256)
    kwargs = _pairs(frame, keywords)
    return frame.take(positional) + more_args, {**kwargs, **more_kwargs}


def _pairs(frame: Frame, count: int) -> dict[str, Expr]:
    pairs = frame.take(2 * count)
    return dict(zip(map(values.key_of, pairs[::2]), pairs[1::2]))


def _strings(names: Expr) -> tuple[str, ...]:
    return tuple(map(values.key_of, names.parts))


def _name_keywords(machine: Machine, frame: Frame, one: Instruction) -> None:
    frame.keywords = _strings(values.literal(entry(frame.code.constants, one.argument)))


def _make_function(machine: Machine, frame: Frame, one: Instruction) -> None:
    if (3, 4) <= machine.version < (3, 11):
        frame.pop()  # its qualified name
    code = frame.pop()
    if not isinstance(code, ex.Constant) or not isinstance(code.value, Code):
        raise Malformed
    function = Definition(code.value, defined_in=frame.start)
    if machine.version < (3, 6):
        frame.take((1 if one.name == "MAKE_CLOSURE" else 0) + (one.argument >> 16))  # cells and annotations
        function = replace(function, keyword_defaults=_pairs(frame, one.argument >> 8 & 0xFF))
        function = replace(function, defaults=tuple(frame.take(one.argument & 0xFF)))
        values.share(function.default_values().values())
    elif machine.version < (3, 13):
        for part in (_CLOSURE, _ANNOTATIONS, _KEYWORD_DEFAULTS, _DEFAULTS):
            if one.argument & part:
                function = _with_part(function, part, frame.pop())
    frame.push(Inner(function))


def _set_function_attribute(machine: Machine, frame: Frame, one: Instruction) -> None:
    value, function = frame.take(2)
    if not isinstance(function, Inner):
        raise Malformed
    frame.push(Inner(_with_part(function.definition, one.argument, value)))


def _with_part(function: Definition, part: int, value: Expr) -> Definition:
    """Cells are left out: a call looks free variables up by name, in the frame that defined the function."""
    if part == _DEFAULTS:
        return replace(function, defaults=value.parts)
    if part == _KEYWORD_DEFAULTS:
        return replace(function, keyword_defaults=values.entries_of(value))
    return function


CALLS: dict[str, Callable[[Machine, Frame, Instruction], None]] = {
    **dict.fromkeys(["CALL", "CALL_KW", "CALL_METHOD", "CALL_FUNCTION", "CALL_FUNCTION_EX"], _call),
    **dict.fromkeys(["CALL_FUNCTION_KW", "CALL_FUNCTION_VAR", "CALL_FUNCTION_VAR_KW"], _call),
    "KW_NAMES": _name_keywords,
    "MAKE_FUNCTION": _make_function,
    "MAKE_CLOSURE": _make_function,
    "SET_FUNCTION_ATTRIBUTE": _set_function_attribute,
}
