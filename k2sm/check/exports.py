"""Verify a SavedModel or a bare GraphDef on disk against a reference."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass, field, replace
from typing import Any, Sequence

from k2sm.check.candidates.exports import choose, open_graph, open_signatures, side_of
from k2sm.check.candidates.unrounded import unrounded_graph
from k2sm.check.inputs.user_samples import UserSamples
from k2sm.check.joining import unchecked_note
from k2sm.check.judge import Judge
from k2sm.check.labels import without_labels
from k2sm.check.matching import CountMismatch, graph_def_outputs, in_order_of, require_open_state
from k2sm.check.references.record import make_record
from k2sm.check.references.witness import Witness
from k2sm.check.result import Findings, Gap, VerificationReport
from k2sm.check.runnable import Reference, RunError
from k2sm.check.scoreboard import Scoreboard
from k2sm.check.sides import Side
from k2sm.check.signatures import check_signatures, other_signatures
from k2sm.check.translated.opening import candidates_in
from k2sm.check.verification import Verification
from k2sm.export.reading import Export, MetaGraph
from k2sm.export.translated.contents import TranslatedFile
from k2sm.graph.frozen import Signature
from k2sm.options import SharedOptions


@dataclass
class Outcome:
    report: VerificationReport
    stored: VerificationReport | None = None  # without the user's samples, for the manifest
    records: dict[str, dict[str, Any]] = field(default_factory=dict)  # for replay, by signature


def verify_export(
    reference: Reference, export: Export, options: SharedOptions, witnesses: Sequence[Witness] = ()
) -> Outcome:
    """Verify the signature and MetaGraph that `options` choose. Call it again for another model's signature."""
    judge = Judge(
        Scoreboard([end.key for end in reference.signature.outputs], options.seed), options.rtol, options.atol
    )
    findings = judge.board.findings
    if options.quick:
        findings.keras_gap = Gap("--quick was given", "")
    meta_graph, name = choose(export, options.tags, options.signature)
    others = other_signatures(export, meta_graph, name, options.signature is not None)
    samples = None
    if options.inputs:
        names, states = reference.layer_names, reference.state_count
        samples = UserSamples(options.inputs, options.expected, reference.signature, names, states)
    with contextlib.ExitStack() as sessions:
        try:
            if isinstance(export, TranslatedFile):
                exported, unrounded = candidates_in(export, name, reference)
            else:
                offered = _with_outputs(export, meta_graph, name, reference, options)
                runner = open_signatures(export, meta_graph, {name: offered, **others}, sessions)
                if len(offered.outputs) != len(reference.signature.outputs):  # another export may have labels too
                    offered = without_labels(export, offered)
                exported = side_of(export, runner, in_order_of(reference, side_of(export, runner, offered).signature))
                unrounded = _unrounded(judge, export, meta_graph, reference, exported, sessions)
        except (CountMismatch, RunError) as error:
            problem = str(error) if isinstance(error, CountMismatch) else f"The export does not load: {error}."
            findings.problems.append(problem)
            check_files(findings, export)
            return Outcome(judge.report())
        findings.signatures.append(name)
        verification = Verification(judge, reference, exported, unrounded, witnesses)
        verification.on_synthetic_inputs()
        check_signatures(judge, export, exported, others, verification.trials)
        note_unchecked(findings, export, meta_graph)
        stored = judge.report()
        verification.hear_witnesses()
        _add_witnesses(stored.findings, findings)
        record = make_record(reference.specs, verification.replayable)
        if samples:
            verification.on_users_samples(samples)
        verification.finish()
    check_files(findings, export)
    is_stored = stored.findings.batches and stored.passed
    return Outcome(judge.report(), stored if is_stored else None, {name: record} if record else {})


def _add_witnesses(stored: Findings, heard: Findings) -> None:
    """A witness's numbers and error messages vary from run to run and may hold paths, so they are not stored."""
    stored.compared_with, stored.excused = dict(heard.compared_with), dict(heard.excused)
    if heard.keras_gap and not stored.keras_gap:
        stored.keras_gap = Gap("it could not judge this file", "`k2sm verify MODEL EXPORT` says why.")


def _with_outputs(
    export: Export, meta_graph: MetaGraph, name: str, reference: Reference, options: SharedOptions
) -> Signature:
    offered = meta_graph.graph.signatures[name]
    require_open_state(reference, offered)
    if export.format != "graph-def" or export.recorded:
        return offered
    count, nodes = len(reference.signature.outputs), meta_graph.graph.nodes()
    return replace(offered, outputs=graph_def_outputs(count, nodes, offered.outputs, options.output_key))


def _unrounded(
    judge: Judge,
    export: Export,
    meta_graph: MetaGraph,
    reference: Reference,
    side: Side,
    sessions: contextlib.ExitStack,
) -> Side | None:
    made_with = export.recorded.options if export.recorded else None
    if not made_with or not made_with.quantize:
        return None
    exact = reference.weights_before_quantizing(made_with.fuse)
    graph = unrounded_graph(side.runner, made_with.quantize, exact, judge.board)
    if graph is None:
        judge.board.findings.note(
            "The quantised weights could not be paired with the model's, so only their effect is judged."
        )
    if graph is None or judge.has_users_limits:
        return None
    return Side(sessions.enter_context(contextlib.closing(open_graph(export, meta_graph, graph))), side.signature)


def check_files(findings: Findings, export: Export) -> None:
    changed = export.recorded.changed_files(export.path) if export.recorded else []
    findings.problems += [f"{name} is missing or has changed since k2sm wrote it." for name in changed]


def note_unchecked(findings: Findings, export: Export, checked: MetaGraph) -> None:
    for name in checked.graph.signatures:
        if name not in findings.signatures:
            findings.note(unchecked_note(name))
    for meta_graph in export.meta_graphs:
        if meta_graph is not checked:
            findings.note(f"The MetaGraph {','.join(meta_graph.tags)} was not compared; --tags chooses it.")
