"""Judge whether a graph runs in another process, and on TensorFlow 1.15 on a CPU, from a table of its kernels."""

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

# 1.15's C++ loader reads at most 1 GiB. The margin is for the signatures and the manifest.
MAX_BYTES_ON_1_15 = 2**30 - 2**20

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


def graph_bytes(graph: FrozenGraph) -> int:
    """The size of the serialised graph, to within a few bytes for each weight."""
    return graph.graph_def.ByteSize() + sum(array.nbytes + 32 for array in graph.weights.values())


def fits_1_15(*graphs: FrozenGraph) -> bool:
    return sum(map(graph_bytes, graphs)) <= MAX_BYTES_ON_1_15


def obstacles_anywhere(graph: FrozenGraph) -> Iterator[Obstacle]:
    """Yield what no server could run."""
    fed = {*graph.weights, *(node_name(end.tensor) for one in graph.signatures.values() for end in one.inputs)}
    for node in graph.graph_def.node:
        for one in _with_called_nodes(graph, node) if node.name not in fed else []:
            if one.op in ("Placeholder", "PlaceholderV2"):
                yield Obstacle(node.name, "it needs a placeholder that is no input of the model")
            elif "PyFunc" in one.op:
                yield Obstacle(node.name, f"it calls Python ({one.op}), which a saved graph cannot hold")


def _with_called_nodes(graph: FrozenGraph, node: Node) -> list[Node]:
    return [node, *(one for function in called_functions(graph.graph_def, [node]) for one in function.node_def)]


def obstacles_on_1_15(graph: FrozenGraph, shapes_from: Mapping[str, Node]) -> list[Obstacle]:
    """List what 1.15 would refuse. An obstacle inside a function is charged to the node that calls it."""
    functions = {function.signature.name for function in graph.graph_def.library.function}
    found = []
    for node in graph.graph_def.node:
        ops = [one for one in _with_called_nodes(graph, node) if one.op not in functions]
        reasons = [reason for one in ops for reason in _reasons(one)]
        if node.op in _CONVOLUTIONS and _is_grouped(node, shapes_from):
            reasons.append("its CPU kernel has no grouped convolution")
        found += [Obstacle(node.name, reason) for reason in dict.fromkeys(reasons)]
    if not fits_1_15(graph):
        sizes = {node.name: node.ByteSize() for node in graph.graph_def.node}
        sizes.update({name: array.nbytes for name, array in graph.weights.items()})
        found.append(Obstacle(max(sizes, key=sizes.__getitem__), "its loader reads no graph over 1 GiB"))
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
