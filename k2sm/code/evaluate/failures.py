"""Tell a failure of a layer's code from a bug of k2sm's own, and name the layer."""

from __future__ import annotations

import contextlib
import traceback
from typing import Any, Callable, Iterator

from k2sm import stack
from k2sm.code.errors import Untranslatable
from k2sm.code.refusals import define_remedy, refusal
from k2sm.errors import K2smError, ours
from k2sm.meaning.assumptions import Unsettled
from k2sm.source.description import Layer

_ABOUT_VALUES = (ArithmeticError, LookupError, TypeError, ValueError)


class Failed(K2smError):
    """An operation that the code asks for does not accept its operands."""


def perform(operation: Callable[..., Any], *operands: Any) -> Any:
    """Do one thing that the code asks for. Only here can an error be the code's."""
    try:
        return operation(*operands)
    except (K2smError, MemoryError):
        raise
    except Exception as error:  # libraries and the user's functions may raise anything
        *_, (innermost, _) = traceback.walk_tb(error.__traceback__)
        if innermost.f_globals.get("__name__", "").startswith("k2sm.") and not isinstance(error, _ABOUT_VALUES):
            raise
        detail = " ".join(str(error).split())[:400].rstrip(".")
        raise Failed(f"It fails with {type(error).__name__}: {detail}.") from error


@contextlib.contextmanager
def refusing(layer: Layer) -> Iterator[None]:
    """Give a refusal the layer's name and a remedy."""
    try:
        with ours(f"the code of layer '{layer.name}'"):
            yield
    except Unsettled as error:
        where = "" if f"'{layer.name}'" in error.cause else f"Layer '{layer.name}': "
        raise Unsettled(where + error.cause, error.remedy) from None
    except Failed as error:
        remedy = f"If Keras itself runs this model, please report it. {define_remedy([layer])}."
        if stack.is_reference_stack():
            remedy += f" Or it may need a later TensorFlow. {stack.USE_CURRENT_STACK}"
        raise K2smError(f"The code of layer '{layer.name}' cannot be converted. {error.cause}", remedy) from error
    except Untranslatable as error:
        raise refusal([layer], error) from None
