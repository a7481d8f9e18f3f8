"""Load the user's own layers and functions."""

from __future__ import annotations

import importlib
import importlib.util
from pathlib import Path
from typing import Any, Sequence

from k2sm.errors import K2smError
from k2sm.model.stack import Kit
from k2sm.source.description import Writer


def source_file(name: str) -> Path:
    """Find the file behind a --custom-objects value, which is a path or a module's name."""
    if Path(name).is_file():
        return Path(name)
    try:
        spec = importlib.util.find_spec(name)
    except (ImportError, ValueError):
        spec = None
    if spec is None or not spec.origin:
        raise K2smError("This is neither a file nor an importable module.", "Check --custom-objects.", name)
    return Path(spec.origin)


def load_custom_objects(names: Sequence[str], kit: Kit, writer: Writer) -> dict[str, Any]:
    """Run each file or module, and return its top-level names."""
    objects: dict[str, Any] = {}
    for name in names:
        path = source_file(name)
        namespace: dict[str, Any] = {"__name__": path.stem, "__file__": str(path)}
        try:
            exec(compile(path.read_bytes(), str(path), "exec"), namespace)
        except Exception as error:
            raise K2smError(
                f"The custom objects cannot be loaded: {type(error).__name__}: {error}", "", name
            ) from error
        objects.update({key: value for key, value in namespace.items() if not key.startswith("__")})
    return objects
