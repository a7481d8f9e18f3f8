"""LiteRT's interpreter, set up as its users get it. Only what it refuses becomes a RuntimeRefusal."""

from __future__ import annotations

import contextlib
from typing import Iterator, Mapping, Sequence

import numpy as np
from ai_edge_litert.interpreter import Interpreter

from k2sm.export.translated.refusals import RuntimeRefusal


@contextlib.contextmanager
def _asking() -> Iterator[None]:
    try:
        yield
    except (RuntimeError, ValueError) as error:
        raise RuntimeRefusal(str(error)) from error


class TfliteSession:
    """With `has_state`, each run starts afresh: a fused LSTM would go on from the state that the last one left."""

    def __init__(self, content: bytes, signature: str, has_state: bool = False) -> None:
        self._content, self._signature, self._has_state = content, signature, has_state
        self._load()

    def _load(self) -> None:
        with _asking():
            self._runner = Interpreter(model_content=self._content).get_signature_runner(self._signature)

    def run(self, fetches: Sequence[str], feeds: Mapping[str, np.ndarray]) -> list[np.ndarray]:
        if self._has_state:
            self._load()
        try:
            with _asking():
                results = self._runner(**{key: np.ascontiguousarray(array) for key, array in feeds.items()})
        except RuntimeRefusal:
            self._load()  # an interpreter that has failed refuses the next batch too
            raise
        return [_as_tensorflow_gives(np.asarray(results[key])) for key in fetches]


def _as_tensorflow_gives(array: np.ndarray) -> np.ndarray:
    return array.astype(object) if array.dtype.kind == "S" else array
