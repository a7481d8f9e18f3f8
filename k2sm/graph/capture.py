"""Take Keras's forward pass out of its live graph, and give its parts the names that the export keeps."""

from __future__ import annotations

import re
from typing import Any, Mapping, Sequence

import tensorflow as tf

from k2sm.build.trace import LayerOutput, Trace
from k2sm.graph.frozen import Endpoint, FrozenGraph, Signature
from k2sm.graph.nodes import SHAPES, Node, ancestors, copy_of, make_node, node_name, rename
from k2sm.names import UniqueNames, graph_name

_LAYER_OUTPUT = re.compile(r"/layer_output(_\d+)?$")


def layer_output_name(layer: LayerOutput, index: int) -> str:
    """A node of this name, for as long as passes keep it, holds exactly what the Keras layer returned."""
    return f"{layer.scope}/layer_output" + (f"_{index}" if index else "")


def is_layer_output(name: str) -> bool:
    return bool(_LAYER_OUTPUT.search(name))


def exported_dtype(tensor: Any) -> Any:
    """Serving's REST API has no half-precision types."""
    return tf.float32 if tensor.dtype in (tf.float16, tf.bfloat16) else tensor.dtype.base_dtype


def table_initializers(trace: Trace, nodes: Mapping[str, Node]) -> list[str]:
    """The nodes that fill the tables which the outputs use. Layers also leave unused, empty tables behind."""
    names = [op.name for op in trace.graph.get_collection(tf.compat.v1.GraphKeys.TABLE_INITIALIZERS)]
    used = ancestors(nodes, [named.tensor.name for named in trace.outputs + trace.state_outputs]) if names else set()
    return [name for name in names if node_name(nodes[name].input[0]) in used]


def capture(trace: Trace, signature: str, input_keys: Sequence[str], output_keys: Sequence[str]) -> FrozenGraph:
    graph_def = copy_of(trace.graph_def)
    nodes = {node.name: node for node in graph_def.node}
    initializers = table_initializers(trace, nodes)
    inputs, outputs = trace.inputs + trace.state_inputs, trace.outputs + trace.state_outputs
    kept = ancestors(nodes, initializers + [named.tensor.name for named in inputs + outputs])
    nodes = {name: node for name, node in nodes.items() if name in kept}

    unique = UniqueNames()
    input_names = [unique.take(graph_name(key)) for key in input_keys]
    output_names = [unique.take(graph_name(key)) for key in output_keys]
    names = {named.tensor.op.name: name for named, name in zip(inputs, input_names)}
    for layer in trace.layers:
        for index, tensor in enumerate(layer.tensors):
            if tensor.value_index == 0 and tensor.op.name in nodes and tensor.op.name not in trace.weights:
                names.setdefault(tensor.op.name, unique.take(layer_output_name(layer, index)))
    scopes = {layer.scope for layer in trace.layers}
    names.update({name: unique.take(_shortened(name, scopes)) for name in nodes if name not in names})
    rename(nodes.values(), names)
    for node in (node for node in nodes.values() if "_class" in node.attr):
        del node.attr["_class"]  # it places a node beside another, by a name that is gone

    ends = []
    for named, name in zip(outputs, output_names):
        tensor, dtype = named.tensor, exported_dtype(named.tensor)
        source = [names[tensor.op.name] + (f":{tensor.value_index}" if tensor.value_index else "")]
        if dtype == tensor.dtype:
            ends.append(make_node(name, "Identity", source, T=dtype))
        else:
            ends.append(make_node(name, "Cast", source, SrcT=tensor.dtype, DstT=dtype))
        ends[-1].attr[SHAPES].list.shape.extend([tensor.shape.as_proto()])
    endpoints = Signature(
        [endpoint_of(key, named.tensor, name) for named, key, name in zip(inputs, input_keys, input_names)],
        [endpoint_of(key, named.tensor, name) for named, key, name in zip(outputs, output_keys, output_names)],
    )
    weights = {names[name]: array for name, array in trace.weights.items() if name in kept}
    graph = FrozenGraph(graph_def, weights, {signature: endpoints}, [names[name] for name in initializers])
    # Inputs come first, where readers of a bare GraphDef look for them.
    ordered = sorted(nodes.values(), key=lambda node: node.name not in input_names)
    return graph.with_nodes([*ordered, *ends])


def endpoint_of(key: str, tensor: Any, node: str | None = None) -> Endpoint:
    shape = None if tensor.shape.ndims is None else tensor.shape.as_list()
    return Endpoint(key, f"{node}:0" if node else tensor.name, exported_dtype(tensor).name, shape)


def _shortened(name: str, scopes: set[str]) -> str:
    """Keras opens a scope of the layer's name inside ours: conv/conv/kernel becomes conv/kernel."""
    parts = name.split("/")
    for end in range(len(parts) - 2, 0, -1):
        if "/".join(parts[:end]) in scopes:
            stem = parts[end].rstrip("0123456789").rstrip("_")
            repeats_ours = parts[end - 1].startswith(stem)
            return "/".join(parts[:end] + parts[end + 1 :]) if repeats_ours else name
    return name
