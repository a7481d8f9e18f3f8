"""Verify an export that is already on disk. Needs TensorFlow."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from k2sm.check.verification import verify_export
from k2sm.errors import about
from k2sm.export.reading import Export
from k2sm.jobs.building import build
from k2sm.jobs.preparing import prepare
from k2sm.options import VerifyOptions
from k2sm.source.description import Source

_SHAPE_OPTIONS = ("output_layer", "batch_size", "input_shape", "input_key", "output_key")


def verify_against(source: Source, export: Export, options: VerifyOptions, witnesses: list[Any]) -> dict[str, Any]:
    """Give the model the cut, shapes and names that k2sm gave the export, and compare the two."""
    recorded = export.manifest["options"] if export.manifest else {}
    options = replace(
        options, **{key: recorded[key] for key in _SHAPE_OPTIONS if key in recorded and not getattr(options, key)}
    )
    with about(source.path):
        plan = prepare(source, options)
        traced, keys = build(plan, options)
    report = verify_export(traced, keys, export, options, options.expected).report
    return {**report, "rules": plan.rules, "assumptions": plan.assumptions}
