"""Store weights in fewer bytes. The graph turns them back into float32 and computes as before."""

from __future__ import annotations

import functools
from typing import Iterator, Sequence

import numpy as np
import tensorflow as tf

from k2sm.arrays import LazyArray
from k2sm.graph.frozen import FrozenGraph
from k2sm.graph.nodes import Node, consumers, data_inputs, make_node, make_placeholder, node_name, reached

INT8_STEPS = 127
_FLOAT16_STEP = 2.0**-24  # between its smallest values
_LOST_SHARE = 0.5  # of a hidden layer's inputs; trained networks have some dead ones, whose weights do not matter
_REARRANGING = ("Identity", "Enter", "Reshape", "ExpandDims", "Transpose", "Split", "StridedSlice")
_PRODUCTS = ("MatMul", "BatchMatMul", "BatchMatMulV2", "Einsum", "Conv2D", "Conv3D")


def _is_matrix(array: LazyArray) -> bool:
    """Vectors, such as biases, are a small part of a model and stay exact."""
    return array.dtype == np.float32 and sum(size > 1 for size in array.shape) >= 2


def quantize(graph: FrozenGraph, form: str) -> FrozenGraph:
    """Before:  weight
    After:   Cast(float16 weight), or Mul(Cast(int8 weight), scale per channel)
    Kept:    vectors, and a weight that the form cannot hold, or whose small rows it would destroy.

    An embedding's rows are looked up first, so that a request converts only those that it uses.
    """
    weights = dict(graph.weights)
    replaced: dict[str, list[Node]] = {}
    for name, stored, lookups in _stored_weights(graph, form):
        parts = {f"{name}/{part}": array for part, array in stored.items()}
        del weights[name]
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


def _stored_weights(graph: FrozenGraph, form: str) -> Iterator[tuple[str, dict[str, LazyArray], list[Node]]]:
    """Yield each weight to quantise, its stored parts, and its readers if they only look up rows."""
    readers, nodes = consumers(graph.graph_def.node), graph.nodes()
    first_kernels = _first_kernels(graph, nodes, readers)
    for name, array in graph.weights.items():
        if _is_matrix(array):
            is_table = all(_looks_up_rows(graph, nodes, reader, name) for reader in readers[name])
            stored = _stored(array, form, _channel_axes(array, readers[name], is_table), name in first_kernels)
            if stored:
                yield name, stored, readers[name] if is_table else []


def _first_kernels(graph: FrozenGraph, nodes: dict[str, Node], readers: dict[str, list[Node]]) -> set[str]:
    """The weights of the first products and loops that an input reaches, whose features may be of any size."""

    def uses_weights(name: str) -> bool:
        return nodes[name].op in (*_PRODUCTS, "While", "StatelessWhile")

    def onwards(name: str) -> list[str]:
        is_end = uses_weights(name) or nodes[name].op in ("Shape", "DepthwiseConv2dNative")
        return [] if is_end else [reader.name for reader in readers[name]]

    def operands(name: str) -> list[str]:
        return [node_name(reference) for reference in data_inputs(nodes[name])]

    from_inputs = reached([end.tensor for end in graph.signature.inputs], onwards)
    starts = [operand for name in from_inputs if uses_weights(name) for operand in operands(name)]
    return reached(starts, lambda name: operands(name) if nodes[name].op in _REARRANGING else []) & set(graph.weights)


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


def _stored(array: LazyArray, form: str, channel_axes: list[int], is_first: bool) -> dict[str, LazyArray] | None:
    values = array.read()
    others = tuple(axis for axis in range(values.ndim) if axis not in channel_axes)
    peaks = np.maximum(values.max(others, keepdims=True), -values.min(others, keepdims=True))
    if not (peaks <= np.finfo(np.float16 if form == "float16" else np.float32).max).all():
        return None
    scale = np.maximum(peaks / INT8_STEPS, np.finfo(np.float32).tiny).astype(np.float32)
    lost = _lost_inputs(values, scale if form == "int8" else _FLOAT16_STEP, others)
    if lost > (0 if is_first else _LOST_SHARE):
        return None
    if form == "float16":
        return {form: array.astype(np.float16)}
    return {form: array.map(functools.partial(_to_int8, scale), dtype=np.int8), "scale": LazyArray.of(scale)}


def _lost_inputs(values: np.ndarray, step: np.ndarray | float, other_axes: tuple[int, ...]) -> float:
    """The share of a kernel's input features whose weights are, on average, below one step. Overwrites `values`."""
    axis = max((one for one in other_axes if values.shape[one] > 1), default=0)
    squares = np.square(np.divide(values, step, out=values), out=values)
    sizes = squares.mean(tuple(one for one in range(values.ndim) if one != axis))
    return float(np.mean((sizes > 0) & (sizes < 1)))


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
