"""Passes that remove the training branches which custom layers leave in a graph."""

from __future__ import annotations

from typing import Mapping

import tensorflow as tf

from k2sm.graph.frozen import FrozenGraph
from k2sm.graph.nodes import (
    Node,
    consumers,
    data_inputs,
    make_const,
    make_node,
    node_name,
    rename,
    set_inputs,
    tensor_name,
    through_identities,
    with_shapes_of,
)

LEARNING_PHASE = "keras_learning_phase"


def is_learning_phase(node: Node) -> bool:
    return node.op in ("Placeholder", "PlaceholderWithDefault") and LEARNING_PHASE in node.name.rpartition("/")[2]


def pin_learning_phase(graph: FrozenGraph) -> FrozenGraph:
    """Fix this graph's training switch to inference. Keras's own setting is not involved.

    Before:  keras_learning_phase = PlaceholderWithDefault(False)
    After:   inference = Const(False), and its readers read that
    """
    phases = {node.name for node in graph.graph_def.node if is_learning_phase(node)}
    if not phases:
        return graph
    nodes = graph.copied_nodes()
    names = {name: name.replace(LEARNING_PHASE, "inference") for name in phases}
    nodes.update({name: make_const(name, False) for name in phases})
    rename(nodes.values(), names)
    return graph.with_nodes(nodes.values())


def take_constant_branches(graph: FrozenGraph) -> FrozenGraph:
    """Keep only the branch that a constant predicate selects.

    Before:  If(Const, then, else)     or  Switch(x, Const) -> two branches -> Merge
    After:   a call of that function   or  x -> one branch
    Kept:    loops, and conditions that depend on an input.
    """
    if not any(node.op in ("Switch", "If", "StatelessIf") for node in graph.graph_def.node):
        return graph
    nodes = graph.copied_nodes()
    taken = {}
    for name, node in nodes.items():
        if node.op in ("If", "StatelessIf"):
            choice = _predicate(nodes, node.input[0])
            if choice is not None:
                nodes[name] = _call_of_branch(node, choice)
        elif node.op == "Switch":
            choice = _predicate(nodes, node.input[1])
            if choice is not None:
                taken[name] = int(choice)
    dead = _dead_nodes(nodes, taken)
    live = []
    for name, node in nodes.items():
        if name in dead:
            continue
        inputs = [one for one in node.input if not _is_dead(one, dead, taken)]
        inputs = [node_name(one) if node_name(one) in taken and one[0] != "^" else one for one in inputs]
        if name in taken or (node.op == "Merge" and len(inputs) == 1):
            node = with_shapes_of(node, make_node(name, "Identity", T=node.attr["T"]))
            inputs = inputs[:1]
        set_inputs(node, inputs)
        live.append(node)
    return graph.with_nodes(live)


def _predicate(nodes: Mapping[str, Node], reference: str) -> bool | None:
    node = through_identities(nodes, reference, ("Identity", "Enter", "Squeeze", "Switch"))
    if node.op != "Const" or node.attr["dtype"].type != tf.bool.as_datatype_enum:
        return None
    value = tf.make_ndarray(node.attr["value"].tensor)
    return bool(value) if value.size == 1 else None


def _call_of_branch(node: Node, choice: bool) -> Node:
    op = "StatefulPartitionedCall" if node.op == "If" else "PartitionedCall"
    branch = node.attr["then_branch" if choice else "else_branch"]
    return make_node(node.name, op, node.input[1:], f=branch, Tin=node.attr["Tin"], Tout=node.attr["Tout"])


def _is_dead(reference: str, dead: set[str], taken: Mapping[str, int]) -> bool:
    name = node_name(reference)
    is_other_side = name in taken and reference[0] != "^" and tensor_name(reference) != f"{name}:{taken[name]}"
    return name in dead or is_other_side


def _dead_nodes(nodes: Mapping[str, Node], taken: Mapping[str, int]) -> set[str]:
    """Follow TensorFlow's own rule: a node with a dead input is dead, and a Merge once all of them are."""
    readers = consumers(nodes.values())
    dead: set[str] = set()
    pending = [reader for name in taken for reader in readers[name]]
    while pending:
        node = pending.pop()
        if node.op == "Merge":
            entries = [one for one in data_inputs(node) if nodes[node_name(one)].op != "NextIteration"]
            dies = all(_is_dead(one, dead, taken) for one in entries)
        else:
            dies = any(_is_dead(one, dead, taken) for one in node.input)
        if dies and node.name not in dead:
            dead.add(node.name)
            pending += readers[node.name]
    return dead
