"""Replace calls of functions by their bodies."""

from __future__ import annotations

from typing import Any

from k2sm import stack
from k2sm.errors import K2smError
from k2sm.graph.frozen import FrozenGraph
from k2sm.graph.nodes import Node, copy_of, data_inputs, make_node, set_inputs

_CALLS = ("PartitionedCall", "StatefulPartitionedCall")
_MAX_NODES = 2_000_000


def inline_calls(graph: FrozenGraph, keep_xla: bool = False) -> FrozenGraph:
    """Inline every call, among them, unless they are to be kept, those that only XLA may run.

    Before:  y = PartitionedCall(x, f)
    After:   y/... = the nodes of f;  y = Identity, or IdentityN, of its results
    Kept:    loops and conditions, with their bodies.
    """
    if not any(node.op in _CALLS for node in graph.graph_def.node):
        return graph
    library = {function.signature.name: function for function in graph.graph_def.library.function}
    done: list[Node] = []
    pending = list(reversed(graph.graph_def.node))
    while pending:
        node = pending.pop()
        if node.op in _CALLS and not (keep_xla and demands_xla(node)):
            pending += reversed(inlined_body(node, library[node.attr["f"].func.name], library))
        else:
            done.append(node)
        if len(done) + len(pending) > _MAX_NODES or len(node.name) > 10_000:
            raise K2smError("The graph's functions call each other without end.")
    return graph.with_nodes(done)


def demands_xla(node_or_function: Any) -> bool:
    return "_XlaMustCompile" in node_or_function.attr and node_or_function.attr["_XlaMustCompile"].b


def inlined_body(call: Node, function: Any, library: dict[str, Any]) -> list[Node]:
    """The function's nodes under the call's name. The last gathers the results."""
    arguments = dict(zip((argument.name for argument in function.signature.input_arg), data_inputs(call)))
    waits_for = [reference for reference in call.input if reference[0] == "^"]
    inside = {node.name: node for node in function.node_def}

    def outside(reference: str) -> str:
        if reference[0] == "^":
            name = reference[1:]
            return f"^{arguments[name].partition(':')[0]}" if name in arguments else f"^{call.name}/{name}"
        if reference in arguments:
            return arguments[reference]
        name, output, index = reference.split(":")
        port = _first_port(inside[name], output, library) + int(index)
        return f"{call.name}/{name}" + (f":{port}" if port else "")

    nodes = [copy_of(node) for node in function.node_def]
    for node in nodes:
        node.name = f"{call.name}/{node.name}"
        set_inputs(node, [*map(outside, node.input), *waits_for])
    results = [outside(function.ret[output.name]) for output in function.signature.output_arg]
    effects = [f"^{call.name}/{name}" for name in sorted(function.control_ret.values())] + waits_for
    if len(results) == 1:
        end = make_node(call.name, "Identity", results + effects)
        end.attr["T"].type = function.signature.output_arg[0].type
    elif results:
        end = make_node(call.name, "IdentityN", results + effects, T=call.attr["Tout"])
    else:
        end = make_node(call.name, "NoOp", effects)
    return [*nodes, end]


def _first_port(node: Node, output: str, library: dict[str, Any]) -> int:
    """A function body names an output, where a graph numbers it."""
    definition = library[node.op].signature if node.op in library else stack.op_definition(node.op)
    if definition is None:
        raise K2smError(f"The graph uses the op {node.op}, which this TensorFlow lacks.", stack.USE_CURRENT_STACK)
    port = 0
    for argument in definition.output_arg:
        if argument.name == output:
            break
        if argument.number_attr:
            port += node.attr[argument.number_attr].i
        else:
            port += len(node.attr[argument.type_list_attr].list.type) if argument.type_list_attr else 1
    return port
