"""The form with its weights in `variables/`: the same graph, with a variable for each constant weight."""

from __future__ import annotations

import contextlib
import os
import tempfile
from pathlib import Path
from typing import Any, Iterator, Mapping, Sequence

import numpy as np
import tensorflow as tf
from tensorflow.core.framework import variable_pb2

from k2sm.arrays import LazyArray
from k2sm.errors import K2smError
from k2sm.graph.frozen import FrozenGraph
from k2sm.graph.merging import content_keys
from k2sm.graph.nodes import make_const, make_node
from k2sm.graph.session import open_session
from k2sm.names import UniqueNames

CHECKPOINT = "variables/variables"
RESTORE_SCOPE = "k2sm_restore"


def checkpoint_keys(graphs: Sequence[FrozenGraph]) -> list[dict[str, str]]:
    """For each graph, the key in the one checkpoint of each of its weights. Equal weights share a key."""
    unique, keys = UniqueNames(), {}
    contents = content_keys([graph.weights for graph in graphs])
    for name, content in (item for group in contents for item in group.items()):
        if content not in keys:
            keys[content] = unique.take(name)
    return [{name: keys[content] for name, content in group.items()} for group in contents]


def with_variables(graph: FrozenGraph, meta_graph: Any, keys: Mapping[str, str]) -> FrozenGraph:
    """Return the graph that reads variables, and enter their saver and their list into `meta_graph`."""
    names = list(graph.weights)
    dtypes = tf.compat.v1.AttrValue()
    dtypes.list.type.extend(tf.as_dtype(array.dtype).as_datatype_enum for array in graph.weights.values())
    arguments = [
        make_const(f"{RESTORE_SCOPE}/prefix", b"model"),
        make_const(f"{RESTORE_SCOPE}/names", np.array([keys[name].encode() for name in names], object)),
        make_const(f"{RESTORE_SCOPE}/slices", np.array([b""] * len(names), object)),
    ]
    restore = make_node(f"{RESTORE_SCOPE}/RestoreV2", "RestoreV2", [node.name for node in arguments], dtypes=dtypes)
    nodes, assignments = [], []
    for node in graph.graph_def.node:
        if node.name not in graph.weights:
            nodes.append(node)
            continue
        handle, dtype = f"{node.name}/variable", node.attr["dtype"]
        nodes.append(
            make_node(handle, "VarHandleOp", dtype=dtype, shape=node.attr["shape"], shared_name=handle.encode())
        )
        nodes.append(make_node(node.name, "ReadVariableOp", [handle], dtype=dtype))
    for index, name in enumerate(names):
        handle, dtype = f"{name}/variable", tf.as_dtype(graph.weights[name].dtype)
        assignments.append(
            make_node(f"{handle}/Assign", "AssignVariableOp", [handle, f"{restore.name}:{index}"], dtype=dtype)
        )
        # TensorFlow 2's loader finds the variables of such a graph through this collection.
        definition = variable_pb2.VariableDef(
            variable_name=f"{handle}:0",
            initializer_name=assignments[-1].name,
            snapshot_name=f"{name}:0",
            is_resource=True,
        )
        meta_graph.collection_def["variables"].bytes_list.value.append(definition.SerializeToString())
    restore_all = make_node(f"{RESTORE_SCOPE}/all", "NoOp", [f"^{node.name}" for node in assignments])
    saver = meta_graph.saver_def
    saver.filename_tensor_name = saver.save_tensor_name = f"{arguments[0].name}:0"
    saver.restore_op_name, saver.version = restore_all.name, saver.V2
    return graph.with_nodes([*nodes, *arguments, restore, *assignments, restore_all], weights={})


def write_checkpoint(folder: Path, weights: Mapping[str, LazyArray]) -> None:
    (folder / CHECKPOINT).parent.mkdir()
    with tf.Graph().as_default() as graph:
        tensors = [tf.compat.v1.placeholder(array.dtype) for array in weights.values()]
        save = tf.raw_ops.SaveV2(
            prefix=os.fsencode(folder / CHECKPOINT),
            tensor_names=list(weights),
            shape_and_slices=[""] * len(weights),
            tensors=tensors,
        )
    with open_session(graph) as session:
        try:
            session.run(save, {tensor: array.read() for tensor, array in zip(tensors, weights.values())})
        except tf.errors.OpError as error:
            raise K2smError(f"The variables cannot be written: {error.message.splitlines()[0]}") from error


@contextlib.contextmanager
def restorable(export: Path) -> Iterator[Path]:
    """Yield a path to the export under which its checkpoint is found: RestoreV2 takes `run[1]` for a pattern."""
    index = export / f"{CHECKPOINT}.index"
    if {"[", "\\"}.isdisjoint(str(export)) or not index.is_file() or tf.io.gfile.glob([os.fsencode(index)]):
        yield export
        return
    with tempfile.TemporaryDirectory(prefix="k2sm-") as folder:
        link = Path(folder, "export")
        link.symlink_to(export.resolve())
        yield link
