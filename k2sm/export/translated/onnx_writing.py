"""Hand a prepared graph to tf2onnx, and write what it gives only if onnxruntime loads it."""

from __future__ import annotations

import contextlib
import logging
from pathlib import Path
from typing import Any, Iterator

import onnx
import tensorflow as tf
from tf2onnx import optimizer, tfonnx

from k2sm.errors import UsageError
from k2sm.export.manifest import Manifest
from k2sm.export.translated import embedded
from k2sm.export.translated.onnx_reading import parts_of
from k2sm.export.translated.onnx_session import OnnxSession
from k2sm.export.translated.refusals import Inexpressible, RuntimeRefusal, require_small_enough
from k2sm.graph.frozen import FrozenGraph
from k2sm.graph.nodes import (
    RANDOM_OPS,
    TABLE_FILLERS,
    ancestors,
    every_node,
    make_node,
    tensor_name,
    through_identities,
)
from k2sm.graph.session import open_session
from k2sm.stack.extras import tf2onnx_optimizers

OPSET = 15  # onnxruntime 1.10, the last for Python 3.7, reads no later one


def write_onnx(path: Path, recorded: Manifest, graph: FrozenGraph) -> dict[str, str]:
    require_small_enough(graph)
    model = _converted(graph)
    for node in parts_of(model, onnx.NodeProto):
        for seed in [one for one in node.attribute if one.name == "seed"]:  # every session would draw the same
            node.attribute.remove(seed)
    model.metadata_props.add(key=embedded.KEY, value=embedded.encoded(recorded))
    content = model.SerializeToString()
    try:
        OnnxSession(content)
    except RuntimeRefusal as error:
        raise Inexpressible(graph, f"onnxruntime refuses it ({error})") from error
    path.write_bytes(content)
    return {}


def _converted(graph: FrozenGraph) -> Any:
    inputs, outputs = graph.signature.inputs, graph.signature.outputs
    for key in {end.key for end in inputs} & {end.key for end in outputs}:
        raise UsageError(f"An input and an output of an ONNX file cannot both be '{key}'.", "Use --output-key.")
    graph_def = _with_weights(graph)
    for number, node in enumerate(node for node in every_node(graph_def) if node.op in RANDOM_OPS):
        node.attr["seed2"].i = number  # tf2onnx merges nodes that look alike, even random ones
    with tf.Graph().as_default() as live:
        tf.import_graph_def(graph_def, name="")
    del graph_def
    tables = dict(_tables(graph, live))
    with _complaints() as complaints:
        try:
            converted = tfonnx.process_tf_graph(
                live,
                opset=OPSET,
                input_names=[end.tensor for end in inputs],
                output_names=[end.tensor for end in outputs],
                tensors_to_rename={end.tensor: end.key for end in inputs + outputs},
                initialized_tables=tables,
            )
            if not complaints:
                # To catch errors, it would copy the weights before each of some forty steps.
                optimised = optimizer.optimize_graph(converted, catch_errors=False, optimizers=tf2onnx_optimizers())
                return optimised.make_model("")
        except MemoryError:
            raise
        except Exception as error:  # it refuses with asserts, ValueErrors and plain Exceptions
            raise Inexpressible(graph, f"tf2onnx fails ({error})", " ".join([*complaints, str(error)])) from error
    raise Inexpressible(graph, f"tf2onnx says: {complaints[0]}")


def _with_weights(graph: FrozenGraph) -> Any:
    graph_def = graph.with_nodes(graph.graph_def.node).graph_def
    for node in (node for node in graph_def.node if node.name in graph.weights):
        node.CopyFrom(make_node(node.name, "Const", dtype=node.attr["dtype"]))
        node.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(graph.weights[node.name].read()))
    return graph_def


def _tables(graph: FrozenGraph, live: Any) -> Iterator[tuple[bytes, list[Any]]]:
    """tf2onnx wants the keys and values of each lookup table, by the table's name."""
    nodes = graph.nodes()
    for name in ancestors(nodes, graph.initializers):
        if nodes[name].op in TABLE_FILLERS:
            table, *content = nodes[name].input[:3]
            with open_session(live) as session:
                yield through_identities(nodes, table).attr["shared_name"].s, session.run([*map(tensor_name, content)])


class _Collector(logging.Handler):
    def __init__(self) -> None:
        super().__init__(logging.ERROR)
        self.messages: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.messages.append(record.getMessage())


@contextlib.contextmanager
def _complaints() -> Iterator[list[str]]:
    """For an op that it lacks, tf2onnx logs an error and goes on to write a broken file."""
    logger, collector = logging.getLogger("tf2onnx"), _Collector()
    logger.addHandler(collector)
    propagated, logger.propagate = logger.propagate, False
    try:
        yield collector.messages
    finally:
        logger.propagate = propagated
        logger.removeHandler(collector)
