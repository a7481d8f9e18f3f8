"""Work out which Keras wrote a file."""

from __future__ import annotations

import re
from typing import Any, Iterable

from k2sm.errors import K2smError
from k2sm.source.description import leaves
from k2sm.writers import KERAS1, KERAS3, STANDALONE, TF_KERAS, Writer

_KERAS1_KEYS = {"output_dim", "nb_filter", "input_dtype"}


class Unrecorded(Writer):
    """A writer that records no version. `version` is the release that its file is read as."""

    def __str__(self) -> str:
        return self.family


def identify(
    version: str | None, backend: str | None, config: Any, weight_names: Iterable[str]
) -> tuple[Writer, list[tuple[str, str, str]]]:
    """Return the writer, and what had to be guessed about it: each question's name, the answer and the reason."""
    guesses = []
    numbers = tuple(int(number) for number in re.findall(r"\d+", version or "")[:3])
    family = _family(version, numbers) if version and numbers else _family_by_config(config)
    if not numbers:
        reason = f"The file records no Keras version; its config is that of {family}."
        guesses.append(("keras-version", "as-config", reason))
    if not backend and family == KERAS1:
        # TensorFlow names a variable after its tensor; Theano does not.
        names = list(weight_names)
        backend = "theano" if names and not any(name.endswith(":0") for name in names) else "tensorflow"
        evidence = "the weight names are those of" if names else "with no weights to go by, it is taken to be"
        guesses.append(("backend", backend, f"Keras 1 records no backend; {evidence} {backend}."))
    if family == STANDALONE and backend not in (None, "", "tensorflow", "theano"):
        guesses.append(("backend", "tensorflow", f"The backend {backend} is taken to compute as TensorFlow does."))
    return Writer(family, numbers, backend or "tensorflow", bool(backend) or family != KERAS3), guesses


def _family(version: str, numbers: tuple[int, ...]) -> str:
    if numbers[0] not in (1, 2, 3):
        raise K2smError(f"The file was written by Keras {version}.", "k2sm reads files of Keras 1, 2 and 3.")
    if numbers[0] == 2:
        return TF_KERAS if version.endswith("tf") or numbers >= (2, 4) else STANDALONE
    return KERAS1 if numbers[0] == 1 else KERAS3


def _family_by_config(config: Any) -> str:
    keys = _keys(config)
    if "batch_shape" in keys or "__keras_tensor__" in leaves(config):
        return KERAS3
    if "ragged" in keys:
        return TF_KERAS
    is_keras1 = keys & _KERAS1_KEYS and not any(key.endswith("_initializer") for key in keys)
    return KERAS1 if is_keras1 else STANDALONE


def _keys(value: Any) -> set[str]:
    if isinstance(value, dict):
        return set(value).union(*map(_keys, value.values()))
    return set().union(*map(_keys, value)) if isinstance(value, (list, tuple)) else set()
