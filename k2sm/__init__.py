"""Turn a Keras file into a frozen TensorFlow SavedModel, and prove that the numbers match."""

# Nothing else is imported here, not even `typing`: under `python -m k2sm` it would be sought in the working folder.
from k2sm.version import __version__

TYPE_CHECKING = False
if TYPE_CHECKING:
    from k2sm.api import convert, inspect, verify
    from k2sm.errors import K2smError, MismatchError, UsageError

__all__ = ["K2smError", "MismatchError", "UsageError", "__version__", "convert", "inspect", "verify"]


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module 'k2sm' has no attribute '{name}'")
    from importlib import import_module

    return getattr(import_module("k2sm.errors" if name.endswith("Error") else "k2sm.api"), name)


def __dir__() -> "list[str]":
    return sorted({*globals(), *__all__})
