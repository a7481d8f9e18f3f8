"""Turn a Keras file into a frozen TensorFlow SavedModel, and prove that the numbers match."""

from k2sm.api import convert, inspect, verify
from k2sm.errors import K2smError, MismatchError, UsageError
from k2sm.version import __version__

__all__ = ["K2smError", "MismatchError", "UsageError", "__version__", "convert", "inspect", "verify"]
