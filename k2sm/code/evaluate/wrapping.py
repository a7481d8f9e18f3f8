"""What Lambda layers and op layers share: the user's names, and the Keras layer around a function."""

from __future__ import annotations

import inspect
from dataclasses import dataclass
from typing import Any, Callable, Mapping

from k2sm.code import allowed, replacement_names
from k2sm.code.errors import UsesModel
from k2sm.errors import K2smError
from k2sm.names import graph_name
from k2sm.source.description import Layer
from k2sm.stack import Kit

_ALLOWED_LAST_NAMES = {name.rpartition(".")[2] for name in allowed.NAMES}


@dataclass(frozen=True)
class UserNames:
    """What a model may reach of the user's code."""

    defined: Mapping[str, Any]
    imported: Mapping[str, Any]
    notes: list[str]

    def globals_among(self, names: list[str]) -> dict[str, Any]:
        """Of the imports, only namesakes of allowed functions count: `sqrt`, but never `load_model` or `system`."""
        namesakes = {
            name: self.imported[name] for name in names if name in _ALLOWED_LAST_NAMES and name in self.imported
        }
        return {**namesakes, **{name: self.defined[name] for name in names if name in self.defined}}

    def note(self, sentence: str) -> None:
        if sentence not in self.notes:
            self.notes.append(sentence)

    def missing(self, layer: Layer, names: list[str]) -> K2smError:
        for owner, value in self.defined.items():
            for name in names:
                if isinstance(value, type) and inspect.isfunction(vars(value).get(name)):
                    return K2smError(
                        f"Layer '{layer.name}' was given the method {owner}.{name}, and the file lacks its object.",
                        f"Make the object as in training, with a line such as `{name} = {owner}().{name}` in the "
                        "custom objects.",
                    )
        return K2smError(
            f"Layer '{layer.name}' uses names that are not in the file: {', '.join(map(ascii, names))}.",
            "Pass the Python file or module that defines them with --custom-objects.",
        )

    def replacement(self, layer: Layer) -> Callable[..., Any] | None:
        for name in replacement_names(layer):
            found = self.defined.get(name)
            if callable(found) and not isinstance(found, type):
                self.note(f"The function {name} of the custom objects replaces the code of layer '{layer.name}'.")
                return found
        return None


def require_no_model(names: Mapping[str, Any]) -> None:
    """Such an object of the custom objects is newly made, so its weights are not the trained ones."""
    for name, value in names.items():
        if not isinstance(value, type) and hasattr(value, "get_weights") and getattr(value, "weights", None):
            raise UsesModel(f"the {type(value).__name__} {name} of the custom objects")


def keras_lambda(layer: Layer, kit: Kit, function: Callable[..., Any], mask: Any = None) -> Any:
    """The kit's own Lambda, so that masks pass as they do in Keras. It leaves its inputs' dtypes alone."""
    return kit.keras.layers.Lambda(function, mask=mask, name=graph_name(layer.name), **kit.cast_options(False))
