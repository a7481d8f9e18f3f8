"""Describe any export, and find what would keep it from serving. Nothing is run."""

from __future__ import annotations

from collections import Counter
from dataclasses import asdict
from typing import Any, Iterator

import tensorflow as tf

from k2sm.arrays import element_count
from k2sm.export.reading import Export, MetaGraph
from k2sm.graph.batch_norm import FUSED_BATCH_NORMS
from k2sm.graph.branches import is_learning_phase
from k2sm.graph.compatibility import obstacles_on_1_15
from k2sm.graph.frozen import FrozenGraph
from k2sm.graph.inlining import demands_xla, inline_calls
from k2sm.graph.lowering import is_channels_first
from k2sm.graph.nodes import (
    RANDOM_OPS,
    Node,
    ancestors,
    called_functions,
    every_node,
    node_name,
    shape_list,
    through_identities,
)
from k2sm.options import DEFAULT_SIGNATURE, DEFAULT_TAG
from k2sm.source import sniff

_VARIABLES = ("VarHandleOp", "VariableV2", "Variable")
_RECONVERT = "Convert the Keras file with k2sm, which"
_REMEDIES = {
    "no_serve_tag": "TensorFlow Serving loads the MetaGraph tagged exactly `serve`; export with that tag.",
    "no_default_signature": "Clients must name a signature in every request, or export one as `serving_default`.",
    "missing_tensor": "The graph is damaged; export it again.",
    "learning_phase": f"{_RECONVERT} leaves the training branches out.",
    "dangling_placeholder": "Add it to the signature, or replace it by a constant.",
    "training_op": "Unless the model is meant to be random, export it with training=False.",
    "device_pin": f"A host without that device cannot load it. {_RECONVERT} pins nothing.",
    "nchw": f"CPUs lack these kernels. {_RECONVERT} emits NHWC.",
    "xla_only": f"TensorFlow Serving has no XLA on a CPU. {_RECONVERT} emits plain ops.",
    "uninitialised_table": "Export with an init op that fills the table.",
    "python_op": "Only the Python process that made the graph can run it; rewrite that part with TensorFlow ops.",
    "not_in_1_15": "Serve it with TensorFlow 2, or convert the Keras file with k2sm --target 1.15.",
}


def describe_export(export: Export) -> dict[str, Any]:
    findings = []
    if export.format == sniff.SAVED_MODEL and not any(one.tags == [DEFAULT_TAG] for one in export.meta_graphs):
        findings.append(_finding("no_serve_tag", "No MetaGraph is tagged exactly `serve`."))
    meta_graphs = []
    for meta_graph in export.meta_graphs:
        meta_graphs.append(_describe(meta_graph))
        if DEFAULT_TAG in meta_graph.tags or len(export.meta_graphs) == 1:
            findings += _findings(meta_graph.graph)
    made_by = export.manifest and {key: export.manifest.get(key) for key in ("writer", "source_sha256", "versions")}
    return {"kind": export.format, "k2sm": made_by, "meta_graphs": meta_graphs, "findings": findings}


def _describe(meta_graph: MetaGraph) -> dict[str, Any]:
    graph = meta_graph.graph
    ops = Counter("Const" if node.name in graph.weights else node.op for node in every_node(graph.graph_def))
    return {
        "tags": meta_graph.tags,
        "signatures": {
            name: {"method": meta_graph.methods.get(name), **asdict(signature)}
            for name, signature in graph.signatures.items()
        },
        "initializers": graph.initializers,
        "frozen": not any(ops[op] for op in _VARIABLES),
        "weight_bytes": sum(_weight_bytes(graph, node) for node in every_node(graph.graph_def)),
        "nodes": sum(ops.values()),
        "ops": dict(sorted(ops.items(), key=lambda item: (-item[1], item[0]))),
    }


def _weight_bytes(graph: FrozenGraph, node: Node) -> int:
    if node.name in graph.weights:
        return graph.weights[node.name].nbytes
    if node.op not in ("Const", *_VARIABLES) or not node.attr["dtype"].type:
        return 0
    dtype = tf.as_dtype(node.attr["dtype"].type)
    shape = shape_list(node.attr["value"].tensor.tensor_shape if node.op == "Const" else node.attr["shape"].shape)
    is_weight = shape and (dtype.is_floating or dtype == tf.int8)
    return element_count([size or 0 for size in shape or []]) * dtype.size if is_weight else 0


def _finding(code: str, problem: str) -> dict[str, str]:
    return {"code": code, "problem": problem, "remedy": _REMEDIES[code]}


def _findings(graph: FrozenGraph) -> Iterator[dict[str, str]]:
    if DEFAULT_SIGNATURE not in graph.signatures:
        yield _finding("no_default_signature", "There is no signature named `serving_default`.")
    # A loader checks every node, whether or not a signature needs it.
    reasons = dict.fromkeys(obstacle.reason for obstacle in obstacles_on_1_15(graph, graph.nodes()))
    reasons = {reason: None for reason in reasons if "channels_first" not in reason}
    if reasons:
        yield _finding("not_in_1_15", f"TensorFlow 1.15 cannot run it: {'; '.join(list(reasons)[:6])}.")
    try:
        yield from _graph_findings(graph)
    except (KeyError, ValueError, IndexError) as error:
        yield _finding("missing_tensor", f"The graph or a signature refers to {error}, which is not there.")


def _graph_findings(original: FrozenGraph) -> Iterator[dict[str, str]]:
    graph = inline_calls(original)
    nodes = graph.nodes()
    signatures = graph.signatures.values()
    outputs = [end.tensor for signature in signatures for end in signature.outputs if end.tensor]
    needed = ancestors(nodes, outputs) if outputs else set(nodes)
    top_level = [node for name, node in nodes.items() if name in needed]
    used = top_level + [node for function in called_functions(graph.graph_def, top_level) for node in function.node_def]
    fed = {node_name(end.tensor) for signature in signatures for end in signature.inputs} | set(graph.weights)
    setup = [nodes[name] for name in ancestors(nodes, graph.initializers)]
    filled = {_table(nodes, node) for node in setup if node.op.startswith(("LookupTableImport", "InitializeTable"))}
    functions = original.graph_def.library.function
    suspects = {
        "learning_phase": (
            "The Keras learning phase is still a placeholder",
            [n for n in top_level if is_learning_phase(n)],
        ),
        "dangling_placeholder": (
            "An output needs a placeholder that no signature feeds",
            [n for n in top_level if n.op == "Placeholder" and n.name not in fed and not is_learning_phase(n)],
        ),
        "training_op": ("The graph holds dropout, noise or batch statistics", [n for n in used if _is_training_op(n)]),
        "device_pin": ("Nodes are pinned to a device", [n for n in every_node(graph.graph_def) if _is_pinned(n)]),
        "nchw": ("Kernels take channels first", [n for n in used if is_channels_first(n) and n.op != "BiasAdd"]),
        "xla_only": (
            "Calls must be compiled by XLA",
            [n for n in every_node(original.graph_def) if demands_xla(n) or n.op.startswith("Xla")]
            or [function.signature for function in functions if demands_xla(function)],
        ),
        "uninitialised_table": (
            "A lookup table is never filled",
            [n for n in top_level if n.op.startswith("LookupTableFind") and _table(nodes, n) not in filled],
        ),
        "python_op": ("The graph calls Python", [n for n in used if "PyFunc" in n.op]),
    }
    for code, (problem, found) in suspects.items():
        if found:
            others = f" and {len(found) - 1} more" if len(found) > 1 else ""
            yield _finding(code, f"{problem}: '{found[0].name}'{others}.")


def _table(nodes: dict[str, Node], reader: Node) -> str:
    return through_identities(nodes, reader.input[0]).name


def _is_training_op(node: Node) -> bool:
    if node.op in FUSED_BATCH_NORMS:
        return "is_training" not in node.attr or node.attr["is_training"].b
    return node.op in RANDOM_OPS or node.op.startswith("StatelessRandom") or "AssignMovingAvg" in node.name


def _is_pinned(node: Node) -> bool:
    """Every host has a CPU, and savers pin their own nodes to it."""
    return bool(node.device) and node.device.upper().replace("DEVICE:", "") not in ("/CPU:0", "/CPU:*")
