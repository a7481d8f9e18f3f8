"""One report for the signatures of an export that were verified one by one. Needs no TensorFlow."""

from __future__ import annotations

import copy
from typing import Mapping

from k2sm.check.result import Gap, VerificationReport


def unchecked_note(signature: str) -> str:
    return f"The signature {signature} was not compared; --signature chooses it."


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
        findings.quantized = findings.quantized or more.quantized
        if more.doubt and not findings.doubt:
            remedy = f"Convert one signature at a time, with --signature. {more.doubt.remedy}"
            findings.doubt = Gap(f"in the signature {name}, {more.doubt.reason}", remedy)
        whole.outputs.update({f"{name}/{key}": one for key, one in report.outputs.items()})
        for kind, outputs in report.outputs_by_inputs.items():
            whole.outputs_by_inputs.setdefault(kind, {}).update({f"{name}/{key}": one for key, one in outputs.items()})
    findings.signatures = list(dict.fromkeys(findings.signatures))
    outdated = set(map(unchecked_note, findings.signatures))
    findings.notes = [note for note in dict.fromkeys(findings.notes) if note not in outdated]
    return whole
