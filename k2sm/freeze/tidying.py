"""Clear away what tracing leaves around a computation, and what would keep the passes from seeing it."""

from __future__ import annotations

import re
from dataclasses import replace

import tensorflow as tf

from k2sm.graph.frozen import Endpoint, FrozenGraph, Signature
from k2sm.graph.nodes import (
    SHAPES,
    Node,
    called_functions,
    copy_of,
    data_inputs,
    every_node,
    make_node,
    make_placeholder,
    node_name,
    port_of,
    rename,
    set_inputs,
    shape_list,
    tensor_name,
)
from k2sm.graph.portable import default_attributes
from k2sm.names import UniqueNames, graph_name
from k2sm.stack import pure_ops

_CALL_SCOPE = re.compile(r"(?<![^/])(Stateful)?PartitionedCall(_\d+)?/")
_WITHOUT_EFFECT = (
    pure_ops.PURE
    | pure_ops.PLACEHOLDERS
    | pure_ops.RANDOM
    | {"While", "StatelessWhile", "If", "StatelessIf", "Case", "StatelessCase"}
    | {"PartitionedCall", "StatefulPartitionedCall", "HashTableV2", "LookupTableFindV2", "LookupTableSizeV2"}
)


def with_defaults(graph: FrozenGraph) -> FrozenGraph:
    """Spell out the attributes that saving left out, and drop the pins to devices and to other nodes."""
    graph_def = copy_of(graph.graph_def)
    for node in every_node(graph_def):
        node.device = ""
        for key in [key for key in node.attr if key in ("_class", "_read_only_resource_inputs")]:
            del node.attr[key]
        for key, value in default_attributes(node.op).items():
            if key not in node.attr:
                node.attr[key].CopyFrom(value)
    return replace(graph, graph_def=graph_def)


def with_named_ends(graph: FrozenGraph) -> FrozenGraph:
    """Name each input and output after its key, and take the scopes of calls out of all other names.

    Each input has to be a placeholder. It gets the shape that its signature states.
    """
    nodes, unique, names, ends = graph.copied_nodes(), UniqueNames(), {}, []
    for end in (end for signature in graph.signatures.values() for end in signature.inputs):
        name = node_name(end.tensor)
        if name not in names:
            names[name] = unique.take(graph_name(end.key))
            nodes[name] = make_placeholder(name, end.dtype, end.shape)  # type: ignore[arg-type]
    output_names = {
        (name, end.key): unique.take(graph_name(end.key))
        for name, one in graph.signatures.items()
        for end in one.outputs
    }
    ordered = sorted(nodes.values(), key=lambda node: node.name not in names)
    names.update({name: unique.take(_CALL_SCOPE.sub("", name)) for name in nodes if name not in names})
    rename(ordered, names)

    def output(signature: str, end: Endpoint) -> Endpoint:
        source = names[node_name(end.tensor)] + (f":{port_of(end.tensor)}" if port_of(end.tensor) else "")
        ends.append(make_node(output_names[signature, end.key], "Identity", [source], T=tf.as_dtype(end.dtype)))
        return replace(end, tensor=f"{ends[-1].name}:0")

    signatures = {
        name: Signature(
            [replace(end, tensor=f"{names[node_name(end.tensor)]}:0") for end in signature.inputs],
            [output(name, end) for end in signature.outputs],
        )
        for name, signature in graph.signatures.items()
    }
    weights = {names[name]: array for name, array in graph.weights.items()}
    initializers = [names[name] for name in graph.initializers]
    return graph.with_nodes([*ordered, *ends], weights=weights, signatures=signatures, initializers=initializers)


def without_ordering(graph: FrozenGraph) -> FrozenGraph:
    """Drop the control edges that ordered the reads of variables. Those that lead to an assertion stay.

    Kept: all of a graph with TensorFlow 1 loops or branches, where they say which branch a node belongs to.
    """
    nodes = graph.copied_nodes()
    if any(node.op == "Switch" for node in nodes.values()):
        return graph
    effects: dict[str, list[str]] = {}
    for name, node in nodes.items():  # each comes after those that it reads
        inside = [one for function in called_functions(graph.graph_def, [node]) for one in function.node_def]
        waits_for = [one for edge in node.input if edge[0] == "^" for one in effects[edge[1:]]]
        waits_for = list(dict.fromkeys(waits_for))
        set_inputs(node, [*data_inputs(node), *waits_for])
        effects[name] = waits_for if all(one.op in _WITHOUT_EFFECT for one in (node, *inside)) else [f"^{name}"]
    return graph.with_nodes(nodes.values())


def without_bundles(graph: FrozenGraph) -> FrozenGraph:
    """Give each result of a call with several its own Identity, which the passes know how to remove."""
    nodes, singles = [], {}
    for node in graph.copied_nodes().values():
        nodes.append(node)
        inputs = data_inputs(node)
        for port, source in enumerate(inputs if node.op == "IdentityN" else []):
            name = singles[f"{node.name}:{port}"] = f"{node.name}/frozen_result_{port}"
            dtype = tf.as_dtype(node.attr["T"].list.type[port])
            nodes.append(make_node(name, "Identity", [source, *node.input[len(inputs) :]], T=dtype))
    for node in nodes:
        set_inputs(node, [singles.get(tensor_name(reference), reference) for reference in node.input])
    return graph.with_nodes(nodes)


def with_shapes(graph: FrozenGraph) -> FrozenGraph:
    """Have TensorFlow infer every shape, and put each node after those that it reads. Raises its ValueError."""
    with tf.Graph().as_default() as live:
        tf.import_graph_def(copy_of(graph.graph_def), name="")
    nodes = graph.copied_nodes()
    ordered: list[Node] = []
    for op in live.get_operations():
        ordered.append(nodes[op.name])
        del ordered[-1].attr[SHAPES].list.shape[:]
        ordered[-1].attr[SHAPES].list.shape.extend(tensor.shape.as_proto() for tensor in op.outputs)

    def inferred(end: Endpoint) -> Endpoint:
        shape = tf.TensorShape(nodes[node_name(end.tensor)].attr[SHAPES].list.shape[0])
        return replace(end, shape=shape_list(shape.merge_with(end.shape).as_proto()))

    signatures = {
        name: replace(one, outputs=list(map(inferred, one.outputs))) for name, one in graph.signatures.items()
    }
    return graph.with_nodes(ordered, signatures=signatures)
