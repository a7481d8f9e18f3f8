"""Verify one signature of any candidate against a reference, its witnesses, and the user's samples."""

from __future__ import annotations

import itertools
from dataclasses import replace
from typing import Sequence

import numpy as np

from k2sm.check.comparison import BLURRED, Difference, barely_responds
from k2sm.check.inputs.trials import Trial, synthetic_trials
from k2sm.check.inputs.user_samples import UserSamples
from k2sm.check.judge import Expectation, Judge
from k2sm.check.matching import contract_problems
from k2sm.check.references.recorded import RecordedOutputs, usable_batches
from k2sm.check.references.witness import Witness
from k2sm.check.result import Gap
from k2sm.check.runnable import Reference, Runnable, Watched
from k2sm.check.translated.by_value import value_locator


class Verification:
    """`candidate` has its inputs and outputs in the reference's order.

    For a quantised one, `unrounded` is its graph with exact weights, which is held to the full tolerance.
    """

    def __init__(
        self,
        judge: Judge,
        reference: Reference,
        candidate: Runnable,
        unrounded: Runnable | None = None,
        witnesses: Sequence[Witness] = (),
    ) -> None:
        self.judge, self.reference, self.candidate = judge, reference, candidate
        self.witnesses = witnesses
        self.findings = judge.board.findings
        self.exact = unrounded or candidate
        self.findings.compared_with[reference.name] = reference.description
        self.findings.problems += contract_problems(reference.signature, candidate.signature)
        self.watched = self._watched_tensors()
        self.locator = None
        if not self.exact.is_quantized or judge.has_users_limits:
            tolerance = judge.tolerance(self.exact.precision)
            self.locator = reference.locator(self.exact, tolerance) or value_locator(reference, self.exact, tolerance)
        self.trials: list[Trial] = []  # the synthetic ones
        self.replayable: list[Expectation] = []
        self._unwitnessed: list[tuple[Trial, Sequence[np.ndarray] | None]] = []
        self._doubtful: Trial | None = None  # a batch on which the outputs could agree by accident
        self._failure: tuple[Trial, tuple[str, Difference] | None] | None = None
        self._blurred: Trial | None = None
        self._has_users_samples = False

    def _watched_tensors(self) -> list[Watched]:
        unmatched = self.reference.random_outputs(self.candidate.fixes_draws)
        if self.reference.random_outputs() - unmatched:
            self.findings.note("The model is random. Both sides got the same draws; the draws are not compared.")
        if unmatched:
            self.findings.note("The model is random; what depends on its draws is not compared.")
        if self.candidate.is_another_runtime:  # a converter may take dropout for a part of training
            for index in sorted(self.reference.random_outputs() - self.candidate.random_outputs()):
                what = f"The output '{self.judge.board.keys[index]}'"
                self.judge.board.add_problem(what, "is random in the model, and not in the export")
        outputs = [Watched(key, index) for index, key in enumerate(self.judge.board.keys) if index not in unmatched]
        last_ops = list(zip(*(side.last_ops() for side in (self.reference, self.candidate, self.exact))))
        shared = {index for index, ops in enumerate(last_ops) if None not in ops and len(set(ops)) == 1}
        logits = [replace(one, is_output=False) for one in outputs if one.index in shared]
        return outputs if self.judge.has_users_limits else outputs + logits

    def _run_reference(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Return the watched values. Outputs that are not compared follow: they show that the model takes the batch."""
        outputs = [Watched(key, index) for index, key in enumerate(self.judge.board.keys)]
        return self.reference.values(inputs, self.watched + [one for one in outputs if one not in self.watched])

    def on_synthetic_inputs(self, like: Sequence[Sequence[int]] = ()) -> None:
        """With `like`, only on batches whose samples have these shapes."""
        reference = self.reference
        found = synthetic_trials(
            reference.specs, reference.weight_count, self.judge.board.seed, self._run_reference, like
        )
        wanted = [list(shape) for shape in like]
        trials = [one for one in found.usable if [list(x.shape[1:]) for x in one.inputs[: len(like)]] == wanted]
        self.trials += trials
        self.findings.set_aside += [reason for reason in found.set_aside if reason not in self.findings.set_aside]
        if not reference.may_be_chaotic:  # then it is seldom needed again, and one copy of the weights will do
            reference.release_memory()
        for witness, trial in itertools.product(self.witnesses, trials):
            witness.announce(trial)
        for trial in trials:
            self.findings.batches.append(trial.summary())
            self._hear(trial)
        self._look_deeper(trials)
        for note in reference.notes() + self.candidate.notes():
            self.findings.note(note)

    def hear_witnesses(self) -> None:
        """Wait for their results on the batches so far."""
        outputs = [one for one in self.watched if one.is_output]
        # Where the exact weights are not to be had, a witness can still show that the file was read right.
        stand_in = self.reference if self.exact.is_quantized and not self.judge.has_users_limits else None
        for witness in self.witnesses:
            for trial, actual in self._unwitnessed:
                values = trial.expected if stand_in or actual is None else actual
                witness.hear(self.judge, stand_in or self.exact, trial, outputs, values[: len(outputs)])
            if self._doubtful and not self.findings.problems:
                witness.look_deeper(self.judge, self._doubtful)
            witness.sum_up(self.judge, is_final=False)
        self._unwitnessed, self._doubtful = [], None

    def on_users_samples(self, samples: UserSamples) -> None:
        if any(None in spec.shape[1:] for spec in self.reference.specs):
            self.on_synthetic_inputs(like=samples.shapes)
        recorded = None
        if samples.recorded:
            recorded = RecordedOutputs(self.judge, self.exact, len(samples.recorded), self.reference.writers_precision)
        has_looked, self._has_users_samples = bool(self.trials), True
        for trial, outputs in usable_batches(samples, self.reference.specs, self._run_reference, self.judge.board):
            for witness in self.witnesses:
                witness.announce(trial)
            self._hear(trial)
            if recorded:
                recorded.hear(trial, outputs)
            if not has_looked:
                self._look_deeper([trial])
                has_looked = True
            self.hear_witnesses()
        is_partly_compared = recorded and not recorded.is_complete and "python" not in self.findings.compared_with
        if is_partly_compared and self.reference.other_readings and not self.findings.doubt:
            self.findings.doubt = Gap(
                "the file leaves a choice open, and --expected cannot settle it for a random output",
                "Pass --python with the environment that trained the model, or make the choice with --assume.",
            )

    def finish(self) -> None:
        if not self.findings.batches:
            reasons = "; ".join(self.findings.set_aside)
            self.findings.doubt = Gap(
                f"no sample input is usable, so nothing was verified ({reasons})", "Give valid samples with --inputs."
            )
        else:
            for witness in self.witnesses:
                witness.sum_up(self.judge, is_final=True)
        if self.candidate.is_calibrated and not self._has_users_samples:
            self.findings.doubt = Gap(
                "the file is quantised to the ranges of its data, so synthetic inputs cannot judge it",
                "Give real samples with --inputs.",
            )
        if self._failure and self.locator:
            self.locator.explain(self.findings, self._failure[0].inputs, self._failure[1])
        if self.judge.failed_sources and not self._failure:  # the export is as k2sm meant it, so the reading is wrong
            self.findings.worth_trying = list(self.reference.other_readings)

    def _hear(self, trial: Trial) -> None:
        reference, values = self.reference, trial.expected[: len(self.watched)]
        # Where rounding may grow, it is measured even if both sides agree: another TensorFlow replays the record.
        always = reference.may_be_chaotic and trial.recipe is not None
        expected = Expectation(
            reference.description,
            trial,
            self.watched,
            values,
            reference,
            always_gauged=always,
            precision=reference.precision,
        )
        actual = self.judge.run(self.exact, trial, self.watched)
        self._unwitnessed.append((trial, actual))
        differences = None if actual is None else self.judge.hear(self.exact, expected, actual)
        if actual is None or differences is None:
            self._failure = self._failure or (trial, None)
            return
        for one, difference in zip(self.watched, differences):
            if difference.failed:
                self._failure = self._failure or (trial, (reference.layer_names.outputs[one.index], difference))
            elif one.is_output and difference.explained > BLURRED * difference.spread:
                self._blurred = self._blurred or trial
        if self.exact is not self.candidate:
            actual = self.judge.run(self.candidate, trial, self.watched)
            if actual is None:
                return
            self.judge.hear(self.candidate, expected, actual)
        if trial.recipe and all(one.passed for one, tensor in zip(differences, self.watched) if tensor.is_output):
            limits = [max(one.allowed, one.explained) if np.isfinite(one.allowed) else 0.0 for one in differences]
            # A replay holds a quantised export to its own values, once their distance from the model's is accepted.
            is_own = self.candidate.is_quantized or self.judge.has_users_limits or any(one.ties for one in differences)
            self.replayable.append(replace(expected, values=actual if is_own else values, limits=limits))

    def _look_deeper(self, trials: list[Trial]) -> None:
        """Compare the layers too wherever the outputs alone could pass by accident."""
        if self._failure or not trials or self.judge.has_users_limits:
            return
        reasons = [
            f"'{one.key}' barely responds to its input"
            for index, one in enumerate(self.watched)
            if one.is_output and barely_responds([trial.expected[index] for trial in trials])
        ]
        if self._blurred:
            reasons.append(f"The model amplifies {self.exact.precision} rounding")
        has_unwatched = sum(one.is_output for one in self.watched) < len(self.judge.board.keys)
        if has_unwatched:
            reasons.append("Some outputs are random")
        if not reasons:
            return
        trial = self._blurred or max(trials, key=lambda one: one.label == "normal")
        self._doubtful = self._blurred or max(reversed(trials), key=lambda one: one.label == "normal")  # the smaller
        locator = self.locator
        taps = locator.compare(trial.inputs) if locator and (locator.is_exact or has_unwatched) else []
        if not self.watched and self.exact.is_another_runtime:
            self.findings.doubt = Gap(
                "every output is random, and the file cannot be given the model's draws",
                "Verify a model without its random layers, or convert this one with k2sm.",
            )
        elif not self.watched and not taps:
            self.findings.doubt = Gap(
                "every output is random, and no layer of the export could be found, so nothing was verified",
                "Convert the model with k2sm, whose exports name their layers.",
            )
        compared = len(taps) + sum(not one.is_output for one in self.watched)
        self.findings.note(f"{'; '.join(reasons)}, so {compared} tensors before the outputs were compared too.")
        index = locator.first_diverging(taps) if locator else None
        if index is not None:
            self.judge.board.fail(f"Layer '{taps[index].layer.layer}'", taps[index].difference, trial.label)
            self._failure = (trial, None)
