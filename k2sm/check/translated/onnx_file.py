"""An ONNX file in onnxruntime."""

from __future__ import annotations

from typing import Any, Sequence

import onnx
import onnxruntime

from k2sm.check.translated.candidate import DRAWS_INSIDE, Run, Step, TranslatedCandidate
from k2sm.export.translated.contents import TranslatedFile
from k2sm.export.translated.onnx_reading import parts_of
from k2sm.export.translated.onnx_session import OnnxSession
from k2sm.graph.frozen import Signature
from k2sm.graph.nodes import copy_of

_DRAWS = {
    **dict.fromkeys(("RandomUniform", "RandomUniformLike"), "RandomUniform"),
    **dict.fromkeys(("RandomNormal", "RandomNormalLike"), "RandomStandardNormal"),
    **dict.fromkeys(("Multinomial", "Bernoulli"), "Multinomial"),
}
_OPS = {**_DRAWS, **dict.fromkeys(("Squeeze", "Unsqueeze", "Flatten"), "Reshape")}


class OnnxCandidate(TranslatedCandidate):
    runtime = f"onnxruntime {onnxruntime.__version__}"

    def __init__(self, file: TranslatedFile, name: str, signature: Signature) -> None:
        self._model = file.contents.model
        steps = [_step(node) for node in self._model.graph.node]
        super().__init__(file, signature, steps, [end.key for end in signature.outputs])

    def _open(self) -> Run:
        return OnnxSession(self.file.contents.content).run

    def _open_copy(self, fetches: Sequence[str], fed: Sequence[str]) -> Run:
        model = copy_of(self._model)
        for node in [node for node in model.graph.node if set(node.output) & set(fed)]:
            dtype = next((one.i for one in node.attribute if one.name == "dtype"), onnx.TensorProto.FLOAT)
            model.graph.input.append(onnx.helper.make_tensor_value_info(node.output[0], dtype, None))
            model.graph.node.remove(node)
        present = {output.name for output in model.graph.output}
        model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in fetches if name not in present)
        return OnnxSession(model.SerializeToString()).run

    def inner_tensors(self) -> list[str]:
        """The file need not give their types, so others are among them."""
        steps = [step for step in self.steps if "Sequence" not in step.op and "Optional" not in step.op]
        return [output for step in steps if step.op != "ZipMap" for output in step.outputs if output]


def _step(node: Any) -> Step:
    inside = parts_of(node, onnx.NodeProto)[1:]
    inputs = [*node.input, *(name for inner in inside for name in inner.input)]  # a body may read any outer tensor
    op = DRAWS_INSIDE if any(inner.op_type in _DRAWS for inner in inside) else _OPS.get(node.op_type, node.op_type)
    if node.op_type == "Dropout" and any(node.input[2:]):  # it has a switch for training
        op = "Multinomial"
    given = {one.name: one for one in node.attribute}

    def number(name: str, default: float) -> float:
        return given[name].f if name in given else default

    if op == "RandomUniform":
        return Step(op, inputs, [*node.output], scale=number("high", 1) - number("low", 0), shift=number("low", 0))
    if op == "RandomStandardNormal":
        return Step(op, inputs, [*node.output], scale=number("scale", 1), shift=number("mean", 0))
    return Step(op, inputs, [*node.output], axes=list(given["perm"].ints) if "perm" in given else ())
