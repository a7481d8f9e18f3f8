"""onnxruntime on the CPU. Only what it refuses becomes a RuntimeRefusal."""

from __future__ import annotations

import contextlib
from typing import Any, Callable, Iterator, Mapping, Sequence

import numpy as np
import onnxruntime

from k2sm.export.translated.refusals import RuntimeRefusal

_FATAL_ONLY = 4


@contextlib.contextmanager
def _asking() -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:  # its errors have no other common base
        raise RuntimeRefusal(str(error)) from error


class OnnxSession:
    def __init__(self, content: bytes) -> None:
        options = onnxruntime.SessionOptions()
        options.log_severity_level = _FATAL_ONLY
        options.add_session_config_entry("session.load_model_format", "ONNX")  # the format that was looked through
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        with _asking():
            self._session = onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])

    def run(self, fetches: Sequence[str], feeds: Mapping[str, np.ndarray]) -> list[np.ndarray]:
        """Text is bytes to TensorFlow, and str to onnxruntime."""
        with _asking():
            given = {name: _each(bytes.decode, array) for name, array in feeds.items()}
            return [_each(str.encode, np.asarray(result)) for result in self._session.run(list(fetches), given)]


def _each(convert: Callable[[Any], Any], array: np.ndarray) -> np.ndarray:
    return np.asarray(np.frompyfunc(convert, 1, 1)(array), object) if array.dtype == object else array
