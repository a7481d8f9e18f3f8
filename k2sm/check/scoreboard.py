"""Gather the results of many comparisons into one verification report."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any, Sequence

import numpy as np

from k2sm.check.comparison import Difference, top1_matches
from k2sm.check.inputs.trials import Trial


@dataclass
class _Score:
    differences: list[Difference] = field(default_factory=list)
    top1: list[np.ndarray] = field(default_factory=list)


@dataclass
class Scoreboard:
    keys: Sequence[str]
    seed: int
    trials: list[Trial] = field(default_factory=list)
    set_aside: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    first_diverging_layer: str | None = None
    layers: list[dict[str, Any]] = field(default_factory=list)
    _scores: dict[str, _Score] = field(default_factory=dict)

    def add(self, key: str, difference: Difference, expected: np.ndarray, actual: np.ndarray) -> None:
        score = self._scores.setdefault(key, _Score())
        score.differences.append(difference)
        matches = top1_matches(expected, actual)
        if matches is not None:
            score.top1.append(matches)

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def fail(self, what: str, difference: Difference, label: str) -> None:
        """Record a tensor's first failure."""
        if not any(problem.startswith(what) for problem in self.problems):
            how = difference.problem or f"is off by {difference.error:.3g}, where {difference.allowed:.3g} is allowed,"
            self.problems.append(f"{what} {how} on {label} inputs.")

    def report(self) -> dict[str, Any]:
        return {
            "passed": not self.problems,
            "problems": list(self.problems),
            "first_diverging_layer": self.first_diverging_layer,
            "layers": self.layers,
            "outputs": [self._output(key) for key in self.keys],
            "seed": self.seed,
            "batches": [trial.summary() for trial in self.trials],
            "set_aside": list(self.set_aside),
            "notes": list(self.notes),
        }

    def _output(self, key: str) -> dict[str, Any]:
        score = self._scores.get(key)
        if score is None:
            return {"key": key, "compared": False}
        error = max(difference.error for difference in score.differences)
        relative = max(difference.relative for difference in score.differences)
        return {
            "key": key,
            "compared": True,
            "passed": all(difference.passed for difference in score.differences),
            "max_abs_error": finite(error),
            "max_rel_error": finite(relative),
            "top1_agreement": float(np.concatenate(score.top1).mean())
            if len(score.top1) == len(score.differences)
            else None,
            "passing_atol": _rounded_up(error),
            "passing_rtol": _rounded_up(relative),
        }


def tensor_title(key: str, is_output: bool) -> str:
    return f"Output '{key}'" if is_output else f"The tensor before the last activation of '{key}'"


def finite(value: float) -> float | None:
    """JSON has no infinity."""
    return value if math.isfinite(value) else None


def _rounded_up(value: float) -> float | None:
    return finite(float(f"{value * 1.06:.1e}"))
