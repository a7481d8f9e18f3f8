"""The Kerases that have written files."""

from __future__ import annotations

from dataclasses import dataclass

KERAS1 = "keras 1"
STANDALONE = "keras 2"
TF_KERAS = "tf.keras"
KERAS3 = "keras 3"


@dataclass(frozen=True)
class Writer:
    """The Keras that saved a file.

    `version` is empty where the file does not say. tf.keras records 2.2.4 from TensorFlow 1.13
    to 2.1, 2.3.0 in TensorFlow 2.2, and 2.4.0 in TensorFlow 2.3 and 2.4.
    """

    family: str
    version: tuple[int, ...]
    backend: str
    names_backend: bool = True  # a `.keras` file of Keras 3 does not, and could be from any

    def __str__(self) -> str:
        backend = f" on {self.backend}" if self.names_backend else ""
        if not self.version:
            return f"{self.family}{backend}"
        suffix = "-tf" if self.family == TF_KERAS and self.version < (2, 4) else ""
        return f"{self.family.split()[0]} {'.'.join(map(str, self.version))}{suffix}{backend}"

    @property
    def is_standalone(self) -> bool:
        """Whether it is Keras 1, or the `keras` package from 2.0 to 2.3."""
        return self.family in (KERAS1, STANDALONE)
