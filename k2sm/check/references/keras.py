"""Keras's own loader and `predict` as a witness: the installed Keras's, or that of --python."""

from __future__ import annotations

import contextlib
from concurrent.futures import Future
from typing import Iterator, Mapping, Sequence

import numpy as np

from k2sm.check.comparison import Difference, in_type_of
from k2sm.check.inputs.trials import Trial
from k2sm.check.judge import Expectation, Judge
from k2sm.check.locating import show_layers
from k2sm.check.references.keras_layers import KerasLayers, LayerComparison
from k2sm.check.references.native import BatchRefused, NativeKeras, Unavailable
from k2sm.check.references.traced import TracedReference
from k2sm.check.references.witness import Witness
from k2sm.check.result import Gap
from k2sm.check.runnable import Runnable, Watched
from k2sm.errors import K2smError

_GIVE_SAMPLES = "Give samples that it takes with --inputs."


class KerasWitness(Witness):
    """`departures` names, by layer, the rules that may differ from this Keras. Nothing else is excused but draws."""

    def __init__(self, keras: NativeKeras, build: TracedReference, departures: Mapping[str, Sequence[str]]) -> None:
        self.keras, self.build, self.departures = keras, build, departures
        self.is_required = keras.name == "python"
        self._layers = KerasLayers(keras, build, departures)
        self._pending: dict[int, Future[list[np.ndarray]]] = {}
        self._has_compared = False
        self._gap: Gap | None = None  # this Keras cannot judge the file
        self._refusal: str | None = None  # why it could not judge a batch

    @property
    def _description(self) -> str:
        whose = "in the environment of --python" if self.is_required else "with its own loader"
        return f"{self.keras.description} {whose}"

    def announce(self, trial: Trial) -> None:
        self._pending[id(trial)] = self.keras.submit(trial.inputs)

    @contextlib.contextmanager
    def _asking(self, trial: Trial) -> Iterator[None]:
        try:
            yield
        except Unavailable as failure:
            self._gap = self._gap or Gap(failure.reason.rstrip("."), failure.remedy)
        except BatchRefused as refusal:
            self._refusal = self._refusal or f"{self.keras.description} refuses the {trial.label} inputs ({refusal})"

    def hear(
        self, judge: Judge, candidate: Runnable, trial: Trial, watched: Sequence[Watched], actual: Sequence[np.ndarray]
    ) -> None:
        with self._asking(trial):
            outputs = self._pending.pop(id(trial)).result()
            if len(outputs) != len(candidate.signature.outputs):
                count = len(candidate.signature.outputs)
                judge.board.add_problem(self._description, f"gives {len(outputs)} outputs, and the export {count}")
                return
            is_half = self.build.writers_precision != "float32"
            if is_half and not all(one.dtype.kind != "f" or np.isfinite(one).all() for one in outputs):
                raise BatchRefused("they overflow half precision")

            def expectation(outputs: Sequence[np.ndarray]) -> Expectation:
                values = [in_type_of(got, outputs[one.index]) for one, got in zip(watched, actual)]
                precision = self.build.writers_precision
                return Expectation(
                    self._description, trial, watched, values, self.build, precision=precision, is_from_elsewhere=True
                )

            expected = expectation(outputs)
            differences = judge.weigh(candidate, expected, actual)
            is_explained = self._description in judge.failed_sources and not self._layers.excusable
            is_settled = is_explained or all(one.passed for one in differences)
            layers = None if is_settled else self._after_disagreement(trial)
            if layers and layers.replaced and layers.first_diverging is None:
                expected = expectation(self.keras.run(trial.inputs, layers.replaced))
                differences = judge.weigh(candidate, expected, actual)
            judge.record(candidate, expected, actual, differences)
            self._has_compared = self._has_compared or bool(watched)
            if layers:
                names = [self.build.layer_names.outputs[one.index] for one in watched]
                self._report(judge, trial, layers, [pair for pair in zip(names, differences) if pair[1].failed])

    def _after_disagreement(self, trial: Trial) -> LayerComparison | None:
        try:
            return self._layers.compare(trial.inputs, self.build.writers_precision)
        except BatchRefused as refusal:
            if not self._layers.excusable:
                return None  # nothing could have excused it
            raise Unavailable(
                f"{self.keras.description} is bound to differ in some layers, and cannot be compared around them "
                f"({refusal})"
            ) from refusal

    def look_deeper(self, judge: Judge, trial: Trial) -> None:
        with self._asking(trial), contextlib.suppress(BatchRefused):
            layers = self._layers.compare(trial.inputs, self.build.writers_precision)
            self._has_compared = self._has_compared or bool(layers.rows)
            self._report(judge, trial, layers, failed_outputs=[])

    def _report(
        self, judge: Judge, trial: Trial, layers: LayerComparison, failed_outputs: list[tuple[str, Difference]]
    ) -> None:
        findings, rows, index = judge.board.findings, layers.rows, layers.first_diverging
        findings.excused.update({path: list(self.departures[path]) for path in layers.departed})
        if self._layers.random:
            findings.note("Keras went on from k2sm's draws in the random layers, whose own results are not compared.")
        if index is not None and not failed_outputs:
            judge.fail(self._description, f"layer '{rows[index][0]}'", rows[index][1], trial.label)
        if index is None and failed_outputs:  # every layer agrees, so the outputs are wired otherwise
            rows, index = [*rows, failed_outputs[0]], len(rows)
        if index is not None and not findings.first_diverging_layer:
            show_layers(findings, rows[index][0], rows, index)

    def sum_up(self, judge: Judge, is_final: bool) -> None:
        findings = judge.board.findings
        gap = self._gap
        if not gap and not self._has_compared:
            gap = Gap(self._refusal or "there was nothing that it could be compared on", _GIVE_SAMPLES)
        if not self.is_required:
            findings.keras_gap = gap
        elif gap and is_final and not findings.problems:
            raise K2smError(f"--python cannot judge the export: {gap.reason}.", gap.remedy)
        elif not gap and findings.keras_gap:  # the writer's own loader is the better witness
            findings.note(f"The installed Keras was not compared: {findings.keras_gap.reason}.")
            findings.keras_gap = None
        if self._has_compared and (not gap or self._description in judge.failed_sources):
            findings.compared_with[self.keras.name] = self._description
        else:
            findings.compared_with.pop(self.keras.name, None)
        if not gap:
            for text in self.keras.shared:
                findings.note(f"Not checked by {self.keras.description}: {text}")
            if self._refusal and self._refusal not in findings.set_aside:
                findings.set_aside.append(self._refusal)
