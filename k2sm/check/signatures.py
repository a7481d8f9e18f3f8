"""Check an export's other signatures against the one that was verified."""

from __future__ import annotations

from dataclasses import replace
from typing import Sequence

from k2sm.check.inputs.trials import Trial, TrialSet, image_trial
from k2sm.check.judge import Expectation, Judge
from k2sm.check.labels import check_labels
from k2sm.check.runnable import Runnable, Watched
from k2sm.check.sides import Side
from k2sm.export.reading import Export, MetaGraph
from k2sm.graph.frozen import Endpoint, Signature
from k2sm.graph.image_input import DEFAULT_RESIZING


def image_signature(export: Export) -> str | None:
    return export.recorded.image_signature if export.recorded else None


def other_signatures(export: Export, meta_graph: MetaGraph, name: str, is_chosen: bool) -> dict[str, Signature]:
    """k2sm's image signature, and unless one was chosen, any not of k2sm's that take and give the same as `name`."""

    def interface(signature: Signature) -> list[list[Endpoint]]:
        return [[replace(end, tensor="") for end in side] for side in (signature.inputs, signature.outputs)]

    signatures = meta_graph.graph.signatures
    own = export.recorded.signatures if export.recorded else []  # each was verified against its own model
    return {
        other: signature
        for other, signature in signatures.items()
        if other != name
        and (
            (other == image_signature(export) and name not in own[1:])
            or (not is_chosen and other not in own and interface(signature) == interface(signatures[name]))
        )
    }


def check_signatures(
    judge: Judge, export: Export, verified: Runnable, others: dict[str, Signature], trials: Sequence[Trial]
) -> None:
    """Check what k2sm derived from the verified outputs: their labels, and the other signatures."""
    if not isinstance(verified, Side):  # ONNX and TFLite files have neither
        return
    own_name, whole = next(iter(verified.runner.graph.signatures.items()))
    if len(whole.outputs) > len(verified.signature.outputs):
        signature = replace(whole, inputs=verified.signature.inputs)
        check_labels(judge.board, export, Side(verified.runner, signature), own_name, [one.inputs for one in trials])
    random = verified.random_outputs(can_fix_draws=True)
    options = export.recorded.options if export.recorded else None
    watched = [Watched(key, index) for index, key in enumerate(judge.board.keys) if index not in random]
    if not judge.has_users_limits:
        watched += [replace(one, is_output=False) for one in watched if verified.last_ops()[one.index]]
    for name, signature in others.items():
        is_image = name == image_signature(export)
        by_key = [{end.key: end for end in side} for side in (signature.inputs, signature.outputs)]
        if any(end.key not in by_key[1] for end in verified.signature.outputs):
            judge.board.add_problem(f"The signature {name}", "lacks an output")
            continue
        inputs = signature.inputs if is_image else [by_key[0][end.key] for end in verified.signature.inputs]
        side = Side(verified.runner, Signature(inputs, [by_key[1][end.key] for end in verified.signature.outputs]))
        shared = [one for one in watched if one.is_output or side.last_ops() == verified.last_ops()]
        batches = trials
        if is_image and options and options.image_input:
            resizing = options.image_resize or DEFAULT_RESIZING
            batches = [image_trial(verified.signature.inputs[0], options.image_input, judge.board.seed, resizing)]
        usable = TrialSet()
        for batch in batches if shared else []:
            trial = replace(batch, label=f"{batch.label} ({name})")
            if not usable.attempt(iter([trial]), lambda arrays: verified.values(arrays, shared)):  # noqa: B023
                continue
            judge.board.findings.batches.append(trial.summary())
            given = trial if trial.encoded is None else replace(trial, inputs=[trial.encoded])
            actual = judge.run(side, given, shared)
            if actual is not None:
                # The two share their weights, so only the inputs' rounding can part them, and the ceiling is final.
                source = f"the verified signature, in {name}"
                expected = Expectation(source, trial, shared, trial.expected, verified, is_gauge_trusted=False)
                judge.hear(side, expected, actual)
                if is_image:
                    check_labels(judge.board, export, Side(verified.runner, signature), name, [given.inputs])
        judge.board.findings.set_aside += usable.set_aside
        if usable.usable:
            judge.board.findings.signatures.append(name)
