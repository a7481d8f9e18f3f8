"""Export what a SavedModel computes, and verify each signature of an export against it. Needs TensorFlow."""

from __future__ import annotations

import contextlib
import functools
from dataclasses import replace
from pathlib import Path
from typing import Any, Sequence

import numpy as np

from k2sm.arrays import LazyArray
from k2sm.check.candidates.exports import choose_meta_graph, open_graph, side_of
from k2sm.check.exports import Outcome, verify_export
from k2sm.check.joining import joined
from k2sm.check.parts import as_part_of, part_made_from
from k2sm.check.references.predictions import Predictions
from k2sm.check.references.source import LoadedByTensorFlow, SourceReference
from k2sm.check.runnable import RunError
from k2sm.errors import K2smError, UsageError, about
from k2sm.export.fingerprint import source_sha256
from k2sm.export.reading import Export
from k2sm.graph.frozen import FrozenGraph
from k2sm.graph.fusing import sped_up
from k2sm.graph.passes import optimise
from k2sm.jobs.originals import Original, not_loadable
from k2sm.jobs.subjects import Subject
from k2sm.jobs.tracing import Tracing
from k2sm.options import DEFAULT_TAG, SharedOptions
from k2sm.source import sniff

_SHAPING_OPTIONS = ("batch_size", "input_shape", "input_key", "output_key", "signature")


def frozen_subject(
    path: Path, options: SharedOptions, resources: contextlib.ExitStack, tracing: Tracing | None = None
) -> Subject:
    original = Original(path, options, resources, tracing)
    verify = functools.partial(_verify, original, options)
    files = original.asset_files()
    if tracing:
        return Subject(original.frozen, verify, tracing.writer, tracing.keras, tracing.notes, vocabularies=files)
    meta_graph = original.meta_graph
    notes = [
        f"The MetaGraph {','.join(other.tags)} was left out; --tags chooses it."
        for other in original.export.meta_graphs
        if other is not meta_graph
    ]
    left_out = [name for name in meta_graph.graph.signatures if name not in original.sources]
    notes += [f"These signatures were left out: {', '.join(left_out)}."] if left_out else []
    writer = f"SavedModel of TensorFlow {meta_graph.tensorflow_version}".strip()
    tags = meta_graph.tags or [DEFAULT_TAG]
    return Subject(original.frozen, verify, writer, "TensorFlow", notes, tags=tags, vocabularies=files)


def verify_against_original(
    path: Path, export: Export, options: SharedOptions, resources: contextlib.ExitStack, tracing: Tracing | None = None
) -> dict[str, Any]:
    """Give the original the signature, shapes and names that k2sm gave the export, if it was made from that."""
    digest = source_sha256(path) if export.recorded and not tracing else None
    whole, export = export, part_made_from(export, options, digest)
    if export.recorded and (tracing or export.recorded.source_sha256 == digest):
        unset = [name for name in _SHAPING_OPTIONS if not getattr(options, name)]
        options = replace(options, **{name: getattr(export.recorded.options, name) for name in unset})
    with about(path):
        original = Original(path, options, resources, tracing)
    report = _verify(original, options, export).report
    report.findings.notes[:0] = tracing.notes if tracing else []
    return as_part_of(whole, export, report).to_json()


def _verify(original: Original, options: SharedOptions, export: Export) -> Outcome:
    is_file = export.format != sniff.SAVED_MODEL
    names = list(original.signatures)[: 1 if is_file else None]
    tags = [] if is_file else options.tags
    offered = list(choose_meta_graph(export, tags).graph.signatures)
    is_one_each = len(names) == len(offered) == 1
    theirs = {names[0]: offered[0]} if is_one_each else {name: name for name in names if name in offered}
    missing, names = [name for name in names if name not in theirs], list(theirs)
    if not names:
        raise UsageError(
            f"The two share no signature: one has {', '.join(missing)}, and the other {', '.join(offered) or 'none'}.",
            "Give an export that was made from this SavedModel.",
        )
    outcomes = {}
    with contextlib.ExitStack() as sessions:
        try:
            runner = open_graph(original.export, original.meta_graph, original.graph)
        except RunError as error:
            raise not_loadable(error) from error
        sessions.callback(runner.close)
        loaded = LoadedByTensorFlow(original.export, original.meta_graph, sessions)
        exact = functools.lru_cache(maxsize=None)(functools.partial(_exact_weights, original.frozen))
        for name in names:
            _require_known_ranks(original, name)
            side = side_of(original.export, runner, original.signatures[name])
            reference = SourceReference(side, original.names[name], original.frozen.only(name), exact)
            witness = _witness(original.tracing, loaded, reference)
            asked = replace(options, signature=theirs[name], tags=tags)
            if name != names[0]:  # the user's samples are for the first
                asked = replace(asked, inputs=None, expected=None)
            outcomes[name] = verify_export(reference, export, asked, [] if options.quick else [witness])
    reports = {name: one.report for name, one in outcomes.items()}
    stored = {name: one.stored for name, one in outcomes.items() if one.stored}
    report = joined(reports)
    report.findings.problems += [f"The export lacks the signature {name}." for name in missing]
    report.require_decided()
    records = {name: record for one in outcomes.values() for name, record in one.records.items()}
    return Outcome(report, joined(stored) if len(stored) == len(names) else None, records)


def _exact_weights(frozen: FrozenGraph, is_fused: bool) -> dict[str, LazyArray]:
    graph = optimise(frozen)
    return sped_up(graph, is_fused).weights


def _require_known_ranks(original: Original, name: str) -> None:
    for end in original.signatures[name].inputs:
        if end.shape is None:
            raise K2smError(
                f"The signature {name} does not say how many dimensions '{end.key}' has, so it cannot be verified.",
                f"Give its shape, as in --input-shape {end.key}=None,3.",
            )


def _witness(tracing: Tracing | None, loaded: LoadedByTensorFlow, reference: SourceReference) -> Predictions:
    if tracing is None:
        run = functools.partial(loaded.run, reference.signature)
        return Predictions(reference.name, "the original as TensorFlow loads it", run, reference)

    def predict(inputs: Sequence[np.ndarray]) -> Sequence[np.ndarray]:
        assert tracing and tracing.predict
        outputs = tracing.predict(inputs)
        if isinstance(outputs, str):
            raise RunError(outputs)
        return outputs

    reference.name, reference.description = "k2sm", f"the graph that {tracing.keras} traced"
    return Predictions(tracing.witness, tracing.description, predict, reference)
