"""What Lambda layers and op layers share: the user's replacement, the Keras layer around a function, and errors."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass
from typing import Any, Callable, Iterator, Mapping

from k2sm import stack
from k2sm.code import allowed, replacement_names
from k2sm.code.evaluate.dialect import Undecidable
from k2sm.code.layers import define_remedy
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

    def replacement(self, layer: Layer) -> Callable[..., Any] | None:
        for name in replacement_names(layer):
            found = self.defined.get(name)
            if callable(found) and not isinstance(found, type):
                note = f"The function {name} of the custom objects replaces the code of layer '{layer.name}'."
                if note not in self.notes:
                    self.notes.append(note)
                return found
        return None


def keras_lambda(layer: Layer, kit: Kit, function: Callable[..., Any], mask: Any = None) -> Any:
    """The kit's own Lambda, so that masks pass as they do in Keras. It leaves its inputs' dtypes alone."""
    return kit.keras.layers.Lambda(function, mask=mask, name=graph_name(layer.name), **kit.cast_options(False))


@contextlib.contextmanager
def blaming(layer: Layer, remedies: Callable[[Layer], str] = define_remedy) -> Iterator[None]:
    """Turn a failure of a layer's code into a refusal that names the layer."""
    try:
        yield
    except Exception as error:
        if isinstance(error, K2smError) and error.remedy:
            raise
        cause = " ".join(str(error).split())[:400]
        remedy = f"{(define_remedy if isinstance(error, Undecidable) else remedies)(layer)}."
        if not isinstance(error, K2smError):
            cause = f"It fails with {type(error).__name__}: {cause.rstrip('.')}."
            if stack.is_reference_stack():
                remedy += f" Or it may need a later TensorFlow. {stack.USE_CURRENT_STACK}"
        raise K2smError(f"The code of layer '{layer.name}' cannot be converted. {cause}", remedy) from error
