"""The one gate for names that come from a file: each is Keras's own, or the user's own, or is refused."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass, field
from typing import Any, Iterator, Mapping

from k2sm.errors import K2smError
from k2sm.meaning import catalogue, vocabularies
from k2sm.source.description import ACTIVATION_KEYS
from k2sm.source.topology import is_entry

DATA_CLASSES = ("__numpy__", "__tensor__", "__bytes__")
_HOLDS_LAYERS = ("config", "layers", "layer", "backward_layer", "cell", "cells")
# Keras imports the module that an entry names. These it has imported already, and they hold what models are made of.
_KERAS_MODULE = re.compile(
    r"(tf_)?keras(\.src)?(\.(activations|constraints|dtype_policies|engine|initializers|layers|mixed_precision"
    r"|models|ops|optimizers|losses|metrics|quantizers|regularizers|applications)(\.\w+)*)?"
)


@dataclass(frozen=True)
class UserFunction:
    """Stands in a config of one of Keras's layers for a function that the user supplies."""

    name: str


@dataclass
class UserCode(Mapping[str, Any]):
    """What a file can reach of --custom-objects: what that code defines or registers, and the layers that it imports.

    `imported` holds the rest of its names. They count only as namesakes of functions that are allowed anyway.
    """

    objects: dict[str, Any] = field(default_factory=dict)
    imported: dict[str, Any] = field(default_factory=dict)
    registered: set[str] = field(default_factory=set)
    clashes: dict[str, tuple[str, str]] = field(default_factory=dict)  # each with the two sources that define it
    kept: dict[str, set[int]] = field(default_factory=dict)  # of each file run in part, the top-level statements run
    vocabularies: list[str] = field(default_factory=list)  # the files of --vocabulary
    skips_actions: bool = False  # whether a statement was left out that is more than an import or a definition

    def __getitem__(self, name: str) -> Any:
        if name in self.clashes:
            first, second = self.clashes[name]
            raise K2smError(
                f"The model uses {name}, which {first} and {second} define differently.",
                "Pass only the one that the model was made with to --custom-objects.",
            )
        return self.objects[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.objects)

    def __len__(self) -> int:
        return len(self.objects)

    def find(self, *names: str | None) -> Any:
        """Look names up with or without the package that `register_keras_serializable` puts before them."""
        spellings = [one for name in names if name for one in (name, name.rpartition(">")[2])]
        return next((self[name] for name in spellings if name in self), None)

    def layer(self, *names: str | None) -> Any:
        found = self.find(*names)
        return found if hasattr(found, "from_config") else None

    def function(self, name: str) -> Any:
        found = self.find(name)
        return found if callable(found) else None

    def named_in(self, config: Any) -> dict[str, Any]:
        """The objects that a config asks for, under its own spellings, as Keras's deserialiser looks them up."""
        found = {text: self.function(text) for text in texts_in(config)}
        return {name: value for name, value in found.items() if value is not None}


def function_name(saved: Any) -> str | None:
    """The name of a function that a config gives by name, in any of the ways that Keras writes it."""
    if isinstance(saved, dict) and saved.get("class_name") == "function":
        saved = saved.get("config")
    return saved if isinstance(saved, str) else None


def entries_in(value: Any) -> Iterator[dict[str, Any]]:
    """Yield each serialised object, at any depth."""
    if is_entry(value):
        yield value
    for item in _items(value):
        yield from entries_in(item)


def require_inert(config: Any, user: UserCode, trust_code: bool, owner: str | None = None) -> None:
    """Refuse a config with which Keras's own deserialiser could import a module, open a file or run saved code.

    With `owner` it is the config of that custom layer, whose code may hand any part of it to Keras. Without,
    it is a whole model's, and the caller puts classes of its own in place of the Lambda and op layers.
    """

    def check(value: Any, is_replaced: bool) -> None:
        if is_entry(value):
            name = str(value["class_name"])
            is_users = user.layer(str(value.get("registered_name") or ""), name) is not None
            if name in catalogue.CODE_LAYERS and (is_replaced or trust_code):
                _require_known_module(value, False, owner)
                return check(value.get("inbound_nodes"), False)
            _require_inert_entry(value, user, is_users, trust_code, owner)
            is_replaced = is_replaced and not is_users
        if isinstance(value, dict):
            _require_no_other_file(value, user, trust_code, owner)
        for key, item in value.items() if isinstance(value, dict) else (("layers", one) for one in _items(value)):
            check(item, is_replaced and key in _HOLDS_LAYERS)
        return None

    check(config, is_replaced=owner is None)


def _require_no_other_file(config: dict[str, Any], user: UserCode, trust_code: bool, owner: str | None) -> None:
    """Some layers of well-known packages load what their config names."""
    name = owner or str(config.get("name"))
    if config.get("vocabulary_path") and _has_class_of("deepctr", user):
        raise vocabulary_in_file(name, config["vocabulary_path"])
    if "handle" not in config or not _has_class_of("tensorflow_hub", user):
        return
    handle = str(config["handle"])
    if not trust_code:
        raise K2smError(
            f"Layer '{name}' loads the model at {handle}, and k2sm lets no model read a file by default.",
            "If you trust both models, pass --trust-code.",
        )
    if "://" in handle or not os.path.isdir(handle):
        raise K2smError(
            f"Layer '{name}' loads {handle}, which is no folder on this machine, and k2sm downloads nothing.",
            "Save the model in the SavedModel format, which includes that part, and convert the folder.",
        )


def _has_class_of(package: str, user: UserCode) -> bool:
    classes = (base for one in user.objects.values() if isinstance(one, type) for base in one.__mro__)
    return any(str(cls.__module__).partition(".")[0] == package for cls in classes)


def _require_inert_entry(
    entry: dict[str, Any], user: UserCode, is_users: bool, trust_code: bool, owner: str | None
) -> None:
    name, config = str(entry["class_name"]), entry["config"]
    if name == "function":
        return _require_known_function(entry, user, owner)
    # Keras looks among the custom objects by this name, and where it finds none, imports the module.
    _require_known_module(entry, user.layer(str(entry.get("registered_name") or "")) is not None, owner)
    if is_users:
        return None
    if name in (*catalogue.CODE_LAYERS, *catalogue.FOREIGN_LAYERS) or (name == "__lambda__" and not trust_code):
        raise names_code(owner, entry)
    if isinstance(config, dict):
        path = config.get("vocabulary_file", vocabularies.path_in(entry))
        is_given = owner is None and path in user.vocabularies
        if (path is not None and not is_given) or config.get("ckpt_to_load_from"):  # the last is a feature column's
            raise vocabulary_in_file(owner or str(config.get("name", name)), path or config.get("ckpt_to_load_from"))
        for key in (*ACTIVATION_KEYS, "normalizer_fn"):
            if isinstance(config.get(key), str):
                _require_known_function({"class_name": "function", "config": config[key]}, user, owner)
    return None


def _require_known_function(entry: dict[str, Any], user: UserCode, owner: str | None) -> None:
    name, module = str(entry["config"]), str(entry.get("module") or "builtins")
    is_keras_own = name in catalogue.ACTIVATIONS and (module == "builtins" or _KERAS_MODULE.fullmatch(module))
    if not is_keras_own and user.function(name) is None:
        raise names_code(owner, {**entry, "class_name": name})


def _require_known_module(entry: dict[str, Any], is_found_first: bool, owner: str | None) -> None:
    module = entry.get("module")
    if module and not is_found_first and not _KERAS_MODULE.fullmatch(str(module)):
        raise names_code(owner, entry)


def names_code(owner: str | None, entry: Mapping[str, Any]) -> K2smError:
    name = ".".join(str(entry[key]) for key in ("module", "class_name") if entry.get(key))
    whose = f"The config of layer '{owner}'" if owner else "The config"
    return K2smError(
        f"{whose} asks Keras to load {name}, which could run code.",
        "Define that object in the code that you pass with --custom-objects.",
    )


def vocabulary_in_file(owner: str, path: object) -> K2smError:
    return K2smError(
        f"Layer '{owner}' takes its vocabulary from the file {path}, and k2sm lets no model read a file.",
        "Give the layer its vocabulary as a list, and save the model again.",
    )


def _items(value: Any) -> Any:
    return value.values() if isinstance(value, dict) else value if isinstance(value, (list, tuple)) else ()


def texts_in(value: Any) -> Iterator[str]:
    """The strings that could name an object. A layer's own name and its wiring do not."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict):
        value = {key: item for key, item in value.items() if key not in ("name", "inbound_nodes")}
    for item in _items(value):
        yield from texts_in(item)
