"""The writer's era, together with what one piece of saved code adds to it and the Keras that builds it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import tensorflow as tf

from k2sm.meaning.era import DATA_FORMATS, Era
from k2sm.stack import Kit
from k2sm.writers import Writer

# The keywords of Keras 1's backend that Keras 2 renamed.
KERAS1_KEYWORDS = {
    "border_mode": "padding",
    "dim": "axis",
    "dim_ordering": "data_format",
    "filter_dilation": "dilation_rate",
    "high": "maxval",
    "low": "minval",
    "nb_classes": "num_classes",
    "std": "stddev",
}


@dataclass(frozen=True)
class Dialect:
    kit: Kit
    era: Era
    pythons: tuple[tuple[int, int], ...] = ()  # those that could have written the bytecode

    @property
    def writer(self) -> Writer:
        return self.era.writer

    @property
    def is_python2(self) -> bool:
        return self.pythons == ((2, 7),)

    @property
    def floatx(self) -> str:
        return self.kit.keras.backend.floatx()

    def era_for(self, what: str) -> Era:
        """The era, for a question on which TensorFlow 1 and 2 disagree.

        TensorFlow 1 stops at Python 3.7, except for NVIDIA's build of 1.15, which ran on 3.8.
        """
        oldest = min(self.pythons, default=(0, 0))
        if oldest == (3, 8) and self.era.tensorflow is None:
            text = f"The meaning of {what} is taken as TensorFlow 2's, since the code is of Python 3.8."
            self.era.assumptions.assume("tensorflow", "2", text)
        elif oldest < (3, 9):
            return self.era
        return replace(self.era, shown_tensorflow=2)

    def tensorflow_for(self, what: str) -> int:
        return self.era_for(what).tensorflow_for(what)

    def with_cast_target(self, argument: Any) -> Any:
        """An argument of a library function, which may name a half-precision dtype."""
        if isinstance(argument, tf.DType):
            return tf.as_dtype(self.era.cast_target(argument.name))
        return self.era.cast_target(argument) if isinstance(argument, str) else argument


def renamed(kwargs: dict[str, Any], **new_names: str) -> dict[str, Any]:
    return {new_names.get(key, key): value for key, value in kwargs.items()}


def keras2_keywords(kwargs: dict[str, Any]) -> dict[str, Any]:
    """The keyword arguments of a backend function, whichever Keras they were written for."""
    kwargs = renamed(kwargs, **KERAS1_KEYWORDS)
    if kwargs.get("data_format") in (*DATA_FORMATS, "default"):
        kwargs["data_format"] = DATA_FORMATS.get(kwargs["data_format"])
    return kwargs
