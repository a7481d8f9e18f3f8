"""A witness that only gives outputs: a live model's `predict`, or a SavedModel under TensorFlow's own loader."""

from __future__ import annotations

from typing import Callable, Sequence

import numpy as np

from k2sm.check.comparison import in_type_of
from k2sm.check.inputs.trials import Trial
from k2sm.check.judge import Expectation, Judge
from k2sm.check.references.witness import Witness
from k2sm.check.result import Gap
from k2sm.check.runnable import Reference, RunError, Runnable, Watched

Predict = Callable[[Sequence[np.ndarray]], Sequence[np.ndarray]]  # raises RunError


class Predictions(Witness):
    """Without its agreement nothing is verified, except for outputs whose draws it cannot repeat."""

    def __init__(self, name: str, description: str, predict: Predict, reference: Reference) -> None:
        self.name, self.description, self._predict, self._reference = name, description, predict, reference
        self._random = reference.random_outputs()
        self._has_compared = False
        self._refusal: str | None = None

    def announce(self, trial: Trial) -> None:
        """It computes when it is heard."""

    def hear(
        self, judge: Judge, candidate: Runnable, trial: Trial, watched: Sequence[Watched], actual: Sequence[np.ndarray]
    ) -> None:
        pairs = [(one, got) for one, got in zip(watched, actual) if one.index not in self._random]
        if not pairs:
            return
        try:
            outputs = self._predict(trial.inputs)
        except RunError as error:
            self._refusal = self._refusal or f"{self.description} fails on the {trial.label} inputs ({error})"
            return
        if len(outputs) != len(candidate.signature.outputs):
            judge.board.add_problem(self.description, f"gives {len(outputs)} outputs, unlike the export")
            return
        expected = Expectation(
            self.description,
            trial,
            [one for one, _ in pairs],
            [in_type_of(got, outputs[one.index]) for one, got in pairs],
            self._reference,
            precision=self._reference.writers_precision,
            is_from_elsewhere=True,
        )
        judge.hear(candidate, expected, [got for _, got in pairs])
        self._has_compared = True

    def look_deeper(self, judge: Judge, trial: Trial) -> None:
        """It has nothing but outputs."""

    def sum_up(self, judge: Judge, is_final: bool) -> None:
        findings = judge.board.findings
        if self._random:
            findings.note(f"The random outputs were compared with {self._reference.description} alone.")
        if self._has_compared:
            findings.compared_with[self.name] = self.description
            if self._refusal and self._refusal not in findings.set_aside:
                findings.set_aside.append(self._refusal)
        elif self._refusal and is_final and not findings.doubt:
            findings.doubt = Gap(self._refusal, "Give samples that it takes with --inputs.")
