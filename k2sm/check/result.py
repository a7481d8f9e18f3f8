"""What a verification found. Needs no TensorFlow."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field
from typing import Any

from k2sm.errors import K2smError

VERIFIED, FAILED, CANNOT_TELL = "verified", "failed", "cannot tell"


@dataclass
class Agreement:
    """How near one output came, at its worst. None stands for an infinite error."""

    passed: bool
    max_abs_error: float | None
    max_rel_error: float | None
    top1_agreement: float | None
    passing_atol: float | None
    passing_rtol: float | None


@dataclass
class LayerResult:
    layer: str
    passed: bool
    max_abs_error: float | None
    max_rel_error: float | None


@dataclass
class Gap:
    """Why a check could not be made, and what would make it possible."""

    reason: str
    remedy: str


@dataclass
class Findings:
    """All of a report that is not computed from the numbers."""

    problems: list[str] = field(default_factory=list)
    first_diverging_layer: str | None = None
    layers: list[LayerResult] = field(default_factory=list)
    compared_with: dict[str, str] = field(default_factory=dict)  # a description for each reference's name
    keras_gap: Gap | None = None  # set where no Keras's own loader is among them
    doubt: Gap | None = None  # set where nothing failed and yet nothing is proven
    excused: dict[str, list[str]] = field(default_factory=dict)  # for a layer, the rules that depart from Keras
    worth_trying: list[str] = field(default_factory=list)
    signatures: list[str] = field(default_factory=list)
    quantized: bool = False  # judged by the ceiling for quantisation, and not by the tolerance alone
    kept_in_float: list[str] = field(default_factory=list)
    batches: list[dict[str, Any]] = field(default_factory=list)
    set_aside: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)


@dataclass
class VerificationReport:
    """An output's agreement is None where it was not compared."""

    seed: int
    findings: Findings
    outputs: dict[str, Agreement | None]
    outputs_by_inputs: dict[str, dict[str, Agreement | None]]  # "synthetic" and "user" apart

    @property
    def verdict(self) -> str:
        return FAILED if self.findings.problems else CANNOT_TELL if self.findings.doubt else VERIFIED

    @property
    def passed(self) -> bool:
        return self.verdict == VERIFIED

    def require_decided(self) -> VerificationReport:
        if self.findings.doubt and not self.findings.problems:
            raise CannotTell(self.findings.doubt, self.to_json())
        return self

    def to_json(self) -> dict[str, Any]:
        return {
            "passed": self.passed,
            "verdict": self.verdict,
            "references": list(self.findings.compared_with),
            "outputs": _listed(self.outputs),
            "outputs_by_inputs": {kind: _listed(outputs) for kind, outputs in self.outputs_by_inputs.items()},
            "seed": self.seed,
            **asdict(self.findings),
        }


def _listed(outputs: dict[str, Agreement | None]) -> list[dict[str, Any]]:
    return [{"key": key, "compared": bool(one), **(asdict(one) if one else {})} for key, one in outputs.items()]


class CannotTell(K2smError):
    """No comparison could separate a right export from a wrong one."""

    def __init__(self, doubt: Gap, verification: dict[str, Any]) -> None:
        super().__init__(f"Cannot tell whether the export is right: {doubt.reason}.", doubt.remedy)
        self.verification = verification
