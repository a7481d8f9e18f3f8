"""Find the parts of a graph that are random at inference."""

from __future__ import annotations

from k2sm.check.candidates.runner import FIXABLE_RANDOM_OPS
from k2sm.graph.branches import pin_learning_phase, take_constant_branches
from k2sm.graph.frozen import FrozenGraph
from k2sm.graph.nodes import RANDOM_OPS, Node, ancestors, called_functions, consumers, every_node, node_name


def _drawing(graph: FrozenGraph, ops: frozenset[str]) -> tuple[list[Node], list[Node]]:
    """The nodes that the outputs use, and those of them that draw with one of `ops`."""
    if not any(node.op in ops for node in every_node(graph.graph_def)):
        return [], []
    graph = take_constant_branches(pin_learning_phase(graph))  # a training branch draws nothing
    nodes = graph.nodes()
    outputs = [end.tensor for signature in graph.signatures.values() for end in signature.outputs]
    used = [nodes[name] for name in ancestors(nodes, [tensor for tensor in outputs if node_name(tensor) in nodes])]
    drawing = []
    for node in used:
        inside = [one for function in called_functions(graph.graph_def, [node]) for one in function.node_def]
        if any(one.op in ops for one in (node, *inside)):
            drawing.append(node)
    return used, drawing


def drawing_nodes(graph: FrozenGraph) -> list[str]:
    return [node.name for node in _drawing(graph, RANDOM_OPS)[1]]


def random_nodes(graph: FrozenGraph, can_fix_draws: bool = False) -> set[str]:
    """The nodes that depend on draws; with `can_fix_draws`, only on those that a runner cannot make repeat."""
    used, pending = _drawing(graph, RANDOM_OPS - FIXABLE_RANDOM_OPS if can_fix_draws else RANDOM_OPS)
    readers, found = consumers(used), set()
    while pending:
        node = pending.pop()
        if node.name not in found:
            found.add(node.name)
            pending += readers[node.name]
    return found


def is_random(graph: FrozenGraph) -> bool:
    return bool(drawing_nodes(graph))
