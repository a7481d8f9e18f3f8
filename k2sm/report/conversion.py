"""What `convert` reports."""

from __future__ import annotations

from typing import Any


def as_json(report: Any) -> Any:
    return report.to_json() if hasattr(report, "to_json") else report
