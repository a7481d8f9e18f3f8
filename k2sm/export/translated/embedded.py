"""The manifest, as an ONNX or TFLite file carries it among its metadata. Needs neither format's packages."""

from __future__ import annotations

import json
import mmap
from pathlib import Path

from k2sm.export import manifest
from k2sm.export.manifest import Manifest

KEY = "k2sm.manifest"


def encoded(recorded: Manifest) -> str:
    return json.dumps(recorded.to_json())


def decoded(content: bytes | None) -> Manifest | None:
    return Manifest.from_json(manifest.parsed(content)) if content else None


def is_in(path: Path) -> bool:
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as buffer:
        return buffer.find(KEY.encode()) >= 0
