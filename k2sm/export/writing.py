"""Serialise a graph, streaming each weight from its source into the file."""

from __future__ import annotations

import hashlib
import itertools
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Iterable, Iterator, Sequence

import numpy as np
import tensorflow as tf
from google.protobuf import text_format
from tensorflow.core.protobuf import meta_graph_pb2, saved_model_pb2

from k2sm.arrays import LazyArray
from k2sm.errors import K2smError
from k2sm.export import manifest, wire
from k2sm.export.manifest import Manifest
from k2sm.export.variables import checkpoint_keys, with_variables, write_checkpoint
from k2sm.export.wire import Pieces
from k2sm.graph.compatibility import graph_bytes
from k2sm.graph.frozen import Endpoint, FrozenGraph
from k2sm.graph.nodes import Node, copy_of, make_node

MAX_GRAPH_BYTES = 2**31 - 1
INIT_COLLECTION = "saved_model_main_op"
INIT_NODE = "init_all_tables"

_CHUNK_BYTES = 2**22
_TEXT_SLOT = re.compile(rb'(?<=tensor_content: ")k2sm-weight-(\d+)(?=")')
_OCTAL = np.array([b"\\%03o" % byte for byte in range(256)])


def with_init_node(graph: FrozenGraph) -> FrozenGraph:
    """Gather the table initialisers into the one node that loaders run."""
    if not graph.initializers:
        return graph
    init = make_node(INIT_NODE, "NoOp", [f"^{name}" for name in graph.initializers])
    return graph.with_nodes([*graph.graph_def.node, init], initializers=[INIT_NODE])


def _meta_graph_of(graph: FrozenGraph, tags: Sequence[str]) -> Any:
    """All of a MetaGraph but its graph."""
    meta_graph = meta_graph_pb2.MetaGraphDef()
    meta_graph.meta_info_def.tags.extend(tags)
    meta_graph.meta_info_def.tensorflow_version = tf.version.VERSION
    meta_graph.meta_info_def.stripped_default_attrs = True
    for name, signature in graph.signatures.items():
        definition = meta_graph.signature_def[name]
        definition.method_name = tf.saved_model.PREDICT_METHOD_NAME
        for infos, endpoints in ((definition.inputs, signature.inputs), (definition.outputs, signature.outputs)):
            for endpoint in endpoints:
                infos[endpoint.key].CopyFrom(_tensor_info(endpoint))
    if graph.initializers:
        meta_graph.collection_def[INIT_COLLECTION].node_list.value.extend(graph.initializers)
    for node, asset in graph.assets.items():
        meta_graph.asset_file_def.add(filename=asset.name).tensor_info.name = f"{node}:0"
    return meta_graph


def _tensor_info(endpoint: Endpoint) -> Any:
    return meta_graph_pb2.TensorInfo(
        name=endpoint.tensor,
        dtype=tf.as_dtype(endpoint.dtype).as_datatype_enum,
        tensor_shape=tf.TensorShape(endpoint.shape).as_proto(),
    )


def write_saved_model(folder: Path, recorded: Manifest, *graphs: FrozenGraph) -> dict[str, str]:
    """There is a graph for each set of tags among the manifest's parts, in their order."""
    folder.mkdir()
    tags = {frozenset(part.tags): part.tags for part in recorded.parts}.values()
    contents = [(graph, _meta_graph_of(graph, one)) for graph, one in zip(graphs, tags)]
    if not recorded.frozen:
        keys = checkpoint_keys(graphs)
        write_checkpoint(folder, {own[name]: one.weights[name] for one, own in zip(graphs, keys) for name in own})
        contents = [
            (with_variables(graph, meta_graph, own) if own else graph, meta_graph)
            for (graph, meta_graph), own in zip(contents, keys)
        ]
    for asset in {asset for graph in graphs for asset in graph.assets.values()}:
        (folder / "assets").mkdir(exist_ok=True)
        (folder / "assets" / asset.name).write_bytes(asset.content)
    name = "saved_model.pbtxt" if recorded.options.as_text else "saved_model.pb"
    return {name: _write_graphs(folder / name, contents, recorded.options.as_text)}


def write_graph_def(path: Path, recorded: Manifest, graph: FrozenGraph) -> dict[str, str]:
    manifest.embed(graph.graph_def, recorded)
    if graph_bytes(graph) > MAX_GRAPH_BYTES - 2**20:
        raise K2smError(
            "The weights do not fit the 2 GB that a GraphDef can hold.",
            "Leave out --format graph-def, or use --quantize.",
        )
    _write_graphs(path, [(graph, None)], recorded.options.as_text)
    return {}


def _write_graphs(path: Path, contents: Sequence[tuple[FrozenGraph, Any]], as_text: bool) -> str:
    """Write graphs with their MetaGraphs as a SavedModel's proto, or one without as a GraphDef. Return its SHA-256."""
    header = saved_model_pb2.SavedModel(saved_model_schema_version=None if contents[0][1] is None else 1)
    chunks = itertools.chain(
        [text_format.MessageToString(header).encode() if as_text else _serialised(header)],
        *itertools.starmap(_text if as_text else _binary, contents),
    )
    digest = hashlib.sha256()
    with path.open("wb") as file, ThreadPoolExecutor(1) as hasher:
        hashing = hasher.submit(digest.update, b"")
        for chunk in chunks:
            hashing.result()
            if len(chunk) < _CHUNK_BYTES // 8:
                digest.update(chunk)
            else:  # hashing takes as long as writing this chunk and reading the next
                hashing = hasher.submit(digest.update, chunk)
            file.write(chunk)
    return digest.hexdigest()


def _raw(array: LazyArray) -> Iterator[np.ndarray]:
    """The array's bytes. Their count was written before them, so it has to hold."""
    size = 0
    for block in array.blocks():
        assert block.dtype == array.dtype, f"{array.name} is not of its declared type"
        size += block.size
        yield np.ascontiguousarray(block).reshape(-1).view(np.uint8)
    assert size == array.size, f"{array.name} is not of its declared size"


def _const_parts(node: Node, array: LazyArray) -> tuple[Node, Any]:
    """A weight's Const node without its value, and that value without its content."""
    const = make_node(node.name, "Const", dtype=tf.as_dtype(array.dtype))
    value = tf.compat.v1.AttrValue().tensor
    value.dtype = const.attr["dtype"].type
    value.tensor_shape.CopyFrom(tf.TensorShape(array.shape).as_proto())
    return const, value


def _serialised(message: Any) -> bytes:
    return message.SerializeToString(deterministic=True)


def _binary(graph: FrozenGraph, meta_graph: Any) -> Iterable[Any]:
    # Serialised messages merge when they are joined, so each part can be written by itself.
    pieces: Pieces = []
    for node in graph.graph_def.node:
        array = graph.weights.get(node.name)
        if array is None:
            pieces.append(wire.field_bytes(wire.NODE, _serialised(node)))
            continue
        const, value = _const_parts(node, array)
        tensor = wire.field(wire.TENSOR, [_serialised(value), *wire.field(wire.TENSOR_CONTENT, [array])])
        entry = [wire.field_bytes(wire.MAP_KEY, b"value"), *wire.field(wire.MAP_VALUE, tensor)]
        pieces += wire.field(wire.NODE, [_serialised(const), *wire.field(wire.ATTR, entry)])
    pieces.append(_serialised(graph.with_nodes([]).graph_def))
    if meta_graph is not None:
        pieces = wire.field(wire.META_GRAPHS, [_serialised(meta_graph), *wire.field(wire.GRAPH_DEF, pieces)])
    return (chunk for piece in pieces for chunk in ([piece] if isinstance(piece, bytes) else _raw(piece)))


def _text(graph: FrozenGraph, meta_graph: Any) -> Iterator[Any]:
    """protobuf prints all but the weights, which it would escape one byte at a time."""
    message = copy_of(graph.graph_def)
    arrays: list[LazyArray] = []
    for node in message.node:
        if node.name in graph.weights:
            const, value = _const_parts(node, graph.weights[node.name])
            value.tensor_content = b"k2sm-weight-%d" % len(arrays)
            arrays.append(graph.weights[node.name])
            const.attr["value"].tensor.CopyFrom(value)
            node.CopyFrom(const)
    if meta_graph is not None:
        saved_model = saved_model_pb2.SavedModel(meta_graphs=[meta_graph])
        saved_model.meta_graphs[0].graph_def.CopyFrom(message)
        message = saved_model
    for index, part in enumerate(_TEXT_SLOT.split(text_format.MessageToString(message).encode())):
        if index % 2 == 0:
            yield part
            continue
        for content in _raw(arrays[int(part)]):
            for start in range(0, len(content), _CHUNK_BYTES):
                yield _OCTAL[content[start : start + _CHUNK_BYTES]].tobytes()
