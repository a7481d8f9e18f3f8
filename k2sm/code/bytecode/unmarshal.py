"""A bounded reader of marshalled code objects. It builds plain data, and nothing that can run."""

from __future__ import annotations

import contextlib
import itertools
import struct
from dataclasses import dataclass
from typing import Any

from k2sm.code.errors import Malformed, Untranslatable

MAX_BYTES = 100_000
MAX_OBJECTS = 40_000  # counting a shared object each time that it is referred to
MAX_NESTING = 40
MAX_INTEGER_BITS = 256

# A code object's fields changed in these versions, so each stands for a layout.
LAYOUTS = ((2, 7), (3, 4), (3, 8), (3, 11))
_HEADERS = {
    (2, 7): "positional locals stack flags",
    (3, 4): "positional keyword_only locals stack flags",
    (3, 8): "positional positional_only keyword_only locals stack flags",
    (3, 11): "positional positional_only keyword_only stack flags",
}
_SINGLETONS = {"N": None, "F": False, "T": True, ".": Ellipsis}
_IS_REFERRED_TO = 0x80
_IS_FREE = 0x80


@dataclass(frozen=True, eq=False)
class Code:
    name: str
    positional: int
    keyword_only: int
    flags: int
    bytecode: bytes
    constants: tuple[Any, ...]
    names: tuple[str, ...]
    variables: tuple[str, ...]  # as LOAD_FAST counts them
    cells: tuple[str, ...]  # as LOAD_DEREF counts them
    free: tuple[str, ...]
    line_table: bytes
    file: str


@dataclass(frozen=True)
class Marshalled:
    layout: tuple[int, int]
    codes: tuple[Code, ...]  # the function itself comes last, after those inside it
    has_doubtful_number: bool  # see `_Reader.number`


def readings(data: bytes) -> list[Marshalled]:
    """Read `data` in every layout that fits it to the last byte."""
    if len(data) > MAX_BYTES:
        raise Untranslatable(f"Its bytecode is longer than the limit of {MAX_BYTES:,} bytes.")
    found = []
    for layout in LAYOUTS:
        reader = _Reader(data, layout)
        with contextlib.suppress(Malformed, UnicodeDecodeError):
            if isinstance(reader.value(0), Code) and reader.position == len(data):
                found.append(Marshalled(layout, tuple(reader.codes), reader.has_doubtful_number))
    return found


class _Reader:
    def __init__(self, data: bytes, layout: tuple[int, int]) -> None:
        self.data = data
        self.layout = layout
        self.position = 0
        self.objects = 0
        self.shared: list[tuple[Any, int] | None] = []  # each with its count of objects
        self.codes: list[Code] = []
        self.has_backslash = b"\\" in data
        self.has_doubtful_number = False

    def take(self, count: int) -> bytes:
        if not 0 <= count <= len(self.data) - self.position:
            raise Malformed
        self.position += count
        return self.data[self.position - count : self.position]

    def integer(self, size: int = 4) -> int:
        return int.from_bytes(self.take(size), "little", signed=size > 2)

    def value(self, depth: int) -> Any:
        before = self.objects
        self.objects += 1
        if depth > MAX_NESTING or self.objects > MAX_OBJECTS:
            raise Malformed
        tag = self.integer(1)
        is_shared = tag == ord("t") if self.layout == (2, 7) else tag & _IS_REFERRED_TO
        if not is_shared:
            return self.payload(chr(tag), depth + 1)
        slot = len(self.shared)
        self.shared.append(None)
        value = self.payload(chr(tag & ~_IS_REFERRED_TO), depth + 1)
        self.shared[slot] = (value, self.objects - before)
        return value

    def payload(self, kind: str, depth: int) -> Any:
        if kind in _SINGLETONS:
            return _SINGLETONS[kind]
        if kind in "iIg":
            return self.number({"i": "<i", "I": "<q", "g": "<d"}[kind])
        if kind == "l":
            return self.long_integer()
        if kind == "y":
            return complex(self.number("<d"), self.number("<d"))
        if kind == "s" or (kind == "t" and self.layout == (2, 7)):
            return self.take(self.integer())
        if kind in "utaAzZ":
            return self.take(self.integer(1 if kind in "zZ" else 4)).decode("utf-8", "surrogatepass")
        if kind in "()>":
            count = self.integer(1 if kind == ")" else 4)
            return tuple(self.value(depth) for _ in range(count))
        if kind == ":":
            return slice(self.value(depth), self.value(depth), self.value(depth))
        if kind in "rR":
            return self.reference()
        if kind == "c":
            return self.code(depth)
        raise Malformed

    def number(self, form: str) -> Any:
        """Read a number, undoing what tf.keras does on Windows: it turns each backslash byte into a slash.

        A float that becomes a short decimal when the bytes are turned back was that decimal.
        Any other number that could have changed by more than rounding is noted as doubtful.
        """
        raw = self.take(struct.calcsize(form))
        choices = [b"/\\" if byte == ord("/") and not self.has_backslash else [byte] for byte in raw]
        candidates = [struct.unpack(form, bytes(one))[0] for one in itertools.product(*choices)]
        self.objects += len(candidates) - 1
        short = [one for one in candidates if float(f"{one:.6g}") == one]
        if form == "<d" and len(short) == 1:
            return short[0]
        saved = candidates[0]
        self.has_doubtful_number |= any(abs(number - saved) > 1e-7 * abs(saved) for number in candidates)
        return saved

    def long_integer(self) -> int:
        count = self.integer()
        if 15 * abs(count) > MAX_INTEGER_BITS:
            raise Malformed
        size = sum(self.integer(2) << 15 * place for place in range(abs(count)))
        return -size if count < 0 else size

    def reference(self) -> Any:
        index = self.integer()
        entry = self.shared[index] if 0 <= index < len(self.shared) else None
        if entry is None:
            raise Malformed
        self.objects += entry[1]
        return entry[0]

    def typed(self, depth: int, kind: Any) -> Any:
        value = self.value(depth)
        if not isinstance(value, kind):
            raise Malformed
        return value

    def text(self, value: Any) -> Any:
        """Python 2 writes its text as bytes."""
        if isinstance(value, tuple):
            return tuple(map(self.text, value))
        return value.decode("latin-1") if self.layout == (2, 7) and isinstance(value, bytes) else value

    def names(self, depth: int) -> tuple[str, ...]:
        names = self.text(self.typed(depth, tuple))
        if not all(isinstance(name, str) and len(name) < 256 for name in names):
            raise Malformed
        return names

    def code(self, depth: int) -> Code:
        header = {field: self.integer() for field in _HEADERS[self.layout].split()}
        bytecode = self.typed(depth, bytes)
        constants = self.text(self.typed(depth, tuple))
        names, variables = self.names(depth), self.names(depth)
        if self.layout < (3, 11):
            free = self.names(depth)
            cells = self.names(depth) + free
        else:
            cells = variables
            free = tuple(name for name, kind in zip(variables, self.typed(depth, bytes)) if kind & _IS_FREE)
        file, name = (self.text(self.typed(depth, (str, bytes))) for _ in range(2))
        if self.layout >= (3, 11):
            self.typed(depth, str)  # the qualified name
        self.integer()  # the first line
        line_table = self.typed(depth, bytes)
        if self.layout >= (3, 11):
            self.typed(depth, bytes)  # the exception table

        positional, keyword_only = header["positional"], header.get("keyword_only", 0)
        starred = bin(header["flags"] & 0b1100).count("1")
        if min(header.values()) < 0 or positional + keyword_only + starred > len(variables):
            raise Malformed
        if not isinstance(file, str) or not isinstance(name, str):
            raise Malformed
        tables = (constants, names, variables, cells, free, line_table)
        self.codes.append(Code(name, positional, keyword_only, header["flags"], bytecode, *tables, file))
        return self.codes[-1]
