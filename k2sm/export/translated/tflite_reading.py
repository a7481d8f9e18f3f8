"""Read any tool's TFLite file, and no file that it names."""

from __future__ import annotations

import struct
from collections import Counter
from pathlib import Path
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from k2sm.errors import K2smError
from k2sm.export.translated import embedded
from k2sm.export.translated.contents import Contents, TranslatedFile
from k2sm.graph.frozen import Endpoint, Signature
from k2sm.options import DEFAULT_SIGNATURE
from k2sm.source import sniff

_OPS = {number: name for name, number in vars(schema.BuiltinOperator).items() if name.isupper()}
_DTYPES = {number: name.lower() for name, number in vars(schema.TensorType).items() if name.isupper()}
_DAMAGE = (
    struct.error,
    IndexError,
    OverflowError,
    TypeError,
    ValueError,
)  # what offsets and indices that lead nowhere raise
_BUFFER_OVERHEAD = 64  # bytes


def read_tflite(path: Path) -> TranslatedFile:
    content = path.read_bytes()
    try:
        model = unpacked(content)
        contents = _contents(content, model)
        signatures = {text(one.signatureKey): _signature(model, one) for one in model.signatureDefs}
        stored = [model.buffers[one.buffer].data for one in model.metadata or [] if text(one.name) == embedded.KEY]
        record = bytes(stored[0]) if stored else None
    except _DAMAGE as error:
        raise K2smError(f"{path.name} is truncated or damaged ({error}).", "Export the model again.") from error
    return TranslatedFile.of(path, sniff.TFLITE, signatures, embedded.decoded(record), contents)


def unpacked(content: bytes) -> Any:
    """The weights stay views of `content`. A file without signatures gets one, of its tensors' names."""
    model = schema.ModelT.InitFromObj(schema.Model.GetRootAs(content, 0))
    for buffer in model.buffers:
        if buffer.offset > 1:  # it lies behind the flatbuffer
            buffer.data, buffer.offset, buffer.size = np.frombuffer(content, np.uint8, buffer.size, buffer.offset), 0, 0
    if not model.signatureDefs:
        main = model.subgraphs[0]
        ends = [{text(main.tensors[one].name) or str(one): one for one in side} for side in (main.inputs, main.outputs)]
        model.signatureDefs = [signature_def(0, *ends)]
    return model


def packed(model: Any) -> bytes:
    builder = flatbuffers.Builder(
        sum(len(one.data) + _BUFFER_OVERHEAD for one in model.buffers if one.data is not None)
    )
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())


def signature_def(subgraph: int, inputs: dict[str, int], outputs: dict[str, int]) -> Any:
    definition = schema.SignatureDefT()
    definition.signatureKey, definition.subgraphIndex = DEFAULT_SIGNATURE.encode(), subgraph
    definition.inputs, definition.outputs = ([_entry(*one) for one in side.items()] for side in (inputs, outputs))
    return definition


def _entry(key: str, index: int) -> Any:
    entry = schema.TensorMapT()
    entry.name, entry.tensorIndex = key.encode(), int(index)
    return entry


def text(name: bytes | None) -> str:
    return (name or b"").decode(errors="replace")


def op_name(model: Any, operator: Any) -> str:
    return _code_name(model.operatorCodes[operator.opcodeIndex])


def _code_name(code: Any) -> str:
    number = max(code.builtinCode, code.deprecatedBuiltinCode)  # as the interpreter reads it
    return _OPS.get(number, f"op {number}")


def dtype_of(tensor: Any) -> str:
    return _DTYPES.get(tensor.type, "unknown")


def is_scaled(tensor: Any) -> bool:
    """Whether its integers stand for real numbers."""
    scale = tensor.quantization.scale if tensor.quantization else None
    return "int" in dtype_of(tensor) and scale is not None and bool(np.any(scale))


def _contents(content: bytes, model: Any) -> Contents:
    tensors = [tensor for graph in model.subgraphs for tensor in graph.tensors or []]
    stored = [one for one in tensors if model.buffers[one.buffer].data is not None]
    weights = {one.buffer for one in stored if is_scaled(one) or "float" in dtype_of(one)}
    codes = [code for code in model.operatorCodes or [] if _code_name(code) == "CUSTOM"]
    groups = getattr(model, "externalBufferGroups", None) or []  # early releases of LiteRT have none
    return Contents(
        content,
        model,
        Counter(op_name(model, operator) for graph in model.subgraphs for operator in graph.operators or []),
        sum(len(model.buffers[index].data) for index in weights),
        sorted({text(code.customCode) for code in codes}),
        sorted({text(group.name) for group in groups}),
        has_signatures=bool(schema.Model.GetRootAs(content, 0).SignatureDefsLength()),
        is_quantized=any(is_scaled(one) or dtype_of(one) == "float16" for one in tensors),
        is_calibrated=any(is_scaled(one) and model.buffers[one.buffer].data is None for one in tensors),
    )


def _signature(model: Any, definition: Any) -> Signature:
    graph = model.subgraphs[definition.subgraphIndex]

    def endpoints(entries: Any, order: Any) -> list[Endpoint]:
        places = {int(index): place for place, index in enumerate(order)}
        entries = sorted(entries or [], key=lambda entry: places.get(entry.tensorIndex, 0))
        return [_endpoint(text(entry.name), graph.tensors[entry.tensorIndex]) for entry in entries]

    return Signature(endpoints(definition.inputs, graph.inputs), endpoints(definition.outputs, graph.outputs))


def _endpoint(key: str, tensor: Any) -> Endpoint:
    sizes = tensor.shape if tensor.shapeSignature is None else tensor.shapeSignature
    shape = [int(size) if size >= 0 else None for size in ([] if sizes is None else sizes)]
    return Endpoint(key, text(tensor.name), dtype_of(tensor), shape if shape or tensor.hasRank else None)
