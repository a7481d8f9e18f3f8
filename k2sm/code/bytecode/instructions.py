"""What the instructions that neither jump nor call do to a frame."""

from __future__ import annotations

from typing import Callable

from k2sm.code import expression as ex
from k2sm.code.bytecode import values
from k2sm.code.bytecode.decoding import Instruction
from k2sm.code.bytecode.frame import NULL, UNASSIGNED, YIELDED, Frame, entry
from k2sm.code.errors import NotAllowed, Untranslatable

_WITHOUT_EFFECT = """
    NOP RESUME PRECALL NOT_TAKEN MAKE_CELL COPY_FREE_VARS SETUP_LOOP POP_BLOCK GEN_START PRINT_NEWLINE
    CONVERT_VALUE TO_BOOL
"""
# In the order in which BINARY_OP numbers them.
_BINARY = {
    "ADD": "+",
    "AND": "&",
    "FLOOR_DIVIDE": "//",
    "LSHIFT": "<<",
    "MATRIX_MULTIPLY": "@",
    "MULTIPLY": "*",
    "MODULO": "%",
    "OR": "|",
    "POWER": "**",
    "RSHIFT": ">>",
    "SUBTRACT": "-",
    "TRUE_DIVIDE": "/",
    "XOR": "^",
}
_BINARY_OP = (*_BINARY.values(), *(f"{symbol}=" for symbol in _BINARY.values()), ex.INDEX)
_BINARY_BY_NAME = {
    "BINARY_SUBSCR": ex.INDEX,
    **{f"BINARY_{name}": symbol for name, symbol in {**_BINARY, "DIVIDE": ex.CLASSIC_DIVIDE}.items()},
    **{f"INPLACE_{name}": f"{symbol}=" for name, symbol in {**_BINARY, "DIVIDE": ex.CLASSIC_DIVIDE}.items()},
}
_UNARY = {
    "UNARY_NEGATIVE": ex.NEGATIVE,
    "UNARY_POSITIVE": ex.POSITIVE,
    "UNARY_NOT": "not",
    "UNARY_INVERT": "~",
}
_COMPARISONS = ("<", "<=", "==", "!=", ">", ">=", "in", "not in", "is", "is not")
_ROTATIONS = {"ROT_TWO": 2, "ROT_THREE": 3, "ROT_FOUR": 4}
_INTRINSICS = {5: "UNARY_POSITIVE", 6: "LIST_TO_TUPLE"}
_CONSTRUCTS = {
    "a try or with statement": "PUSH_EXC_INFO SETUP_EXCEPT SETUP_FINALLY SETUP_WITH",
    "break": "BREAK_LOOP",
    "an assignment to an attribute": "STORE_ATTR",
    "an assignment to a global": "STORE_GLOBAL",
    "a set": "BUILD_SET",
    "a dict comprehension": "MAP_ADD",
    "a class statement": "LOAD_BUILD_CLASS BUILD_CLASS",
}
# Python 3.14 asks whether `tuple`, `any` or `all` is the built-in, to take a short cut that means the same.
_COMMON_CONSTANT = ex.Opaque("an exception class")
_COMMON_VALUES = {7: None, 8: "", 9: True, 10: False, 11: -1}  # from 3.15

Handler = Callable[[Frame, Instruction, "tuple[int, int]"], None]
_HANDLERS: dict[str, Handler] = {}


def execute(frame: Frame, one: Instruction, version: tuple[int, int]) -> None:
    if one.name == "CALL_INTRINSIC_1":
        one = one._replace(name=_INTRINSICS.get(one.argument, one.name))
    if one.name in _HANDLERS:
        _HANDLERS[one.name](frame, one, version)
    elif one.name not in _WITHOUT_EFFECT.split():
        raise unsupported(one.name)


def unsupported(name: str) -> Untranslatable:
    constructs = [construct for construct, names in _CONSTRUCTS.items() if name in names.split()]
    return Untranslatable(f"It uses {constructs[0] if constructs else f'the instruction {name}'}.")


def _handles(*names: str) -> Callable[[Handler], Handler]:
    def register(handler: Handler) -> Handler:
        _HANDLERS.update(dict.fromkeys(names, handler))
        return handler

    return register


@_handles("POP_TOP", "POP_ITER", "PRINT_ITEM", "END_FOR")
def _drop(frame: Frame, one: Instruction, version: tuple[int, int]) -> None:
    count = (
        iterator_slots(version) if one.name == "POP_ITER" else 2 if one.name == "END_FOR" and version == (3, 12) else 1
    )
    for node in frame.take(count):
        if isinstance(node, ex.Call) and isinstance(node.function, ex.Supplied):
            raise NotAllowed(node.function.name)  # called for its effect alone


def iterator_slots(version: tuple[int, int]) -> int:
    """From Python 3.15 a loop keeps its position on the stack, above what it goes through."""
    return 2 if version >= (3, 15) else 1


@_handles("GET_ITER")
def _start_iterating(frame: Frame, one: Instruction, version: tuple[int, int]) -> None:
    frame.push(*[NULL] * (iterator_slots(version) - 1))


@_handles("PUSH_NULL", "RETURN_GENERATOR")
def _push_nothing(frame: Frame, one: Instruction, version: tuple[int, int]) -> None:
    frame.push(NULL)


@_handles("ROT_N", *_ROTATIONS)
def _rotate(frame: Frame, one: Instruction, version: tuple[int, int]) -> None:
    moved = frame.take(_ROTATIONS.get(one.name, one.argument))
    frame.push(*moved[-1:], *moved[:-1])


@_handles("DUP_TOP", "DUP_TOP_TWO", "DUP_TOPX")
def _duplicate(frame: Frame, one: Instruction, version: tuple[int, int]) -> None:
    frame.push(*frame.take({"DUP_TOP": 1, "DUP_TOP_TWO": 2}.get(one.name, one.argument)) * 2)


@_handles("COPY")
def _copy(frame: Frame, one: Instruction, version: tuple[int, int]) -> None:
    frame.push(frame.stack[frame.position(one.argument)])


@_handles("SWAP")
def _swap(frame: Frame, one: Instruction, version: tuple[int, int]) -> None:
    other = frame.position(one.argument)
    frame.stack[other], frame.stack[-1] = frame.stack[-1], frame.stack[other]


@_handles("LOAD_CONST", "LOAD_SMALL_INT")
def _load_constant(frame: Frame, one: Instruction, version: tuple[int, int]) -> None:
    is_listed = one.name == "LOAD_CONST"
    frame.push(values.literal(entry(frame.code.constants, one.argument) if is_listed else one.argument))


@_handles("LOAD_COMMON_CONSTANT", "LOAD_ASSERTION_ERROR")
def _load_common_constant(frame: Frame, one: Instruction, version: tuple[int, int]) -> None:
    is_value = one.name == "LOAD_COMMON_CONSTANT" and one.argument in _COMMON_VALUES
    frame.push(ex.Constant(_COMMON_VALUES[one.argument]) if is_value else _COMMON_CONSTANT)


@_handles("LOAD_FAST", "LOAD_FAST_CHECK", "LOAD_FAST_BORROW", "LOAD_FAST_AND_CLEAR", "LOAD_DEREF", "LOAD_CLOSURE")
def _load(frame: Frame, one: Instruction, version: tuple[int, int]) -> None:
    name = entry(frame.code.variables if "FAST" in one.name else frame.code.cells, one.argument)
    frame.push(frame.variables.get(name, UNASSIGNED))
    if one.name == "LOAD_FAST_AND_CLEAR":
        frame.variables[name] = UNASSIGNED


@_handles("STORE_FAST", "STORE_DEREF", "DELETE_FAST")
def _store(frame: Frame, one: Instruction, version: tuple[int, int]) -> None:
    name = entry(frame.code.variables if "FAST" in one.name else frame.code.cells, one.argument)
    if one.name == "STORE_DEREF" and name in frame.code.free:
        raise Untranslatable("It assigns to a nonlocal variable.")
    frame.variables[name] = UNASSIGNED if one.name == "DELETE_FAST" else frame.pop()


@_handles(
    "LOAD_FAST_LOAD_FAST",
    "LOAD_FAST_BORROW_LOAD_FAST_BORROW",
    "STORE_FAST_LOAD_FAST",
    "STORE_FAST_STORE_FAST",
)
def _two_in_one(frame: Frame, one: Instruction, version: tuple[int, int]) -> None:
    for name, argument in zip(one.name.replace("_BORROW", "").split("_")[::2], divmod(one.argument, 16)):
        execute(frame, Instruction(f"{name}_FAST", argument, None), version)


@_handles("LOAD_GLOBAL")
def _load_global(frame: Frame, one: Instruction, version: tuple[int, int]) -> None:
    index, nulls = divmod(one.argument, 2) if version >= (3, 11) else (one.argument, 0)
    frame.push(*[NULL] * nulls, values.global_name(entry(frame.code.names, index)))


@_handles("LOAD_ATTR", "LOAD_METHOD")
def _load_attribute(frame: Frame, one: Instruction, version: tuple[int, int]) -> None:
    index, nulls = one.argument, 1 if one.name == "LOAD_METHOD" and version == (3, 11) else 0
    if version >= (3, 12):
        index, nulls = divmod(one.argument, 2)
    frame.push(values.attribute(frame.pop(), entry(frame.code.names, index)), *[NULL] * nulls)


@_handles("IMPORT_NAME")
def _import(frame: Frame, one: Instruction, version: tuple[int, int]) -> None:
    level, wanted = frame.take(2)
    path = entry(frame.code.names, one.argument >> 2 if version >= (3, 15) else one.argument)  # less its laziness
    if not ex.is_constant(level, 0, -1):
        raise Untranslatable("It has a relative import.")
    module = values.imported(path)
    frame.push(values.imported(path.split(".")[0]) if isinstance(wanted, ex.Constant) else module)


@_handles("IMPORT_FROM")
def _import_from(frame: Frame, one: Instruction, version: tuple[int, int]) -> None:
    frame.push(values.attribute(frame.stack[frame.position(1)], entry(frame.code.names, one.argument)))


@_handles(*_UNARY)
def _unary(frame: Frame, one: Instruction, version: tuple[int, int]) -> None:
    frame.push(ex.Operator(_UNARY[one.name], frame.pop()))


@_handles("BINARY_OP", *_BINARY_BY_NAME)
def _binary(frame: Frame, one: Instruction, version: tuple[int, int]) -> None:
    symbol = _BINARY_BY_NAME.get(one.name) or entry(_BINARY_OP, one.argument)
    left, right = frame.take(2)
    if symbol == ex.INDEX:
        frame.push(values.index(left, right))
        return
    if frame.may_change(left):
        symbol = ex.without_assignment(symbol)
    result = ex.Operator(symbol, left, right)
    result.is_unshared = symbol in ("+", "*")  # which make new lists
    frame.push(result)


@_handles("COMPARE_OP", "IS_OP", "CONTAINS_OP")
def _compare(frame: Frame, one: Instruction, version: tuple[int, int]) -> None:
    if one.name == "COMPARE_OP":
        index = one.argument >> (5 if version >= (3, 13) else 4 if version == (3, 12) else 0)
    else:
        index = _COMPARISONS.index("is" if one.name == "IS_OP" else "in") + one.argument
    left, right = frame.take(2)
    is_short_cut = right is _COMMON_CONSTANT
    frame.push(ex.Constant(False) if is_short_cut else values.comparison(entry(_COMPARISONS, index), left, right))


@_handles("BUILD_SLICE")
def _build_slice(frame: Frame, one: Instruction, version: tuple[int, int]) -> None:
    frame.push(values.builtin_call("slice", *[*frame.take(one.argument), ex.Constant(None)][:3]))


@_handles("BINARY_SLICE", "SLICE+0", "SLICE+1", "SLICE+2", "SLICE+3")
def _slice(frame: Frame, one: Instruction, version: tuple[int, int]) -> None:
    given = 3 if one.name == "BINARY_SLICE" else int(one.name[-1])
    stop, start = [frame.pop() if given & bit else ex.Constant(None) for bit in (2, 1)]
    frame.push(values.sliced(frame.pop(), start, stop))


@_handles("STORE_SUBSCR")
def _set_item(frame: Frame, one: Instruction, version: tuple[int, int]) -> None:
    value, items, key = frame.take(3)
    values.share([value])
    frame.change_list(items, ex.Operator(ex.SET_ITEM, items, key, value))


@_handles("BUILD_TUPLE", "BUILD_LIST", "BUILD_TUPLE_UNPACK", "BUILD_LIST_UNPACK", "BUILD_TUPLE_UNPACK_WITH_CALL")
def _build_sequence(frame: Frame, one: Instruction, version: tuple[int, int]) -> None:
    items = frame.take(one.argument)
    if "UNPACK" in one.name:
        items = [item for part in items for item in values.spread(part)]
    frame.push(values.sequence(ex.ListOf if "LIST" in one.name else ex.TupleOf, items))


@_handles("LIST_TO_TUPLE")
def _list_to_tuple(frame: Frame, one: Instruction, version: tuple[int, int]) -> None:
    frame.push(values.sequence(ex.TupleOf, values.spread(frame.pop())))


@_handles("LIST_APPEND", "LIST_EXTEND")
def _grow_list(frame: Frame, one: Instruction, version: tuple[int, int]) -> None:
    added, position = frame.pop(), frame.position(one.argument)
    method = "append" if one.name == "LIST_APPEND" else "extend"
    frame.stack[position] = values.changed_list(frame.stack[position], method, [added])


@_handles("YIELD_VALUE")
def _yield(frame: Frame, one: Instruction, version: tuple[int, int]) -> None:
    frame.variables[YIELDED] = values.changed_list(frame.variables.get(YIELDED, UNASSIGNED), "append", [frame.pop()])
    frame.push(ex.Constant(None))


@_handles("UNPACK_SEQUENCE", "UNPACK_EX")
def _unpack(frame: Frame, one: Instruction, version: tuple[int, int]) -> None:
    items = frame.pop()
    after, before = divmod(one.argument, 256)
    if after > 255 or (after and one.name == "UNPACK_SEQUENCE"):
        raise unsupported(one.name)
    parts = [values.index(items, ex.Constant(position)) for position in range(before)]
    if one.name == "UNPACK_EX":
        parts.append(
            values.builtin_call("list", values.sliced(items, ex.Constant(before), ex.Constant(-after or None)))
        )
        parts += [values.index(items, ex.Constant(position)) for position in range(-after, 0)]
    frame.push(*reversed(parts))


@_handles("BUILD_MAP", "BUILD_CONST_KEY_MAP")
def _build_dict(frame: Frame, one: Instruction, version: tuple[int, int]) -> None:
    if one.name == "BUILD_CONST_KEY_MAP":
        keys, held = list(frame.pop().parts), frame.take(one.argument)
    else:
        pairs = frame.take(2 * one.argument if version >= (3, 5) else 0)
        keys, held = pairs[::2], pairs[1::2]
    frame.push(values.mapping(dict(zip(map(values.key_of, keys), held))))


@_handles("STORE_MAP")
def _add_entry(frame: Frame, one: Instruction, version: tuple[int, int]) -> None:
    entries, value, key = frame.take(3)
    frame.push(values.mapping({**values.entries_of(entries), values.key_of(key): value}))


@_handles("DICT_MERGE", "DICT_UPDATE", "BUILD_MAP_UNPACK", "BUILD_MAP_UNPACK_WITH_CALL")
def _merge_dicts(frame: Frame, one: Instruction, version: tuple[int, int]) -> None:
    if one.name.startswith("DICT") and one.argument != 1:
        raise unsupported(one.name)
    parts = frame.take(2 if one.name.startswith("DICT") else one.argument & 0xFF)
    frame.push(values.mapping({key: value for part in parts for key, value in values.entries_of(part).items()}))


@_handles("FORMAT_VALUE", "FORMAT_SIMPLE", "FORMAT_WITH_SPEC", "BUILD_STRING")
def _format(frame: Frame, one: Instruction, version: tuple[int, int]) -> None:
    counts = {"FORMAT_VALUE": 2 if one.argument & 4 else 1, "FORMAT_SIMPLE": 1, "FORMAT_WITH_SPEC": 2}
    frame.take(counts.get(one.name, one.argument))
    frame.push(values.message())
