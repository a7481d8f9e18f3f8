"""Let a convolution pad its own input, which saves a slow copy of the image."""

from __future__ import annotations

from k2sm.graph.frozen import FrozenGraph
from k2sm.graph.nodes import Node, has_control_inputs, node_name, port_of, static_shape

_CONVOLUTIONS = ("Conv2D", "DepthwiseConv2dNative")


def fold_padding(graph: FrozenGraph) -> FrozenGraph:
    """Skip a zero padding that is exactly what `same` would add, as before MobileNet's strided convolutions.

    Before:  x -> Pad -> Conv2D(VALID)
    After:   x -> Conv2D(SAME)
    Kept:    any other padding, and all padding of an image whose size is open.
    """
    if not any(node.op == "Pad" for node in graph.graph_def.node):
        return graph
    nodes = graph.copied_nodes()
    for node in nodes.values():
        pad = nodes[node_name(node.input[0])] if node.op in _CONVOLUTIONS else None
        if pad is None or pad.op != "Pad" or has_control_inputs(pad) or node.attr["padding"].s != b"VALID":
            continue
        amounts = graph.constant(nodes[node_name(pad.input[1])])
        image, kernel = (static_shape(nodes[node_name(one)], port_of(one)) for one in (pad.input[0], node.input[1]))
        if amounts and image and kernel and amounts.read().tolist() == _same_padding(node, image, kernel):
            node.input[0], node.attr["padding"].s = pad.input[0], b"SAME"
    return graph.with_nodes(nodes.values())


def _same_padding(convolution: Node, image: list[int | None], kernel: list[int | None]) -> list[list[int]] | None:
    if convolution.attr["data_format"].s != b"NHWC" or set(convolution.attr["dilations"].list.i) != {1}:
        return None
    amounts = []
    for size, width, stride in zip(image[1:3], kernel, convolution.attr["strides"].list.i[1:3]):
        if size is None or width is None:
            return None
        total = max(width - (size % stride or stride), 0)
        amounts.append([total // 2, total - total // 2])
    return [[0, 0], *amounts, [0, 0]]
