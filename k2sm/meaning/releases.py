"""Sets of Keras releases, as the catalogue and the rules name them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Tuple

from k2sm.meaning.era import Era
from k2sm.writers import KERAS1, KERAS3, STANDALONE, TF_KERAS

Version = Tuple[int, ...]
_LATEST = (99,)


@dataclass(frozen=True)
class Releases:
    """`era in releases` asks whether they hold its writer. A span ends before its last version."""

    spans: tuple[tuple[str, Version, Version], ...] = ()
    backend: str | None = None
    tensorflow: int | None = None  # matches a writer whose TensorFlow is unknown too

    def __or__(self, other: Releases) -> Releases:
        assert (self.backend, self.tensorflow) == (other.backend, other.tensorflow)
        return Releases(self.spans + other.spans, self.backend, self.tensorflow)

    def __contains__(self, era: Era) -> bool:
        return (
            any(family == era.writer.family and since <= era.version < before for family, since, before in self.spans)
            and self.backend in (None, era.writer.backend)
            and (self.tensorflow is None or era.tensorflow in (None, self.tensorflow))
        )


def standalone(since: Version = (), before: Version = _LATEST, backend: str | None = None) -> Releases:
    """Keras 1, and the `keras` package from 2.0 to 2.3."""
    return Releases(((KERAS1, since, before), (STANDALONE, since, before)), backend)


def tf_keras(since: Version = (), before: Version = _LATEST, tensorflow: int | None = None) -> Releases:
    """By the version that it records: 2.2.4 up to TensorFlow 2.1, 2.3 in 2.2, and 2.4 in 2.3 and 2.4."""
    return Releases(((TF_KERAS, since, before),), tensorflow=tensorflow)


def keras3(since: Version = (), before: Version = _LATEST, backend: str | None = None) -> Releases:
    return Releases(((KERAS3, since, before),), backend)


def from_tf_keras(*since: int) -> Releases:
    """tf.keras from this version on, and all of Keras 3."""
    return tf_keras(since) | keras3()


KERAS_1 = standalone(before=(2,))
THEANO = standalone(backend="theano")
EVERY = standalone() | from_tf_keras()
