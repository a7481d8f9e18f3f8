"""Judge whether a graph runs on TensorFlow 1.15 on a CPU, from a table of its ops and kernels."""

from __future__ import annotations

import functools
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Iterator, Mapping

import tensorflow as tf

from k2sm.graph.frozen import FrozenGraph
from k2sm.graph.lowering import is_channels_first
from k2sm.graph.nodes import Node, called_functions, node_name, port_of, static_shape

_ANY_LAYOUT = ("BiasAdd",)
_CONVOLUTIONS = ("Conv2D", "Conv3D")
_NO_DILATION = ("Conv3D", "DepthwiseConv2dNative", "Conv2DBackpropInput", "Conv3DBackpropInputV2")


@dataclass(frozen=True)
class Obstacle:
    node: str
    reason: str


@functools.lru_cache(maxsize=None)
def _table() -> dict[str, dict[str, list[int]]]:
    return json.loads(Path(__file__).with_name("tf115_ops.json").read_bytes())


def obstacles_on_1_15(graph: FrozenGraph, shapes_from: Mapping[str, Node]) -> list[Obstacle]:
    """List what 1.15 would refuse. An obstacle inside a function is charged to the node that calls it."""
    functions = {function.signature.name for function in graph.graph_def.library.function}
    found = []
    for node in graph.graph_def.node:
        inside = [one for function in called_functions(graph.graph_def, [node]) for one in function.node_def]
        reasons = [reason for one in (node, *inside) if one.op not in functions for reason in _reasons(one)]
        if node.op in _CONVOLUTIONS and _is_grouped(node, shapes_from):
            reasons.append("its CPU kernel has no grouped convolution")
        found += [Obstacle(node.name, reason) for reason in dict.fromkeys(reasons)]
    return found


def _reasons(node: Node) -> Iterator[str]:
    attributes = _table().get(node.op)
    if attributes is None:
        yield f"it lacks the op {node.op}"
        return
    for key, value in sorted(node.attr.items()):
        if key[0] != "_" and key not in attributes:
            yield f"its {node.op} lacks the attribute {key}"
        elif attributes.get(key) and value.type and value.type not in attributes[key]:
            yield f"its {node.op} has no CPU kernel for {tf.as_dtype(value.type).name}"
    if is_channels_first(node) and node.op not in _ANY_LAYOUT:
        yield f"its {node.op} has no CPU kernel for channels_first"
    if node.op in _NO_DILATION and "dilations" in node.attr and set(node.attr["dilations"].list.i) - {1}:
        yield f"its {node.op} has no CPU kernel with dilation"
    if "padding" in node.attr and node.attr["padding"].s == b"EXPLICIT" and "explicit_paddings" not in attributes:
        yield f"its {node.op} lacks explicit padding"


def _is_grouped(node: Node, nodes: Mapping[str, Node]) -> bool:
    shapes = [static_shape(nodes[node_name(one)], port_of(one)) for one in node.input[:2] if node_name(one) in nodes]
    if len(shapes) < 2 or not shapes[0] or not shapes[1] or is_channels_first(node):
        return False
    return None not in (shapes[0][-1], shapes[1][-2]) and shapes[0][-1] != shapes[1][-2]
