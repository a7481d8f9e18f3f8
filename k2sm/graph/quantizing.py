"""Store weights in fewer bytes. The graph turns them back into float32 and computes as before."""

from __future__ import annotations

import functools
from typing import Iterator, Sequence

import numpy as np
import tensorflow as tf

from k2sm.arrays import LazyArray
from k2sm.errors import K2smError
from k2sm.graph.frozen import FrozenGraph
from k2sm.graph.nodes import Node, consumers, make_node, make_placeholder, node_name

INT8_STEPS = 127


def is_quantized(array: LazyArray | np.ndarray) -> bool:
    """Vectors, such as biases, are a small part of a model and stay exact."""
    return array.dtype == np.float32 and sum(size > 1 for size in array.shape) >= 2


def quantize(graph: FrozenGraph, form: str) -> FrozenGraph:
    """Before:  weight
    After:   Cast(float16 weight), or Mul(Cast(int8 weight), scale per channel)

    An embedding's rows are looked up first, so that a request converts only those that it uses.
    """
    weights = {name: array for name, array in graph.weights.items() if not is_quantized(array)}
    replaced: dict[str, list[Node]] = {}
    for name, stored, lookups in _stored_weights(graph, form):
        parts = {f"{name}/{part}": array for part, array in stored.items()}
        weights.update(parts)
        replaced[name] = [make_placeholder(part, array.dtype, array.shape) for part, array in parts.items()]
        if not lookups:
            replaced[name] += _restoring(name, list(parts), form)
            continue
        for gather in lookups:
            rows = [_gather_from(gather, part, array) for part, array in parts.items()]
            replaced[gather.name] = rows + _restoring(gather.name, [node.name for node in rows], form)
    nodes = [new for node in graph.graph_def.node for new in replaced.get(node.name, [node])]
    return graph.with_nodes(nodes, weights=weights)


def round_tripped(graph: FrozenGraph, form: str) -> dict[str, np.ndarray]:
    """The values that this graph's weights would have after `quantize`."""
    restored = {}
    for name, stored, _ in _stored_weights(graph, form):
        restored[name] = stored[form].read().astype(np.float32)
        if "scale" in stored:
            restored[name] *= stored["scale"].read()
    return restored


def _stored_weights(graph: FrozenGraph, form: str) -> Iterator[tuple[str, dict[str, LazyArray], list[Node]]]:
    """Yield each weight to quantise, its stored parts, and its readers if they only look up rows."""
    readers, nodes = consumers(graph.graph_def.node), graph.nodes()
    for name, array in graph.weights.items():
        if is_quantized(array):
            is_table = all(_looks_up_rows(graph, nodes, reader, name) for reader in readers[name])
            stored = _stored(array, form, _channel_axes(array, readers[name], is_table))
            yield name, stored, readers[name] if is_table else []


def _looks_up_rows(graph: FrozenGraph, nodes: dict[str, Node], reader: Node, name: str) -> bool:
    if reader.op != "GatherV2" or node_name(reader.input[0]) != name:
        return False
    axis = graph.constant(nodes[node_name(reader.input[2])])
    return axis is not None and not axis.read().any()


def _channel_axes(array: LazyArray, readers: Sequence[Node], is_table: bool) -> list[int]:
    rank, ops = len(array.shape), {reader.op for reader in readers}
    if is_table:
        return [0]
    if "DepthwiseConv2dNative" in ops:
        return [rank - 2, rank - 1]
    if ops & {"Conv2DBackpropInput", "Conv3DBackpropInputV2"}:
        return [rank - 2]
    return [max(axis for axis, size in enumerate(array.shape) if size > 1)]


def _stored(array: LazyArray, form: str, channel_axes: list[int]) -> dict[str, LazyArray]:
    values = array.read()
    others = tuple(axis for axis in range(values.ndim) if axis not in channel_axes)
    peaks = np.maximum(values.max(others, keepdims=True), -values.min(others, keepdims=True))
    if not (peaks <= np.finfo(np.float16 if form == "float16" else np.float32).max).all():
        raise K2smError(f"The weight '{array.name}' has values that {form} cannot hold.", "Leave out --quantize.")
    if form == "float16":
        return {form: array.astype(np.float16)}
    scale = np.maximum(peaks / INT8_STEPS, np.finfo(np.float32).tiny).astype(np.float32)
    return {form: array.map(functools.partial(_to_int8, scale), dtype=np.int8), "scale": LazyArray.of(scale)}


def _to_int8(scale: np.ndarray, values: np.ndarray) -> np.ndarray:
    return np.rint(np.divide(values, scale, out=values), out=values).astype(np.int8)


def _gather_from(gather: Node, part: str, array: LazyArray) -> Node:
    name = f"{gather.name}/{part.rpartition('/')[2]}_rows"
    return make_node(name, gather.op, [part, *gather.input[1:]], **{**gather.attr, "Tparams": tf.as_dtype(array.dtype)})


def _restoring(name: str, parts: list[str], form: str) -> list[Node]:
    cast = make_node(
        name if form == "float16" else f"{name}/Cast", "Cast", parts[:1], SrcT=tf.as_dtype(form), DstT=tf.float32
    )
    return [cast] if form == "float16" else [cast, make_node(name, "Mul", [cast.name, parts[1]], T=tf.float32)]
