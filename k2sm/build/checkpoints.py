"""Open a TensorFlow checkpoint with TensorFlow's own reader, which checks each array's CRC."""

from __future__ import annotations

import contextlib
import functools
from pathlib import Path
from typing import Any, Iterator

import numpy as np
import tensorflow as tf
from google.protobuf.message import DecodeError

from k2sm.arrays import LazyArray
from k2sm.errors import K2smError
from k2sm.source import limits, sniff
from k2sm.source.checkpoint_weights import SavedObject, model_in
from k2sm.source.stored import Stored
from k2sm.stack.making import OBJECT_GRAPH_KEY, parse_object_graph, reader_of


def open_checkpoint(prefix: Path) -> Stored:
    with _naming_damage():
        reader = reader_of(prefix)
        shapes, dtypes = reader.get_variable_to_shape_map(), reader.get_variable_to_dtype_map()
        if OBJECT_GRAPH_KEY not in shapes:
            raise K2smError(
                "This checkpoint lists variables by name, as tf.train.Saver writes them, and holds no Keras model.",
                "Restore it in Python, and call model.save_weights('weights.h5').",
            )

        def array(attribute: Any) -> LazyArray:
            key = attribute.checkpoint_key
            dtype = np.dtype((tf.float32 if dtypes[key] == tf.bfloat16 else dtypes[key]).as_numpy_dtype)
            return LazyArray(
                attribute.full_name, tuple(shapes[key]), dtype, functools.partial(_read, reader, key, dtype)
            )

        nodes, is_recent = parse_object_graph(reader.get_tensor(OBJECT_GRAPH_KEY))
        objects = [SavedObject() for _ in nodes]
        for node, saved in zip(nodes, objects):
            saved.children = {child.local_name: objects[child.node_id] for child in node.children}
            saved.array = next((array(one) for one in node.attributes if one.name == "VARIABLE_VALUE"), None)
        root = objects[0]
    declared = sum(one.array.nbytes for one in objects if one.array)
    limits.require_plausible_size(declared, sum(file.stat().st_size for file in sniff.files_of(prefix)))
    return Stored(prefix, objects=model_in(root), is_recent=is_recent)


def _read(reader: Any, key: str, dtype: np.dtype) -> np.ndarray:
    with _naming_damage():
        return np.asarray(reader.get_tensor(key), dtype)


@contextlib.contextmanager
def _naming_damage() -> Iterator[None]:
    try:
        yield
    except (tf.errors.OpError, DecodeError, LookupError, RuntimeError) as error:
        detail = " ".join(str(error).split())[:300]
        raise K2smError(
            f"This checkpoint is incomplete or damaged ({detail}).", "Copy its .index and all its .data files again."
        ) from error
