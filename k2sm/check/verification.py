"""Compare an export on disk with the Keras model that it should stand for."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass
from typing import Any, Sequence

import numpy as np

from k2sm.check import replay
from k2sm.check.comparison import Difference, Tolerance, compare, is_continuous, spread_of
from k2sm.check.layerwise import Layerwise, Tap
from k2sm.check.matching import CountMismatch, contract_problems, match
from k2sm.check.randomness import random_nodes
from k2sm.check.runner import RunError
from k2sm.check.scoreboard import Scoreboard, finite, tensor_title
from k2sm.check.sides import Side, choose, keras_side, open_export, precision_of, specs_of
from k2sm.check.trials import Trial, TrialSet, image_trial, synthetic_trials
from k2sm.check.user_samples import UserSamples
from k2sm.errors import K2smError, UsageError
from k2sm.export.keys import Keys
from k2sm.export.reading import Export
from k2sm.graph.capture import endpoint_of
from k2sm.graph.frozen import Endpoint, Signature
from k2sm.graph.nodes import node_name, tensor_name
from k2sm.model.trace import Trace
from k2sm.options import IMAGE_SIGNATURE, SharedOptions

_UNRESPONSIVE = 1e-2  # of an output's spread, between any two samples
_BLURRED = 1e-3  # of an output's spread, allowed for rounding
_LAYERS_SHOWN = 2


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
            exported = _export_side(trace, keras, export, options, sessions)
        except (CountMismatch, RunError) as error:
            board.problems.append(
                str(error) if isinstance(error, CountMismatch) else f"The export does not load: {error}"
            )
            return Outcome(board.report(), None, None)
        board.problems += contract_problems("input", keras.signature.inputs, exported.signature.inputs)
        board.problems += contract_problems("output", keras.signature.outputs, exported.signature.outputs)
        tolerance = Tolerance(options.rtol, options.atol, precision_of(exported.runner.graph, export.manifest))
        samples = (
            UserSamples(options.inputs, expected, keras.signature, _layer_names(trace), len(trace.state_inputs))
            if options.inputs
            else None
        )
        return _Comparison(trace, keras, exported, export, tolerance, board).run(samples)


def _export_side(
    trace: Trace, keras: Side, export: Export, options: SharedOptions, sessions: contextlib.ExitStack
) -> Side:
    meta_graph, name = choose(export, options.tags, options.signature)
    offered = meta_graph.graph.signatures[name]
    outputs = offered.outputs
    if export.format == "graph-def" and export.manifest is None:
        outputs = _graph_def_outputs(keras, meta_graph.graph.nodes(), outputs, options.output_key)
    image = meta_graph.graph.signatures.get(IMAGE_SIGNATURE) if export.manifest else None
    runner = open_export(export, meta_graph, [end.tensor for end in [*outputs, *(image.outputs if image else [])]])
    sessions.callback(runner.close)
    outputs = [endpoint_of(end.key, runner.tensor(end.tensor)) if end.dtype == "unknown" else end for end in outputs]
    names = _layer_names(trace)
    return Side(
        runner,
        Signature(
            match("input", keras.signature.inputs, names.inputs, offered.inputs),
            match("output", keras.signature.outputs, names.outputs, outputs),
        ),
    )


def _layer_names(trace: Trace) -> Keys:
    sides = (trace.inputs + trace.state_inputs, trace.outputs + trace.state_outputs)
    return Keys(*([named.name for named in side] for side in sides))


def _graph_def_outputs(
    keras: Side, nodes: dict[str, Any], ends: list[Endpoint], chosen: Sequence[str]
) -> list[Endpoint]:
    """A bare GraphDef does not list its outputs, so --output-key may name any of its tensors."""
    if chosen and all(node_name(key) in nodes for key in chosen):
        return [Endpoint(key, tensor_name(key), "unknown", None) for key in chosen]
    if len(ends) != len(keras.signature.outputs):
        raise UsageError(
            f"The graph ends in {len(ends)} nodes ({', '.join(end.key for end in ends[:8])}), "
            f"and the model has {len(keras.signature.outputs)} outputs.",
            "Name the tensor of each output with --output-key, in the model's order.",
        )
    return ends


class _Comparison:
    def __init__(
        self, trace: Trace, keras: Side, exported: Side, export: Export, tolerance: Tolerance, board: Scoreboard
    ) -> None:
        self.trace, self.keras, self.exported, self.tolerance, self.board = trace, keras, exported, tolerance, board
        self.image_scaling = export.manifest["options"].get("image_input") if export.manifest else None
        self.layerwise = Layerwise(trace.layers, keras, exported, tolerance)
        self.unmatched = self._note_randomness()
        self.watched = self._watched_tensors()
        self.failed: Trial | None = None
        self.blurred: Trial | None = None
        self.allowed: dict[int, list[float]] = {}

    def _note_randomness(self) -> set[str]:
        """Return the nodes of Keras's graph that depend on draws which the export cannot be made to repeat."""
        fixable, unmatched = random_nodes(self.keras.runner.graph, self.layerwise.is_exact)
        if fixable:
            self.board.note(
                "The model is random at inference. Both sides got the same draws; the draws themselves are not compared."
            )
        if unmatched:
            self.board.note("The model is random at inference; what depends on its draws is not compared.")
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
                samples.judge_recorded(self.exported, trial, recorded, self.tolerance, self.board)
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
        self.keras.excuse_rounding(trial.inputs, [one.keras for one in self.watched], differences, self.tolerance)
        self.allowed[id(trial)] = [difference.allowed for difference in differences]
        for one, difference, want, got in zip(self.watched, differences, trial.expected, actual):
            if one.is_output:
                self.board.add(one.key, difference, want, got)
            if not difference.passed:
                self.board.fail(tensor_title(one.key, one.is_output), difference, trial.label)
                self.failed = self.failed or trial
            elif one.is_output and difference.noise and not self.tolerance.is_reduced and _is_blurred(difference):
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
            if one.is_output and _barely_responds([trial.expected[index] for trial in trials])
        ]
        reasons += ["The model amplifies rounding"] * bool(self.blurred) + ["Some outputs are random"] * bool(
            self.unmatched
        )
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
        difference = None if index is None else taps[index].difference
        if index is not None and difference:
            self.board.fail(f"Layer '{taps[index].layer.layer}'", difference, trial.label)
            self.failed = trial

    def _locate(self, trial: Trial) -> None:
        taps = self.layerwise.compare(trial.inputs, self.unmatched)
        index = self.layerwise.first_diverging(taps)
        if index is None:
            outputs = zip(self.board.report()["outputs"], self.trace.outputs + self.trace.state_outputs)
            wrong = [named.name for output, named in outputs if output.get("passed") is False]
            if taps and wrong:
                self.board.first_diverging_layer = wrong[0]
                self.board.note("The layers that could be compared agree, so the fault is at the outputs themselves.")
            return
        self.board.first_diverging_layer, partner = self.layerwise.culprit(taps[index], trial.inputs)
        if partner:
            self.board.note(f"The export folds '{self.board.first_diverging_layer}' and '{partner}' into one op.")
        self.board.layers = [_row(tap) for tap in taps[max(index - _LAYERS_SHOWN, 0) : index + _LAYERS_SHOWN + 1]]


def _row(tap: Tap) -> dict[str, Any]:
    assert tap.difference
    error, relative = finite(tap.difference.error), finite(tap.difference.relative)
    return {
        "layer": tap.layer.layer,
        "passed": tap.difference.passed,
        "max_abs_error": error,
        "max_rel_error": relative,
    }


def _is_blurred(difference: Difference) -> bool:
    return difference.allowed > _BLURRED * difference.spread


def _barely_responds(results: list[np.ndarray]) -> bool:
    """Whether all samples give nearly the same values, or nearly all values sit at a limit of 0, 1 or -1."""
    results = [result for result in results if result.ndim and result.shape[1:] == results[0].shape[1:]]
    if not results or results[0].dtype.kind in "OS":
        return False
    rows = np.concatenate(results).astype(np.float64)
    if not np.isfinite(rows).all():
        return False
    at_limits = np.minimum(np.abs(rows), np.abs(np.abs(rows) - 1)) < 1e-6
    is_saturated = is_continuous(results[0]) and at_limits.all(tuple(range(1, rows.ndim))).mean() > 0.5
    scale = spread_of(rows.reshape(-1)) if rows[0].size > 1 else np.abs(rows).max()
    return bool(is_saturated or np.ptp(rows, axis=0).max() <= _UNRESPONSIVE * scale)
