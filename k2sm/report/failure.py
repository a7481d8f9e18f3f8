"""Any exception as a report."""

from __future__ import annotations

from typing import Any

from k2sm.errors import MismatchError, as_known


def failure_report(error: BaseException) -> dict[str, Any]:
    known = as_known(error)
    report = {"error": {"file": known.file, "cause": known.cause, "remedy": known.remedy, "exit_code": known.exit_code}}
    if isinstance(known, MismatchError):
        return {
            **report,
            "verification": known.verification,
            "first_diverging_layer": known.verification["first_diverging_layer"],
        }
    return report
