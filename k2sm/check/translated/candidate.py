"""One signature of an ONNX or TFLite file, run in the format's own runtime.

Outputs come from the file as it is. Logits, layers and fixed draws come from copies that have more inputs and outputs.
"""

from __future__ import annotations

import contextlib
from abc import abstractmethod
from typing import Callable, Iterator, Mapping, NamedTuple, Sequence

import numpy as np

from k2sm.check.comparison import Nudge
from k2sm.check.runnable import RunError, Runnable, Watched
from k2sm.check.translated.draws import fixed_draws
from k2sm.export.translated.contents import TranslatedFile
from k2sm.export.translated.refusals import RuntimeRefusal
from k2sm.graph.frozen import Signature
from k2sm.graph.nodes import RANDOM_OPS
from k2sm.graph.targets.ops import UNSEEDED

Arrays = Mapping[str, np.ndarray]
Run = Callable[[Sequence[str], Arrays], "list[np.ndarray]"]

DRAWS_INSIDE = "a loop or branch that draws"
_LAST_OPS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "Softmax": lambda logits: np.exp(logits - np.logaddexp.reduce(logits, -1, keepdims=True)),
    "Sigmoid": lambda logits: (1 + np.tanh(logits / 2)) / 2,
    "Tanh": np.tanh,
}
_LAST_OP_ERROR = 0.02  # a few steps of an int8 output


class Step(NamedTuple):
    """A node of the main graph. Its op has TensorFlow's name, where the check has to know it."""

    op: str
    inputs: list[str]
    outputs: list[str]
    axes: Sequence[int] = ()  # of a Transpose
    scale: float = 1.0  # of a draw
    shift: float = 0.0


class _Logits(NamedTuple):
    op: str
    tensor: str
    transposes: list[Sequence[int]]  # between the op and the output


class TranslatedCandidate(Runnable):
    """`steps` are in the order in which they run, and `results` names the tensor of each output."""

    is_another_runtime = True
    runtime: str
    reference: Runnable | None = None  # whose draws it is given

    def __init__(self, file: TranslatedFile, signature: Signature, steps: list[Step], results: list[str]) -> None:
        self.file, self.signature, self.steps, self._results = file, signature, steps, results
        contents, recorded = file.contents, file.recorded
        may_round = recorded is None or bool(recorded.options.quantize)
        self.is_quantized = contents.is_quantized and may_round
        self.is_calibrated = contents.is_calibrated and may_round
        self.precision = contents.precision if may_round else "float32"
        self.draws = [step for step in steps if step.op in RANDOM_OPS or step.op == DRAWS_INSIDE]
        # Only k2sm's own files are known to draw where its build does.
        self.fixes_draws = bool(recorded) and all(step.op in UNSEEDED.values() for step in self.draws)
        makers = {output: step for step in steps for output in step.outputs}
        self._logits = [_logits_of(makers, tensor) for tensor in results]
        self._copies: dict[tuple[tuple[str, ...], bool], Run] = {}
        with _as_run_error():
            self._run = self._open()

    @abstractmethod
    def _open(self) -> Run:
        """Load the file as it is. Inputs and outputs go by their keys."""

    @abstractmethod
    def _open_copy(self, fetches: Sequence[str], fed: Sequence[str]) -> Run:
        """Load a copy that gives these tensors, and takes those of `fed` in place of computing them."""

    @abstractmethod
    def inner_tensors(self) -> list[str]:
        """The tensors of real numbers that the main graph computes."""

    def run(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        with _as_run_error():
            return self._run([end.key for end in self.signature.outputs], self._feeds(inputs))

    def _feeds(self, inputs: Sequence[np.ndarray]) -> dict[str, np.ndarray]:
        ends = self.signature.inputs
        return {end.key: one.astype(end.dtype) if end.dtype == "float16" else one for end, one in zip(ends, inputs)}

    def fetch(self, inputs: Sequence[np.ndarray], tensors: Sequence[str]) -> list[np.ndarray]:
        """Any tensors of the main graph, with the draws of k2sm's build where the file can take them."""
        feeds, drawn = self._feeds(inputs), [step.outputs[0] for step in self.draws if self.fixes_draws]
        with _as_run_error():
            for step, own in zip(self.draws, self._copy(drawn)(drawn, feeds) if drawn else []):
                feeds[step.outputs[0]] = step.shift + step.scale * fixed_draws(step.op, own, self.reference, inputs)
            return self._copy(tensors, drawn)(tensors, feeds)

    def _copy(self, fetches: Sequence[str], fed: Sequence[str] = ()) -> Run:
        key = (tuple(dict.fromkeys(fetches)), bool(fed))
        if key not in self._copies:
            self._copies[key] = self._open_copy(key[0], fed)
        return self._copies[key]

    def values(
        self, inputs: Sequence[np.ndarray], watched: Sequence[Watched], nudge: Nudge | None = None
    ) -> list[np.ndarray]:
        inputs = nudge.inputs(inputs) if nudge else inputs
        outputs = self.run(inputs)
        redrawn = sorted(self.random_outputs()) if self.fixes_draws else []
        logits = {one.index: self._logits[one.index] for one in watched if not one.is_output}
        tensors = [self._results[index] for index in redrawn] + [one.tensor for one in logits.values() if one]
        fetched = dict(zip(tensors, self.fetch(inputs, tensors) if tensors else []))
        for index in redrawn:
            outputs[index] = fetched[self._results[index]]
        before = {
            index: self._arranged(one, fetched[one.tensor], outputs[index]) for index, one in logits.items() if one
        }
        return [outputs[one.index] if one.is_output else before[one.index] for one in watched]

    def _arranged(self, logits: _Logits, values: np.ndarray, output: np.ndarray) -> np.ndarray:
        """Put the logits in the order of the output's elements."""

        def arranged(array: np.ndarray) -> np.ndarray:
            for axes in logits.transposes:
                array = array.transpose(axes or None)
            return array

        if self.is_quantized and np.isfinite(values).all():  # then the logits stand in for the output
            error = np.abs(arranged(_LAST_OPS[logits.op](values)).reshape(-1) - output.reshape(-1)).max(initial=0)
            if not error <= _LAST_OP_ERROR:
                raise RunError(f"its last {logits.op} is off by {error:.3g}")
        return arranged(values)

    def last_ops(self) -> list[str | None]:
        return [logits.op if logits else None for logits in self._logits]

    def random_outputs(self, can_fix_draws: bool = False) -> set[int]:
        random = {output for step in self.draws for output in step.outputs}
        for step in self.steps:
            if not random.isdisjoint(step.inputs):
                random.update(step.outputs)
        is_fixed = can_fix_draws and self.fixes_draws
        return {index for index, tensor in enumerate(self._results) if tensor in random and not is_fixed}

    def notes(self) -> list[str]:
        return [f"The file was run in {self.runtime}."]


def _logits_of(makers: Mapping[str, Step], tensor: str) -> _Logits | None:
    transposes: list[Sequence[int]] = []
    for _ in makers:  # a damaged file can hold a cycle
        step = makers.get(tensor)
        if step is None or not step.inputs:
            break
        if step.op in _LAST_OPS:
            return _Logits(step.op, step.inputs[0], transposes)
        if step.op == "Transpose":
            transposes.insert(0, step.axes)
        elif step.op != "Identity" and (step.op != "Reshape" or transposes):
            break
        tensor = step.inputs[0]
    return None


@contextlib.contextmanager
def _as_run_error() -> Iterator[None]:
    try:
        yield
    except RuntimeRefusal as error:
        raise RunError(" ".join(str(error).split())[:300]) from error
