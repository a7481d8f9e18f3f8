"""What `convert` reports."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Sequence

from k2sm.export.manifest import Manifest

_FROM_THE_MANIFEST = (
    *("source_sha256", "options", "versions", "writer", "built_with", "rules", "assumptions", "form", "frozen"),
    *("random", "tags", "signatures", "inputs", "outputs", "state_inputs", "nodes", "bytes", "tensorflow_1_15"),
    "notes",
)


@dataclass
class ConversionReport:
    models: Sequence[Path]  # one for each part
    export: Path
    up_to_date: bool
    recorded: Manifest
    verification: dict[str, Any] | None  # unlike the manifest's, it covers the user's samples
    notes: list[str] = field(default_factory=list)  # those that depend on where the export lies

    def to_json(self) -> dict[str, Any]:
        """The keys at the top describe the first part, but for `notes` and `verification`, which cover all."""
        stored = self.recorded.to_json()
        parts = [
            {"model": str(model), **{key: part[key] for key in _FROM_THE_MANIFEST}}
            for model, part in zip(self.models, [stored, *stored["further_parts"]])
        ]
        return {
            "model": parts[0]["model"],
            "export": str(self.export),
            "up_to_date": self.up_to_date,
            **parts[0],
            "notes": [*dict.fromkeys(note for part in parts for note in part["notes"]), *self.notes],
            "verification": self.verification,
            "parts": parts,
        }
