"""Check an export without its model: against its record, and against --expected if that is given."""

from __future__ import annotations

import contextlib
from pathlib import Path
from typing import Sequence

from k2sm.check.candidates.exports import choose, open_signatures, side_of
from k2sm.check.comparison import HALF_PRECISION_RULE
from k2sm.check.exports import check_files, note_unchecked
from k2sm.check.inputs.trials import Trial
from k2sm.check.inputs.user_samples import UserSamples
from k2sm.check.joining import joined
from k2sm.check.judge import Judge
from k2sm.check.labels import without_labels
from k2sm.check.matching import contract_problems
from k2sm.check.parts import chosen_parts, note_other_parts, title_of, view_of, with_titles
from k2sm.check.references import record
from k2sm.check.references.recorded import RecordedOutputs, usable_batches
from k2sm.check.result import VerificationReport
from k2sm.check.runnable import RunError, Runnable
from k2sm.check.scoreboard import Scoreboard
from k2sm.check.sides import Side
from k2sm.check.signatures import check_signatures, other_signatures
from k2sm.check.translated.opening import open_file
from k2sm.errors import K2smError, UsageError
from k2sm.export import manifest
from k2sm.export.keys import Keys
from k2sm.export.manifest import Manifest
from k2sm.export.reading import Export, MetaGraph, recorded_signature
from k2sm.export.translated.contents import TranslatedFile
from k2sm.graph.frozen import Signature
from k2sm.options import VerifyOptions


def replay(export: Export, options: VerifyOptions) -> VerificationReport:
    """Replay every signature that the options leave. The user's samples are for one."""
    if options.inputs and not options.expected:
        raise UsageError("Without MODEL, --inputs needs --expected: there is nothing else to compare with.")
    if options.python:
        raise UsageError("--python needs MODEL, the file that this Python is to load.")
    reports: dict[str, VerificationReport] = {}
    parts: Sequence[Manifest | None] = chosen_parts(export, options) or [None]
    for part in parts[: 1 if options.inputs else None]:
        view = view_of(export, part) if part else export
        meta_graph, first = choose(view, options.tags, options.signature)
        own = view.recorded.model_signatures if view.recorded and not (options.signature or options.inputs) else []
        for name in dict.fromkeys([first, *(one for one in own if one in meta_graph.graph.signatures)]):
            path = record.path_of(view.recorded, name)
            if options.expected or (export.path / path).is_file() or (view.recorded and path in view.recorded.files):
                report = _replay(view, meta_graph, name, options, checks_files=not reports)
                reports[title_of(name, part, export)] = with_titles(report, part, export)
    if not reports:
        raise K2smError(
            "This export has no replay record; `convert` stores one in a SavedModel that it has verified.",
            "Give the Keras file too: k2sm verify MODEL EXPORT.",
        )
    return note_other_parts(joined(reports), export).require_decided()


def _replay(
    export: Export, meta_graph: MetaGraph, name: str, options: VerifyOptions, checks_files: bool
) -> VerificationReport:
    recorded, path = export.recorded, export.path / record.path_of(export.recorded, name)
    whole = meta_graph.graph.signatures[name]
    signature = without_labels(export, whole)
    others = other_signatures(export, meta_graph, name, options.signature is not None)
    board = Scoreboard([end.key for end in signature.outputs], recorded.options.seed if recorded else options.seed)
    judge, findings = Judge(board, options.rtol, options.atol), board.findings
    if path.is_file() and not (recorded and name in recorded.signatures[1:]):
        findings.problems += _signature_changes(export, whole)
    with contextlib.ExitStack() as sessions:
        try:
            if isinstance(export, TranslatedFile):
                side: Runnable = open_file(export, name, signature)
            else:
                runner = open_signatures(export, meta_graph, {name: whole, **others}, sessions)
                side = side_of(export, runner, signature)
        except RunError as error:
            where = "" if isinstance(export, TranslatedFile) else " on this TensorFlow"
            findings.problems.append(f"The export does not load{where}: {error}.")
        if not findings.problems:
            findings.signatures.append(name)
            trials = _replay_record(judge, path, side) if isinstance(side, Side) and path.is_file() else []
            if options.inputs:
                trials += _compare_with_expected(judge, export, side, options)
            check_signatures(judge, export, side, others, trials)
            note_unchecked(findings, export, meta_graph)
    if checks_files:
        check_files(findings, export)
    return judge.report()


def _replay_record(judge: Judge, path: Path, side: Side) -> list[Trial]:
    judge.board.findings.compared_with[record.NAME] = record.DESCRIPTION
    trials = []
    for expected in record.expectations(path, side, with_logits=not judge.has_users_limits):
        trials.append(expected.trial)
        judge.board.findings.batches.append(expected.trial.summary())
        judge.hear(side, expected)
    if not trials:
        raise K2smError(f"{path.parent.name}/{path.name} holds no batch.", "Convert the model again.")
    return trials


def _compare_with_expected(judge: Judge, export: Export, side: Runnable, options: VerifyOptions) -> list[Trial]:
    """Return the last batch, for the other signatures."""
    keys = Keys(*([end.key for end in ends] for ends in (side.signature.inputs, side.signature.outputs)))
    states = export.recorded.state_inputs if export.recorded else 0
    samples = UserSamples(options.inputs, options.expected, side.signature, keys, states)
    is_half = export.recorded is not None and HALF_PRECISION_RULE in export.recorded.rules
    recorded, last = RecordedOutputs(judge, side, len(samples.recorded), "bfloat16" if is_half else "float32"), []
    for trial, outputs in usable_batches(samples, (), side.run, judge.board):
        recorded.hear(trial, outputs)
        last = [trial]
    return last


def _signature_changes(export: Export, signature: Signature) -> list[str]:
    if export.recorded is None:
        raise K2smError(f"{manifest.PATH} is missing or damaged.", "Convert the model again.")
    was = recorded_signature(export.recorded)
    for side, before, now in (("input", was.inputs, signature.inputs), ("output", was.outputs, signature.outputs)):
        if [end.key for end in before] != [end.key for end in now]:
            return [f"The signature's {side}s are no longer {', '.join(end.key for end in before)}."]
    return contract_problems(was, signature)
