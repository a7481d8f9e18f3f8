"""Marshalled bytes to instructions, for each Python version that could have written them."""

from __future__ import annotations

import contextlib
import functools
import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Iterator, NamedTuple

from k2sm.code.bytecode.unmarshal import LAYOUTS, Code, Marshalled, readings
from k2sm.code.errors import Malformed

_SLASH, _BACKSLASH = b"/\\"
_FIRST_WITH_ARGUMENT = 90

# These share their numbers with other versions' opcodes, and never appear without a companion.
_HANDLER_SETUP = {"SETUP_FINALLY", "SETUP_WITH", "SETUP_ASYNC_WITH"}
_COMPANIONS = {
    "CALL_FINALLY": _HANDLER_SETUP,
    "POP_FINALLY": _HANDLER_SETUP,
    "WITH_CLEANUP_FINISH": _HANDLER_SETUP,
    "LOAD_METHOD": {"CALL_METHOD", "PRECALL"},
}


class Instruction(NamedTuple):
    name: str
    argument: int
    target: int | None  # the index of the instruction that it may jump to


@dataclass(frozen=True)
class Program:
    """A saved function, read as one Python version."""

    version: tuple[int, int]
    main: Code
    instructions: dict[Code, list[Instruction]]
    may_be_altered: bool  # saved on Windows, with a byte that may have been a backslash

    def global_names(self) -> set[str]:
        return {
            name
            for code, body in self.instructions.items()
            for index in {
                one.argument // 2 if self.version >= (3, 11) else one.argument
                for one in body
                if one.name == "LOAD_GLOBAL"
            }
            for name in code.names[index : index + 1]
        }


@functools.lru_cache(maxsize=None)
def opcodes() -> dict[Any, Any]:
    """Each Python version's table, as tools/list_opcodes.py wrote it."""
    tables = json.loads(Path(__file__).with_name("opcodes.json").read_bytes())
    return {tuple(map(int, version.split("."))): table for version, table in tables.items()}


@functools.lru_cache(maxsize=256)
def programs(data: bytes) -> list[Program]:
    found = []
    for marshalled in readings(data):
        for version in opcodes():
            if max(layout for layout in LAYOUTS if layout <= version) == marshalled.layout:
                with contextlib.suppress(Malformed):
                    found.append(_program(marshalled, version, b"\\" in data))
    return found


def _program(marshalled: Marshalled, version: tuple[int, int], has_backslash: bool) -> Program:
    if sum(len(code.bytecode) for code in marshalled.codes) > 100_000:
        raise Malformed  # more than the file holds, so many functions share one body
    instructions = {code: _decode(code, version) for code in marshalled.codes}
    main = marshalled.codes[-1]
    has_doubt = marshalled.has_doubtful_number or any(
        one.argument == _SLASH for body in instructions.values() for one in body
    )
    is_from_windows = not has_backslash and re.match(r"[A-Za-z]:/", main.file) is not None
    return Program(version, main, instructions, is_from_windows and has_doubt)


def _decode(code: Code, version: tuple[int, int]) -> list[Instruction]:
    raw = list(_split(code.bytecode, version))
    if not raw or not _has_habits_of(version, code, {(name, argument) for _, _, name, argument in raw}):
        raise Malformed
    index_at = {start: index for index, (start, *_) in enumerate(raw)}
    instructions = []
    for _, end, name, argument in raw:
        offset = _jump_offset(name, argument, end, version)
        if offset is not None and offset not in index_at:
            raise Malformed
        general = name.replace("JUMP_FORWARD_IF", "JUMP_IF").replace("JUMP_BACKWARD_IF", "JUMP_IF")
        if offset is not None and "_IF_" not in general and general != "FOR_ITER":
            general = "JUMP"
        instructions.append(Instruction(general, argument, None if offset is None else index_at[offset]))
    return instructions


def _split(bytecode: bytes, version: tuple[int, int]) -> Iterator[tuple[int, int, str, int]]:
    """Yield each instruction's start, end, name and argument."""
    names, cache_words = opcodes()[version]["names"], opcodes()[version]["cache_words"]
    start = position = argument = 0
    while position < len(bytecode):
        number = bytecode[position]
        if number == _SLASH and str(number) not in names:
            number = _BACKSLASH  # tf.keras on Windows replaces that byte, wherever it stands
        width = 1 if version >= (3, 6) else 2 if number >= _FIRST_WITH_ARGUMENT else 0
        name = names.get(str(number), "")
        cache = position + 1 + width
        end = cache + 2 * cache_words.get(name, 0)
        if not name or end > len(bytecode) or any(bytecode[cache:end]) or argument >> 24:
            raise Malformed
        argument = argument << 8 * width | int.from_bytes(bytecode[position + 1 : cache], "little")
        position = end
        if name != "EXTENDED_ARG":
            yield start, end, name, argument
            start, argument = end, 0


def _jump_offset(name: str, argument: int, end: int, version: tuple[int, int]) -> int | None:
    if "JUMP" not in name and name not in ("FOR_ITER", "CONTINUE_LOOP"):
        return None
    distance = argument * (2 if version >= (3, 10) else 1)
    if "BACKWARD" in name:
        return end - distance
    return end + distance if version >= (3, 11) or name in ("JUMP_FORWARD", "FOR_ITER") else distance


def _has_habits_of(version: tuple[int, int], code: Code, used: set[tuple[str, int]]) -> bool:
    """Tell apart versions that have the same opcodes and mean different things by them."""
    names = {name for name, _ in used}
    if any(name in names and not names & companions for name, companions in _COMPANIONS.items()):
        return False
    if version >= (3, 11):
        return "RESUME" in names  # which begins every function
    if version == (3, 4):
        # Its BUILD_MAP makes an empty dict, whatever the argument.
        return "STORE_MAP" in names or not any(name == "BUILD_MAP" and count for name, count in used)
    if version >= (3, 8):
        # 3.10 counts jumps in words, not bytes. Its line table covers all the code; older ones stop
        # at the start of the last line, which is past the end only after dead code in a `def`.
        covers_all = sum(code.line_table[::2]) == len(code.bytecode)
        return covers_all if version == (3, 10) else not covers_all or code.line_table[0] == 0
    return True
