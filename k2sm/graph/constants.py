"""Compute once, at export, what does not depend on any input."""

from __future__ import annotations

from typing import Any, Mapping

import numpy as np
import tensorflow as tf

from k2sm import stack
from k2sm.arrays import LazyArray, element_count
from k2sm.graph.frozen import FrozenGraph
from k2sm.graph.nodes import (
    SHAPES,
    Node,
    ancestors,
    has_control_inputs,
    make_const,
    make_placeholder,
    node_name,
    port_of,
    set_inputs,
    static_shape,
    tensor_name,
)
from k2sm.graph.session import open_session
from k2sm.stack.pure_ops import PURE

_FREE_ELEMENTS = 4096  # a result up to this size is stored even where it is larger than its inputs


def fold_static_shapes(graph: FrozenGraph) -> FrozenGraph:
    """Replace a look-up of a shape, or of one dimension, by its value where that is fixed.

    Kept: all of a graph with TensorFlow 1 loops, where a constant would have to enter the loop's frame.
    """
    ops = {node.op for node in graph.graph_def.node}
    if "Shape" not in ops or "Switch" in ops:
        return graph
    nodes = graph.nodes()

    def looked_up(node: Node) -> list[int | None] | None:
        if node.op != "Shape":
            return None
        return static_shape(nodes[node_name(node.input[0])], port_of(node.input[0]))

    def value_of(node: Node) -> Any:
        if node.op != "StridedSlice":
            shape = looked_up(node)
            return None if shape is None or None in shape else shape
        shape = looked_up(nodes[node_name(node.input[0])])
        if shape is None or node.attr["shrink_axis_mask"].i != 1 or node.attr["new_axis_mask"].i:
            return None
        begin = graph.constant(nodes[node_name(node.input[1])])
        return shape[begin.read()[0]] if begin and begin.size == 1 else None

    folded = []
    for node in nodes.values():
        value = value_of(node)
        if value is not None:
            dtype = tf.as_dtype(node.attr["out_type" if node.op == "Shape" else "T"].type)
            node = make_const(node.name, np.array(value, dtype.as_numpy_dtype))
        folded.append(node)
    return graph.with_nodes(folded)


def fold_constants(graph: FrozenGraph) -> FrozenGraph:
    """Replace each computation on constants by its result.

    Before:  Rsqrt(Add(variance, epsilon)) -> Mul(x, .)
    After:   weight -> Mul(x, .)
    Kept:    every op that is not listed as pure, and results much larger than their inputs, such as a big Fill.
    """
    nodes = graph.nodes()
    computed = _computed_from_constants(graph, nodes)
    wanted = sorted(
        {
            tensor_name(reference)
            for node in nodes.values()
            if node.name not in computed
            for reference in node.input
            if reference[0] != "^" and node_name(reference) in computed
        }
    )
    if not wanted:
        return graph
    weights = dict(graph.weights)
    results: dict[str, list[Node]] = {}
    names = {}
    for tensor, value in zip(wanted, _evaluate(graph, nodes, wanted)):
        value = np.asarray(value)
        name = names[tensor] = f"{node_name(tensor)}/folded_{port_of(tensor)}"
        if value.dtype.kind == "f" and value.ndim:
            weights[name] = LazyArray.of(value)
        made = make_placeholder(name, value.dtype, value.shape) if name in weights else make_const(name, value)
        results.setdefault(node_name(tensor), []).append(made)
    folded = []
    for node in graph.copied_nodes().values():
        if node.name not in computed:
            set_inputs(node, [names.get(tensor_name(reference), reference) for reference in node.input])
        folded += [node, *results.get(node.name, [])]
    return graph.with_nodes(folded, weights=weights)


def _computed_from_constants(graph: FrozenGraph, nodes: Mapping[str, Node]) -> set[str]:
    sizes = {name: array.size for name, array in graph.weights.items()}
    roots = set(graph.roots())
    computed = set()
    for name, node in nodes.items():
        sources = [node_name(reference) for reference in node.input]
        if has_control_inputs(node) or name in roots or not all(source in sizes for source in sources):
            continue
        size = _result_size(node)
        if size is None:
            continue
        if node.op == "Const":
            sizes[name] = size
        elif sources and _is_pure(node) and size <= max(_FREE_ELEMENTS, sum(sizes[one] for one in sources)):
            sizes[name] = size
            computed.add(name)
    return computed


def _result_size(node: Node) -> int | None:
    count = len(node.attr[SHAPES].list.shape) if SHAPES in node.attr else 0
    shapes: list[Any] = [static_shape(node, port) for port in range(count)]
    if not shapes or any(shape is None or None in shape for shape in shapes):
        return None
    return sum(map(element_count, shapes))


def _is_pure(node: Node) -> bool:
    definition = stack.op_definition(node.op)
    if definition is None or node.op not in PURE:
        return False
    opaque = (tf.variant.as_datatype_enum, tf.resource.as_datatype_enum, tf.string.as_datatype_enum)
    types = [node.attr[out.type_attr].type if out.type_attr else out.type for out in definition.output_arg]
    return all(dtype and dtype not in opaque for dtype in types)


def _evaluate(graph: FrozenGraph, nodes: Mapping[str, Node], tensors: list[str]) -> list[Any]:
    needed = ancestors(nodes, tensors)
    part = tf.compat.v1.GraphDef(versions=graph.graph_def.versions)
    part.node.extend(node for name, node in nodes.items() if name in needed)
    feeds = {f"{name}:0": array.read() for name, array in graph.weights.items() if name in needed}
    with open_session(part) as session:
        return session.run(tensors, feeds)
