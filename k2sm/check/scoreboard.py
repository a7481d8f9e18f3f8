"""Gather the results of many comparisons into one report, in memory that does not grow with them."""

from __future__ import annotations

import copy
import math
from collections import defaultdict
from dataclasses import dataclass
from typing import Sequence

import numpy as np

from k2sm.check.comparison import Difference, top1_matches
from k2sm.check.result import Agreement, Findings, LayerResult, VerificationReport

SYNTHETIC, USER = "synthetic", "user"


@dataclass
class _Score:
    error: float = 0.0
    relative: float = 0.0
    failed: bool = False
    has_classes: bool = True
    rows: int = 0
    agreeing_rows: int = 0


class Scoreboard:
    def __init__(self, keys: Sequence[str], seed: int) -> None:
        self.keys, self.seed = keys, seed
        self.findings = Findings()
        # By output, kind of inputs, and what was compared with what.
        self._scores: dict[tuple[str, str, str], _Score] = defaultdict(_Score)

    def add(
        self, key: str, kind: str, pair: str, difference: Difference, expected: np.ndarray, actual: np.ndarray
    ) -> None:
        score = self._scores[key, kind, pair]
        score.error, score.relative = max(score.error, difference.error), max(score.relative, difference.relative)
        score.failed = score.failed or difference.failed
        matches = top1_matches(expected, actual)
        if matches is None:
            score.has_classes = False
        else:
            score.rows += matches.size
            score.agreeing_rows += int(matches.sum())

    def mark_failed(self, key: str, kind: str, pair: str) -> None:
        self._scores[key, kind, pair].failed = True

    def fail(self, what: str, difference: Difference, label: str) -> None:
        """Record a tensor's first failure."""
        how = difference.problem or f"is off by {difference.error:.3g}, where {difference.allowed:.3g} is allowed,"
        self.add_problem(what, f"{how} on {label} inputs")

    def add_problem(self, what: str, how: str) -> None:
        if not any(problem.startswith(f"{what} ") for problem in self.findings.problems):
            self.findings.problems.append(f"{what} {how}.")

    def copy(self) -> Scoreboard:
        return copy.deepcopy(self)

    def report(self) -> VerificationReport:
        kinds = [kind for kind in (SYNTHETIC, USER) if any(kind == place[1] for place in self._scores)]
        return VerificationReport(
            self.seed,
            self.findings,
            {key: self._agreement(key, kinds) for key in self.keys},
            {kind: {key: self._agreement(key, [kind]) for key in self.keys} for kind in kinds},
        )

    def _agreement(self, key: str, kinds: Sequence[str]) -> Agreement | None:
        by_pair = defaultdict(list)
        for (output, kind, pair), score in self._scores.items():
            if output == key and kind in kinds:
                by_pair[pair].append(score)
        scores = [score for group in by_pair.values() for score in group]
        if not scores:
            return None
        error, relative = max(score.error for score in scores), max(score.relative for score in scores)
        top1 = None
        if all(score.has_classes and score.rows for score in scores):
            groups = by_pair.values()
            top1 = min(sum(one.agreeing_rows for one in group) / sum(one.rows for one in group) for group in groups)
        passed = not any(score.failed for score in scores)
        return Agreement(passed, _finite(error), _finite(relative), top1, _rounded_up(error), _rounded_up(relative))


def layer_result(layer: str, difference: Difference) -> LayerResult:
    return LayerResult(layer, not difference.failed, _finite(difference.error), _finite(difference.relative))


def _finite(value: float) -> float | None:
    """JSON has no infinity."""
    return value if math.isfinite(value) else None


def _rounded_up(value: float) -> float | None:
    return _finite(float(f"{value * 1.06:.1e}"))
