# mypy: allow-untyped-defs
# ruff: noqa: RUF005
"""Messages on an unbuffered pipe: JSON, followed by the bytes of the arrays that it holds."""

import json
import struct

import numpy as np

GREETING = b"Keras reference\n"  # whatever comes before it is noise from the interpreter's start
_LENGTH = struct.Struct("<Q")
_ARRAY = "__array__"


def write(stream, data):
    view = memoryview(data)
    while len(view):
        view = view[stream.write(view) :]


def send(stream, message):
    buffers = []

    def describe(array):
        if array.dtype.kind in "OSU":
            items = [one if isinstance(one, bytes) else one.encode("utf-8") for one in array.ravel().tolist()]
            return {_ARRAY: [one.decode("latin-1") for one in items], "dtype": "O", "shape": array.shape}
        buffers.append(np.ascontiguousarray(array).reshape(-1).view(np.uint8))
        return {_ARRAY: len(buffers) - 1, "dtype": array.dtype.str, "shape": array.shape}

    text = json.dumps(message, default=describe).encode("ascii")
    write(stream, _LENGTH.pack(len(buffers) + 1))
    for part in [text] + buffers:
        write(stream, _LENGTH.pack(len(part)))
        write(stream, part)


def receive(stream):
    """Return the next message, or raise EOFError."""
    parts = [_read(stream, _read_length(stream)) for _ in range(_read_length(stream))]

    def restore(entry):
        if _ARRAY not in entry or "shape" not in entry:
            return entry
        if entry["dtype"] == "O":
            return np.array([one.encode("latin-1") for one in entry[_ARRAY]], object).reshape(entry["shape"])
        return parts[entry[_ARRAY] + 1].view(str(entry["dtype"])).reshape(entry["shape"])

    return json.loads(parts[0].tobytes().decode("ascii"), object_hook=restore)


def _read_length(stream):
    return _LENGTH.unpack(_read(stream, _LENGTH.size).tobytes())[0]


def _read(stream, count):
    data, filled = np.empty(count, np.uint8), 0
    while filled < count:
        got = stream.readinto(data[filled:])
        if not got:
            raise EOFError
        filled += got
    return data
