"""Which releases are installed, found without importing any of them."""

from __future__ import annotations

import contextlib
import functools
import importlib
import sys

from k2sm.errors import K2smError
from k2sm.writers import KERAS3, Writer

USE_CURRENT_STACK = (
    "Install k2sm under Python 3.10 or later (`python3 -m pip install .`), which brings current "
    "TensorFlow; its exports run on TensorFlow 1.15 as well."
)
_TENSORFLOW_PACKAGES = ("tensorflow", "tensorflow-cpu", "tensorflow-gpu", "tensorflow-macos", "tf-nightly")


@functools.lru_cache(maxsize=None)
def versions() -> dict[str, str]:
    """The installed versions of all that shapes an export, found without importing any of it."""
    metadata = importlib.import_module("importlib.metadata" if sys.version_info >= (3, 8) else "importlib_metadata")
    found = {}
    for name, packages in (("tensorflow", _TENSORFLOW_PACKAGES), ("keras", ["keras"]), ("tf_keras", ["tf_keras"])):
        for package in packages:
            with contextlib.suppress(metadata.PackageNotFoundError):
                found[name] = metadata.version(package)
                break
    if "tensorflow" not in found:
        raise K2smError("TensorFlow is not installed.", "Install k2sm with pip, under Python 3.7 or 3.10 and later.")
    return found


def is_reference_stack() -> bool:
    return versions()["tensorflow"].startswith("1.")


def is_older_than(writer: Writer) -> bool:
    """Whether the installed Keras 3 is an earlier release than the writer, as it has to be on Python 3.10."""
    if writer.family != KERAS3 or is_reference_stack():
        return False
    return tuple(map(int, versions()["keras"].split(".")[:2])) < writer.version[:2]


def remedy_for_unknown(writer: Writer) -> str | None:
    """What to install for a layer or option that the building Keras may be too old for."""
    if is_older_than(writer):
        return f"Install k2sm with Keras {writer.version[0]}.{writer.version[1]} or later, under Python 3.11 or later."
    return USE_CURRENT_STACK if is_reference_stack() else None
