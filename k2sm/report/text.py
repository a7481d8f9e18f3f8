"""Each report as text."""

from __future__ import annotations

from typing import Iterator

from k2sm.export.formats import FORMATS
from k2sm.report.lines import Report, show_each, show_interpretation, size_text
from k2sm.report.page import Page
from k2sm.report.verdict import show_verification


def show_error(page: Page, report: Report) -> None:
    error = report["error"]
    page.line(f"{error['file']}: {error['cause']}" if error["file"] else error["cause"], "Error:", "bold red")
    if error["remedy"]:
        page.line(error["remedy"])


def show_conversion(page: Page, report: Report) -> None:
    if report["up_to_date"]:
        page.line(f"{report['export']} is up to date.")
        return
    page.line(f"{report['model']} ({report['writer']}) to {report['export']}", "Converted", "bold green")
    if report["signatures"]:
        tags = f" (tags: {', '.join(report['tags'])})" if report["tags"] else ""
        page.line(", ".join(report["signatures"]) + tags, "Signature:")
    _signature(page, report)
    nodes, size = report["nodes"], report["bytes"]
    page.line(
        f"{nodes['before']:,} -> {nodes['after']:,} nodes, {size_text(size['before'])} -> {size_text(size['after'])}",
        "Graph:",
    )
    if report["tensorflow_1_15"]:
        obstacles = [f"layer '{one['layer']}': {one['reason']}" for one in report["tensorflow_1_15"]["obstacles"]]
        page.line(f"no ({'; '.join(obstacles[:3])})" if obstacles else "yes", "Runs on TensorFlow 1.15:")
    show_interpretation(page, report)
    show_each(page, "Note:", report["notes"])
    if report["verification"]:
        show_verification(page, report["verification"])
    else:
        page.line("--no-verify was given.", "Not verified:", "bold yellow")


def show_inspection(page: Page, report: Report) -> None:
    if report["kind"] == "keras":
        _keras_file(page, report)
    else:
        _export(page, report)


def _keras_file(page: Page, report: Report) -> None:
    page.line(f"written by {report['writer'] or 'a Keras that it does not name'}", f"{report['path']}:")
    show_each(
        page,
        "Input:",
        [f"{one['name']} {one['dtype'] or 'float32'} {_shape(one['shape'])}" for one in report["inputs"]],
    )
    show_each(page, "Output:", [one["name"] for one in report["outputs"]])
    layers = list(_layers(report["layers"], ""))
    page.table(
        ("layer", "class", "parameters"),
        [(name, one["class"] or "?", f"{one['parameters']:,}") for name, one in layers],
        (2,),
    )
    page.line(f"{report['parameters']:,}", "Parameters:")
    show_each(page, "Lambda", [f"{one['name']}: {one['source']}" for _, one in layers if one.get("source")])
    show_interpretation(page, report)
    show_each(page, "Needs:", [f"{need['cause']} {need['remedy']}" for need in report["needs"]], "bold yellow")


def _layers(layers: list[Report], indent: str) -> Iterator[tuple[str, Report]]:
    for layer in layers:
        yield indent + layer["name"], layer
        yield from _layers(layer.get("layers", []), indent + "  ")


def _export(page: Page, report: Report) -> None:
    origin = (
        f", made by k2sm {report['k2sm']['versions']['k2sm']} from {report['k2sm']['writer']}" if report["k2sm"] else ""
    )
    page.line(FORMATS[report["kind"]].noun + origin, f"{report['path']}:")
    for meta_graph in report["meta_graphs"]:
        page.line()
        if report["kind"] == "saved-model":
            page.line(", ".join(meta_graph["tags"]), "MetaGraph with tags:")
        for name, signature in meta_graph["signatures"].items():
            if signature["method"] is not None:
                page.line(f"{name} ({signature['method']})", "Signature:")
            _signature(page, signature)
        page.line(
            f"{size_text(meta_graph['weight_bytes'])}, {'frozen' if meta_graph['frozen'] else 'in variables'}",
            "Weights:",
        )
        page.line(
            ", ".join(f"{op} {count}" for op, count in meta_graph["ops"].items()), f"{meta_graph['nodes']:,} nodes:"
        )
    page.line()
    show_each(page, "Finding:", [f"{one['problem']} {one['remedy']}" for one in report["findings"]], "bold yellow")
    if not report["findings"]:
        page.line("nothing keeps it from serving.", "No findings:", "bold green")
    for key, title in (("rest", "REST request:"), ("python", "Python:")):
        if key in report["usage"]:
            page.line()
            page.line(label=title)
            page.code(report["usage"][key])


def _signature(page: Page, signature: Report) -> None:
    rows = [
        (side, end["key"], end["tensor"], end["dtype"], _shape(end["shape"]))
        for side in ("input", "output")
        for end in signature[f"{side}s"]
    ]
    page.table(("", "key", "tensor", "dtype", "shape"), rows)


def _shape(shape: list[int | None] | None) -> str:
    return "unknown" if shape is None else f"({', '.join(map(str, shape))})"
