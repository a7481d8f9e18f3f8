"""Several models in one graph, each under a scope of its own, with equal weights stored once."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace
from typing import Callable, Hashable, Mapping, Sequence

from k2sm.arrays import LazyArray, digest
from k2sm.graph.frozen import Endpoint, FrozenGraph, Signature
from k2sm.graph.nodes import Node, every_node, function_references, make_node, make_placeholder, node_name, rename

SHARED_SCOPE = "shared"

_GLOBAL_NAMES = ("frame_name", "shared_name")  # a session joins loops and tables that agree in these


def renamed_tensor(tensor: str, new_name: Callable[[str], str]) -> str:
    return new_name(node_name(tensor)) + tensor[len(node_name(tensor)) :]


def renamed(graph: FrozenGraph, new_name: Callable[[str], str]) -> FrozenGraph:
    def ends(endpoints: list[Endpoint]) -> list[Endpoint]:
        return [replace(end, tensor=renamed_tensor(end.tensor, new_name)) for end in endpoints]

    nodes = graph.copied_nodes()
    rename(nodes.values(), {name: new_name(name) for name in nodes})
    return graph.with_nodes(
        nodes.values(),
        weights={new_name(name): array for name, array in graph.weights.items()},
        signatures={name: Signature(ends(one.inputs), ends(one.outputs)) for name, one in graph.signatures.items()},
        initializers=list(map(new_name, graph.initializers)),
        assets={new_name(name): asset for name, asset in graph.assets.items()},
    )


def scoped(graph: FrozenGraph, scope: str, number: int) -> FrozenGraph:
    """Leave no name that a graph of another scope and number could have too."""
    graph = renamed(graph, lambda name: f"{scope}/{name}")
    functions = {one.signature.name: f"{one.signature.name}_{number}" for one in graph.graph_def.library.function}
    for function in graph.graph_def.library.function:
        function.signature.name = functions[function.signature.name]
    for node in every_node(graph.graph_def):
        node.op = functions.get(node.op, node.op)
        for reference in function_references(node) if functions else []:
            reference.name = functions.get(reference.name, reference.name)
        for key in _GLOBAL_NAMES:
            if key in node.attr and node.attr[key].s:
                node.attr[key].s = f"{scope}/".encode() + node.attr[key].s
    return graph


def merged(graphs: Sequence[FrozenGraph]) -> FrozenGraph:
    """Join scoped graphs. A weight that several have moves to `shared/`, and its nodes read it from there."""
    contents = content_keys([graph.weights for graph in graphs])
    owners = Counter(key for keys in contents for key in keys.values())
    nodes: list[Node] = []
    weights: dict[str, LazyArray] = {}
    shared: dict[Hashable, str] = {}
    for graph, keys in zip(graphs, contents):
        for node in graph.graph_def.node:
            array, key = graph.weights.get(node.name), keys.get(node.name)
            if array is None or owners[key] == 1:
                nodes.append(node)
                weights.update({} if array is None else {node.name: array})
                continue
            if key not in shared:
                shared[key] = f"{SHARED_SCOPE}/weight_{len(shared)}"
                weights[shared[key]] = array
                nodes.append(make_placeholder(shared[key], array.dtype, array.shape))
            nodes.append(make_node(node.name, "Identity", [shared[key]], T=node.attr["dtype"]))
    whole = graphs[0].with_nodes(
        nodes,
        weights=weights,
        signatures={name: one for graph in graphs for name, one in graph.signatures.items()},
        initializers=[name for graph in graphs for name in graph.initializers],
        assets={name: asset for graph in graphs for name, asset in graph.assets.items()},
    )
    for graph in graphs[1:]:
        whole.graph_def.library.function.extend(graph.graph_def.library.function)
    return whole


def content_keys(groups: Sequence[Mapping[str, LazyArray]]) -> list[dict[str, Hashable]]:
    """Give equal weights of different groups the same key. Within a group no two have the same."""
    kinds = Counter(kind for group in groups for kind in {(array.shape, array.dtype) for array in group.values()})
    found: list[dict[str, Hashable]] = []
    for group in groups:
        seen: Counter[Hashable] = Counter()
        found.append({})
        for name, array in group.items():
            kind = (array.shape, array.dtype)
            content = (kind, digest(array.blocks()) if kinds[kind] > 1 else None)
            found[-1][name] = (content, seen[content])
            seen[content] += 1
    return found
