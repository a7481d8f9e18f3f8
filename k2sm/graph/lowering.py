"""Passes that replace what TensorFlow 1.15, or a plain CPU, cannot run."""

from __future__ import annotations

from dataclasses import replace
from typing import Callable, Container, Mapping

import numpy as np
import tensorflow as tf

from k2sm import stack
from k2sm.graph.batch_norm import FUSED_BATCH_NORMS
from k2sm.graph.frozen import FrozenGraph
from k2sm.graph.nodes import (
    Node,
    copy_of,
    data_inputs,
    every_node,
    make_const,
    make_node,
    node_name,
    port_of,
    set_inputs,
    static_shape,
    with_shapes_of,
)

_STATELESS_RANDOM = {
    "StatelessRandomUniformV2": "StatelessRandomUniform",
    "StatelessRandomNormalV2": "StatelessRandomNormal",
    "StatelessTruncatedNormalV2": "StatelessTruncatedNormal",
    "StatelessRandomUniformIntV2": "StatelessRandomUniformInt",
}
_INDEX_TYPES = ("Tidx", "Tsegmentids")
_CONVOLUTIONS = ("Conv2D", "Conv3D")
_NCHW_OPS = ("Conv2D", "DepthwiseConv2dNative", "MaxPool", "AvgPool", "DepthToSpace", "SpaceToDepth")


class Rewrite:
    """Collects the nodes that stand for one node, in the main graph or in a function's body."""

    def __init__(self, original: Node, siblings: dict[str, Node], in_function: bool, has_frames: bool) -> None:
        self.original = original
        self.siblings = siblings
        self.nodes: list[Node] = []
        self.in_function = in_function
        self.has_frames = has_frames

    def add(self, op: str, *inputs: str, **attributes: object) -> str:
        """Add a node, and return the reference to its first output."""
        return self._keep(make_node(self._new_name(op), op, inputs, **attributes))

    def const(self, value: object) -> str:
        node = make_const(self._new_name("Const"), value)
        # In a TensorFlow 1 loop, this edge puts the constant into the loop's frame.
        if self.has_frames:
            node.input.append(f"^{node_name(self.original.input[0])}")
        return self._keep(node)

    def _new_name(self, op: str) -> str:
        """The original may have parts under its name, as a tensordot has."""
        name = f"{self.original.name}/{op}_{len(self.nodes)}"
        while name in self.siblings:
            name += "_"
        return name

    def _keep(self, node: Node) -> str:
        self.nodes.append(node)
        return f"{node.name}:{_output_name(node.op)}:0" if self.in_function else node.name


def _output_name(op: str) -> str:
    return stack.op_definition(op).output_arg[0].name


def rewrite_nodes(graph: FrozenGraph, ops: Container[str], lower: Callable[[Node, Rewrite], None]) -> FrozenGraph:
    """Let `lower` replace each node of these ops. The last node that it adds takes over the name."""
    if not any(node.op in ops for node in every_node(graph.graph_def)):
        return graph
    graph_def = copy_of(graph.graph_def)
    bodies = [(graph_def.node, None), *((one.node_def, one) for one in graph_def.library.function)]
    for body, function in bodies:
        siblings = {node.name: copy_of(node) for node in body}
        has_frames = any(node.op == "Enter" for node in body)
        nodes, outputs = [], {}
        for name, node in siblings.items():
            rewrite = Rewrite(node, siblings, function is not None, has_frames)
            if node.op in ops:
                lower(node, rewrite)
            if rewrite.nodes:
                last = with_shapes_of(node, rewrite.nodes[-1])
                last.name = name
                last.input.extend(reference for reference in node.input if reference[0] == "^")
                outputs[f"{name}:{_output_name(node.op)}:0"] = f"{name}:{_output_name(last.op)}:0"
            nodes += rewrite.nodes or [node]
        if function is not None:
            for node in nodes:
                set_inputs(node, [outputs.get(reference, reference) for reference in node.input])
            function.ret.update({key: outputs.get(value, value) for key, value in function.ret.items()})
        del body[:]
        body.extend(nodes)
    return replace(graph, graph_def=graph_def)


def lower_stateless_random(graph: FrozenGraph) -> FrozenGraph:
    """Use the seeded random ops that 1.15 has. They draw the same numbers.

    Before:  StatelessRandomUniformV2(shape, key and counter from a seed, algorithm)
    After:   StatelessRandomUniform(shape, seed)
    """

    def lower(node: Node, rewrite: Rewrite) -> None:
        key = rewrite.siblings.get(node_name(node.input[1]))
        if key is not None and key.op == "StatelessRandomGetKeyCounter":
            types = {"dtype": node.attr["dtype"], "T": node.attr["Tshape"], "Tseed": key.attr["Tseed"]}
            bounds = data_inputs(node)[4:]
            rewrite.add(_STATELESS_RANDOM[node.op], node.input[0], key.input[0], *bounds, **types)

    return rewrite_nodes(graph, _STATELESS_RANDOM, lower)


def lower_layer_norm(graph: FrozenGraph) -> FrozenGraph:
    """Spell out a fused BatchNorm in training mode, which is how tf_keras computes LayerNormalization.

    Before:  FusedBatchNorm(x, scale, offset, is_training=True, NCHW)
    After:   (x - mean) * rsqrt(variance + epsilon) * scale + offset
    """

    def lower(node: Node, rewrite: Rewrite) -> None:
        if not node.attr["is_training"].b or node.attr["T"].type != tf.float32.as_datatype_enum:
            return
        layout, x = node.attr["data_format"].s.decode(), node.input[0]

        def op(name: str, *inputs: str, **attributes: object) -> str:
            return rewrite.add(name, *inputs, T=tf.float32, **attributes)

        axes = rewrite.const(np.array([axis for axis, name in enumerate(layout) if name != "C"], np.int32))
        shape = rewrite.const(np.array([-1 if name == "C" else 1 for name in layout], np.int32))
        centred = op("Sub", x, op("Mean", x, axes, keep_dims=True))
        variance = op("Mean", op("Square", centred), axes, keep_dims=True)
        inverse = op("Rsqrt", op("AddV2", variance, rewrite.const(np.float32(node.attr["epsilon"].f))))
        scale = op("Mul", inverse, op("Reshape", node.input[1], shape))
        op("AddV2", op("Mul", centred, scale), op("Reshape", node.input[2], shape))

    return rewrite_nodes(graph, FUSED_BATCH_NORMS, lower)


def lower_nchw(graph: FrozenGraph) -> FrozenGraph:
    """Run NCHW kernels, which custom code can ask for and CPUs lack, as NHWC between two transposes."""

    def lower(node: Node, rewrite: Rewrite) -> None:
        if not is_channels_first(node) or ("padding" in node.attr and node.attr["padding"].s == b"EXPLICIT"):
            return
        attributes = {key: value for key, value in node.attr.items() if key[0] != "_"}
        for key in set(attributes) & {"strides", "dilations", "ksize"}:
            attributes[key] = [attributes[key].list.i[axis] for axis in (0, 2, 3, 1)]
        attributes["data_format"] = b"NHWC"
        x = rewrite.add("Transpose", node.input[0], rewrite.const(np.array([0, 2, 3, 1], np.int32)), T=node.attr["T"])
        y = rewrite.add(node.op, x, *data_inputs(node)[1:], **attributes)
        rewrite.add("Transpose", y, rewrite.const(np.array([0, 3, 1, 2], np.int32)), T=node.attr["T"])

    is_needed = any(is_channels_first(node) for node in every_node(graph.graph_def) if node.op in _NCHW_OPS)
    return rewrite_nodes(graph, _NCHW_OPS, lower) if is_needed else graph


def lower_matrix_diagonals(graph: FrozenGraph) -> FrozenGraph:
    """Use the ops that lack `align`, which matters only to a band of several diagonals.

    Before:  MatrixDiagV3(diagonal, a scalar k, ...)
    After:   MatrixDiagV2(diagonal, k, ...)
    """

    def lower(node: Node, rewrite: Rewrite) -> None:
        k = rewrite.siblings.get(node_name(node.input[2 if node.op == "MatrixSetDiagV3" else 1]))
        if k is not None and k.op == "Const" and not k.attr["value"].tensor.tensor_shape.dim:
            rewrite.add(node.op.replace("V3", "V2"), *data_inputs(node), T=node.attr["T"])

    return rewrite_nodes(graph, ("MatrixDiagV3", "MatrixDiagPartV3", "MatrixSetDiagV3"), lower)


def lower_integer_matmul(graph: FrozenGraph) -> FrozenGraph:
    """Widen the factors of a product whose result has another type, as that of two int8 matrices has.

    Before:  BatchMatMulV3(a, b, Tout=int32)
    After:   BatchMatMulV2(Cast(a), Cast(b))
    """

    def lower(node: Node, rewrite: Rewrite) -> None:
        result = node.attr["Tout"]
        factors = [rewrite.add("Cast", x, SrcT=node.attr[key], DstT=result) for x, key in zip(node.input, ("Ta", "Tb"))]
        rewrite.add("BatchMatMulV2", *factors, T=result, adj_x=node.attr["adj_x"].b, adj_y=node.attr["adj_y"].b)

    return rewrite_nodes(graph, ("BatchMatMulV3",), lower)


def lower_sparse_segments(graph: FrozenGraph) -> FrozenGraph:
    """Give the reductions behind an embedding column the 32-bit indices that 1.15's kernels take.

    Before:  SparseSegmentMean(table, int64 indices, int64 segments)
    After:   SparseSegmentMean(table, Cast(indices), Cast(segments))
    """

    def lower(node: Node, rewrite: Rewrite) -> None:
        types = [node.attr[key].type if key in node.attr else tf.int32.as_datatype_enum for key in _INDEX_TYPES]
        narrowed = [
            rewrite.add("Cast", x, SrcT=tf.as_dtype(one), DstT=tf.int32) for x, one in zip(node.input[1:], types)
        ]
        rewrite.add(node.op, node.input[0], *narrowed, T=node.attr["T"], Tidx=tf.int32)

    return rewrite_nodes(graph, ("SparseSegmentSum", "SparseSegmentMean", "SparseSegmentSqrtN"), lower)


def lower_grouped_convolution(graph: FrozenGraph) -> FrozenGraph:
    """Run a grouped convolution, which custom code can ask for and 1.15 lacks, group by group.

    Before:  Conv2D(x with 4 channels, kernel for 2)
    After:   Concat(Conv2D(x[..., :2], first half of the filters), Conv2D(x[..., 2:], second half))
    Kept:    one whose channels TensorFlow did not infer.
    """
    nodes = graph.nodes()

    def groups_of(node: Node, siblings: Mapping[str, Node]) -> int:
        if is_channels_first(node) or not all(one.count(":") < 2 and node_name(one) in siblings for one in node.input):
            return 1
        x, kernel = (static_shape(siblings[node_name(one)], port_of(one)) for one in node.input[:2])
        return x[-1] // kernel[-2] if x and kernel and x[-1] and kernel[-2] else 1

    def lower(node: Node, rewrite: Rewrite) -> None:
        groups, dtype = groups_of(node, rewrite.siblings), node.attr["T"]
        if groups < 2 or rewrite.in_function:
            return
        last_axis = rewrite.const(np.int32(-1))
        x, kernel = (rewrite.add("Split", last_axis, one, T=dtype, num_split=groups) for one in node.input[:2])
        attributes = {key: value for key, value in node.attr.items() if key[0] != "_"}
        parts = [rewrite.add(node.op, f"{x}:{part}", f"{kernel}:{part}", **attributes) for part in range(groups)]
        rewrite.add("ConcatV2", *parts, last_axis, T=dtype, N=groups, Tidx=tf.int32)

    is_needed = any(groups_of(node, nodes) > 1 for node in nodes.values() if node.op in _CONVOLUTIONS)
    return rewrite_nodes(graph, _CONVOLUTIONS, lower) if is_needed else graph


def is_channels_first(node: Node) -> bool:
    return "data_format" in node.attr and node.attr["data_format"].s.startswith(b"NC")


LOWERINGS = (
    lower_stateless_random,
    lower_layer_norm,
    lower_nchw,
    lower_matrix_diagonals,
    lower_integer_matmul,
    lower_sparse_segments,
    lower_grouped_convolution,
)
