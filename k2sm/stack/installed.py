"""Which releases are installed, found without importing any of them."""

from __future__ import annotations

import contextlib
import functools
import importlib
import re
import sys

from k2sm.errors import K2smError
from k2sm.writers import KERAS3, Writer

USE_CURRENT_STACK = (
    "Install k2sm in a new environment under Python 3.10 to 3.14 (`python3.14 -m pip install .`), which brings "
    "current TensorFlow; its exports run on TensorFlow 1.15 as well."
)
# The distributions that may provide each package.
_DISTRIBUTIONS = {
    "tensorflow": (
        "tensorflow",
        "tensorflow-cpu",
        "tensorflow-gpu",
        "tensorflow-intel",
        "tensorflow-macos",
        "tensorflow-aarch64",
        "tensorflow-rocm",
        "tf-nightly",
    ),
    "keras": ("keras", "keras-nightly"),
    "tf_keras": ("tf_keras", "tf_keras-nightly"),
}


@functools.lru_cache(maxsize=None)
def versions() -> dict[str, str]:
    """The installed versions of all that shapes an export, found without importing any of it."""
    metadata = importlib.import_module("importlib.metadata" if sys.version_info >= (3, 8) else "importlib_metadata")
    found = {}
    for package, distributions in _DISTRIBUTIONS.items():
        for distribution in distributions:
            with contextlib.suppress(metadata.PackageNotFoundError):
                found[package] = metadata.version(distribution)
                break
    if "tensorflow" not in found:
        raise K2smError("TensorFlow is not installed.", "Install k2sm with pip, under Python 3.7 to 3.14.")
    return found


def release(package: str) -> tuple[int, ...]:
    """The major and minor version of "tensorflow", "keras" or "tf_keras". It is empty if that is not installed."""
    return tuple(map(int, re.findall(r"\d+", versions().get(package, ""))[:2]))


def is_reference_stack() -> bool:
    return release("tensorflow") < (2,)


def has_keras_3() -> bool:
    """Whether `keras` is Keras 3, as from TensorFlow 2.16 on. Keras 2 is then `tf_keras`."""
    return release("keras") >= (3,)


def require_supported_tensorflow() -> None:
    """pip sees to this, unless k2sm was installed without its dependencies."""
    if release("tensorflow") != (1, 15) and release("tensorflow") < (2, 10):
        raise K2smError(
            f"TensorFlow {versions()['tensorflow']} is installed, and k2sm needs 1.15, or 2.10 or later.",
            USE_CURRENT_STACK,
        )


def require_tf_keras() -> None:
    """Each release of tf_keras is made for the TensorFlow of the same number."""
    if release("tf_keras") != release("tensorflow"):
        wanted = "{}.{}".format(*release("tensorflow"))
        raise K2smError(
            f"This model needs Keras 2, which for TensorFlow {wanted} is tf-keras {wanted}, and that is not installed.",
            f'Run `python -m pip install --no-deps "tf-keras=={wanted}.*"`.',
        )


def is_older_than(writer: Writer) -> bool:
    """Whether the installed Keras 3 is an earlier release than the writer, as it has to be on Python 3.10."""
    return writer.family == KERAS3 and has_keras_3() and release("keras") < writer.version[:2]


def remedy_for_unknown(writer: Writer) -> str | None:
    """What to install for a layer or option that the building Keras may be too old for."""
    if is_older_than(writer):
        return f"Install k2sm with Keras {writer.version[0]}.{writer.version[1]} or later, under Python 3.11 to 3.14."
    return None if has_keras_3() else USE_CURRENT_STACK
