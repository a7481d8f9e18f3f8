"""The names that a model asks of the user's code."""

from __future__ import annotations

import contextlib

from k2sm.code import Untranslatable, read_lambda, replacement_names
from k2sm.meaning import catalogue
from k2sm.meaning.gate import function_name, texts_in
from k2sm.source.description import ACTIVATION_KEYS, Model


def names_asked_for(model: Model) -> tuple[set[str], set[str]]:
    """Return those that only the user can supply, and those that count if they are a function or a class."""
    needed: set[str] = set()
    possible: set[str] = set()
    for layer in model.walk():
        functions = [function_name(layer.config.get(key)) for key in (*ACTIVATION_KEYS, "standardize", "split")]
        needed.update(name for name in (layer.class_name, layer.registered_name, *functions) if name)
        if layer.is_operation or layer.class_name in catalogue.CODE_LAYERS:
            possible.update(replacement_names(layer))
        elif not layer.model:
            possible.update(texts_in(layer.saved))
        if layer.class_name == "Lambda":
            with contextlib.suppress(Untranslatable):  # it is refused, or replaced, when it is built
                needed.update(read_lambda(layer.config).missing_names)
    needed, possible = ({name.rpartition(">")[2] for name in names} for names in (needed, possible))
    keras_own = {*catalogue.LAYERS, *catalogue.ACTIVATIONS, *catalogue.TEXT_STEPS, "Model", "Functional", "Sequential"}
    return needed - keras_own, possible | (needed & keras_own)
