"""Verify an export that is already on disk against a Keras file. Needs TensorFlow."""

from __future__ import annotations

from contextlib import ExitStack
from dataclasses import replace
from typing import Any, Sequence

from k2sm.check.parts import as_part_of, part_made_from
from k2sm.check.references.native import NativeKeras
from k2sm.errors import K2smError, about
from k2sm.export.fingerprint import source_sha256
from k2sm.export.reading import Export
from k2sm.jobs.building import build
from k2sm.jobs.checking import verify_traced
from k2sm.jobs.fallback import traced_by_keras
from k2sm.jobs.freezing import verify_against_original
from k2sm.jobs.preparing import prepare
from k2sm.options import VerifyOptions
from k2sm.source.description import Source

_READING_OPTIONS = ("output_layer", "batch_size", "input_shape", "input_key", "output_key", "assume")


def verify_against(
    source: Source, export: Export, options: VerifyOptions, witnesses: Sequence[NativeKeras], resources: ExitStack
) -> dict[str, Any]:
    """Give the model the cut, shapes, names and answers that k2sm gave the export, and compare the two."""
    digest = source_sha256(source.path) if export.recorded else None
    whole, export = export, part_made_from(export, options, digest)
    recorded = export.recorded
    if recorded:
        unset = [name for name in _READING_OPTIONS if not getattr(options, name)]
        options = replace(options, **{name: getattr(recorded.options, name) for name in unset})
    with about(source.path):
        plan = None
        try:
            plan = prepare(source, options)
            for witness in witnesses:
                witness.load(source.path, plan, options)
            traced, keys = build(plan, options)
        except K2smError as error:
            tracing = traced_by_keras(error, plan, source.path, options, resources)
            return verify_against_original(tracing.folder, export, options, resources, tracing)
    report = as_part_of(whole, export, verify_traced(traced, keys, export, options, witnesses).report)
    if recorded and recorded.source_sha256 != digest:
        report.findings.notes.insert(0, "This export was made from another file than MODEL.")
    return {**report.to_json(), "rules": plan.rules, "assumptions": [str(one) for one in plan.assumptions]}
