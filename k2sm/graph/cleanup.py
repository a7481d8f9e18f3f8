"""Passes that remove what computes nothing."""

from __future__ import annotations

from typing import Mapping

from k2sm.graph.capture import is_layer_output
from k2sm.graph.frozen import FrozenGraph
from k2sm.graph.nodes import (
    SHAPES,
    Node,
    ancestors,
    called_functions,
    data_inputs,
    has_control_inputs,
    node_name,
    port_of,
    rename,
    set_inputs,
)

_PASS_THROUGH = ("Identity", "StopGradient", "Snapshot")


def sort_nodes(graph: FrozenGraph) -> FrozenGraph:
    """Put each node after those that it reads, a loop's back edge aside. Later passes and some importers count on it.

    TensorFlow 1 adds the nodes that lead into a loop or a branch after their readers.
    """
    nodes = graph.nodes()
    if not any(node.op in ("Switch", "Enter") for node in nodes.values()):
        return graph
    return graph.with_nodes(in_order(nodes))


def in_order(nodes: Mapping[str, Node]) -> list[Node]:
    done: dict[str, Node] = {}
    pending = list(reversed(list(nodes)))
    while pending:
        sources = map(node_name, nodes[pending[-1]].input)
        waiting = [name for name in sources if name not in done and nodes[name].op != "NextIteration"]
        if waiting:
            pending += reversed(waiting)
        else:
            done.setdefault(pending[-1], nodes[pending.pop()])
    return list(done.values())


def remove_dead_nodes(graph: FrozenGraph) -> FrozenGraph:
    """Drop the nodes, weights and functions that no signature needs. Unused inputs stay."""
    nodes = graph.nodes()
    needed = ancestors(nodes, graph.roots())
    weights = {name: array for name, array in graph.weights.items() if name in needed}
    pruned = graph.with_nodes((node for name, node in nodes.items() if name in needed), weights=weights)
    pruned.graph_def.ClearField("library")
    for function in called_functions(graph.graph_def, pruned.graph_def.node):
        pruned.graph_def.library.function.extend([function])
    return pruned


def remove_custom_gradients(graph: FrozenGraph) -> FrozenGraph:
    """Drop the hook for a hand-written gradient, as in swish. It keeps the inputs alive, and OpenCV lacks the op.

    Before:  IdentityN(result, inputs...)
    After:   Identity(result)
    Kept:    one whose further outputs are read.
    """
    if not any(node.op == "IdentityN" for node in graph.graph_def.node):
        return graph
    nodes = graph.copied_nodes()
    several = {node_name(one) for node in nodes.values() for one in data_inputs(node) if port_of(one)}
    for name, node in nodes.items():
        is_hook = node.op == "IdentityN" and "_gradient_op_type" in node.attr
        if is_hook and name not in several and not has_control_inputs(node):
            node.op = "Identity"
            node.attr["T"].type = node.attr["T"].list.type[0]
            del node.input[1:], node.attr["_gradient_op_type"], node.attr[SHAPES].list.shape[1:]
    return graph.with_nodes(nodes.values())


def remove_identities(graph: FrozenGraph) -> FrozenGraph:
    """Wire each reader of an identity to its source.

    Before:  a -> Identity -> b
    After:   a -> b, and `a` takes over the name if that marked a layer's output.
    Kept:    signature tensors, and identities that carry control flow. Control edges from constants go.
    """
    nodes = graph.copied_nodes()
    roots = set(graph.roots())
    sources: dict[str, str] = {}
    names: dict[str, str] = {}

    def resolved(reference: str) -> str:
        if reference[0] == "^":
            return "^" + node_name(sources.get(reference[1:], reference))
        return sources.get(node_name(reference), reference)

    def is_idle_edge(reference: str) -> bool:
        source = nodes[node_name(reference)]
        return reference[0] == "^" and source.op == "Const" and not source.input

    for name, node in nodes.items():
        set_inputs(node, [one for one in map(resolved, node.input) if not is_idle_edge(one)])
        if node.op not in _PASS_THROUGH or name in roots or has_control_inputs(node):
            continue
        source = nodes[node_name(node.input[0])]
        if source.op == "Switch":
            continue
        sources[name] = node.input[0]
        is_free = not is_layer_output(source.name) and source.name not in roots and source.op != "Placeholder"
        if is_layer_output(name) and is_free and port_of(node.input[0]) == 0:
            names.setdefault(source.name, name)
    kept = [node for name, node in nodes.items() if name not in sources]
    for node in kept:
        if node.op == "Merge":  # a loop's back edge comes before its source
            set_inputs(node, map(resolved, node.input))
    rename(kept, names)
    return graph.with_nodes(kept)


def cancel_transposes(graph: FrozenGraph) -> FrozenGraph:
    """Skip a pair of transposes that undo each other, as lie between two channels_first layers.

    Before:  a -> Transpose(p) -> Transpose(inverse of p) -> b
    After:   a -> Identity -> b
    """
    if sum(node.op == "Transpose" for node in graph.graph_def.node) < 2:
        return graph
    nodes = graph.copied_nodes()

    def permutation(node: Node) -> list[int] | None:
        is_plain = node.op == "Transpose" and not has_control_inputs(node)
        value = graph.constant(nodes[node_name(node.input[1])]) if is_plain else None
        return None if value is None else value.read().tolist()

    for node in nodes.values():
        second = permutation(node)
        first = second and permutation(nodes[node_name(node.input[0])])
        if second and first and [first[axis] for axis in second] == list(range(len(first))):
            set_inputs(node, nodes[node_name(node.input[0])].input[:1])
            node.op = "Identity"
            del node.attr["Tperm"]
    return graph.with_nodes(nodes.values())
