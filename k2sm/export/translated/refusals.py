"""Say which node of the graph a converter or its runtime refuses."""

from __future__ import annotations

import re

from k2sm.errors import K2smError
from k2sm.graph.compatibility import graph_bytes
from k2sm.graph.frozen import FrozenGraph
from k2sm.graph.nodes import called_functions

_MOST_BYTES = 2**31 - 2**24  # of a protobuf or a flatbuffer, less a margin for what a converter adds


class Inexpressible(K2smError):
    """The job words the error, since it knows the layers. `node` is one of the main graph, if the message names any."""

    def __init__(self, graph: FrozenGraph, reason: str, message: str = "", needs_fixed_shapes: bool = False) -> None:
        super().__init__(" ".join(reason.split())[:300].rstrip("."))
        self.node = _named_in(graph, message or reason)
        self.needs_fixed_shapes = needs_fixed_shapes


def _named_in(graph: FrozenGraph, message: str) -> str | None:
    """Converters keep a node's name at the start of those that they make. A function's nodes stand for its caller."""
    callers = {
        inner.name: node.name
        for node in graph.graph_def.node
        for function in called_functions(graph.graph_def, [node])
        for inner in function.node_def
    }
    names = {**callers, **{node.name: node.name for node in graph.graph_def.node}}
    for word in re.findall(r"[\w.-]+(?:/[\w.-]+)+", message):
        starts = [name for name in names if "/" in name and word.startswith(name)]
        if starts:
            return names[max(starts, key=len)]
    return None


def require_small_enough(graph: FrozenGraph) -> None:
    if graph_bytes(graph) > _MOST_BYTES:
        raise K2smError("The weights do not fit the 2 GB that this format's file can hold.", "Write a SavedModel.")


class RuntimeRefusal(Exception):
    """onnxruntime or LiteRT cannot load a file, or run it on these inputs."""
