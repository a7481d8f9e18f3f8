"""Reading, making and rewiring the nodes of a GraphDef."""

from __future__ import annotations

from collections import defaultdict
from typing import Any, Callable, Iterable, Iterator, Mapping, Sequence

import numpy as np
import tensorflow as tf

Node = Any
SHAPES = "_output_shapes"
TABLE_FILLERS = ("LookupTableImportV2", "InitializeTableV2")  # each takes a table, its keys and its values
RANDOM_OPS = frozenset(
    {"RandomUniform", "RandomUniformInt", "RandomStandardNormal", "TruncatedNormal", "Multinomial"}
    | {"RandomShuffle", "RandomGamma", "RandomPoissonV2", "ParameterizedTruncatedNormal"}
)


def node_name(reference: str) -> str:
    """The node behind `name`, `name:1` or `^name`."""
    return reference.lstrip("^").partition(":")[0]


def port_of(reference: str) -> int:
    return int(reference.partition(":")[2] or 0)


def tensor_name(reference: str) -> str:
    return reference if ":" in reference else f"{reference}:0"


def data_inputs(node: Node) -> list[str]:
    return [reference for reference in node.input if reference[0] != "^"]


def has_control_inputs(node: Node) -> bool:
    return bool(node.input) and node.input[-1][0] == "^"


def set_inputs(node: Node, references: Iterable[str]) -> None:
    references = list(references)
    del node.input[:]
    node.input.extend(references)


def copy_of(message: Any) -> Any:
    copy = type(message)()
    copy.CopyFrom(message)
    return copy


def consumers(nodes: Iterable[Node]) -> dict[str, list[Node]]:
    """For each node's name, the nodes that read it, once for each edge."""
    found = defaultdict(list)
    for node in nodes:
        for reference in node.input:
            found[node_name(reference)].append(node)
    return found


def ancestors(nodes: Mapping[str, Node], roots: Iterable[str]) -> set[str]:
    """The names of the roots and of all that they depend on."""
    return reached(roots, lambda name: map(node_name, nodes[name].input))


def descendants(readers: Mapping[str, list[Node]], roots: Iterable[str]) -> set[str]:
    """The names of the roots and of all that depends on them. `readers` is what `consumers` gives."""
    return reached(roots, lambda name: (reader.name for reader in readers[name]))


def reached(roots: Iterable[str], neighbours: Callable[[str], Iterable[str]]) -> set[str]:
    found, pending = set(), [node_name(root) for root in roots]
    while pending:
        name = pending.pop()
        if name not in found:
            found.add(name)
            pending += neighbours(name)
    return found


def every_node(graph_def: Any) -> Iterator[Node]:
    """The graph's nodes and those in the bodies of its functions."""
    yield from graph_def.node
    for function in graph_def.library.function:
        yield from function.node_def


def function_references(node: Node) -> list[Any]:
    references: list[Any] = []
    for value in node.attr.values():
        references += [value.func] if value.HasField("func") else value.list.func
    return references


def called_functions(graph_def: Any, nodes: Iterable[Node]) -> list[Any]:
    """The functions that these nodes reach, in the order of first use."""
    library = {function.signature.name: function for function in graph_def.library.function}
    found: dict[str, Any] = {}
    pending = list(nodes) if library else []
    for node in pending:
        for name in [node.op, *sorted(reference.name for reference in function_references(node))]:
            if name in library and name not in found:
                found[name] = library[name]
                pending += library[name].node_def
    return list(found.values())


def rename(nodes: Iterable[Node], names: Mapping[str, str]) -> None:
    """Give nodes new names, in place, along with every reference to them."""
    for node in nodes:
        node.name = names.get(node.name, node.name)
        for index, reference in enumerate(node.input):
            old = node_name(reference)
            if old in names:
                node.input[index] = reference.replace(old, names[old], 1)


def through_identities(nodes: Mapping[str, Node], reference: str, ops: Sequence[str] = ("Identity",)) -> Node:
    node = nodes[node_name(reference)]
    for _ in nodes:  # a damaged graph can hold a cycle
        if node.op not in ops or not node.input:
            break
        node = nodes[node_name(node.input[0])]
    return node


def static_shape(node: Node, port: int = 0) -> list[int | None] | None:
    """The shape that TensorFlow inferred for one of a node's outputs, if it did."""
    shapes = node.attr[SHAPES].list.shape if SHAPES in node.attr else []
    return shape_list(shapes[port]) if port < len(shapes) else None


def shape_list(shape: Any) -> list[int | None] | None:
    return None if shape.unknown_rank else [dim.size if dim.size >= 0 else None for dim in shape.dim]


def make_node(name: str, op: str, inputs: Sequence[str] = (), **attributes: Any) -> Node:
    """An attribute is a bool, int, float, bytes, list of ints, tf.DType, or an AttrValue."""
    node = tf.compat.v1.NodeDef(name=name, op=op, input=inputs)
    for key, value in attributes.items():
        if isinstance(value, tf.DType):
            node.attr[key].type = value.as_datatype_enum
        elif isinstance(value, list):
            node.attr[key].list.i.extend(value)
        elif type(value) in _ATTRIBUTE_FIELDS:
            setattr(node.attr[key], _ATTRIBUTE_FIELDS[type(value)], value)
        else:
            node.attr[key].CopyFrom(value)
    return node


_ATTRIBUTE_FIELDS = {bool: "b", int: "i", float: "f", bytes: "s"}


def make_const(name: str, value: Any) -> Node:
    array = np.asarray(value)
    node = make_node(name, "Const", dtype=tf.as_dtype(array.dtype))
    node.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(array))
    node.attr[SHAPES].list.shape.extend([node.attr["value"].tensor.tensor_shape])
    return node


def make_placeholder(name: str, dtype: Any, shape: Sequence[int | None]) -> Node:
    node = make_node(name, "Placeholder", dtype=tf.as_dtype(dtype))
    node.attr["shape"].shape.CopyFrom(tf.TensorShape(shape).as_proto())
    node.attr[SHAPES].list.shape.extend([node.attr["shape"].shape])
    return node


def with_shapes_of(original: Node, node: Node) -> Node:
    """Give a node the first output shape of the one that it stands for."""
    if SHAPES in original.attr:
        node.attr[SHAPES].list.shape.extend(original.attr[SHAPES].list.shape[:1])
    return node
