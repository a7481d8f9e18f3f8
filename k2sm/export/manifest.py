"""`assets.extra/k2sm.json`: what an export was made from, and which files it consists of."""

from __future__ import annotations

import hashlib
import json
from pathlib import Path
from typing import Any

from k2sm.errors import K2smError

FORMAT = 1
PATH = "assets.extra/k2sm.json"

# A bare GraphDef has no folder, so its first node carries the record. Loaders ignore such attributes.
_GRAPH_ATTRIBUTE = "_k2sm"
_GRAPH_HEAD_BYTES = 2**16
_REQUIRED = ("source_sha256", "options", "versions", "inputs", "outputs")


def sha256(path: Path) -> str:
    # Large chunks, because a thread that hashes beside an import waits for the interpreter after each.
    digest, chunk = hashlib.sha256(), memoryview(bytearray(min(path.stat().st_size + 1, 2**24)))
    with path.open("rb", buffering=0) as file:
        for size in iter(lambda: file.readinto(chunk), 0):
            digest.update(chunk[:size])
    return digest.hexdigest()


def files_in(folder: Path) -> list[str]:
    """Every file of an export but its manifest."""
    found = (
        path.relative_to(folder).as_posix() for path in folder.rglob("*") if not path.is_dir() or path.is_symlink()
    )
    return sorted(name for name in found if name != PATH)


def write(folder: Path, record: dict[str, Any], known_hashes: dict[str, str]) -> None:
    hashes = {name: known_hashes.get(name) or sha256(folder / name) for name in files_in(folder)}
    write_json(folder / PATH, {"format": FORMAT, **record, "files": hashes})


def write_json(path: Path, content: dict[str, Any]) -> None:
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(content, indent=1) + "\n", encoding="ascii")


def read(folder: Path) -> dict[str, Any] | None:
    """Return the manifest, or None where there is none that can be read."""
    try:
        return _checked((folder / PATH).read_bytes())
    except OSError:
        return None


def _checked(content: bytes) -> dict[str, Any] | None:
    try:
        record = json.loads(content)
    except (ValueError, RecursionError):
        return None
    if not isinstance(record, dict) or not isinstance(record.get("format"), int):
        return None
    require_known_format(record, FORMAT)
    return record if all(key in record for key in _REQUIRED) else None


def require_known_format(record: dict[str, Any], newest: int) -> None:
    if record["format"] > newest:
        raise K2smError(f"A later k2sm wrote this export (format {record['format']}).", "Upgrade k2sm.")


def is_intact(folder: Path, record: dict[str, Any]) -> bool:
    hashes = record.get("files", {})
    return files_in(folder) == sorted(hashes) and all(sha256(folder / name) == hashes[name] for name in hashes)


def embed(graph_def: Any, record: dict[str, Any]) -> None:
    graph_def.node[0].attr[_GRAPH_ATTRIBUTE].s = json.dumps({"format": FORMAT, **record}).encode()


def from_graph(graph_def: Any) -> dict[str, Any] | None:
    attributes = graph_def.node[0].attr if graph_def.node else {}
    return _checked(attributes[_GRAPH_ATTRIBUTE].s) if _GRAPH_ATTRIBUTE in attributes else None


def is_own_graph_def(path: Path) -> bool:
    with path.open("rb") as file:
        head = file.read(_GRAPH_HEAD_BYTES)
    return _GRAPH_ATTRIBUTE.encode() in head and _REQUIRED[0].encode() in head
