"""The names that a model asks of the user's code."""

from __future__ import annotations

import contextlib
from typing import Any, Iterable, Iterator

from k2sm.code import Untranslatable, read_lambda, replacement_names
from k2sm.meaning import catalogue
from k2sm.meaning.gate import entries_in, function_name, texts_in
from k2sm.source.description import ACTIVATION_KEYS, Model, is_keras_module


def names_asked_for(model: Model) -> tuple[set[str], set[str]]:
    """Return those that only the user can supply, and those that count if they are a function or a class.

    The latter also hold `module:Class` for each class that is not Keras's, with whatever module the file records.
    """
    needed: set[str] = set()
    possible: set[str] = set()
    for layer in model.walk():
        functions = [function_name(layer.config.get(key)) for key in (*ACTIVATION_KEYS, "standardize", "split")]
        needed.update(name for name in (layer.class_name, layer.registered_name, *functions) if name)
        if layer.is_operation or layer.class_name in catalogue.CODE_LAYERS:
            possible.update(replacement_names(layer))
        elif not layer.model:
            possible.update(texts_in(layer.saved))
            entry = {"module": layer.module, "class_name": layer.class_name, "config": layer.saved}
            possible.update(_foreign_classes(entry))
        if layer.class_name == "Lambda":
            with contextlib.suppress(Untranslatable):  # it is refused, or replaced, when it is built
                needed.update(read_lambda(layer.config).missing_names)
    needed, possible = ({name.rpartition(">")[2] for name in names} for names in (needed, possible))
    keras_own = {*catalogue.LAYERS, *catalogue.ACTIVATIONS, *catalogue.TEXT_STEPS, "Model", "Functional", "Sequential"}
    return needed - keras_own, possible | (needed & keras_own)


def _foreign_classes(config: Any) -> Iterator[str]:
    for entry in entries_in(config):
        name, module = entry["class_name"].rpartition(">")[2], str(entry.get("module") or "")
        telling_key = catalogue.TELLING_KEYS.get(name)
        looks_like_keras = name in catalogue.LAYERS and (not telling_key or telling_key in str(entry["config"]))
        if not (is_keras_module(module) if module else looks_like_keras):
            yield f"{module}:{name}"


def classes_among(wanted: Iterable[str], possible: Iterable[str], loosely: dict[str, set[str]]) -> dict[str, set[str]]:
    """The names to look for in a package's submodules, each with the modules that the file records for it.

    `loosely` pairs the names and modules of a config that was given as bare strings.
    """
    classes: dict[str, set[str]] = {}
    for module, _, name in (text.partition(":") for text in possible if ":" in text):
        classes.setdefault(name, set()).add(module)
    return {**{name: set() for name in wanted}, **loosely, **classes}
