"""Any exception as a report."""

from __future__ import annotations

from typing import Any

from k2sm.errors import as_known


def failure_report(error: BaseException) -> dict[str, Any]:
    known = as_known(error)
    report = {"error": {"file": known.file, "cause": known.cause, "remedy": known.remedy, "exit_code": known.exit_code}}
    verification = getattr(known, "verification", None)  # of a mismatch, or of a check that could not tell
    if verification:
        return {**report, "verification": verification, "first_diverging_layer": verification["first_diverging_layer"]}
    return report
