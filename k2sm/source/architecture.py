"""Parse a model's config from JSON or YAML into plain values."""

from __future__ import annotations

import base64
import contextlib
import json
from pathlib import Path
from typing import Any

from k2sm.errors import K2smError
from k2sm.source import limits
from k2sm.source.description import ConfigError


def read_architecture(path: Path) -> Any:
    """Read what `model.to_json()` or `model.to_yaml()` gave."""
    try:
        limits.require_within(path.stat().st_size, limits.CONFIG_BYTES, "bytes of config")
        content = path.read_bytes()
        if not content.strip():
            raise K2smError("The architecture file is empty.", "Write it again with model.to_json().")
        try:
            config = parse_json(content)
        except K2smError:
            if b'"class_name"' in content:
                raise
            from k2sm.source.yaml_config import parse_yaml  # slow to import, and seldom needed

            config = _decode(parse_yaml(content))
        # People often pass the text of to_json() through json.dump() once more.
        config = parse_json(config) if isinstance(config, str) and config.startswith("{") else config
        if not isinstance(config, dict):
            raise ConfigError("it is not a Keras architecture")
    except K2smError as error:
        error.file = str(path)
        raise
    return config


def architectures_beside(weights: Path) -> list[Path]:
    """The JSON and YAML files in the same folder that start as an architecture does."""
    found = []
    for path in sorted(weights.parent.iterdir()):
        if path.suffix.lower() in (".json", ".yaml", ".yml") and path.is_file():
            with contextlib.suppress(OSError), path.open("rb") as file:
                found += [path] if b"class_name" in file.read(4096) else []
    return found


def parse_json(content: str | bytes) -> Any:
    limits.require_within(len(content), limits.CONFIG_BYTES, "bytes of config")
    try:
        return _decode(json.loads(content))
    except RecursionError:
        raise ConfigError("it is nested too deeply") from None
    except (ValueError, KeyError, TypeError) as error:
        raise ConfigError(error) from error


def marshalled_code(text: str) -> bytes:
    """A saved function's bytes, or none where they cannot be decoded. Raw code has a zero byte, and base64 has not."""
    try:
        return text.encode("raw_unicode_escape") if "\0" in text else base64.b64decode(text)
    except ValueError:
        return b""


def _decode(config: Any) -> Any:
    """Copy a config within the limits, turning Keras's stand-ins for Python values back into them."""
    values = 0

    def decode(value: Any, depth: int) -> Any:
        nonlocal values
        if not isinstance(value, (dict, list, tuple)):
            return value
        values += len(value) + 1
        limits.require_within(values, limits.CONFIG_VALUES, "values in its config")
        limits.require_within(depth, limits.CONFIG_DEPTH, "levels of nesting in its config")
        if isinstance(value, dict):
            return _python_value({key: decode(item, depth + 1) for key, item in value.items()})
        return type(value)([decode(item, depth + 1) for item in value])

    return decode(config, 0)


def _python_value(entry: dict[str, Any]) -> Any:
    kind = entry.get("class_name")
    if kind in ("__tuple__", "TensorShape"):
        items = entry["items"] if "items" in entry else entry["config"]["value"]
        return None if items is None else tuple(items)
    if kind == "__ellipsis__":
        return Ellipsis
    if kind == "__slice__":
        return slice(entry["config"]["start"], entry["config"]["stop"], entry["config"]["step"])
    if entry.get("type") == "ndarray" and len(entry) == 2:
        return entry["value"]
    return entry
