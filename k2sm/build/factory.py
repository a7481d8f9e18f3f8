"""Make a Keras layer from its description, without letting Keras interpret anything that names code."""

from __future__ import annotations

import site
import sys
from dataclasses import dataclass, field
from typing import Any, Callable

from k2sm import stack
from k2sm.build.layout import in_saved_layout
from k2sm.build.stand_ins import registry
from k2sm.build.stand_ins.backports import backport
from k2sm.build.stand_ins.base import StandIn, layer_class
from k2sm.code import evaluate as code
from k2sm.code.evaluate.activations import FALLBACKS
from k2sm.errors import K2smError
from k2sm.meaning import vocabulary
from k2sm.meaning.era import Era
from k2sm.meaning.rules.common import TRAINING_SUFFIXES
from k2sm.meaning.rules.preprocessing import vocabulary_in_file
from k2sm.names import graph_name
from k2sm.source.description import Layer
from k2sm.stack import Kit
from k2sm.writers import Writer

_DATA_CLASSES = ("__numpy__", "__tensor__", "__bytes__")
_HARMLESS_MODULES = ("builtins", "keras.initializers", "keras.regularizers", "keras.constraints")
_ELEMENTWISE = ("linear", "relu", "sigmoid", "tanh", "hard_sigmoid", "elu", "selu", "swish", "silu", "gelu")
_BYTECODE_CLASSES = ("Lambda", "__lambda__")


@dataclass
class LayerFactory:
    kit: Kit
    era: Era
    custom_objects: dict[str, Any]
    trust_code: bool
    notes: list[str] = field(default_factory=list)
    _stand_ins: dict[str, Any] = field(default_factory=dict)

    @property
    def writer(self) -> Writer:
        return self.era.writer

    def make(self, layer: Layer, make_model: Callable[[Layer], Any]) -> Any:
        """Return what the tracer calls. `make_model` builds a model that a wrapper holds."""
        if layer.model:
            return make_model(layer)
        may_be_custom = layer.has_saved_class or vocabulary.is_custom(layer)
        custom_class = vocabulary.custom_object(layer.class_name, self.custom_objects) if may_be_custom else None
        if custom_class is None and code.is_code_layer(layer):
            imported = {name: value for name, value in self.custom_objects.items() if _is_imported(name, value)}
            user = {name: value for name, value in self.custom_objects.items() if name not in imported}
            return code.build_code_layer(layer, self.kit, self.era, user, self.trust_code, self.notes, imported)
        inner = {
            key: [self.make(one, make_model) for one in held] if isinstance(held, list) else self.make(held, make_model)
            for key, held in layer.inner.items()
        }
        if custom_class is not None and not self._is_keras_own(custom_class):
            return self._custom(layer, custom_class, inner)
        config = {key: self._argument(layer, key, value) for key, value in layer.config.items()}
        if layer.class_name != "Embedding":
            config.update(self.kit.cast_options(True))
        built = self._builtin_class(layer)(**{**config, **inner, "name": graph_name(layer.name)})
        if layer.class_name.endswith("TimeDistributed") and isinstance(inner["layer"], StandIn):
            stack.fold_steps(built)
        return built

    def _is_keras_own(self, cls: Any) -> bool:
        """The user's file holds whatever it imported, such as Dense."""
        return getattr(self.kit.keras.layers, getattr(cls, "__name__", ""), None) is cls

    def _builtin_class(self, layer: Layer) -> Any:
        name = layer.class_name
        body = backport(layer, self.writer) if self.kit.predates_tensorflow_2 else None
        if body:
            return layer_class(body)(self.kit)
        if name in registry.LAYERS:
            if name not in self._stand_ins:
                self._stand_ins[name] = registry.LAYERS[name](self.kit)
            return self._stand_ins[name]
        cls = getattr(self.kit.keras.layers, name, None) if vocabulary.is_builtin_layer(name) else None
        if cls is None:
            remedy = stack.remedy_for_unknown(self.writer) or "Define it in --custom-objects."
            raise K2smError(f"Layer '{layer.name}' is a {name}, which {self.kit.name} does not have.", remedy)
        return cls

    def _argument(self, layer: Layer, key: str, value: Any) -> Any:
        if key in ("standardize", "split") and layer.class_name == "TextVectorization":
            return self._text_step(layer, value)
        if key in vocabulary.ACTIVATION_KEYS and value is not None:
            activation = self._activation(layer, value)
            if layer.channel_axis is None or vocabulary.function_name(value) in _ELEMENTWISE:
                return activation
            return in_saved_layout(activation, layer.channel_axis)
        for entry in _objects_in(value):
            if entry["class_name"] not in _DATA_CLASSES:
                raise _names_code(layer, entry)
        if isinstance(value, dict) and value.get("class_name") in _DATA_CLASSES:
            return value["config"]["value"]
        return value

    def _text_step(self, layer: Layer, saved: Any) -> Any:
        if saved is None or saved in vocabulary.TEXT_STEPS:
            return saved
        function = vocabulary.custom_object(vocabulary.function_name(saved) or "", self.custom_objects)
        if function is None:
            raise _names_code(layer, saved if isinstance(saved, dict) else {"class_name": saved})
        return function

    def _activation(self, layer: Layer, saved: Any) -> Any:
        name = vocabulary.function_name(saved)
        if name is None:  # a layer, such as LeakyReLU, given as an activation
            described = Layer(f"{layer.name}_activation", saved["class_name"], dict(saved["config"]))
            described.saved_class = described.class_name
            described.config = {
                key: value
                for key, value in described.config.items()
                if key != "dtype" and (vocabulary.is_custom(described) or not key.endswith(TRAINING_SUFFIXES))
            }
            return self.make(described, lambda nested: None)
        own = getattr(self.kit.keras.activations, name, None)
        users = vocabulary.custom_object(name, self.custom_objects)
        # People defined the later activations themselves, and not always as Keras then did.
        choices = (users, own, FALLBACKS[name]) if name in FALLBACKS else (own, users)
        function = registry.ACTIVATIONS.get(name) or next(filter(None, choices), None)
        if function is None:
            raise K2smError(
                f"Layer '{layer.name}' has the activation {name}, which {self.kit.name} does not have.",
                "Define a function of that name in --custom-objects.",
            )
        return function

    def _custom(self, layer: Layer, cls: Any, inner: dict[str, Any]) -> Any:
        if not hasattr(cls, "from_config"):  # the file picked some other name that the user's module holds
            raise K2smError(
                f"Layer '{layer.name}' is a {layer.class_name}, and the custom object of that name is not a layer.",
                "Define the layer's class in --custom-objects.",
            )
        # The user's from_config may hand any part of this to Keras's own deserialiser.
        for entry in _objects_in(layer.config):
            name, module = str(entry["class_name"]), entry.get("module")
            if name in _BYTECODE_CLASSES and not self.trust_code:
                raise _names_code(layer, entry)
            if isinstance(entry.get("config"), dict) and isinstance(entry["config"].get("vocabulary"), str):
                raise vocabulary_in_file(layer, entry["config"]["vocabulary"])
            if vocabulary.custom_object(name, self.custom_objects) is not None:
                entry.pop("module", None)
            elif module in ("keras", "keras.layers", "keras.src.models.functional"):
                if not vocabulary.is_builtin_layer(name) and name not in ("Sequential", "Functional", "DTypePolicy"):
                    raise _names_code(layer, entry)
            elif module not in (None, *_HARMLESS_MODULES) or name == "TFSMLayer":
                raise _names_code(layer, entry)
        config = dict(layer.config)
        if "name" in config:
            config["name"] = graph_name(layer.name)
        return cls(**config, **inner) if inner else cls.from_config(config)


def _is_imported(name: str, found: Any) -> bool:
    if getattr(found, "__name__", None) != name:
        return False  # a value, or a function that the user named on purpose
    module = sys.modules.get(str(getattr(found, "__module__", "builtins")))
    file = getattr(module, "__file__", None) or sys.prefix  # a built-in module has none
    return module is not None and file.startswith((sys.prefix, sys.base_prefix, site.getusersitepackages()))


def _objects_in(value: Any) -> list[dict[str, Any]]:
    if isinstance(value, dict):
        inside = _objects_in(list(value.values()))
        return [value, *inside] if "class_name" in value else inside
    return [entry for item in value for entry in _objects_in(item)] if isinstance(value, (list, tuple)) else []


def _names_code(layer: Layer, entry: dict[str, Any]) -> K2smError:
    name = ".".join(str(entry[key]) for key in ("module", "class_name") if entry.get(key))
    return K2smError(
        f"The config of layer '{layer.name}' asks Keras to load {name}, which could run code.",
        "Make that object in the layer's own code, and pass the layer with --custom-objects.",
    )
