"""A verification report as text."""

from __future__ import annotations

from k2sm.report.lines import Report, show_each, show_interpretation
from k2sm.report.page import Page


def show_verification(page: Page, report: Report) -> None:
    count = len(report["batches"])
    kinds = ", ".join(dict.fromkeys(batch["inputs"] for batch in report["batches"]))
    if report["passed"]:
        page.line(f"the numbers match on {count} batch{'es' * (count > 1)} ({kinds}).", "Verified:", "bold green")
    else:
        page.line("the export does not give the expected numbers.", "Failed:", "bold red")
    compared = [output for output in report["outputs"] if output["compared"]]
    if compared:
        rows = [
            (
                output["key"],
                *(_number(output[key]) for key in ("max_abs_error", "max_rel_error")),
                "-" if output["top1_agreement"] is None else f"{output['top1_agreement']:.1%}",
                *(_number(output[key]) for key in ("passing_atol", "passing_rtol")),
            )
            for output in compared
        ]
        page.table(("output", "abs. error", "rel. error", "top-1", "passes --atol", "or --rtol"), rows, range(1, 6))
    show_each(page, "Not compared:", [output["key"] for output in report["outputs"] if not output["compared"]])
    show_each(page, "Problem:", report["problems"])
    if report["first_diverging_layer"]:
        page.line(report["first_diverging_layer"], "First diverging layer:", "bold red")
    if report["layers"]:
        layers = [
            (
                one["layer"],
                _number(one["max_abs_error"]),
                _number(one["max_rel_error"]),
                "" if one["passed"] else "differs",
            )
            for one in report["layers"]
        ]
        page.table(("layer", "abs. error", "rel. error", ""), layers, (1, 2))
    show_each(page, "Set aside:", report["set_aside"])
    show_each(page, "Note:", report["notes"])
    show_interpretation(page, report)


def _number(value: float | None) -> str:
    return "-" if value is None else f"{value:.1e}" if value else "0"
