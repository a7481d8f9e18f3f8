"""Run a SavedModel through TensorFlow's C API: the loader of TensorFlow Serving and of every binding but Python's.

It is stricter than the Python loaders. The library is the one inside the installed `tensorflow` package.
"""

import contextlib
import ctypes
import functools
import itertools
import os
from ctypes import POINTER, c_char_p, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path

import numpy as np
import tensorflow as tf


class CLoaderError(Exception):
    """The C API refused to load or run the export."""


class _Output(ctypes.Structure):
    _fields_ = (("operation", c_void_p), ("index", c_int))


# Each function's result type, then its argument types, as tensorflow/c/c_api.h declares them.
_PROTOTYPES = {
    "NewStatus": (c_void_p,),
    "DeleteStatus": (None, c_void_p),
    "GetCode": (c_int, c_void_p),
    "Message": (c_char_p, c_void_p),
    "NewGraph": (c_void_p,),
    "DeleteGraph": (None, c_void_p),
    "GraphOperationByName": (c_void_p, c_void_p, c_char_p),
    "NewSessionOptions": (c_void_p,),
    "SetConfig": (None, c_void_p, c_char_p, c_size_t, c_void_p),
    "DeleteSessionOptions": (None, c_void_p),
    "LoadSessionFromSavedModel": (c_void_p, c_void_p, c_void_p, c_char_p, POINTER(c_char_p), c_int, *[c_void_p] * 3),
    "SessionRun": (None, *[c_void_p] * 4, c_int, c_void_p, c_void_p, c_int, c_void_p, c_int, c_void_p, c_void_p),
    "DeleteSession": (None, c_void_p, c_void_p),
    "AllocateTensor": (c_void_p, c_int, POINTER(c_int64), c_int, c_size_t),
    "DeleteTensor": (None, c_void_p),
    "TensorType": (c_int, c_void_p),
    "NumDims": (c_int, c_void_p),
    "Dim": (c_int64, c_void_p, c_int),
    "TensorData": (c_void_p, c_void_p),
    "TensorByteSize": (c_size_t, c_void_p),
    # TensorFlow 2 only
    "StringInit": (None, c_void_p),
    "StringCopy": (None, c_void_p, c_char_p, c_size_t),
    "StringGetDataPointer": (c_void_p, c_void_p),
    "StringGetSize": (c_size_t, c_void_p),
    "StringDealloc": (None, c_void_p),
    # TensorFlow 1 only
    "StringEncodedSize": (c_size_t, c_size_t),
    "StringEncode": (c_size_t, c_char_p, c_size_t, c_void_p, c_size_t, c_void_p),
    "StringDecode": (c_size_t, c_void_p, c_size_t, POINTER(c_void_p), POINTER(c_size_t), c_void_p),
}
_IS_TENSORFLOW_1 = tf.version.VERSION.startswith("1.")
_TSTRING_BYTES = 24  # sizeof(TF_TString)


def run(export_folder, feeds_by_tensor_name, fetch_tensor_names, tags=("serve",)):
    """Load the export, run it once, and return the fetched arrays. Feeds must have the placeholders' dtypes."""
    with loaded(export_folder, tags) as run_loaded:
        return run_loaded(feeds_by_tensor_name, fetch_tensor_names)


@contextlib.contextmanager
def loaded(export_folder, tags=("serve",), config=b""):
    """Yield run(feeds_by_tensor_name, fetch_tensor_names). `config` is a serialised ConfigProto."""
    with contextlib.ExitStack() as cleanup:
        graph, options = _call("NewGraph"), _call("NewSessionOptions")
        cleanup.callback(_call, "DeleteGraph", graph)
        cleanup.callback(_call, "DeleteSessionOptions", options)
        _checked("SetConfig", options, config, len(config))
        tag_array = _array(c_char_p, [tag.encode() for tag in tags])
        session = _checked(
            "LoadSessionFromSavedModel", options, None, os.fsencode(export_folder), tag_array, len(tags), graph, None
        )
        cleanup.callback(_checked, "DeleteSession", session)
        yield functools.partial(_run_session, session, graph)


def _run_session(session, graph, feeds, fetches):
    with contextlib.ExitStack() as cleanup:
        inputs, outputs = _outputs(graph, feeds), _outputs(graph, fetches)
        fed = _array(c_void_p, [_to_tensor(np.asarray(value), cleanup) for value in feeds.values()])
        fetched = (c_void_p * len(outputs))()
        _checked("SessionRun", session, None, inputs, fed, len(inputs), outputs, fetched, len(outputs), None, 0, None)
        for tensor in fetched:
            cleanup.callback(_call, "DeleteTensor", tensor)
        return [_to_array(tensor) for tensor in fetched]


@functools.lru_cache(maxsize=None)
def _library():
    # Before TensorFlow 2.12, and on Windows, the C API is part of the Python extension.
    folder = Path(tf.sysconfig.get_lib())
    patterns = ("libtensorflow_cc.*", "python/_pywrap_tensorflow_internal.so", "python/_pywrap_tensorflow_internal.pyd")
    return ctypes.CDLL(str(next(path for pattern in patterns for path in sorted(folder.glob(pattern)))))


def _call(name, *arguments):
    function = getattr(_library(), f"TF_{name}")
    function.restype, *function.argtypes = _PROTOTYPES[name]
    return function(*arguments)


def _checked(name, *arguments):
    """Call a function whose last argument is a status."""
    status = _call("NewStatus")
    try:
        result = _call(name, *arguments, status)
        if _call("GetCode", status):
            raise CLoaderError(_call("Message", status).decode(errors="replace"))
        return result
    finally:
        _call("DeleteStatus", status)


def _array(kind, values):
    return (kind * len(values))(*values)


def _outputs(graph, tensor_names):
    outputs = []
    for tensor_name in tensor_names:
        node, _, index = tensor_name.partition(":")
        operation = _call("GraphOperationByName", graph, node.encode())
        if not operation:
            raise CLoaderError(f"The graph has no node named {node}.")
        outputs.append(_Output(operation, int(index or 0)))
    return _array(_Output, outputs)


def _to_tensor(array, cleanup):
    def allocate(dtype, size):
        tensor = _call("AllocateTensor", dtype.as_datatype_enum, _array(c_int64, array.shape), array.ndim, size)
        cleanup.callback(_call, "DeleteTensor", tensor)
        return tensor

    def holding(dtype, content):
        tensor = allocate(dtype, len(content))
        ctypes.memmove(_call("TensorData", tensor), content, len(content))
        return tensor

    if array.dtype.kind not in "OSU":
        return holding(tf.as_dtype(array.dtype), array.tobytes())
    strings = [tf.compat.as_bytes(string) for string in array.flat]
    if _IS_TENSORFLOW_1:
        return holding(tf.string, _packed(strings))
    tensor = allocate(tf.string, _TSTRING_BYTES * len(strings))
    for index, string in enumerate(strings):
        slot = _call("TensorData", tensor) + _TSTRING_BYTES * index
        _call("StringInit", slot)
        _call("StringCopy", slot, string, len(string))
        cleanup.callback(_call, "StringDealloc", slot)
    return tensor


def _packed(strings):
    """TensorFlow 1's layout: a table of 64-bit offsets, then each string behind its length."""
    buffers = [ctypes.create_string_buffer(_call("StringEncodedSize", len(string))) for string in strings]
    for string, buffer in zip(strings, buffers):
        _checked("StringEncode", string, len(string), buffer, len(buffer))
    offsets = list(itertools.accumulate([0, *map(len, buffers)]))[:-1]
    return np.array(offsets, np.uint64).tobytes() + b"".join(buffer.raw for buffer in buffers)


def _to_array(tensor):
    shape = [_call("Dim", tensor, axis) for axis in range(_call("NumDims", tensor))]
    dtype = tf.as_dtype(_call("TensorType", tensor))
    data, size = _call("TensorData", tensor), _call("TensorByteSize", tensor)
    if dtype != tf.string:
        return np.frombuffer(ctypes.string_at(data, size), dtype.as_numpy_dtype).reshape(shape)
    return np.array(list(_strings_at(data, size, int(np.prod(shape)))), object).reshape(shape)


def _strings_at(data, size, count):
    for index in range(count):
        if _IS_TENSORFLOW_1:
            offset = 8 * count + ctypes.c_uint64.from_address(data + 8 * index).value
            start, length = c_void_p(), c_size_t()
            _checked("StringDecode", data + offset, size - offset, start, length)
            yield ctypes.string_at(start, length.value)
        else:
            slot = data + _TSTRING_BYTES * index
            yield ctypes.string_at(_call("StringGetDataPointer", slot), _call("StringGetSize", slot))
