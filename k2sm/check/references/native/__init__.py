"""Keras's own loader and `predict` as a reference, in a child process. Importing this imports no TensorFlow."""

from k2sm.check.references.native.child import reusing_children, stop_children
from k2sm.check.references.native.failures import BatchRefused, Unavailable
from k2sm.check.references.native.reference import NativeKeras

__all__ = ["BatchRefused", "NativeKeras", "Unavailable", "reusing_children", "stop_children"]
