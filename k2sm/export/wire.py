"""Just enough of protobuf's wire format to move weights between a file and memory without a parser's copies."""

from __future__ import annotations

from typing import Any, Iterator, List, NamedTuple, Union

from k2sm.arrays import LazyArray

Pieces = List[Union[bytes, LazyArray]]

_VARINT, _FIXED64, _LENGTH_DELIMITED, _FIXED32 = 0, 1, 2, 5

# Field numbers on the way from a SavedModel down to the bytes of a constant.
META_GRAPHS, GRAPH_DEF, NODE, ATTR, MAP_KEY, MAP_VALUE, TENSOR, TENSOR_CONTENT = 2, 2, 1, 5, 1, 2, 8, 4


class WireError(ValueError):
    """The bytes are no protobuf message."""


def size_of(pieces: Pieces) -> int:
    return sum(len(piece) if isinstance(piece, bytes) else piece.nbytes for piece in pieces)


def field(number: int, pieces: Pieces) -> Pieces:
    """Wrap pieces as a string or message field."""
    return [_varint(number << 3 | _LENGTH_DELIMITED) + _varint(size_of(pieces)), *pieces]


def field_bytes(number: int, content: bytes) -> bytes:
    return _varint(number << 3 | _LENGTH_DELIMITED) + _varint(len(content)) + content


def _varint(value: int) -> bytes:
    encoded = bytearray()
    while value > 0x7F:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*encoded, value])


class Span(NamedTuple):
    """One field: its tag starts at `head`, and its value lies from `start` to `end`."""

    number: int
    is_delimited: bool
    head: int
    start: int
    end: int


def fields(buffer: Any, position: int, end: int) -> Iterator[Span]:
    """List a message's fields. Raises WireError where they do not add up."""
    while position < end:
        head = position
        tag, position = _read_varint(buffer, position, end)
        kind = tag & 7
        if kind == _LENGTH_DELIMITED:
            length, position = _read_varint(buffer, position, end)
        elif kind == _VARINT:
            length = _read_varint(buffer, position, end)[1] - position
        elif kind in (_FIXED64, _FIXED32):
            length = 8 if kind == _FIXED64 else 4
        else:
            raise WireError("unknown wire type")
        if position + length > end:
            raise WireError("a field runs past the end")
        yield Span(tag >> 3, kind == _LENGTH_DELIMITED, head, position, position + length)
        position += length


def _read_varint(buffer: Any, position: int, end: int) -> tuple[int, int]:
    value = 0
    for count, index in enumerate(range(position, min(end, position + 10))):
        value |= (buffer[index] & 0x7F) << 7 * count
        if buffer[index] < 0x80:
            return value, index + 1
    raise WireError("a number runs past the end")
