"""A verification report as text. Its first line says what was compared with what."""

from __future__ import annotations

import math

from k2sm.report.lines import Report, show_each, show_interpretation
from k2sm.report.page import Page

_BAR_CELLS = 24
_BAR_DECADES = 8  # an empty bar is a relative error of 1e-8, and a full one is 1
_SAMPLES = {"synthetic": "Synthetic inputs:", "user": "Your samples:"}


def show_verification(page: Page, report: Report) -> None:
    _verdict(page, report)
    apart = report["outputs_by_inputs"]
    for kind, outputs in apart.items():
        if "user" in apart:
            page.line(label=_SAMPLES[kind])
        _outputs(page, [output for output in outputs if output["compared"]])
    if len(report["signatures"]) > 1:
        page.line(", ".join(report["signatures"]), "Signatures checked:")
    show_each(page, "Not compared:", [output["key"] for output in report["outputs"] if not output["compared"]])
    show_each(page, "Problem:", report["problems"])
    if report["first_diverging_layer"]:
        page.line(report["first_diverging_layer"], "First diverging layer:", "bold red")
    if report["layers"]:
        _layers(page, report["layers"])
    if report["worth_trying"]:
        page.line("; ".join(report["worth_trying"]), "Worth trying:", "bold yellow")
    if report["excused"]:
        layers = "; ".join(f"'{layer}' ({', '.join(rules)})" for layer, rules in report["excused"].items())
        page.line(f"{layers}. There a rule departs from this Keras; --python or --expected checks it.", "Excused:")
    if report["kept_in_float"]:
        page.line(f"{', '.join(report['kept_in_float'])}, which quantising would destroy.", "Kept in float32:")
    show_each(page, "Set aside:", report["set_aside"])
    show_each(page, "Note:", report["notes"])
    show_interpretation(page, report)


def _verdict(page: Page, report: Report) -> None:
    count = len(report["batches"])
    kinds = ", ".join(dict.fromkeys(batch["inputs"] for batch in report["batches"]))
    *others, last = list(report["compared_with"].values()) or ["nothing"]
    references = f"{', '.join(others)} and {last}" if others else last
    batches = f"on {count} batch{'' if count == 1 else 'es'} ({kinds})"
    gap = report["keras_gap"]
    missing = f" Not compared with Keras's own loader: {gap['reason']}. {gap['remedy']}" if gap else ""
    if report["passed"]:
        how = "stays within the ceiling for quantisation of" if report["quantized"] else "matches"
        label, style = ("Verified in part:", "bold yellow") if gap else ("Verified:", "bold green")
        page.line(f"the export {how} {references}, {batches}.{missing}", label, style)
    elif report["problems"]:
        compared = f" It was compared with {references}, {batches}." if count else ""
        page.line(f"the export does not give the expected numbers.{compared}{missing}", "Failed:", "bold red")
    else:
        page.line(f"{report['doubt']['reason']}.{missing}", "Cannot tell:", "bold yellow")


def _outputs(page: Page, outputs: list[Report]) -> None:
    rows = [
        (
            output["key"],
            *(_number(output[key]) for key in ("max_abs_error", "max_rel_error")),
            "-" if output["top1_agreement"] is None else f"{output['top1_agreement']:.1%}",
            *(_number(output[key]) for key in ("passing_atol", "passing_rtol")),
        )
        for output in outputs
    ]
    if rows:
        page.table(("output", "abs. error", "rel. error", "top-1", "passes --atol", "or --rtol"), rows, range(1, 6))


def _layers(page: Page, layers: list[Report]) -> None:
    cell = "█" if page.console.encoding.startswith("utf") else "#"
    rows = [
        (
            one["layer"],
            _number(one["max_abs_error"]),
            _number(one["max_rel_error"]),
            *([cell * _bar_length(one["max_rel_error"])] if page.is_terminal else []),
            "" if one["passed"] else "differs",
        )
        for one in layers
    ]
    page.table(("layer", "abs. error", "rel. error", *(["1e-8 to 1"] if page.is_terminal else []), ""), rows, (1, 2))


def _bar_length(relative_error: float | None) -> int:
    if relative_error is None:
        return _BAR_CELLS
    decades = math.log10(min(max(relative_error, 10.0**-_BAR_DECADES), 1)) + _BAR_DECADES
    return round(_BAR_CELLS * decades / _BAR_DECADES)


def _number(value: float | None) -> str:
    return "-" if value is None else f"{value:.1e}" if value else "0"
