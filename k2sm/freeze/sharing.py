"""Compute once what several signatures have in common. Keras 3 exports every model under two names."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace
from typing import Any

from k2sm.graph.frozen import FrozenGraph, Signature
from k2sm.graph.nodes import Node, called_functions, node_name, set_inputs
from k2sm.stack import pure_ops

_REPEATABLE = (
    pure_ops.PURE
    | pure_ops.CHECKS
    | {"While", "StatelessWhile", "If", "StatelessIf", "PartitionedCall", "StatefulPartitionedCall"}
    | {"LookupTableFindV2", "LookupTableSizeV2"}
)


def with_shared_nodes(graph: FrozenGraph) -> FrozenGraph:
    """Give signatures that take the same inputs the same placeholders, then merge nodes that do the same.

    Nothing is folded into a kernel that two nodes read. Kept: a graph with TensorFlow 1 loops or branches.
    """
    nodes = graph.copied_nodes()
    if len(graph.signatures) < 2 or any(node.op == "Switch" for node in nodes.values()):
        return graph
    signatures, twins = _with_shared_inputs(graph.signatures)
    roots = set(graph.roots())
    firsts: dict[Any, str] = {}
    for name, node in nodes.items():  # each comes after those that it reads
        sources = map(node_name, node.input)
        set_inputs(node, [one.replace(old, twins.get(old, old), 1) for one, old in zip(node.input, sources)])
        inside = [one for function in called_functions(graph.graph_def, [node]) for one in function.node_def]
        if name not in roots and all(one.op in _REPEATABLE for one in (node, *inside)):
            twins[name] = firsts.setdefault(_essence(node), name)
    kept = [node for name, node in nodes.items() if twins.get(name, name) == name]
    return graph.with_nodes(kept, signatures=signatures)


def _with_shared_inputs(signatures: dict[str, Signature]) -> tuple[dict[str, Signature], dict[str, str]]:
    uses = Counter(end.tensor for signature in signatures.values() for end in signature.inputs)
    firsts: dict[str, Signature] = {}
    shared, twins = dict(signatures), {}
    for name, signature in signatures.items():
        if all(uses[end.tensor] == 1 for end in signature.inputs):
            first = firsts.setdefault(repr([(end.key, end.dtype, end.shape) for end in signature.inputs]), signature)
            shared[name] = replace(signature, inputs=first.inputs)
            twins.update({node_name(a.tensor): node_name(b.tensor) for a, b in zip(signature.inputs, first.inputs)})
    return shared, twins


def _essence(node: Node) -> Any:
    attributes = sorted((key, value.SerializeToString(deterministic=True)) for key, value in node.attr.items())
    return node.op, tuple(node.input), tuple(attributes)
