"""Read any tool's ONNX file, and no file that it names."""

from __future__ import annotations

from collections import Counter
from pathlib import Path
from typing import Any, Iterator

import onnx
from google.protobuf.message import DecodeError, Message

from k2sm.arrays import element_count
from k2sm.errors import K2smError
from k2sm.export.translated import embedded
from k2sm.export.translated.contents import Contents, TranslatedFile
from k2sm.graph.frozen import Endpoint, Signature
from k2sm.options import DEFAULT_SIGNATURE
from k2sm.source import sniff

_STANDARD_DOMAINS = ("", "ai.onnx", "ai.onnx.ml")
_QUANTIZED_OPS = {"DequantizeLinear", "DynamicQuantizeLinear", "MatMulInteger", "ConvInteger"}
_DTYPES = {"FLOAT": "float32", "DOUBLE": "float64", "UNDEFINED": "unknown"}
_WEIGHT_BYTES = {"float64": 8, "float32": 4, "float16": 2, "bfloat16": 2, "int8": 1, "uint8": 1}


def read_onnx(path: Path) -> TranslatedFile:
    content = path.read_bytes()
    try:
        model = onnx.ModelProto.FromString(content)
    except DecodeError as error:
        raise K2smError(f"{path.name} is truncated or damaged ({error}).", "Export the model again.") from error
    if not model.graph.output:
        raise K2smError(f"{path.name} is truncated or damaged (it has no outputs).", "Export the model again.")
    nodes, tensors = parts_of(model, onnx.NodeProto), parts_of(model, onnx.TensorProto)
    own_functions = {(function.domain, function.name) for function in model.functions}
    local = {name for _, name in own_functions}
    ops = Counter(node.op_type for node in nodes)
    custom = [node for node in nodes if node.domain not in _STANDARD_DOMAINS]
    external = [one for one in tensors if one.external_data or one.data_location == onnx.TensorProto.EXTERNAL]
    contents = Contents(
        content,
        model,
        ops,
        sum(element_count(one.dims) * _WEIGHT_BYTES.get(dtype_name(one.data_type), 0) for one in tensors),
        sorted({f"{one.domain}.{one.op_type}" for one in custom if (one.domain, one.op_type) not in own_functions}),
        sorted({next((e.value for e in one.external_data if e.key == "location"), one.name) for one in external}),
        sorted({one.op_type for one in nodes if not one.domain and not onnx.defs.has(one.op_type)} - local),
        precision=min({"bfloat16", "float16"} & {dtype_name(one.data_type) for one in tensors}, default="float32"),
        is_quantized=not _QUANTIZED_OPS.isdisjoint(ops),
        is_calibrated="QuantizeLinear" in ops,
    )
    weights = {tensor.name for tensor in model.graph.initializer}  # early files list them among the inputs
    inputs = [_endpoint(value) for value in model.graph.input if value.name not in weights]
    signature = Signature(inputs, [_endpoint(value) for value in model.graph.output])
    stored = next((entry.value.encode() for entry in model.metadata_props if entry.key == embedded.KEY), None)
    return TranslatedFile.of(path, sniff.ONNX, {DEFAULT_SIGNATURE: signature}, embedded.decoded(stored), contents)


def parts_of(message: Any, kind: Any) -> list[Any]:
    """Every message of one kind, wherever it lies: in a subgraph, a function, an attribute or a sparse tensor."""
    return [part for part in _walk(message) if isinstance(part, kind)]


def _walk(message: Any) -> Iterator[Any]:
    yield message
    for field in message.DESCRIPTOR.fields:
        value = getattr(message, field.name) if field.message_type else []
        is_single = isinstance(value, Message)
        for part in ([value] if message.HasField(field.name) else []) if is_single else value:
            yield from _walk(part)


def dtype_name(number: int) -> str:
    known = onnx.TensorProto.DataType
    name = known.Name(number) if number in known.values() else "UNDEFINED"
    return _DTYPES.get(name, name.lower())


def _endpoint(value: Any) -> Endpoint:
    tensor = value.type.tensor_type
    shape = [dim.dim_value if dim.dim_value > 0 else None for dim in tensor.shape.dim]
    return Endpoint(value.name, value.name, dtype_name(tensor.elem_type), shape if tensor.HasField("shape") else None)
