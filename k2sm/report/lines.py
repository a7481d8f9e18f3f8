"""Lines that several reports share."""

from __future__ import annotations

from typing import Any, Dict, Sequence

from k2sm.report.page import Page

Report = Dict[str, Any]


def show_interpretation(page: Page, report: Report) -> None:
    if report.get("rules"):
        page.line(", ".join(report["rules"]), "Rules applied:")
    show_each(page, "Assumed:", report.get("assumptions", []), "bold yellow")


def show_each(page: Page, label: str, lines: Sequence[str], style: str = "bold") -> None:
    for line in lines:
        page.line(line, label, style)


def size_text(count: int) -> str:
    unit, name = next(((unit, name) for unit, name in ((1e9, "GB"), (1e6, "MB")) if count >= unit), (1e3, "kB"))
    return f"{count / unit:.1f} {name}"
