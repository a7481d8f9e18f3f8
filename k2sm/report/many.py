"""The reports on a folder or a project, each as one table."""

from __future__ import annotations

import contextlib
from collections import Counter
from pathlib import Path

from k2sm.report.lines import Report, show_each, size_text
from k2sm.report.page import Page
from k2sm.report.verdict import show_verification

_SKIPPED_SHOWN = 20
_NAMES_SHOWN = 3


def show_results(page: Page, report: Report) -> None:
    models = report["models"]
    results = [_result(one) for one in models]
    rows = [(_models(one), _export(one), result) for one, result in zip(models, results)]
    page.table(("model", "export", "result"), rows)
    for one in (one for one in models if not one.get("passed", True)):
        page.line(label=f"{_export(one)}:")
        show_verification(page, one)
    parts = [part for one in models for part in one.get("parts") or [one]]
    _show_once(page, "Assumed:", [(part, text) for part in parts for text in part.get("assumptions", [])])
    gaps = [(one, (one.get("verification") or one).get("keras_gap")) for one in models]
    _show_once(page, "Not compared with Keras's own loader:", [(one, f"{gap['reason']}.") for one, gap in gaps if gap])
    _show_skipped(page, report)
    counts = ", ".join(f"{count} {result}" for result, count in Counter(results).most_common())
    page.line(f"{counts}.", "In all:", "bold red" if "failed" in results else "bold green")


def _show_once(page: Page, label: str, remarks: list[tuple[Report, str]]) -> None:
    """A line for each remark, however many models it is about."""
    about: dict[str, list[str]] = {}
    for report, text in remarks:
        about.setdefault(text, []).append(_models(report))
    for text, names in about.items():
        more = f" and {len(names) - _NAMES_SHOWN:,} more" if names[_NAMES_SHOWN:] else ""
        page.line(f"{', '.join(names[:_NAMES_SHOWN])}{more}: {text}", label, "bold yellow")


def _models(report: Report) -> str:
    return ", ".join(dict.fromkeys(_near(part["model"]) for part in report.get("parts") or [report]))


def _result(report: Report) -> str:
    if "error" in report or not report.get("passed", True):
        return "failed"
    if report.get("up_to_date"):
        return "up to date"
    verification = report.get("verification", report)
    return "not verified" if not verification else "verified in part" if verification["keras_gap"] else "verified"


def _export(report: Report) -> str:
    place = report.get("place")
    return _near(report.get("export") or "-") + (f" ({','.join(place['tags'])}: {place['signature']})" if place else "")


def show_summaries(page: Page, report: Report) -> None:
    is_project = report["kind"] == "project"
    rows = [[_export(one)] * is_project + _summary(one) for one in report["models"]]
    headings = ["export"] * is_project + ["model", "form", "writer", "parameters", "size", "needs"]
    page.table(headings, rows, [headings.index("parameters"), headings.index("size")])
    _show_skipped(page, report)


def _summary(report: Report) -> list[str]:
    if "error" in report:
        return [_near(report["model"]), "-", "-", "-", "-", report["error"]["cause"]]
    parameters = "-" if report["parameters"] is None else f"{report['parameters']:,}"
    needs = " ".join(need["cause"] for need in report["needs"]) or "-"
    return [
        _near(report["model"]),
        report["form"],
        report["writer"] or "-",
        parameters,
        size_text(report["bytes"]),
        needs,
    ]


def _show_skipped(page: Page, report: Report) -> None:
    skipped = report["skipped"]
    lines = [f"{_near(one['file'])}: {one['cause']}" for one in skipped[:_SKIPPED_SHOWN]]
    more = [f"{len(skipped) - len(lines):,} more, which --json lists."] if len(skipped) > len(lines) else []
    show_each(page, "Skipped:", lines + more)


def _near(path: str) -> str:
    """A path below the working folder needs no more than the way from there."""
    with contextlib.suppress(OSError, ValueError):
        return str(Path(path).relative_to(Path.cwd()))
    return path
