"""The user's samples, and the outputs that were recorded for them where the model was trained."""

from __future__ import annotations

from typing import Iterator, Sequence

import numpy as np

from k2sm.check.comparison import has_nan, in_type_of
from k2sm.check.inputs.samples import InputSpec
from k2sm.check.inputs.trials import Run, Trial, TrialSet
from k2sm.check.inputs.user_samples import UserSamples
from k2sm.check.judge import Expectation, Judge
from k2sm.check.result import Gap
from k2sm.check.runnable import Runnable, Watched
from k2sm.check.scoreboard import Scoreboard
from k2sm.errors import K2smError

NAME, DESCRIPTION = "expected", "the outputs that you recorded"


def usable_batches(
    samples: UserSamples, specs: Sequence[InputSpec], run: Run, board: Scoreboard
) -> Iterator[tuple[Trial, list[np.ndarray]]]:
    """Yield one batch at a time, with what `run` gave for it. A bad sample is set aside alone."""
    bad_count, first_bad, has_usable = 0, "", False
    for whole in samples.batches(specs):
        is_usable = TrialSet().attempt(iter(whole[:1]), run) is not None
        for trial, recorded in [whole] if is_usable else samples.singly(*whole):
            attempts = TrialSet()
            if is_usable or attempts.attempt(iter([trial]), run):
                has_usable = True
                board.findings.batches.append(trial.summary())
                yield trial, recorded
                continue
            reason = f"sample {(trial.rows or [0])[0]} of {attempts.set_aside[0]}"
            bad_count, first_bad = bad_count + 1, first_bad or reason
            if recorded and not any(map(has_nan, [*trial.inputs, *recorded])):
                board.add_problem("There are recorded outputs", f"for {reason}")
    if not has_usable and not board.findings.problems:
        raise K2smError(f"None of the samples is usable: {first_bad}.", "", str(samples.path))
    if bad_count:
        board.findings.set_aside.append(first_bad + (f"; and {bad_count - 1} more" if bad_count > 1 else ""))


class RecordedOutputs:
    """Noise is measured on the export or on k2sm's build, which read the file alike, so the ceiling is final."""

    def __init__(self, judge: Judge, candidate: Runnable, count: int, precision: str = "float32") -> None:
        self.judge, self.candidate, self.precision = judge, candidate, precision
        findings, random = judge.board.findings, candidate.random_outputs()
        self.watched = [
            Watched(key, index) for index, key in enumerate(judge.board.keys[:count]) if index not in random
        ]
        self.is_complete = len(self.watched) == count
        if self.watched:
            findings.compared_with[NAME] = DESCRIPTION
        else:
            findings.doubt = Gap("every output is random, so none can match --expected", "Leave out --expected.")
        if not self.is_complete:
            findings.note("Random outputs are not compared with the recorded ones.")

    def hear(self, trial: Trial, recorded: Sequence[np.ndarray]) -> None:
        actual = self.judge.run(self.candidate, trial, self.watched)
        if actual is None:
            return
        expected = Expectation(
            DESCRIPTION,
            trial,
            self.watched,
            [in_type_of(got, recorded[one.index]) for one, got in zip(self.watched, actual)],
            self.candidate,
            is_gauge_trusted=False,
            precision=self.precision,
            is_from_elsewhere=True,
        )
        self.judge.hear(self.candidate, expected, actual)
