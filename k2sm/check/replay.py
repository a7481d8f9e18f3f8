"""Check an export without its model: against its record, and against --expected if that is given."""

from __future__ import annotations

import contextlib

from k2sm.check.candidates.exports import choose, loadable_graph, open_graph, side_of
from k2sm.check.comparison import HALF_PRECISION_RULE
from k2sm.check.exports import check_files, note_unchecked
from k2sm.check.inputs.trials import Trial
from k2sm.check.inputs.user_samples import UserSamples
from k2sm.check.judge import Judge
from k2sm.check.matching import contract_problems
from k2sm.check.references import record
from k2sm.check.references.recorded import RecordedOutputs, usable_batches
from k2sm.check.result import VerificationReport
from k2sm.check.runnable import RunError
from k2sm.check.scoreboard import Scoreboard
from k2sm.check.sides import Side
from k2sm.check.signatures import check_signatures, other_signatures
from k2sm.errors import K2smError, UsageError
from k2sm.export import manifest
from k2sm.export.keys import Keys
from k2sm.export.reading import Export, recorded_signature
from k2sm.graph.frozen import Signature
from k2sm.options import VerifyOptions


def replay(export: Export, options: VerifyOptions) -> VerificationReport:
    recorded = export.recorded
    has_record = (export.path / record.PATH).is_file()
    if not has_record and not options.expected and not (recorded and record.PATH in recorded.files):
        raise K2smError(
            "This export has no replay record; `convert` stores one in a SavedModel that it has verified.",
            "Give the Keras file too: k2sm verify MODEL EXPORT.",
        )
    if options.inputs and not options.expected:
        raise UsageError("Without MODEL, --inputs needs --expected: there is nothing else to compare with.")
    if options.python:
        raise UsageError("--python needs MODEL, the file that this Python is to load.")
    first = recorded.signatures[0] if recorded and recorded.signatures else None
    meta_graph, name = choose(export, options.tags, options.signature or first)
    if has_record and recorded and name in recorded.signatures[1:]:
        if not options.expected:
            raise UsageError(f"The record is of the signature {first} alone.", "Give the original too, or --expected.")
        has_record = False
    signature = meta_graph.graph.signatures[name]
    others = other_signatures(export, meta_graph, name, options.signature is not None)
    board = Scoreboard([end.key for end in signature.outputs], recorded.options.seed if recorded else options.seed)
    judge, findings = Judge(board, options.rtol, options.atol), board.findings
    if has_record:
        findings.problems += _signature_changes(export, signature)
    with contextlib.ExitStack() as sessions:
        try:
            graph = loadable_graph(export, meta_graph, {name: signature, **others})
            runner = sessions.enter_context(contextlib.closing(open_graph(export, meta_graph, graph)))
            side = side_of(export, runner, signature)
        except RunError as error:
            findings.problems.append(f"The export does not load on this TensorFlow: {error}.")
        if not findings.problems:
            findings.signatures.append(name)
            trials = _replay_record(judge, export, side) if has_record else []
            if options.inputs:
                trials += _compare_with_expected(judge, export, side, options)
            check_signatures(judge, export, side, others, trials)
            note_unchecked(findings, export, meta_graph)
    check_files(findings, export)
    return judge.report().require_decided()


def _replay_record(judge: Judge, export: Export, side: Side) -> list[Trial]:
    judge.board.findings.compared_with[record.NAME] = record.DESCRIPTION
    trials = []
    for expected in record.expectations(export.path, side, with_logits=not judge.has_users_limits):
        trials.append(expected.trial)
        judge.board.findings.batches.append(expected.trial.summary())
        judge.hear(side, expected)
    if not trials:
        raise K2smError(f"{record.PATH} holds no batch.", "Convert the model again.")
    return trials


def _compare_with_expected(judge: Judge, export: Export, side: Side, options: VerifyOptions) -> list[Trial]:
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
