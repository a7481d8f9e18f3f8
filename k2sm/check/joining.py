"""One report for the signatures of an export that were verified one by one. Needs no TensorFlow."""

from __future__ import annotations

import copy
from typing import Mapping

from k2sm.check.result import Gap, VerificationReport


def unchecked_note(signature: str) -> str:
    options = "--signature and --tags choose" if signature.endswith("]") else "--signature chooses"
    return f"The signature {signature} was not compared; {options} it."


def joined(reports: Mapping[str, VerificationReport]) -> VerificationReport:
    """The outputs of all signatures but the first are listed as `signature/key`."""
    (_, first), *others = reports.items()
    whole = copy.deepcopy(first)
    findings = whole.findings
    for name, report in others:
        more = report.findings
        findings.problems += [f"In the signature {name}: {problem}" for problem in more.problems]
        findings.signatures += more.signatures
        findings.batches += [{**batch, "inputs": f"{batch['inputs']} ({name})"} for batch in more.batches]
        findings.set_aside += [f"{name}, {reason}" for reason in more.set_aside]
        findings.notes += more.notes
        findings.compared_with = _common_references(findings.compared_with, more.compared_with)
        findings.excused.update({f"{name}/{layer}": rules for layer, rules in more.excused.items()})
        findings.kept_in_float += [f"{name}/{weight}" for weight in more.kept_in_float]
        if more.keras_gap and not findings.keras_gap:
            findings.keras_gap = Gap(f"for the signature {name}, {more.keras_gap.reason}", more.keras_gap.remedy)
        findings.quantized = findings.quantized or more.quantized
        if more.doubt and not findings.doubt:
            remedy = f"Choose that signature with --signature. {more.doubt.remedy}"
            findings.doubt = Gap(f"in the signature {name}, {more.doubt.reason}", remedy)
        whole.outputs.update({f"{name}/{key}": one for key, one in report.outputs.items()})
        for kind, outputs in report.outputs_by_inputs.items():
            whole.outputs_by_inputs.setdefault(kind, {}).update({f"{name}/{key}": one for key, one in outputs.items()})
    findings.signatures = list(dict.fromkeys(findings.signatures))
    outdated = set(map(unchecked_note, findings.signatures))
    findings.notes = [note for note in dict.fromkeys(findings.notes) if note not in outdated]
    return whole


def _common_references(ours: dict[str, str], theirs: dict[str, str]) -> dict[str, str]:
    """A verdict claims only what every signature was compared with, unless they have nothing in common."""
    common = {name: text for name, text in ours.items() if name in theirs}
    for name, text in common.items():
        common[name] = text if theirs[name] in text else f"{text} or {theirs[name]}"
    return common or {**ours, **theirs}
