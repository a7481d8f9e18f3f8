"""Verify an export before it is published. Needs TensorFlow."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from k2sm.build.trace import Trace
from k2sm.check import replay
from k2sm.check.verification import verify_export
from k2sm.errors import MismatchError
from k2sm.export import manifest
from k2sm.export.keys import Keys
from k2sm.export.manifest import Manifest
from k2sm.export.reading import read_export
from k2sm.options import ConvertOptions


def verify_staged(
    traced: Trace, keys: Keys, staged: Path, recorded: Manifest, options: ConvertOptions, witnesses: list[Any]
) -> tuple[Any, Any]:
    """Return the report, and the part of it that the manifest stores."""
    export = read_export(staged)
    export.recorded = recorded
    outcome = verify_export(traced, keys, export, options, options.expected)
    verification, stored_verification = outcome.report, outcome.synthetic_report
    if not verification["passed"]:
        raise MismatchError(
            "The export's numbers differ from Keras's, so it was not kept.",
            "If the difference is acceptable, pass --rtol or --atol; otherwise please report it.",
            verification,
        )
    if outcome.record and staged.is_dir():
        manifest.write_json(staged / replay.PATH, outcome.record)
    return verification, stored_verification
