"""Read any SavedModel or bare GraphDef from disk. Large constants stay in the file until they are needed."""

from __future__ import annotations

import codecs
import functools
import mmap
import re
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Callable, Sequence

import numpy as np
import tensorflow as tf
from google.protobuf import message as protobuf_message
from google.protobuf import text_format
from tensorflow.core.protobuf import meta_graph_pb2, saved_model_pb2

from k2sm.arrays import LazyArray, aligned_empty
from k2sm.errors import K2smError
from k2sm.export import manifest, wire
from k2sm.export.formats import FORMATS
from k2sm.export.manifest import Manifest, RecordedEndpoint
from k2sm.export.writing import INIT_COLLECTION, MAX_GRAPH_BYTES
from k2sm.graph.branches import is_learning_phase
from k2sm.graph.frozen import Endpoint, FrozenGraph, Signature
from k2sm.graph.nodes import consumers, every_node, make_placeholder, node_name, shape_list, static_shape
from k2sm.options import DEFAULT_SIGNATURE
from k2sm.source import sniff

_INIT_SIGNATURE = "__saved_model_init_op"
_INIT_COLLECTIONS = (INIT_COLLECTION, "legacy_init_op")
_ASSET_COLLECTION = "saved_model_assets"
_VARIABLE_COLLECTIONS = frozenset({"variables", "saveable_objects"})
_NO_RESULT = ("Const", "Placeholder", "NoOp", "Assert")
_TO_CONTENT = (wire.NODE, wire.ATTR, wire.MAP_VALUE, wire.TENSOR, wire.TENSOR_CONTENT)
_LEFT_IN_FILE = 16  # bytes; smaller constants are parsed with the graph
_TEXT_CONTENT = b'tensor_content: "'
_SLOT = re.compile(rb"k2sm-content-(\d+)-.{%d}" % _LEFT_IN_FILE, re.DOTALL)
_DAMAGE = (wire.WireError, UnicodeDecodeError, RecursionError, protobuf_message.DecodeError, text_format.ParseError)

Content = Callable[[], np.ndarray]


@dataclass
class MetaGraph:
    tags: list[str]
    graph: FrozenGraph
    methods: dict[str, str] = field(default_factory=dict)
    saver: Any = None
    assets: dict[str, str] = field(default_factory=dict)  # for each tensor that a loader feeds, its file in assets/
    lists_variables: bool = False
    tensorflow_version: str = ""


@dataclass
class Export:
    path: Path
    format: str
    meta_graphs: list[MetaGraph]
    recorded: Manifest | None  # set where k2sm wrote the export


def read_export(path: Path, staged: Manifest | None = None) -> Export:
    """`staged` is the manifest of an export that is still being made, and is stored last."""
    kind = sniff.require_export(path)
    export = read_saved_model(path, staged) if kind == sniff.SAVED_MODEL else FORMATS[kind].open(path)
    return replace(export, recorded=staged or export.recorded)


def read_graph_def(path: Path) -> Export:
    graph_def, contents = _parse(path, tf.compat.v1.GraphDef(), _TO_CONTENT)
    record = manifest.from_graph(graph_def)
    graph = _with_lazy_weights(graph_def, contents)
    signature = recorded_signature(record) if record else _guessed_signature(graph)
    initializers = [node.name for node in graph_def.node if node.name.endswith("init_all_tables")]
    graph = replace(graph, signatures={DEFAULT_SIGNATURE: signature}, initializers=initializers)
    return Export(path, sniff.GRAPH_DEF, [MetaGraph([], graph)], record)


def read_saved_model(path: Path, staged: Manifest | None = None) -> Export:
    folder = path if path.is_dir() else path.parent
    file = next(folder / name for name in sniff.SAVED_MODEL_FILES if (folder / name).is_file())
    saved, contents = _parse(file, saved_model_pb2.SavedModel(), (wire.META_GRAPHS, wire.GRAPH_DEF, *_TO_CONTENT))
    if not saved.meta_graphs:
        raise K2smError(f"{file.name} holds no MetaGraph.", "Export the model again.")
    record = staged or manifest.load(folder)
    return Export(folder, sniff.SAVED_MODEL, [_meta_graph(one, contents, record) for one in saved.meta_graphs], record)


def _parse(path: Path, message: Any, route: Sequence[int]) -> tuple[Any, list[tuple[int, Content]]]:
    """Parse a message with a numbered slot in place of each large constant's content."""
    contents: list[tuple[int, Content]] = []
    if not path.stat().st_size:
        raise K2smError(f"{path.name} is truncated or damaged (it is empty).", "Export the model again.")
    try:
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as buffer:
            if sniff.is_text_graph(path):
                text_format.Parse(_cut_text(path, contents).decode(), message, allow_unknown_field=True)
            elif len(buffer) > MAX_GRAPH_BYTES:
                raise wire.WireError("it is larger than the 2 GB that protobuf reads")
            else:
                message.ParseFromString(_cut_binary(path, buffer, 0, len(buffer), route, contents))
    except _DAMAGE as error:
        raise K2smError(
            f"{path.name} is truncated or damaged ({str(error)[:200]}).", "Export the model again."
        ) from error
    return message, contents


def _slot(contents: list[tuple[int, Content]], size: int, read: Content) -> bytes:
    """A slot is longer than any content that is left in place, so neither passes for the other."""
    contents.append((size, read))
    return b"k2sm-content-%d-" % (len(contents) - 1) + b"." * _LEFT_IN_FILE


def _cut_binary(
    path: Path, buffer: Any, start: int, end: int, route: Sequence[int], contents: list[tuple[int, Content]]
) -> bytes:
    if not route:
        return _slot(contents, end - start, functools.partial(_read_bytes, path, start, end - start))
    parts = []
    for span in wire.fields(buffer, start, end):
        if span.number == route[0] and span.is_delimited and span.end - span.start > _LEFT_IN_FILE:
            inside = _cut_binary(path, buffer, span.start, span.end, route[1:], contents)
            parts.append(wire.field_bytes(span.number, inside))
        else:
            parts.append(buffer[span.head : span.end])
    return b"".join(parts)


def _read_bytes(path: Path, start: int, size: int) -> np.ndarray:
    content = aligned_empty([size], np.uint8)
    with path.open("rb") as file:
        file.seek(start)
        if file.readinto(content.data) != size:
            raise K2smError(f"{path.name} changed while it was read.")
    return content


def _cut_text(path: Path, contents: list[tuple[int, Content]]) -> bytes:
    lines = []
    with path.open("rb") as file:
        for line in file:
            stripped = line.strip()
            if stripped.startswith(_TEXT_CONTENT) and stripped.endswith(b'"'):
                try:
                    content = np.frombuffer(codecs.escape_decode(stripped[len(_TEXT_CONTENT) : -1])[0], np.uint8)
                except ValueError as error:
                    raise text_format.ParseError(str(error)) from error
                if content.size > _LEFT_IN_FILE:
                    line = _TEXT_CONTENT + _slot(contents, content.size, content.copy) + b'"\n'
            lines.append(line)
    return b"".join(lines)


def _with_lazy_weights(graph_def: Any, contents: list[tuple[int, Content]]) -> FrozenGraph:
    weights = {}
    top_level = len(graph_def.node)
    for index, node in enumerate(every_node(graph_def)):
        for value in [value for value in node.attr.values() if value.HasField("tensor")]:
            slot = _SLOT.fullmatch(value.tensor.tensor_content)
            if not slot or int(slot.group(1)) >= len(contents):
                continue
            size, read = contents[int(slot.group(1))]
            dtype, shape = tf.as_dtype(value.tensor.dtype), shape_list(value.tensor.tensor_shape) or []
            array = LazyArray(node.name, (size,), np.dtype(np.uint8), read)
            is_weight = index < top_level and node.op == "Const" and not node.input and None not in shape
            if is_weight and (dtype.is_floating or dtype == tf.int8):
                typed = array.map(functools.partial(_view, dtype.as_numpy_dtype, shape), shape, dtype.as_numpy_dtype)  # type: ignore[arg-type]
                if typed.nbytes == size:
                    weights[node.name] = typed
                    node.CopyFrom(make_placeholder(node.name, dtype, shape))
                    break
            value.tensor.tensor_content = read().tobytes()
    return FrozenGraph(graph_def, weights, {})


def _view(dtype: Any, shape: list[int], content: np.ndarray) -> np.ndarray:
    return content.view(dtype).reshape(shape)


def _meta_graph(proto: Any, contents: list[tuple[int, Content]], record: Manifest | None) -> MetaGraph:
    signatures, methods = {}, {}
    parts = record.parts if record else []
    parts = [one for one in parts if len(parts) == 1 or set(one.tags) == set(proto.meta_info_def.tags)]
    initializers = [
        name
        for key in _INIT_COLLECTIONS
        if key in proto.collection_def
        for name in proto.collection_def[key].node_list.value
    ]
    for name, definition in sorted(proto.signature_def.items()):
        if name == _INIT_SIGNATURE:
            initializers += [node_name(info.name) for info in definition.outputs.values()]
        else:
            part = next((one for one in parts if name in (*one.signatures[:1], one.image_signature)), None)
            signatures[name] = Signature(
                _endpoints(definition.inputs, part.inputs if part else []),
                _endpoints(definition.outputs, part.outputs if part else []),
            )
            methods[name] = definition.method_name
    graph = replace(_with_lazy_weights(proto.graph_def, contents), signatures=signatures, initializers=initializers)
    saver = proto.saver_def if proto.HasField("saver_def") else None
    about, lists_variables = proto.meta_info_def, not _VARIABLE_COLLECTIONS.isdisjoint(proto.collection_def)
    return MetaGraph(list(about.tags), graph, methods, saver, _assets(proto), lists_variables, about.tensorflow_version)


def _assets(proto: Any) -> dict[str, str]:
    """Early TensorFlow kept them in a collection."""
    files = list(proto.asset_file_def)
    if not files and _ASSET_COLLECTION in proto.collection_def:
        try:
            packed = proto.collection_def[_ASSET_COLLECTION].any_list.value
            files = [meta_graph_pb2.AssetFileDef.FromString(one.value) for one in packed]
        except _DAMAGE as error:
            raise K2smError("The list of assets is damaged.", "Export the model again.") from error
    return {one.tensor_info.name: one.filename for one in files}


def _endpoints(infos: Any, recorded: list[RecordedEndpoint]) -> list[Endpoint]:
    """A signature is a map, so only the manifest knows the Keras model's order."""
    order = {endpoint.key: index for index, endpoint in enumerate(recorded)}
    return [
        Endpoint(key, infos[key].name, _dtype_name(infos[key].dtype), shape_list(infos[key].tensor_shape))
        for key in sorted(infos, key=lambda key: (order.get(key, len(order)), key))
    ]


def _dtype_name(enum: int) -> str:
    return tf.as_dtype(enum).base_dtype.name if enum else "unknown"


def recorded_signature(record: Manifest) -> Signature:
    return Signature(*([Endpoint(**asdict(end)) for end in ends] for ends in (record.inputs, record.outputs)))


def _guessed_signature(graph: FrozenGraph) -> Signature:
    """A bare GraphDef's inputs are its placeholders, and its outputs are the nodes that nothing reads."""
    nodes = graph.graph_def.node
    readers = consumers(nodes)
    inputs, outputs = [], []
    for node in nodes:
        if node.op == "Placeholder" and node.name not in graph.weights and not is_learning_phase(node):
            shape = shape_list(node.attr["shape"].shape) if "shape" in node.attr else None
            inputs.append(Endpoint(node.name, f"{node.name}:0", _dtype_name(node.attr["dtype"].type), shape))
        elif node.op not in _NO_RESULT and not readers[node.name] and not is_learning_phase(node):
            outputs.append(Endpoint(node.name, f"{node.name}:0", "unknown", static_shape(node)))
    return Signature(inputs, outputs)
