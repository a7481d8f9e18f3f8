"""Each report as text."""

from __future__ import annotations

from typing import Any, Dict, Iterator, Sequence

from k2sm.report.page import Page

Report = Dict[str, Any]


def show_error(page: Page, report: Report) -> None:
    error = report["error"]
    page.line(f"{error['file']}: {error['cause']}" if error["file"] else error["cause"], "Error:", "bold red")
    if error["remedy"]:
        page.line(error["remedy"])


def show_conversion(page: Page, report: Report) -> None:
    if "models" in report:
        page.table(("model", "result"), [(one["model"], _result(one)) for one in report["models"]])
        return
    if report["up_to_date"]:
        page.line(f"{report['export']} is up to date.")
        return
    page.line(f"{report['model']} ({report['writer']}) to {report['export']}", "Converted", "bold green")
    if report["signatures"]:
        page.line(f"{', '.join(report['signatures'])} (tags: {', '.join(report['tags'])})", "Signature:")
    _signature(page, report)
    nodes, size = report["nodes"], report["bytes"]
    page.line(
        f"{nodes['before']:,} -> {nodes['after']:,} nodes, {_size(size['before'])} -> {_size(size['after'])}", "Graph:"
    )
    obstacles = [f"layer '{one['layer']}': {one['reason']}" for one in report["tensorflow_1_15"]["obstacles"]]
    page.line(f"no ({'; '.join(obstacles[:3])})" if obstacles else "yes", "Runs on TensorFlow 1.15:")
    _interpretation(page, report)
    _each(page, "Note:", report["notes"])
    if report["verification"]:
        show_verification(page, report["verification"])
    else:
        page.line("--no-verify was given.", "Not verified:", "bold yellow")


def _result(report: Report) -> str:
    if "error" in report:
        return "failed"
    state = "verified" if report["verification"] else "not verified"
    return f"{report['export']} ({'up to date' if report['up_to_date'] else state})"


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
    _each(page, "Not compared:", [output["key"] for output in report["outputs"] if not output["compared"]])
    _each(page, "Problem:", report["problems"])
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
    _each(page, "Set aside:", report["set_aside"])
    _each(page, "Note:", report["notes"])
    _interpretation(page, report)


def show_inspection(page: Page, report: Report) -> None:
    if report["kind"] == "keras":
        _keras_file(page, report)
    else:
        _export(page, report)


def _keras_file(page: Page, report: Report) -> None:
    page.line(f"written by {report['writer'] or 'a Keras that it does not name'}", f"{report['path']}:")
    _each(
        page,
        "Input:",
        [f"{one['name']} {one['dtype'] or 'float32'} {_shape(one['shape'])}" for one in report["inputs"]],
    )
    _each(page, "Output:", [one["name"] for one in report["outputs"]])
    layers = list(_layers(report["layers"], ""))
    page.table(
        ("layer", "class", "parameters"),
        [(name, one["class"] or "?", f"{one['parameters']:,}") for name, one in layers],
        (2,),
    )
    page.line(f"{report['parameters']:,}", "Parameters:")
    _each(page, "Lambda", [f"{one['name']}: {one['source']}" for _, one in layers if one.get("source")])
    _interpretation(page, report)
    _each(page, "Needs:", [f"{need['cause']} {need['remedy']}" for need in report["needs"]], "bold yellow")


def _layers(layers: list[Report], indent: str) -> Iterator[tuple[str, Report]]:
    for layer in layers:
        yield indent + layer["name"], layer
        yield from _layers(layer.get("layers", []), indent + "  ")


def _export(page: Page, report: Report) -> None:
    origin = (
        f", made by k2sm {report['k2sm']['versions']['k2sm']} from {report['k2sm']['writer']}" if report["k2sm"] else ""
    )
    page.line({"saved-model": "SavedModel", "graph-def": "GraphDef"}[report["kind"]] + origin, f"{report['path']}:")
    for meta_graph in report["meta_graphs"]:
        page.line()
        if report["kind"] == "saved-model":
            page.line(", ".join(meta_graph["tags"]), "MetaGraph with tags:")
        for name, signature in meta_graph["signatures"].items():
            if signature["method"] is not None:
                page.line(f"{name} ({signature['method']})", "Signature:")
            _signature(page, signature)
        page.line(
            f"{_size(meta_graph['weight_bytes'])}, {'frozen' if meta_graph['frozen'] else 'in variables'}", "Weights:"
        )
        page.line(
            ", ".join(f"{op} {count}" for op, count in meta_graph["ops"].items()), f"{meta_graph['nodes']:,} nodes:"
        )
    page.line()
    _each(page, "Finding:", [f"{one['problem']} {one['remedy']}" for one in report["findings"]], "bold yellow")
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


def _interpretation(page: Page, report: Report) -> None:
    if report.get("rules"):
        page.line(", ".join(report["rules"]), "Rules applied:")
    _each(page, "Assumed:", report.get("assumptions", []), "bold yellow")


def _each(page: Page, label: str, lines: Sequence[str], style: str = "bold") -> None:
    for line in lines:
        page.line(line, label, style)


def _shape(shape: list[int | None] | None) -> str:
    return "unknown" if shape is None else f"({', '.join(map(str, shape))})"


def _number(value: float | None) -> str:
    return "-" if value is None else f"{value:.1e}" if value else "0"


def _size(count: int) -> str:
    unit, name = next(((unit, name) for unit, name in ((1e9, "GB"), (1e6, "MB")) if count >= unit), (1e3, "kB"))
    return f"{count / unit:.1f} {name}"
