"""Compare an export on disk with the Keras model that it should stand for."""

from __future__ import annotations

import contextlib
import re
from dataclasses import dataclass
from typing import Any, Sequence

import numpy as np

from k2sm.build.trace import Trace
from k2sm.check import replay
from k2sm.check.candidates.runner import RunError
from k2sm.check.comparison import Difference, Tolerance, barely_responds, compare
from k2sm.check.inputs.trials import Trial, TrialSet, image_trial, synthetic_trials
from k2sm.check.inputs.user_samples import UserSamples
from k2sm.check.layerwise import Layerwise
from k2sm.check.matching import CountMismatch, contract_problems, export_side, layer_names_of
from k2sm.check.randomness import random_nodes
from k2sm.check.references.recorded import judge_recorded
from k2sm.check.scoreboard import Scoreboard, finite, tensor_title
from k2sm.check.sides import Side, keras_side, precision_of, specs_of
from k2sm.errors import K2smError
from k2sm.export.keys import Keys
from k2sm.export.reading import Export
from k2sm.graph.nodes import node_name
from k2sm.options import IMAGE_SIGNATURE, SharedOptions

_LAYERS_SHOWN = 2
_RECURRENT = re.compile("RNN|LSTM|GRU|Bidirectional")


@dataclass
class Outcome:
    report: dict[str, Any]
    synthetic_report: dict[str, Any] | None  # without the user's samples, for the manifest
    record: dict[str, Any] | None  # for replay


@dataclass
class _Watched:
    """A tensor that is compared on every batch: an output, or the logits before one."""

    key: str
    keras: str
    export: str
    is_output: bool


def verify_export(trace: Trace, keys: Keys, export: Export, options: SharedOptions, expected: Any = None) -> Outcome:
    with contextlib.ExitStack() as sessions:
        keras = keras_side(trace, *keys)
        sessions.callback(keras.runner.close)
        board = Scoreboard(keys.outputs, options.seed)
        try:
            exported = export_side(trace, keras, export, options, sessions)
        except (CountMismatch, RunError) as error:
            board.problems.append(
                str(error) if isinstance(error, CountMismatch) else f"The export does not load: {error}"
            )
            return Outcome(board.report(), None, None)
        board.problems += contract_problems("input", keras.signature.inputs, exported.signature.inputs)
        board.problems += contract_problems("output", keras.signature.outputs, exported.signature.outputs)
        tolerance = Tolerance(options.rtol, options.atol, precision_of(exported.runner.graph, export.manifest))
        samples = (
            UserSamples(options.inputs, expected, keras.signature, layer_names_of(trace), len(trace.state_inputs))
            if options.inputs
            else None
        )
        return _Comparison(trace, keras, exported, export, tolerance, board).run(samples)


class _Comparison:
    def __init__(
        self, trace: Trace, keras: Side, exported: Side, export: Export, tolerance: Tolerance, board: Scoreboard
    ) -> None:
        self.trace, self.keras, self.exported, self.tolerance, self.board = trace, keras, exported, tolerance, board
        self.image_scaling = export.manifest["options"].get("image_input") if export.manifest else None
        self.layerwise = Layerwise(trace.layers, keras, exported, tolerance)
        self.unmatched = self._note_randomness()
        self.watched = self._watched_tensors()
        # Where rounding may grow, it is measured even if both sides agree: another TensorFlow replays the record.
        self.may_be_chaotic = _is_recurrent(trace)
        self.failed: Trial | None = None
        self.failed_output: tuple[str, Difference] | None = None
        self.blurred: Trial | None = None
        self.allowed: dict[int, list[float]] = {}

    def _note_randomness(self) -> set[str]:
        """Return the nodes of Keras's graph that depend on draws which the export cannot be made to repeat."""
        fixable, unmatched = random_nodes(self.keras.runner.graph, self.layerwise.is_exact)
        if fixable:
            self.board.note(
                "The model is random. Both sides got the same draws; the draws themselves are not compared."
            )
        if unmatched:
            self.board.note("The model is random; what depends on its draws is not compared.")
        return unmatched

    def _watched_tensors(self) -> list[_Watched]:
        outputs, logits = [], []
        pairs = zip(
            self.keras.signature.outputs, self.exported.signature.outputs, self.keras.logits(), self.exported.logits()
        )
        for ours, theirs, our_logits, their_logits in pairs:
            if node_name(ours.tensor) not in self.unmatched:
                outputs.append(_Watched(ours.key, ours.tensor, theirs.tensor, True))
                if our_logits and their_logits and our_logits[0] == their_logits[0] and not self.tolerance.is_users:
                    logits.append(_Watched(ours.key, our_logits[1], their_logits[1], False))
        return outputs + logits

    def _run_keras(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        # Outputs that are not compared still show whether the model takes these inputs.
        fetches = [one.keras for one in self.watched] + [end.tensor for end in self.keras.signature.outputs]
        return self.keras.run(inputs, fetches)

    def run(self, samples: UserSamples | None) -> Outcome:
        specs = specs_of(self.keras, self.trace)
        weight_count = sum(array.size for array in self.trace.weights.values())
        trials = synthetic_trials(specs, weight_count, self.board.seed, self._run_keras)
        if self.image_scaling:
            image = image_trial(self.keras.signature.inputs[0], self.image_scaling, self.board.seed)
            trials.attempt(iter([image]), self._run_keras)
        self.board.set_aside = trials.set_aside
        if not self.may_be_chaotic:  # then Keras is seldom needed again, and one copy of the weights will do
            self.keras.runner.release_weights()
        for trial in trials.usable:
            self._judge(trial)
        self._look_deeper([trial for trial in trials.usable if trial.recipe])
        synthetic_report = self.board.report() if trials.usable else None
        record = None
        if not self.board.problems and self.watched:
            tensors = [(one.key, one.export, one.is_output) for one in self.watched]
            record = replay.make_record(specs, tensors, [(trial, self.allowed[id(trial)]) for trial in trials.usable])
        if samples:
            self._judge_users(samples, trials)
        if not self.board.trials and not self.board.problems:
            raise K2smError(
                f"No sample input is usable, so nothing was verified: {'; '.join(trials.set_aside)}.",
                "Give valid samples with --inputs.",
            )
        if self.failed:
            self._locate(self.failed)
        return Outcome(self.board.report(), synthetic_report, record)

    def _judge_users(self, samples: UserSamples, trials: TrialSet) -> None:
        before = len(trials.usable)
        for trial, recorded in samples.batches():
            if trials.attempt(iter([trial]), self._run_keras):
                self._judge(trial)
                judge_recorded(self.exported, trial, recorded, self.tolerance, self.board)
        if len(trials.usable) == before:
            raise K2smError(f"None of the samples is usable: {trials.set_aside[-1]}.", "", str(samples.path))
        if before == 0:
            self._look_deeper(trials.usable)

    def _judge(self, trial: Trial) -> None:
        self.board.trials.append(trial)
        try:
            actual = self._run_export(trial)
        except RunError as error:
            if not self.failed:
                self.board.problems.append(f"The export fails on inputs of shape {trial.summary()['shapes']}: {error}")
                self.failed = trial
            return
        differences = [compare(want, got, self.tolerance) for want, got in zip(trial.expected, actual)]
        fetches = [one.keras for one in self.watched]
        self.keras.excuse_rounding(trial.inputs, fetches, differences, self.tolerance, always=self.may_be_chaotic)
        self.allowed[id(trial)] = [difference.allowed for difference in differences]
        for one, difference, want, got in zip(self.watched, differences, trial.expected, actual):
            if one.is_output:
                self.board.add(one.key, difference, want, got)
            if not difference.passed:
                self.board.fail(tensor_title(one.key, one.is_output), difference, trial.label)
                self.failed, self.failed_output = self.failed or trial, self.failed_output or (one.key, difference)
            elif one.is_output and difference.is_blurred(self.tolerance):
                self.blurred = self.blurred or trial

    def _run_export(self, trial: Trial) -> list[np.ndarray]:
        if trial.encoded is None:
            return self.exported.run(
                trial.inputs, [one.export for one in self.watched] or [self.exported.signature.outputs[0].tensor]
            )
        image = self.exported.runner.graph.signatures[IMAGE_SIGNATURE]
        tensors = {end.key: end.tensor for end in image.outputs}
        fetches = [tensors[one.key] for one in self.watched if one.is_output]
        return self.exported.runner.run(fetches, {image.inputs[0].tensor: trial.encoded})

    def _look_deeper(self, trials: list[Trial]) -> None:
        """Compare the layers too wherever the outputs alone could pass by accident."""
        if self.failed or not trials or self.tolerance.is_users:
            return
        reasons = [
            f"'{one.key}' barely responds to its input"
            for index, one in enumerate(self.watched)
            if one.is_output and barely_responds([trial.expected[index] for trial in trials])
        ]
        if self.blurred:
            reasons.append(f"The model amplifies {self.tolerance.precision} rounding")
        if self.unmatched:
            reasons.append("Some outputs are random")
        if not reasons:
            return
        trial = self.blurred or max(trials, key=lambda one: one.label == "normal")
        taps = self.layerwise.compare(trial.inputs, self.unmatched) if self.layerwise.is_exact or self.unmatched else []
        compared = len(taps) + sum(not one.is_output for one in self.watched)
        if not self.watched and not taps:
            raise K2smError(
                "Every output is random, and no layer of the export could be found, so nothing was verified."
            )
        self.board.note(f"{'; '.join(reasons)}, so {compared} tensors before the outputs were compared too.")
        index = self.layerwise.first_diverging(taps)
        if index is not None:
            self.board.fail(f"Layer '{taps[index].layer.layer}'", taps[index].difference, trial.label)
            self.failed = trial

    def _locate(self, trial: Trial) -> None:
        taps = self.layerwise.compare(trial.inputs, self.unmatched)
        index = self.layerwise.first_diverging(taps)
        if index is None:
            if taps and self.failed_output:
                key, difference = self.failed_output
                name = dict(zip(self.board.keys, layer_names_of(self.trace).outputs))[key]
                self.board.first_diverging_layer = name
                before = [tap for tap in taps if tap.layer.layer != name][-_LAYERS_SHOWN:]
                self.board.layers = [*(_row(tap.layer.layer, tap.difference) for tap in before), _row(name, difference)]
                self.board.note("The layers before the output agree, so the fault is in its own layer or its wiring.")
            return
        self.board.first_diverging_layer, partner = self.layerwise.culprit(taps[index], trial.inputs)
        if partner:
            self.board.note(f"The export folds '{self.board.first_diverging_layer}' and '{partner}' into one op.")
        around = taps[max(index - _LAYERS_SHOWN, 0) : index + _LAYERS_SHOWN + 1]
        self.board.layers = [_row(tap.layer.layer, tap.difference) for tap in around]


def _is_recurrent(trace: Trace) -> bool:
    has_loop = any(node.op in ("Enter", "While", "StatelessWhile") for node in trace.graph_def.node)
    return has_loop or any(_RECURRENT.search(layer.class_name) for layer in trace.layers)  # it may be unrolled


def _row(layer: str, difference: Difference) -> dict[str, Any]:
    error, relative = finite(difference.error), finite(difference.relative)
    return {"layer": layer, "passed": difference.passed, "max_abs_error": error, "max_rel_error": relative}
