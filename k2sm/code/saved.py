"""Functions and values, as each Keras writes them into a config."""

from __future__ import annotations

import base64
import re
from dataclasses import dataclass
from typing import Any

from k2sm.code import libraries
from k2sm.code.bytecode.decoding import programs
from k2sm.code.errors import Malformed, Untranslatable
from k2sm.code.expression import SavedList

_MODULE_KEYS = {"function": "module", "output_shape": "output_shape_module", "mask": "mask_module"}
_NUMERIC_DTYPE = re.compile(r"bool|u?int(8|16|32|64)|float(16|32|64)")


@dataclass(frozen=True)
class Bytecode:
    data: bytes
    defaults: tuple[Any, ...]
    closure: tuple[Any, ...]


@dataclass(frozen=True)
class FunctionName:
    """A function saved without its code. `library` is its name on the allow-list, if it is a library's own."""

    name: str
    library: str | None = None


def saved_function(config: dict[str, Any], key: str) -> Any:
    """Return the Bytecode, FunctionName or plain value under `function`, `output_shape` or `mask`."""
    saved, kind = config.get(key), config.get(f"{key}_type")
    class_name = saved.get("class_name") if isinstance(saved, dict) else None
    if kind == "lambda":
        return _bytecode(saved)
    if class_name in ("__lambda__", "function") or isinstance(saved, str):
        return (
            FunctionName(saved, libraries.by_name(str(config.get(_MODULE_KEYS[key])), saved))
            if isinstance(saved, str)
            else _function(saved)
        )
    return restored(saved)


def library_function_of(config: dict[str, Any], saved: Bytecode) -> FunctionName | None:
    for program in programs(saved.data)[:1]:
        library = libraries.by_code(config.get("module"), program.main, saved.closure)
        if library:
            return FunctionName(library, library)
    return None


def _function(saved: Any) -> Bytecode | FunctionName:
    inner = saved.get("config")
    if saved["class_name"] == "function" and isinstance(inner, str):
        return FunctionName(inner.rpartition(">")[2], libraries.by_name(str(saved.get("module")), inner))
    if not isinstance(inner, dict):
        raise Malformed
    return _bytecode(inner.get("value") or [inner.get(part) for part in ("code", "defaults", "closure")])


def _bytecode(saved: Any) -> Bytecode:
    parts = [saved, None, None] if isinstance(saved, str) else restored(saved)  # Keras 1.0 saves the code alone
    if not isinstance(parts, (list, tuple)) or len(parts) != 3 or not isinstance(parts[0], str):
        raise Malformed
    text, defaults, closure = parts
    if not all(part is None or isinstance(part, (list, tuple)) for part in (defaults, closure)):
        raise Malformed
    try:
        # Raw code always has a zero byte, and base64 never does.
        data = text.encode("raw_unicode_escape") if "\0" in text else base64.b64decode(text)
    except ValueError:
        raise Malformed from None
    return Bytecode(data, tuple(defaults or ()), tuple(closure or ()))


def restored(saved: Any) -> Any:
    """Mark a value's lists as saved ones, and decode what only code layers hold: arrays, and tf.keras's slices."""
    if isinstance(saved, (list, tuple)):
        return (tuple if isinstance(saved, tuple) else SavedList)(map(restored, saved))
    if not isinstance(saved, dict):
        return saved
    if set(saved) == {"start", "stop", "step"}:
        return slice(saved["start"], saved["stop"], saved["step"])
    if saved.get("class_name") in ("__numpy__", "__tensor__") and isinstance(saved.get("config"), dict):
        return _array(saved["config"].get("value"), saved["config"].get("dtype"))
    return {key: restored(value) for key, value in saved.items()}


def _array(value: Any, dtype: Any) -> Any:
    import numpy as np

    try:
        array = np.array(value, dtype if _NUMERIC_DTYPE.fullmatch(str(dtype)) else None)
    except (TypeError, ValueError, OverflowError):
        array = np.array(None)
    if array.dtype.kind not in "biuf":
        raise Untranslatable("It is given an array that does not hold plain numbers.")
    return array
