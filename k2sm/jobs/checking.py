"""Verify an export against the model that k2sm built, and the Kerases that were started. Needs TensorFlow."""

from __future__ import annotations

import contextlib
from typing import Callable, Sequence

from k2sm.build.trace import Trace
from k2sm.check.comparison import HALF_PRECISION_RULE
from k2sm.check.exports import Outcome, verify_export
from k2sm.check.references import record
from k2sm.check.references.keras import KerasWitness
from k2sm.check.references.native import NativeKeras
from k2sm.check.references.traced import TracedReference
from k2sm.check.result import VerificationReport
from k2sm.errors import MismatchError
from k2sm.export import manifest
from k2sm.export.keys import Keys
from k2sm.export.reading import Export
from k2sm.options import ConvertOptions, SharedOptions


def verify_traced(
    traced: Trace, keys: Keys, export: Export, options: SharedOptions, kerases: Sequence[NativeKeras]
) -> Outcome:
    departures = {
        layer: [rule for rule in rules if rule != HALF_PRECISION_RULE]
        for layer, rules in traced.plan.departures.items()
        if rules != [HALF_PRECISION_RULE]
    }
    with contextlib.closing(TracedReference(traced, keys)) as build:
        # A rule departs from the installed Keras to do what the writer did, so the writer gets no excuses.
        witnesses = [KerasWitness(one, build, departures if one.name == "keras" else {}) for one in kerases]
        outcome = verify_export(build, export, options, witnesses)
    outcome.report.require_decided()
    return outcome


def verify_staged(verify: Callable[[Export], Outcome], export: Export, options: ConvertOptions) -> Outcome:
    """Raise unless it passes, and store its replay records."""
    outcome = verify(export)
    if not outcome.report.passed:
        raise MismatchError(
            "The export's numbers differ from Keras's, so it was not kept.",
            _remedy(outcome.report, options),
            outcome.report.to_json(),
        )
    for signature, content in outcome.records.items() if export.path.is_dir() else ():
        manifest.write_json(export.path / record.path_of(export.recorded, signature), content)
    return outcome


def _remedy(report: VerificationReport, options: ConvertOptions) -> str:
    if report.findings.worth_trying:
        return f"The file leaves choices open; try {' or '.join(report.findings.worth_trying)}."
    if report.findings.quantized and not report.findings.first_diverging_layer:
        milder = "Use --quantize float16" if options.quantize == "int8" else "Leave out --quantize"
        return f"{milder}, or accept the difference with --rtol or --atol."
    return "If the difference is acceptable, pass --rtol or --atol; otherwise please report it."
