"""Look at one part of an export that holds several models, as if it had been exported alone."""

from __future__ import annotations

from dataclasses import replace

from k2sm.check.joining import unchecked_note
from k2sm.check.result import VerificationReport
from k2sm.errors import UsageError
from k2sm.export.manifest import Manifest
from k2sm.export.reading import Export, MetaGraph
from k2sm.graph.merging import renamed, renamed_tensor
from k2sm.graph.nodes import copy_of
from k2sm.names import UniqueNames
from k2sm.options import DEFAULT_SIGNATURE, DEFAULT_TAG, SharedOptions


def chosen_parts(export: Export, options: SharedOptions) -> list[Manifest]:
    """The parts that --tags and --signature leave, those that a server would pick first. A plain export has none."""
    if not export.recorded or not export.recorded.further_parts:
        return []
    parts = [part for part in export.recorded.parts if part.signatures and _meta_graph_of(export, part)]
    chosen = [
        part
        for part in parts
        if set(options.tags) in (set(), set(part.tags)) and options.signature in (None, *part.signatures)
    ]
    if parts and not chosen:
        held = "; ".join(f"{name} under {','.join(part.tags)}" for part in parts for name in part.signatures)
        raise UsageError(f"The export has these signatures: {held}.", "Choose one with --signature and --tags.")
    return sorted(chosen, key=lambda part: (part.tags != [DEFAULT_TAG], part.signatures[0] != DEFAULT_SIGNATURE))


def part_made_from(export: Export, options: SharedOptions, source_sha256: str | None) -> Export:
    """The view of the part that a model is to be compared with."""
    parts = chosen_parts(export, options)
    return view_of(export, max(parts, key=lambda part: part.source_sha256 == source_sha256)) if parts else export


def view_of(export: Export, part: Manifest) -> Export:
    """The part's whole MetaGraph, with its signatures alone, and with its nodes under the names that they had."""
    whole, meta_graph = export.recorded, _meta_graph_of(export, part)
    if not whole or not whole.further_parts:
        return export
    assert meta_graph
    signatures = {name: one for name, one in meta_graph.graph.signatures.items() if name in part.signatures}
    meta_graph = replace(meta_graph, graph=replace(meta_graph.graph, signatures=signatures))
    recorded = replace(part, further_parts=[], files=whole.files)
    return Export(
        export.path, export.format, [_unscoped(meta_graph, part.scope) if part.scope else meta_graph], recorded
    )


def _meta_graph_of(export: Export, part: Manifest) -> MetaGraph | None:
    return next((one for one in export.meta_graphs if set(one.tags) == set(part.tags)), None)


def _unscoped(meta_graph: MetaGraph, scope: str) -> MetaGraph:
    prefix = f"{scope}/"
    own = (node.name[len(prefix) :] for node in meta_graph.graph.graph_def.node if node.name.startswith(prefix))
    elsewhere = UniqueNames.beside(own).take("other_parts")

    def new_name(name: str) -> str:
        return name[len(prefix) :] if name.startswith(prefix) else f"{elsewhere}/{name}"

    saver = meta_graph.saver and copy_of(meta_graph.saver)
    for field in ("filename_tensor_name", "restore_op_name") if saver else ():
        setattr(saver, field, renamed_tensor(getattr(saver, field), new_name))
    assets = {renamed_tensor(tensor, new_name): file for tensor, file in meta_graph.assets.items()}
    return replace(meta_graph, graph=renamed(meta_graph.graph, new_name), saver=saver, assets=assets)


def title_of(signature: str, part: Manifest | None, export: Export) -> str:
    """A signature's name in a report, which tells namesakes in several MetaGraphs apart."""
    if part is None or len(export.meta_graphs) == 1 or part.tags == [DEFAULT_TAG]:
        return signature
    return f"{signature} [{','.join(part.tags)}]"


def with_titles(report: VerificationReport, part: Manifest | None, export: Export) -> VerificationReport:
    signatures = [title_of(name, part, export) for name in report.findings.signatures]
    return replace(report, findings=replace(report.findings, signatures=signatures))


def note_other_parts(report: VerificationReport, export: Export) -> VerificationReport:
    """`report` has titles."""
    parts = export.recorded.parts if export.recorded and export.recorded.further_parts else []
    for title in (title_of(name, part, export) for part in parts for name in part.signatures):
        if title not in report.findings.signatures:
            report.findings.note(unchecked_note(title))
    return report


def as_part_of(whole: Export, view: Export, report: VerificationReport) -> VerificationReport:
    """Turn the report of one view into that of the export."""
    return report if view is whole else note_other_parts(with_titles(report, view.recorded, whole), whole)
