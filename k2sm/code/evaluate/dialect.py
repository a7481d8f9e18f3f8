"""What is known about the libraries that a piece of saved code was written against."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from k2sm.code import Untranslatable
from k2sm.stack import Kit
from k2sm.writers import KERAS1, KERAS3, STANDALONE, TF_KERAS, Writer


@dataclass(frozen=True)
class Dialect:
    kit: Kit
    writer: Writer
    pythons: tuple[tuple[int, int], ...] = ()

    @property
    def is_python2(self) -> bool:
        return self.pythons == ((2, 7),)

    @property
    def is_theano(self) -> bool:
        return self.writer.backend == "theano"

    @property
    def floatx(self) -> str:
        return self.kit.keras.backend.floatx()

    @property
    def tensorflow(self) -> int | None:
        """The writer's major version of TensorFlow, or None where the file cannot say."""
        family, version = self.writer.family, self.writer.version
        if family == KERAS3 or (self.pythons and min(self.pythons) >= (3, 8)):
            return 2  # TensorFlow 1 stops at Python 3.7
        if family == KERAS1 or self.is_theano:
            return 1
        if family == TF_KERAS and version >= (2, 3):
            return 2
        first_on_both = (2, 2, 4) if family == TF_KERAS else (2, 3)
        return 1 if version and version < first_on_both else None

    def standalone_before(self, *version: int) -> bool | None:
        """Whether the writer is a standalone Keras older than `version`, or None where the file cannot say."""
        if self.writer.family != STANDALONE:
            return self.writer.family == KERAS1
        return self.writer.version < version if self.writer.version else None


class Undecidable(Untranslatable):
    """A call that running the code would not settle either, since that would use the installed release."""

    def __init__(self, what: str) -> None:
        super().__init__(f"The meaning of {what} changed between releases, and the file does not say which it used.")


def renamed(kwargs: dict[str, Any], **new_names: str) -> dict[str, Any]:
    return {new_names.get(key, key): value for key, value in kwargs.items()}
