"""The one loop of every check: run a candidate on a batch, weigh what it gave, and keep the score."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from typing import Callable, Sequence

import numpy as np

from k2sm.check.comparison import ROUNDING_STEPS, RTOL, Difference, Nudge, Tolerance, compare
from k2sm.check.inputs.trials import Trial
from k2sm.check.quantized_effect import Effects
from k2sm.check.result import Gap, VerificationReport
from k2sm.check.runnable import RunError, Runnable, Watched
from k2sm.check.scoreboard import SYNTHETIC, USER, Scoreboard
from k2sm.check.tolerance import Gauge, weigh


@dataclass
class Expectation:
    """What a reference gave for one batch."""

    source: str  # the reference, as a problem names it
    trial: Trial
    watched: Sequence[Watched]
    values: Sequence[np.ndarray]
    gauge: Runnable  # shows how far rounding moves these values
    is_gauge_trusted: bool = True
    always_gauged: bool = False
    precision: str = "float32"  # that the values were computed in
    is_from_elsewhere: bool = False  # another TensorFlow may have computed them
    limits: Sequence[float] = ()  # for each value, the error that was allowed when it was recorded
    sample: Callable[[int, np.ndarray], np.ndarray] = lambda index, array: array  # the part that `values` holds


class Judge:
    def __init__(self, board: Scoreboard, rtol: float | None = None, atol: float | None = None) -> None:
        self.board, self.rtol, self.atol = board, rtol, atol
        self.has_users_limits = rtol is not None or atol is not None
        self.failed_sources: set[str] = set()
        self._effects = Effects()
        self._decided: set[tuple[str, str]] = set()
        self._undecided: Counter[tuple[str, str]] = Counter()

    def tolerance(self, *precisions: str) -> Tolerance:
        coarse = [one for one in precisions if one not in RTOL]
        return Tolerance(self.rtol, self.atol, min(coarse, default="float32"))  # bfloat16 sorts first

    def run(self, candidate: Runnable, trial: Trial, watched: Sequence[Watched]) -> list[np.ndarray] | None:
        try:
            if not watched:  # it must still take these inputs
                candidate.run(trial.inputs)
            return candidate.values(trial.inputs, watched) if watched else []
        except RunError as error:
            self.board.add_problem("The export fails on inputs", f"of shape {trial.summary()['shapes']}: {error}")
            return None

    def hear(
        self, candidate: Runnable, expected: Expectation, actual: Sequence[np.ndarray] | None = None
    ) -> list[Difference] | None:
        """Judge one batch. None means that the candidate could not run it."""
        actual = self.run(candidate, expected.trial, expected.watched) if actual is None else actual
        if actual is None:
            return None
        actual = [expected.sample(index, array) for index, array in enumerate(actual)]
        if candidate.is_another_runtime:  # a converter may reshape before the last op, where the model did after it
            actual = [
                got.reshape(want.shape) if not one.is_output and got.size == want.size else got
                for one, want, got in zip(expected.watched, expected.values, actual)
            ]
        differences = self.weigh(candidate, expected, actual)
        self.record(candidate, expected, actual, differences)
        return differences

    def _is_rounded(self, candidate: Runnable, expected: Expectation) -> bool:
        """Quantised weights are judged by their effect on all batches together, unless a limit is given."""
        return candidate.is_quantized and not self.has_users_limits and not expected.limits

    def weigh(self, candidate: Runnable, expected: Expectation, actual: Sequence[np.ndarray]) -> list[Difference]:
        tolerance = self.tolerance(candidate.precision, expected.precision)
        if self._is_rounded(candidate, expected) or _is_out_of_range(candidate, expected):
            differences = [compare(want, got, tolerance) for want, got in zip(expected.values, actual)]
            for difference in differences:
                difference.allowed = np.inf
            return differences

        def rerun(nudge: Nudge | None) -> list[np.ndarray]:
            values = expected.gauge.values(expected.trial.inputs, expected.watched, nudge)
            return [expected.sample(index, array) for index, array in enumerate(values)]

        def adjust(index: int, difference: Difference) -> None:
            watched, dtype = expected.watched[index], expected.values[index].dtype
            is_sigmoid = watched.is_output and candidate.last_ops()[watched.index] == "Sigmoid"
            if (expected.is_from_elsewhere or candidate.is_another_runtime) and is_sigmoid and dtype == np.float32:
                # Each runtime approximates the sigmoid's tail to within a rounding step of 1.
                difference.allowed = max(difference.allowed, ROUNDING_STEPS * float(np.finfo(dtype).eps))
            if expected.limits:
                difference.allow(expected.limits[index])

        gauge = Gauge(rerun, expected.is_gauge_trusted, expected.always_gauged)
        return weigh(expected.values, actual, tolerance, gauge, adjust)

    def record(
        self, candidate: Runnable, expected: Expectation, actual: Sequence[np.ndarray], differences: list[Difference]
    ) -> None:
        trial, is_rounded = expected.trial, self._is_rounded(candidate, expected)
        kind = SYNTHETIC if trial.rows is None else USER
        pair = f"{expected.source}, quantised" if is_rounded else expected.source
        for one, difference, want, got in zip(expected.watched, differences, expected.values, actual):
            if difference.failed:
                self.fail(expected.source, one.title, difference, trial.label)
            elif _is_out_of_range(candidate, expected):
                continue
            elif is_rounded:
                self.board.findings.quantized = True
                self._effects.add(kind, trial.label, pair, one, want, got)
            if not one.is_output:
                continue
            self.board.add(one.key, kind, pair, difference, want, got)
            if is_rounded and not difference.failed:
                self._effects.add_choices(kind, pair, one.key, candidate.last_ops()[one.index] == "Sigmoid", want, got)
            if difference.ties:
                self.board.findings.note(
                    f"Some values of '{one.key}' are near-ties that rounding decides, so either result was accepted."
                )
            if difference.passed and not is_rounded:
                self._decided.add((expected.source, one.key))
            elif not difference.passed and not difference.failed:
                self._undecided[expected.source, one.key] += 1

    def fail(self, source: str, what: str, difference: Difference, label: str) -> None:
        self.failed_sources.add(source)
        self.board.fail(f"Against {source}, {what}", difference, label)

    def report(self) -> VerificationReport:
        """The verdict on the batches so far."""
        board = self.board.copy()
        self._effects.judge(board)
        for (source, key), count in self._undecided.items():
            what = f"the model amplifies rounding so much that output '{key}' cannot be judged against {source}"
            if (source, key) in self._decided:
                board.findings.note(f"On {count} of the batches, {what}.")
            elif not board.findings.doubt:
                board.findings.doubt = Gap(
                    what,
                    "Give real samples with --inputs, or a shorter sequence with --input-shape. "
                    "--atol and --rtol set a limit of your own.",
                )
        return board.report()


def _is_out_of_range(candidate: Runnable, expected: Expectation) -> bool:
    """Then it only has to run, and give numbers of the right shape."""
    return candidate.is_calibrated and expected.trial.rows is None
