"""A TFLite file in LiteRT's interpreter. Its tensors go by their indices, and hold real numbers even if quantised."""

from __future__ import annotations

import copy
from dataclasses import replace
from typing import Any, Mapping, Sequence

import ai_edge_litert
import numpy as np

from k2sm.check.translated.candidate import DRAWS_INSIDE, Arrays, Run, Step, TranslatedCandidate
from k2sm.export.translated.contents import TranslatedFile
from k2sm.export.translated.tflite_reading import dtype_of, is_scaled, op_name, packed, signature_def, text
from k2sm.export.translated.tflite_session import TfliteSession
from k2sm.graph.frozen import Endpoint, Signature
from k2sm.options import DEFAULT_SIGNATURE

_DRAWS = {
    "RANDOM_UNIFORM": "RandomUniform",
    "RANDOM_STANDARD_NORMAL": "RandomStandardNormal",
    "MULTINOMIAL": "Multinomial",
}
_OPS = {
    **_DRAWS,
    "SOFTMAX": "Softmax",
    "LOGISTIC": "Sigmoid",
    "TANH": "Tanh",
    **dict.fromkeys(("RESHAPE", "SQUEEZE", "EXPAND_DIMS"), "Reshape"),
    **dict.fromkeys(("QUANTIZE", "DEQUANTIZE"), "Identity"),
}
_CALLS = ("WHILE", "IF", "STABLEHLO_COMPOSITE")


class TfliteCandidate(TranslatedCandidate):
    runtime = f"LiteRT {ai_edge_litert.__version__}"

    def __init__(self, file: TranslatedFile, name: str, signature: Signature) -> None:
        self._model = model = file.contents.model
        self._name = name
        self._definition = next(one for one in model.signatureDefs if text(one.signatureKey) == name)
        self._graph = model.subgraphs[self._definition.subgraphIndex]
        self._inputs, self._outputs = (
            {text(entry.name): entry.tensorIndex for entry in side or []}
            for side in (self._definition.inputs, self._definition.outputs)
        )
        self._has_state = "VAR_HANDLE" in file.contents.ops or any(
            tensor.isVariable for graph in model.subgraphs for tensor in graph.tensors or []
        )
        others = [one for graph in model.subgraphs if graph is not self._graph for one in graph.operators or []]
        calls_draw = any(op_name(model, operator) in _DRAWS for operator in others)
        steps = [self._step(operator, calls_draw) for operator in self._graph.operators or []]
        real = Signature(self._as_real(signature.inputs, self._inputs), self._as_real(signature.outputs, self._outputs))
        super().__init__(file, real, steps, [_tensor(self._outputs[end.key]) for end in signature.outputs])

    def _step(self, operator: Any, calls_draw: bool) -> Step:
        name = op_name(self._model, operator)
        inputs, outputs = (
            [] if side is None else [*map(_tensor, side)] for side in (operator.inputs, operator.outputs)
        )
        return Step(DRAWS_INSIDE if calls_draw and name in _CALLS else _OPS.get(name, name), inputs, outputs)

    def _as_real(self, ends: list[Endpoint], indices: Mapping[str, int]) -> list[Endpoint]:
        tensors = self._graph.tensors
        return [replace(end, dtype="float32") if is_scaled(tensors[indices[end.key]]) else end for end in ends]

    def _open(self) -> Run:
        contents = self.file.contents
        content = contents.content if contents.has_signatures else packed(self._model)
        return self._with_real_numbers(TfliteSession(content, self._name, self._has_state), self._inputs, self._outputs)

    def _open_copy(self, fetches: Sequence[str], fed: Sequence[str]) -> Run:
        inputs = {**self._inputs, **{name: _index(name) for name in fed}}
        outputs = {name: _index(name) for name in fetches}
        model, graph = copy.copy(self._model), copy.copy(self._graph)
        graph.operators = [one for one, step in zip(graph.operators, self.steps) if set(fed).isdisjoint(step.outputs)]
        graph.inputs, graph.outputs = list(inputs.values()), list({*graph.outputs, *outputs.values()})
        model.subgraphs = [graph if one is self._graph else one for one in model.subgraphs]
        model.signatureDefs = [signature_def(self._definition.subgraphIndex, inputs, outputs)]
        session = TfliteSession(packed(model), DEFAULT_SIGNATURE, self._has_state)
        return self._with_real_numbers(session, inputs, outputs)

    def _with_real_numbers(self, session: TfliteSession, inputs: Mapping[str, int], outputs: Mapping[str, int]) -> Run:
        tensors = self._graph.tensors

        def run(fetches: Sequence[str], feeds: Arrays) -> list[np.ndarray]:
            results = session.run(fetches, {key: _stored(tensors[inputs[key]], one) for key, one in feeds.items()})
            return [_real(tensors[outputs[key]], result) for key, result in zip(fetches, results)]

        return run

    def inner_tensors(self) -> list[str]:
        names = [output for step in self.steps for output in step.outputs]
        return [name for name in names if dtype_of(self._graph.tensors[_index(name)]) == "float32"]

    def notes(self) -> list[str]:
        notes, real = super().notes(), set(self.inner_tensors())
        if self._has_state:
            notes.append("The file keeps state between calls, so each batch was run in a new interpreter.")
        steps = [one for one, step in zip(self._graph.operators or [], self.steps) if real & set(step.outputs)]
        in_float = sorted({op_name(self._model, operator) for operator in steps} - {"DEQUANTIZE"})
        if self.is_calibrated and in_float:
            notes.append(f"These ops still compute in float32: {', '.join(in_float)}.")
        return notes


def _tensor(index: int) -> str:
    return f"tensor {index}"


def _index(tensor: str) -> int:
    return int(tensor.split()[1])


def _scale_and_zero(tensor: Any) -> tuple[float, int]:
    zeros = tensor.quantization.zeroPoint
    return float(tensor.quantization.scale[0]), int(zeros[0]) if zeros is not None and len(zeros) else 0


def _stored(tensor: Any, real: np.ndarray) -> np.ndarray:
    if not is_scaled(tensor):
        return real
    (scale, zero), limits = _scale_and_zero(tensor), np.iinfo(dtype_of(tensor))
    return np.clip(np.rint(real / scale) + zero, limits.min, limits.max).astype(limits.dtype)


def _real(tensor: Any, stored: np.ndarray) -> np.ndarray:
    if not is_scaled(tensor):
        return stored
    scale, zero = _scale_and_zero(tensor)
    return (stored.astype(np.float32) - zero) * scale
