"""Make each variable a weight, whose values stay in the checkpoint until they are needed."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any, Iterator, Mapping

import numpy as np
import tensorflow as tf

from k2sm.arrays import LazyArray
from k2sm.errors import K2smError
from k2sm.freeze.handles import Dereferencer, Variable, changing
from k2sm.graph.frozen import FrozenGraph
from k2sm.graph.nodes import Node, ancestors, make_const, make_placeholder, node_name, port_of, through_identities

_VARIABLES = ("VarHandleOp", "VariableV2", "Variable")
_ASSIGNMENTS = ("AssignVariableOp", "Assign")
_WRITING_TO_REFERENCES = ("Assign", "AssignAdd", "AssignSub")
_FETCH_AGAIN = "Copy the whole folder again, with variables/."


def saved_values(graph: FrozenGraph, checkpoint: Path, restore_op: str | None) -> dict[str, LazyArray]:
    """Follow the graph's own restore op to each variable's place in the checkpoint."""
    nodes = graph.nodes()
    if restore_op not in nodes:
        return {}
    try:
        reader = tf.compat.v1.train.NewCheckpointReader(os.fsencode(checkpoint))
    except tf.errors.OpError as error:
        raise _damaged(error) from error
    shapes, dtypes = reader.get_variable_to_shape_map(), reader.get_variable_to_dtype_map()
    values, lists = {}, {}
    for variable, source in _assignments(nodes, [restore_op]):
        restore, port = _producer(nodes, source)
        if restore.op != "RestoreV2":
            continue
        if restore.name not in lists:
            constants = (graph.constant(through_identities(nodes, one)) for one in restore.input[1:3])
            lists[restore.name] = [one.read() for one in constants if one]
        name, part = (texts[port].decode() for texts in lists[restore.name])
        if name in shapes:
            values[variable] = _saved(reader, name, shapes[name], dtypes[name], part)
    for variable, _ in _assignments(nodes, graph.initializers):
        values.pop(variable, None)
    return values


def _assignments(nodes: Mapping[str, Node], roots: list[str]) -> Iterator[tuple[str, str]]:
    for name in sorted(ancestors(nodes, roots)):
        if nodes[name].op in _ASSIGNMENTS:
            yield _storage(_producer(nodes, nodes[name].input[0])[0]), nodes[name].input[1]


def _producer(nodes: Mapping[str, Node], reference: str) -> tuple[Node, int]:
    node = nodes[node_name(reference)]
    while node.op in ("Identity", "IdentityN"):
        reference = node.input[port_of(reference)]
        node = nodes[node_name(reference)]
    return node, port_of(reference)


def _storage(node: Node) -> str:
    """Nodes with the same shared name are one variable."""
    container, name = (node.attr[key].s if key in node.attr else b"" for key in ("container", "shared_name"))
    return repr((container, name or node.name.encode()))


def _saved(reader: Any, name: str, shape: list[int], dtype: Any, part: str) -> LazyArray:
    """A part of a partitioned variable is written as `8 2 0,4:-`: the whole shape, then each start and length."""
    spans = [span.split(",") for span in part.rpartition(" ")[2].split(":")] if part else []
    index = tuple(slice(None) if one == ["-"] else slice(int(one[0]), int(one[0]) + int(one[1])) for one in spans)

    def read() -> np.ndarray:
        try:
            return np.asarray(reader.get_tensor(name), dtype.as_numpy_dtype)[(*index, ...)]
        except (tf.errors.OpError, IndexError) as error:  # IndexError is its word for a file that ends too soon
            raise _damaged(error) from error

    sizes = [len(range(size)[one]) for size, one in zip(shape, index)] if index else shape
    return LazyArray(name, tuple(sizes), np.dtype(dtype.as_numpy_dtype), read)


def _damaged(error: Exception) -> K2smError:
    return K2smError(f"The checkpoint in variables/ cannot be read ({str(error)[:200]}).", _FETCH_AGAIN)


def with_weights(graph: FrozenGraph, values: Mapping[str, LazyArray]) -> FrozenGraph:
    """Replace the variables of a graph that holds nothing but what its signatures need."""
    nodes, weights, handles = graph.copied_nodes(), dict(graph.weights), {}
    for name, node in nodes.items():
        if node.op in _WRITING_TO_REFERENCES:
            raise changing(node_name(node.input[0]), node.op)
        if node.op in ("RefSwitch", "RefEnter", "RefIdentity"):
            node.op = node.op[len("Ref") :]
        if node.op not in _VARIABLES:
            continue
        array = values.get(_storage(node))
        if array is None:
            raise K2smError(f"The variable '{name}' has no value in variables/, so it cannot be frozen.", _FETCH_AGAIN)
        dtype = tf.as_dtype(array.dtype)
        if node.op == "VarHandleOp":
            handles[name] = Variable(name, dtype.as_datatype_enum, array.shape)
        if dtype.is_floating and array.shape:
            weights[name] = array
            nodes[name] = make_placeholder(name, dtype, array.shape)
        else:  # it may be a shape, an index or a switch, which passes must see
            nodes[name] = make_const(name, array.read())
    dereferencer = Dereferencer(graph.graph_def.library.function)
    added, _ = dereferencer.rewrite(list(nodes.values()), handles)
    frozen = graph.with_nodes([*nodes.values(), *added], weights=weights)
    frozen.graph_def.ClearField("library")
    if dereferencer.functions:
        frozen.graph_def.library.function.extend(dereferencer.functions.values())
    return frozen
