"""Judge quantised weights by what they do to the outputs, over all batches together."""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from k2sm.check.comparison import is_continuous, top1_matches
from k2sm.check.runnable import Watched
from k2sm.check.scoreboard import SYNTHETIC, USER, Scoreboard


class Ceiling(NamedTuple):
    error: float  # root mean square, as a share of the output's variation
    changed: float  # the share of best classes, sides of 0.5 for a sigmoid, or discrete values
    changed_anyway: int  # among few samples, so many near-ties are no sign of damage


# From the measurements in docs/verification.md. Noise is far from what a model was trained on, and moves it more.
CEILINGS = {SYNTHETIC: Ceiling(0.5, 0.25, 2), USER: Ceiling(0.25, 0.05, 1)}
_LEAST_VARIATION = 0.25  # of the values' size, for an output that hardly varies


@dataclass
class _Sums:
    count: int = 0
    values: float = 0.0
    squares: float = 0.0
    squared_errors: float = 0.0

    def add(self, expected: np.ndarray, actual: np.ndarray) -> None:
        finite = np.isfinite(expected)
        want = expected[finite].astype(np.float64)
        self.count += want.size
        self.values += float(want.sum())
        self.squares += float(np.square(want).sum())
        self.squared_errors += float(np.square(actual[finite] - want).sum())

    def relative_error(self, least_scale: float) -> float:
        if not self.squared_errors:
            return 0.0
        mean_square = self.squares / self.count
        deviation = math.sqrt(max(mean_square - (self.values / self.count) ** 2, 0))
        scale = max(deviation, _LEAST_VARIATION * math.sqrt(mean_square), least_scale)
        return math.sqrt(self.squared_errors / self.count) / scale if scale else math.inf


class Effects:
    def __init__(self) -> None:
        self._errors: dict[tuple[str, str, Watched, bool], _Sums] = defaultdict(_Sums)
        self._choices: dict[tuple[str, str, str], np.ndarray] = defaultdict(lambda: np.zeros(2, np.int64))

    def add_choices(
        self, kind: str, pair: str, key: str, is_sigmoid: bool, expected: np.ndarray, actual: np.ndarray
    ) -> None:
        if is_sigmoid:
            expected, actual = expected > 0.5, actual > 0.5
        matches = top1_matches(expected, actual) if is_continuous(expected) else np.asarray(expected == actual)
        if matches is not None:
            self._choices[kind, pair, key] += [matches.size - matches.sum(), matches.size]

    def add(self, kind: str, label: str, pair: str, watched: Watched, expected: np.ndarray, actual: np.ndarray) -> None:
        if is_continuous(expected):
            # Pixel values can make outputs a hundred times as large, which would drown the other batches.
            self._errors[kind, pair, watched, label == "pixel"].add(expected, actual)

    def errors(self) -> list[tuple[str, str, str, float]]:
        """One flipped class of a saturated softmax would outweigh all else, so logits stand in where there are any."""
        with_logits = {(kind, pair, one.key) for kind, pair, one, _ in self._errors if not one.is_output}
        return [
            (kind, pair, one.key, sums.relative_error(0.0 if one.is_output else 1.0))
            for (kind, pair, one, _), sums in self._errors.items()
            if not one.is_output or (kind, pair, one.key) not in with_logits
        ]

    def judge(self, board: Scoreboard) -> None:
        def fail(kind: str, pair: str, key: str, how: str) -> None:
            board.mark_failed(key, kind, pair)
            board.add_problem(f"On {'your' if kind == USER else kind} samples, quantising", how)

        for (kind, pair, key), (changed, total) in self._choices.items():
            ceiling = CEILINGS[kind]
            if changed > max(ceiling.changed * total, ceiling.changed_anyway):
                fail(
                    kind,
                    pair,
                    key,
                    f"changes {changed} of the {total} choices of '{key}', where {ceiling.changed:.0%} may",
                )
        for kind, pair, key, error in self.errors():
            if error > CEILINGS[kind].error:
                allowed = CEILINGS[kind].error
                fail(kind, pair, key, f"moves '{key}' by {error:.0%} of its variation, where {allowed:.0%} is allowed")
