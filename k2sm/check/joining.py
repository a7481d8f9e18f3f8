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
    findings.compared_with = _references(reports)
    findings.signatures = list(dict.fromkeys(findings.signatures))
    outdated = set(map(unchecked_note, findings.signatures))
    findings.notes = [note for note in dict.fromkeys(findings.notes) if note not in outdated]
    return whole


def _references(reports: Mapping[str, VerificationReport]) -> dict[str, str]:
    """One that not every signature was compared with says which were."""
    users: dict[str, dict[str, list[str]]] = {}
    for signature, report in reports.items():
        for name, text in report.findings.compared_with.items():
            users.setdefault(name, {}).setdefault(text, []).append(signature)
    return {
        name: ", ".join(
            text if len(signatures) == len(reports) else f"{text} (for {', '.join(signatures)})"
            for text, signatures in texts.items()
        )
        for name, texts in users.items()
    }
