"""One view of a loop, whether it is TensorFlow 2's While or a frame of TensorFlow 1."""

from __future__ import annotations

from collections import ChainMap, defaultdict
from dataclasses import dataclass
from typing import Any, Iterable, Iterator, Mapping

from k2sm.graph.frozen import FrozenGraph
from k2sm.graph.inlining import inlined_body
from k2sm.graph.nodes import Node, data_inputs, has_control_inputs, make_node, node_name
from k2sm.graph.patterns import Scope, Tensor
from k2sm.stack import pure_ops

WHILES = ("While", "StatelessWhile")
_WITHOUT_EFFECT = pure_ops.PURE | pure_ops.CONTROL_FLOW


@dataclass(frozen=True)
class Variable:
    current: Tensor
    initial: Tensor
    following: Tensor
    result: str | None  # how the graph names its last value


@dataclass(frozen=True)
class Loop:
    """In its scope, whatever does not change from step to step is the tensor outside."""

    name: str
    scope: Scope
    condition: Tensor
    variables: list[Variable]
    inside: set[str]


def loops_of(graph: FrozenGraph, nodes: dict[str, Node], readers: Mapping[str, list[Node]]) -> Iterator[Loop]:
    """Yield the loops that have no effect but their results, and lie in no other loop or branch."""
    if any(node.op == "Switch" and not _is_loop_switch(nodes, node) for node in nodes.values()):
        return
    frames = defaultdict(list)
    for node in nodes.values():
        if node.op == "Enter":
            frames[node.attr["frame_name"].s].append(node)
    members = {frame: _members(entries, readers) for frame, entries in frames.items()}
    framed = set().union(*members.values())
    library = {function.signature.name: function for function in graph.graph_def.library.function}
    for node in nodes.values():
        if node.op in WHILES and node.name not in framed and not has_control_inputs(node):
            functions = [library[node.attr[key].func.name] for key in ("cond", "body")]
            if all(one.op in pure_ops.PURE for function in functions for one in function.node_def):
                yield _functional(graph, nodes, node, library)
    is_nested = any(node_name(entry.input[0]) in framed for entries in frames.values() for entry in entries)
    for frame, entries in frames.items() if not is_nested else []:
        inside = [nodes[name] for name in members[frame]]
        if all(one.op in _WITHOUT_EFFECT for one in inside) and not any(map(has_control_inputs, entries)):
            yield from _framed(graph, nodes, readers, members[frame])


def _functional(graph: FrozenGraph, nodes: dict[str, Node], loop: Node, library: dict[str, Any]) -> Loop:
    carried = [f"{loop.name}/(variable {index})" for index in range(len(loop.input))]
    inside = {name: make_node(name, "Merge") for name in carried}
    results = {}
    for key in ("cond", "body"):
        call = make_node(f"{loop.name}/({key})", "PartitionedCall", carried)
        *body, end = inlined_body(call, library[loop.attr[key].func.name], library)
        inside.update({node.name: node for node in body})
        results[key] = list(end.input)
    scope = Scope(ChainMap(inside, nodes), graph.weights)
    changing = [index for index, name in enumerate(carried) if scope.tensor(results["body"][index]).name != name]
    for index in set(range(len(carried))) - set(changing):
        inside[carried[index]] = make_node(carried[index], "Identity", [loop.input[index]])
    _skip_dropout(scope, list(inside.values()), inside)
    variables = []
    for index in changing:
        current, initial, following = map(scope.tensor, (carried[index], loop.input[index], results["body"][index]))
        variables.append(Variable(current, initial, following, f"{loop.name}:{index}"))
    return Loop(loop.name, scope, scope.tensor(results["cond"][0]), variables, set(inside))


def _skip_dropout(scope: Scope, inside: list[Node], views: dict[str, Node]) -> None:
    """At inference, a cell with dropout still multiplies by its masks, which are ones."""
    for node in inside:
        for factor, other in (node.input[:2], node.input[1::-1]) if node.op == "Mul" else ():
            if scope.tensor(factor).is_all(1):
                views[node.name] = make_node(node.name, "Identity", [other])


def _is_loop_switch(nodes: Mapping[str, Node], switch: Node) -> bool:
    return nodes[node_name(switch.input[1])].op == "LoopCond"


def _members(entries: Iterable[Node], readers: Mapping[str, list[Node]]) -> set[str]:
    found, pending = set(), list(entries)
    while pending:
        node = pending.pop()
        if node.name not in found and node.op != "Exit":
            found.add(node.name)
            pending += readers[node.name]
    return found


def _framed(
    graph: FrozenGraph,
    nodes: dict[str, Node],
    readers: Mapping[str, list[Node]],
    members: set[str],
) -> Iterator[Loop]:
    inside = [nodes[name] for name in sorted(members)]
    views = {}
    for node in inside:
        if node.op in ("Switch", "Enter", "NextIteration", "LoopCond"):
            views[node.name] = make_node(node.name, "Identity", node.input[:1])
        elif has_control_inputs(node):  # among ops without effect, such an edge only ties a node to the frame
            views[node.name] = make_node(node.name, node.op, data_inputs(node), **node.attr)
    scope, variables = Scope(ChainMap(views, nodes), graph.weights), []
    _skip_dropout(scope, inside, views)
    for merge in (node for node in inside if node.op == "Merge"):
        switches = [one for one in readers[merge.name] if one.op == "Switch"]
        exits = [one.name for switch in switches for one in readers[switch.name] if one.op == "Exit"]
        if len(exits) > 1 or [nodes[node_name(one)].op for one in merge.input] != ["Enter", "NextIteration"]:
            return
        current, initial, following = map(scope.tensor, (merge.name, *merge.input))
        variables.append(Variable(current, initial, following, exits[0] if exits else None))
    conditions = [node.name for node in inside if node.op == "LoopCond"]
    if len(conditions) == 1:
        frame = conditions[0].rpartition("/")[0] or conditions[0]
        yield Loop(frame, scope, scope.tensor(conditions[0]), variables, members)
