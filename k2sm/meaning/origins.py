"""Decide once, before any rule, whose each layer and each activation is."""

from __future__ import annotations

from typing import Any

from k2sm.errors import K2smError
from k2sm.meaning import catalogue
from k2sm.meaning.era import Era
from k2sm.meaning.gate import UserCode, UserFunction, function_name
from k2sm.meaning.providers import advice_for
from k2sm.source.description import ACTIVATION_KEYS, Layer, Model, Origin, is_keras_module
from k2sm.writers import KERAS3

_BASE_KEYS = {"name", "trainable", "dtype"}


def decide_origins(model: Model, era: Era, user: UserCode) -> None:
    """Set each layer's origin and kind. In Keras's own layers, a UserFunction replaces each name of the user's."""
    for layer in model.walk():
        layer.origin = _origin(layer, era, user)
        is_keras_class = layer.origin in (Origin.KERAS, Origin.CODE) and not layer.is_operation
        layer.kind = catalogue.PUBLIC_NAMES.get(layer.class_name, layer.class_name) if is_keras_class else ""
        if layer.origin is Origin.KERAS and layer.kind not in catalogue.LAYERS:
            layer.kind, layer.stand_in = "", _application_name(layer)
        for key in _function_keys(layer) if layer.origin is Origin.KERAS else ():
            name = function_name(layer.config.get(key))
            if name in catalogue.ACTIVATION_LAYERS and user.find(name) is None:
                layer.inner[key] = _layer_of_defaults(layer.config.take(key), layer, era)
            elif name is not None:
                is_keras_own = _is_keras_function(name, key, layer, era, user)
                layer.config[key] = name if is_keras_own else UserFunction(name)


def _layer_of_defaults(class_name: str, owner: Layer, era: Era) -> Layer:
    """Standalone Keras saves a layer that is given as an activation by its class alone."""
    cause = (
        f"Layer '{owner.name}' had a {class_name} layer as its activation, and the file lacks that layer's arguments. "
        "If they were not the defaults, pass --custom-objects a file that gives them: "
        f"`def {class_name}(x): return keras.layers.{class_name}(ARGUMENTS)(x)`."
    )
    era.assumptions.doubt("constructor-arguments", "defaults", cause)
    owner.departures.append("layer_as_activation")
    return Layer(f"{owner.name}_activation", class_name, {})


def _origin(layer: Layer, era: Era, user: UserCode) -> Origin:
    name = layer.class_name
    if layer.model:
        return Origin.MODEL
    if layer.is_operation:
        return Origin.CODE
    if name == "InputLayer":
        return Origin.KERAS
    keras_own = Origin.CODE if name in catalogue.CODE_LAYERS else Origin.KERAS
    if layer.module is not None and name in catalogue.LAYERS:
        return keras_own if is_keras_module(layer.module) else Origin.USER
    is_defined = user.layer(layer.registered_name, name) is not None
    telling_key = catalogue.TELLING_KEYS.get(name)
    if name in catalogue.LAYERS and era in catalogue.LAYERS[name] and (not telling_key or telling_key in layer.config):
        return Origin.USER if is_defined and _user_wins(name, era) else keras_own
    if not is_defined and era in catalogue.APPLICATIONS and _application_name(layer):
        if not is_keras_module(layer.module or ""):
            text = f"Unless --custom-objects defines it, {_application_name(layer)} is that of keras.applications."
            era.assumptions.assume("application-layers", "keras", text)
        return Origin.KERAS
    return Origin.USER


def _application_name(layer: Layer) -> str | None:
    name = layer.class_name.rpartition(">")[2]
    return name if set(layer.config) - _BASE_KEYS == catalogue.APPLICATION_LAYERS.get(name) else None


def _user_wins(name: str, era: Era) -> bool:
    text = f"Both Keras and --custom-objects define {name}; yours is used, as Keras's loader would."
    return era.assumptions.assume("namesakes", "user", text) == "user"


def _function_keys(layer: Layer) -> tuple[str, ...]:
    return ("standardize", "split") if layer.kind == "TextVectorization" else ACTIVATION_KEYS


def _is_keras_function(name: str, key: str, layer: Layer, era: Era, user: UserCode) -> bool:
    saved: Any = layer.config[key]
    if key not in ACTIVATION_KEYS:
        return saved in catalogue.TEXT_STEPS
    package = str(saved.get("module") or "").partition(".")[0] if isinstance(saved, dict) else ""
    if package not in ("", "builtins"):  # which early releases record for any function
        return package in ("keras", "tf_keras", "tensorflow") and name in catalogue.ACTIVATIONS
    if era.writer.family == KERAS3 and era.version >= (3, 16) and layer.module and isinstance(saved, str):
        return name in catalogue.ACTIVATIONS  # it saves any other function with its module
    is_defined = user.function(name) is not None
    if name in catalogue.USUAL_ACTIVATIONS and era in catalogue.USUAL_ACTIVATIONS[name]:
        if is_defined or name in user.imported:
            return False
        text = f"Unless --custom-objects defines it, the activation {name} is taken to be the usual one."
        era.assumptions.assume("activation", "usual", text)
        return True
    had_it = name in catalogue.ACTIVATIONS and era in catalogue.ACTIVATIONS[name]
    return had_it and not (is_defined and _user_wins(name, era))


def users_function(name: str, user: UserCode) -> Any:
    """The function behind a UserFunction. An imported one counts where it is a namesake of one of Keras's."""
    return user.function(name) or (user.imported.get(name) if name in catalogue.ACTIVATIONS else None)


def missing_names(model: Model, user: UserCode) -> list[str]:
    """The user's layers and functions that --custom-objects does not supply. Those of a package are refused."""
    missing, classes = set(), []
    for layer in model.walk():
        if layer.origin is Origin.USER and user.layer(layer.registered_name, layer.class_name) is None:
            _require_suppliable(layer, user)
            missing.add(layer.class_name)
            classes.append((layer.class_name.rpartition(">")[2], layer.module))
        functions = [value for value in layer.config.values() if isinstance(value, UserFunction)]
        missing.update(one.name for one in functions if users_function(one.name, user) is None)
    names, advice = sorted({name.rpartition(">")[2] for name in missing}), advice_for(classes)
    if advice:
        raise K2smError(
            f"The model uses code that is not in the file: {', '.join(names)}.",
            f"Pass the Python file or module that defines these names with --custom-objects. {advice}",
        )
    return names


def _require_suppliable(layer: Layer, user: UserCode) -> None:
    if user.find(layer.class_name) is not None:
        raise K2smError(
            f"Layer '{layer.name}' is a {layer.class_name}, and the custom object of that name is not a layer.",
            "Define the layer's class in --custom-objects.",
        )
    if layer.class_name in catalogue.FOREIGN_LAYERS:
        raise K2smError(
            f"Layer '{layer.name}' is a {layer.class_name}, which loads code or another file.",
            "If you trust what it loads, `pip install tensorflow-hub`, and pass --custom-objects tensorflow_hub "
            "with --trust-code."
            if layer.class_name == "KerasLayer"
            else "Rebuild that part from Keras layers, or cut it off with --output-layer.",
        )
