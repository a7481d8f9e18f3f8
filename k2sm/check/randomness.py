"""Find the parts of a graph that are random at inference."""

from __future__ import annotations

from k2sm.check.candidates.runner import FIXABLE_RANDOM_OPS
from k2sm.graph.branches import pin_learning_phase, take_constant_branches
from k2sm.graph.frozen import FrozenGraph
from k2sm.graph.nodes import RANDOM_OPS, ancestors, called_functions, consumers, every_node, node_name


def random_nodes(graph: FrozenGraph, can_fix_draws: bool) -> tuple[bool, set[str]]:
    """Return whether the outputs depend on draws that a runner fixes, and the nodes that depend on any others."""
    if not any(node.op in RANDOM_OPS for node in every_node(graph.graph_def)):
        return False, set()
    graph = take_constant_branches(pin_learning_phase(graph))  # a training branch draws nothing
    nodes = graph.nodes()
    outputs = [end.tensor for signature in graph.signatures.values() for end in signature.outputs]
    used = [nodes[name] for name in ancestors(nodes, [tensor for tensor in outputs if node_name(tensor) in nodes])]
    has_fixed_draws, pending = False, []
    for node in used:
        inside = [one for function in called_functions(graph.graph_def, [node]) for one in function.node_def]
        ops = {one.op for one in (node, *inside)} & RANDOM_OPS
        if ops and can_fix_draws and ops <= FIXABLE_RANDOM_OPS:
            has_fixed_draws = True
        elif ops:
            pending.append(node)
    readers, unmatched = consumers(used), set()
    while pending:
        node = pending.pop()
        if node.name not in unmatched:
            unmatched.add(node.name)
            pending += readers[node.name]
    return has_fixed_draws, unmatched


def is_random(graph: FrozenGraph) -> bool:
    return bool(random_nodes(graph, can_fix_draws=False)[1])
