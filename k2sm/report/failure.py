"""Any exception as a report."""

from __future__ import annotations

from typing import Any

from k2sm.errors import InternalError, K2smError, MismatchError


def failure_report(error: BaseException) -> dict[str, Any]:
    if isinstance(error, K2smError):
        known = error
    elif isinstance(error, MemoryError):
        known = K2smError(
            "There is not enough memory.", "Verification holds up to two copies of the weights; try --no-verify."
        )
    else:
        known = InternalError(error)
    report = {"error": {"file": known.file, "cause": known.cause, "remedy": known.remedy, "exit_code": known.exit_code}}
    if isinstance(known, MismatchError):
        return {
            **report,
            "verification": known.verification,
            "first_diverging_layer": known.verification["first_diverging_layer"],
        }
    return report
