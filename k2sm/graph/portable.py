"""The last pass: leave only what every loader understands, and nothing that varies between runs."""

from __future__ import annotations

import functools
import re
from dataclasses import replace
from typing import Any, Sequence

import tensorflow as tf

from k2sm import stack
from k2sm.graph.frozen import FrozenGraph
from k2sm.graph.nodes import RANDOM_OPS, SHAPES, Node, ancestors, copy_of, every_node, function_references, make_node

# The first lets a runtime turn a loop into faster ops as it loads; the second helps importers of loop bodies.
_KEPT_HINTS = ("_lower_using_switch_merge", SHAPES)
# OpenCV, which reads bare GraphDefs, knows no defaults and fails without these. TensorFlow 1.15 has them all.
_FOR_OPENCV = {
    **dict.fromkeys(("AvgPool", "Conv2D", "Conv2DBackpropInput", "DepthwiseConv2dNative", "MaxPool"), ("data_format",)),
    "LeakyRelu": ("alpha",),
}


def make_portable(graph: FrozenGraph, is_bare: bool = False) -> FrozenGraph:
    """Strip default attributes, device pins, XLA demands and fixed seeds, in function bodies too.

    TensorFlow 1.15's C loader refuses an attribute that it does not know, even at its default value.
    """
    graph_def = copy_of(graph.graph_def)
    names = {}
    for number, function in enumerate(graph_def.library.function):
        # TensorFlow ends a function's name with a counter that runs for the whole process.
        stem = re.sub(r"_\d+$", "", function.signature.name)
        names[function.signature.name] = f"{stem}_{number}"
        function.signature.name = f"{stem}_{number}"
        for key in [key for key in function.attr if key.startswith("_Xla") or key == "_noinline"]:
            del function.attr[key]
        for argument in function.signature.input_arg:
            argument.name = re.sub(r"_\d+_+redundant_placeholder", "_unused_", argument.name)
        _remove_dead_nodes(function)
    for node in every_node(graph_def):
        _strip(node, _FOR_OPENCV.get(node.op, ()) if is_bare else ())
        for reference in function_references(node) if names else []:
            reference.name = names.get(reference.name, reference.name)
    for node in graph_def.node:
        if SHAPES in node.attr:
            del node.attr[SHAPES]
    return replace(graph, graph_def=graph_def)


def _remove_dead_nodes(function: Any) -> None:
    nodes = {node.name: copy_of(node) for node in function.node_def}
    arguments = {argument.name: make_node(argument.name, "Placeholder") for argument in function.signature.input_arg}
    needed = ancestors({**arguments, **nodes}, [*function.ret.values(), *function.control_ret.values()])
    del function.node_def[:]
    function.node_def.extend(node for name, node in nodes.items() if name in needed)


def _strip(node: Node, kept_defaults: Sequence[str]) -> None:
    for field in ("device", "experimental_debug_info", "experimental_type"):
        if field in node.DESCRIPTOR.fields_by_name:
            node.ClearField(field)
    defaults = default_attributes(node.op)
    for key in list(node.attr):
        is_hint = key[0] == "_" and key not in _KEPT_HINTS
        is_seed = node.op in RANDOM_OPS and key in ("seed", "seed2")
        is_default = key in defaults and node.attr[key] == defaults[key]
        if is_hint or is_seed or (is_default and key not in kept_defaults):
            del node.attr[key]
    if node.op == "HashTableV2":  # TensorFlow makes up a random name
        node.attr["shared_name"].s = node.name.encode()
    if node.op == "Const":
        _spell_out(node.attr["value"].tensor)


def _spell_out(tensor: Any) -> None:
    """1.15's TFLite converter aborts on a float constant that leaves its zeros implied."""
    if tensor.dtype == tf.float32.as_datatype_enum and not tensor.tensor_content and not tensor.float_val:
        tensor.tensor_content = tf.make_ndarray(tensor).tobytes()


@functools.lru_cache(maxsize=None)
def default_attributes(op: str) -> dict[str, Any]:
    definition = stack.op_definition(op)
    attributes = definition.attr if definition else []
    return {attribute.name: attribute.default_value for attribute in attributes if attribute.HasField("default_value")}
