"""What `convert` reports."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from k2sm.export.manifest import Manifest

_FROM_THE_MANIFEST = (
    *("source_sha256", "options", "versions", "writer", "built_with", "rules", "assumptions", "form", "frozen"),
    *("random", "tags", "signatures", "inputs", "outputs", "state_inputs", "nodes", "bytes", "tensorflow_1_15"),
)


@dataclass
class ConversionReport:
    model: Path
    export: Path
    up_to_date: bool
    recorded: Manifest
    verification: dict[str, Any] | None  # unlike the manifest's, it covers the user's samples
    notes: list[str] = field(default_factory=list)  # those that depend on where the export lies

    def to_json(self) -> dict[str, Any]:
        stored = self.recorded.to_json()
        return {
            "model": str(self.model),
            "export": str(self.export),
            "up_to_date": self.up_to_date,
            **{key: stored[key] for key in _FROM_THE_MANIFEST},
            "notes": [*self.recorded.notes, *self.notes],
            "verification": self.verification,
        }
