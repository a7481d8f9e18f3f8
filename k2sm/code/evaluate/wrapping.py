"""What Lambda layers and op layers share: the user's replacement, the Keras layer around a function, and errors."""

from __future__ import annotations

import contextlib
import site
import sys
from typing import Any, Callable, Iterator

from k2sm import stack
from k2sm.code import Untranslatable, allowed, check_code_layer, replacement_names
from k2sm.code.evaluate.dialect import Undecidable
from k2sm.code.layers import define_remedy
from k2sm.errors import K2smError
from k2sm.names import graph_name
from k2sm.source.description import Layer
from k2sm.stack import Kit

_ALLOWED_LAST_NAMES = {name.rpartition(".")[2] for name in allowed.NAMES}


def offered(name: str, custom_objects: dict[str, Any]) -> Any:
    """What the custom objects hold for a name that the file chose, or None.

    The user's file also holds all that it imports. Of that, a model may reach only what shares its name
    with an allowed function, such as `sqrt` or `concatenate`, and never `load_model` or `system`.
    """
    found = custom_objects.get(name)
    return found if name in _ALLOWED_LAST_NAMES or not _is_imported(name, found) else None


def _is_imported(name: str, found: Any) -> bool:
    if getattr(found, "__name__", None) != name:
        return False  # a value, or a function that the user named on purpose
    module = sys.modules.get(str(getattr(found, "__module__", "builtins")))
    file = getattr(module, "__file__", None) or sys.prefix  # a built-in module has none
    return module is not None and file.startswith((sys.prefix, sys.base_prefix, site.getusersitepackages()))


def replacement(layer: Layer, custom_objects: dict[str, Any]) -> Callable[..., Any] | None:
    """The user's function for this layer. One that their file merely imports, such as `add`, is a last resort."""
    for name in replacement_names(layer):
        found = offered(name, custom_objects)
        if callable(found) and not isinstance(found, type) and not (_is_imported(name, found) and _is_allowed(layer)):
            return found
    return None


def _is_allowed(layer: Layer) -> bool:
    try:
        check_code_layer(layer)
    except Untranslatable:
        return False
    return True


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
