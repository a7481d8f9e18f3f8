"""Fold BatchNorm, and any other scale and shift per channel, into the layer before it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Mapping

import numpy as np
import tensorflow as tf

from k2sm.arrays import LazyArray
from k2sm.graph.capture import is_layer_output
from k2sm.graph.frozen import FrozenGraph
from k2sm.graph.nodes import (
    Node,
    consumers,
    has_control_inputs,
    make_node,
    make_placeholder,
    node_name,
    port_of,
    static_shape,
    with_shapes_of,
)

FUSED_BATCH_NORMS = ("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3")
LINEAR_OPS = ("Conv2D", "Conv3D", "DepthwiseConv2dNative", "Conv2DBackpropInput", "MatMul", "BatchMatMulV2")
_ARITHMETIC = ("BiasAdd", "Add", "AddV2", "Sub", "Mul", "RealDiv")
_REARRANGING = ("Squeeze", "Reshape", "BatchToSpaceND")  # Conv1D, Dense on 3-D input, and dilation use these


def split_fused_batch_norms(graph: FrozenGraph) -> FrozenGraph:
    """Write each fused inference BatchNorm in the arithmetic form, so that one fold serves both.

    Before:  FusedBatchNorm(x, gamma, beta, mean, variance)
    After:   Add(Mul(x, scale), shift)
    Kept:    one in training mode, or whose statistics are computed or read again.
    """
    nodes = graph.nodes()
    statistics_read = {node_name(one) for node in nodes.values() for one in node.input if port_of(one)}
    weights, result = dict(graph.weights), []
    for name, node in nodes.items():
        is_inference = node.op in FUSED_BATCH_NORMS and not node.attr["is_training"].b
        values = [graph.constant(nodes[node_name(one)]) for one in node.input[1:]] if is_inference else []
        if not values or not all(values) or name in statistics_read or has_control_inputs(node):
            result.append(node)
            continue
        gamma, beta, mean, variance = (value.read().astype(np.float64) for value in values if value)
        with np.errstate(all="ignore"):
            scale = gamma / np.sqrt(variance + node.attr["epsilon"].f)
        layout, dtype = node.attr["data_format"].s, tf.as_dtype(node.attr["T"].type)
        shape = [-1] + [1] * (len(layout) - 1 - layout.index(b"C"))
        for part, value in (("scale", scale), ("shift", beta - mean * scale)):
            array = weights[f"{name}/{part}"] = LazyArray.of(value.reshape(shape).astype(dtype.as_numpy_dtype))
            result.append(make_placeholder(f"{name}/{part}", dtype, array.shape))
        scaled = make_node(f"{name}/scaled", "Mul", [node.input[0], f"{name}/scale"], T=dtype)
        shifted = make_node(name, "AddV2", [scaled.name, f"{name}/shift"], T=dtype)
        result += [with_shapes_of(node, scaled), with_shapes_of(node, shifted)]
    return graph.with_nodes(result, weights=weights)


@dataclass
class _Chain:
    """The nodes after a linear op, which together compute `result * scale + shift`."""

    scale: np.ndarray
    shift: np.ndarray
    nodes: list[Node] = field(default_factory=list)


def fold_into_kernels(graph: FrozenGraph) -> FrozenGraph:
    """Move constant scales into the kernel before them, and merge constant shifts into one bias.

    Before:  Conv2D(x, kernel) -> BiasAdd -> Mul(scale) -> Add(shift)
    After:   Conv2D(x, kernel * scale) -> BiasAdd(bias * scale + shift), under the last node's name
    Kept:    a kernel that is shared, and any tensor that a second node reads.
    """
    nodes = graph.copied_nodes()
    readers = consumers(nodes.values())
    weights = dict(graph.weights)
    replaced: dict[str, list[Node]] = {}
    roots = set(graph.roots())
    for linear in [node for node in nodes.values() if node.op in LINEAR_OPS]:
        kernel_name = _own_kernel(linear, graph, readers)
        chain = _chain_after(linear, graph, nodes, readers, roots) if kernel_name else None
        if not kernel_name or not chain or [node.op for node in chain.nodes if node.op in _ARITHMETIC] == ["BiasAdd"]:
            continue
        kernel = weights[kernel_name]
        if (chain.scale != 1).any():
            weights[kernel_name] = _scaled(kernel, chain.scale, linear.op)
        last, previous = chain.nodes[-1], None
        for node in [linear, *chain.nodes]:
            if node.op in _ARITHMETIC:
                replaced[node.name] = []
                continue
            if previous:
                node.input[0] = previous
            # Its values change, so it must not pass for the Keras layer's output any more.
            node.name = previous = node.name + ("_folded" if is_layer_output(node.name) else "")
        assert previous
        bias = f"{last.name}/folded_bias"
        weights[bias] = LazyArray.of(chain.shift.astype(kernel.dtype))
        replaced[last.name] = [
            make_placeholder(bias, kernel.dtype, chain.shift.shape),
            with_shapes_of(last, make_node(last.name, "BiasAdd", [previous, bias], T=linear.attr["T"])),
        ]
    return graph.with_nodes(
        [new for name, node in nodes.items() for new in replaced.get(name, [node])], weights=weights
    )


def _own_kernel(linear: Node, graph: FrozenGraph, readers: Mapping[str, list[Node]]) -> str | None:
    name = node_name(linear.input[1])
    if name not in graph.weights or len(readers[name]) > 1 or graph.weights[name].dtype.itemsize < 4:
        return None
    is_flipped = any(key in linear.attr and linear.attr[key].b for key in ("transpose_b", "adj_y"))
    is_channels_first = "data_format" in linear.attr and not linear.attr["data_format"].s.endswith(b"C")
    return None if is_flipped or is_channels_first or graph.weights[name].dtype.kind != "f" else name


def _chain_after(
    linear: Node, graph: FrozenGraph, nodes: Mapping[str, Node], readers: Mapping[str, list[Node]], roots: set[str]
) -> _Chain | None:
    channels = (static_shape(linear) or [None])[-1]
    if channels is None:
        return None
    chain, passed, current = _Chain(np.ones(channels), np.zeros(channels)), [], linear
    while len(readers[current.name]) == 1:
        step = readers[current.name][0]
        shape = static_shape(step)
        if has_control_inputs(step) or step.name in roots or not shape or shape[-1] != channels or len(shape) < 2:
            break
        passed.append(step)
        is_first = node_name(step.input[0]) == current.name
        if step.op in _REARRANGING and is_first:
            current = step
            continue
        if step.op not in _ARITHMETIC or not (is_first or step.op in ("Add", "AddV2", "Mul")):
            break
        other_operand = step.input[1] if is_first else step.input[0]
        value = _per_channel(graph.constant(nodes[node_name(other_operand)]), current, step)
        if value is None:
            break
        if step.op in ("Mul", "RealDiv"):
            factor = value if step.op == "Mul" else 1 / value
            chain.scale, chain.shift = chain.scale * factor, chain.shift * factor
        else:
            chain.shift = chain.shift + (-value if step.op == "Sub" else value)
        chain.nodes, current = list(passed), step
    return chain if chain.nodes else None


def _per_channel(constant: LazyArray | None, operand: Node, step: Node) -> np.ndarray | None:
    """The constant as a vector, if it varies along the last axis alone and leaves the shape as it is."""
    if constant is None or constant.size != (constant.shape or (1,))[-1]:
        return None
    if len(constant.shape) > len(static_shape(operand) or []):
        return None
    if step.op == "BiasAdd" and "data_format" in step.attr and step.attr["data_format"].s != b"NHWC":
        return None
    value = constant.read().astype(np.float64).reshape(-1)
    return value if np.isfinite(value).all() and (step.op != "RealDiv" or value.all()) else None


def _scaled(kernel: LazyArray, scale: np.ndarray, op: str) -> LazyArray:
    if op == "DepthwiseConv2dNative":
        scale = scale.reshape(kernel.shape[-2:])
    elif op == "Conv2DBackpropInput":  # its kernel ends in (output, input)
        scale = scale[:, None]
    return kernel.map(lambda values: np.multiply(values, scale.astype(values.dtype), out=values))
