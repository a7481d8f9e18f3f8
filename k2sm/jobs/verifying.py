"""Verify an export that is already on disk against a Keras file. Needs TensorFlow."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, Sequence

from k2sm.check.references.native import NativeKeras
from k2sm.errors import about
from k2sm.export.fingerprint import source_sha256
from k2sm.export.reading import Export
from k2sm.jobs.building import build
from k2sm.jobs.checking import verify_traced
from k2sm.jobs.preparing import prepare
from k2sm.options import VerifyOptions
from k2sm.source.description import Source

_READING_OPTIONS = ("output_layer", "batch_size", "input_shape", "input_key", "output_key", "assume")


def verify_against(
    source: Source, export: Export, options: VerifyOptions, witnesses: Sequence[NativeKeras]
) -> dict[str, Any]:
    """Give the model the cut, shapes, names and answers that k2sm gave the export, and compare the two."""
    recorded = export.recorded
    if recorded:
        unset = [name for name in _READING_OPTIONS if not getattr(options, name)]
        options = replace(options, **{name: getattr(recorded.options, name) for name in unset})
    with about(source.path):
        plan = prepare(source, options)
        for witness in witnesses:
            witness.load(source.path, plan, options)
        traced, keys = build(plan, options)
    report = verify_traced(traced, keys, export, options, witnesses).report
    if recorded and recorded.source_sha256 != source_sha256(source.path):
        report.findings.notes.insert(0, "This export was made from another file than MODEL.")
    return {**report.to_json(), "rules": plan.rules, "assumptions": [str(one) for one in plan.assumptions]}
