"""Describe any export, and find what would keep it from serving. Nothing is run."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import asdict, dataclass
from typing import Any, Iterator

import tensorflow as tf

from k2sm.arrays import element_count
from k2sm.check.candidates.safety import unknown_ops
from k2sm.export.reading import Export, MetaGraph
from k2sm.export.translated.contents import Contents, TranslatedFile
from k2sm.export.variables import CHECKPOINT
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
    function_references,
    node_name,
    shape_list,
    through_identities,
)
from k2sm.options import DEFAULT_SIGNATURE, DEFAULT_TAG
from k2sm.source import sniff

_VARIABLES = ("VarHandleOp", "VariableV2", "Variable")
_IN_FUNCTION = re.compile(r"\^[^:]+|[^:]+(:[^:]+:\d+)?")
_RECONVERT = "Convert the Keras file with k2sm, which"
_REMEDIES = {
    "no_serve_tag": "TensorFlow Serving loads the MetaGraph tagged exactly `serve`; export with that tag.",
    "no_default_signature": "Clients must name a signature in every request, or export one as `serving_default`.",
    "missing_tensor": "The graph is damaged; export it again.",
    "unknown_op": "Serve it with a TensorFlow that has these ops, or export it again without them.",
    "missing_variables": "Copy the whole export, with its variables/ folder.",
    "changed_files": "Copy the export afresh, or convert the model again.",
    "learning_phase": f"{_RECONVERT} leaves the training branches out.",
    "dangling_placeholder": "Add it to the signature, or replace it by a constant.",
    "training_op": "Unless the model is meant to be random, export it with training=False.",
    "device_pin": f"A host without that device cannot load it. {_RECONVERT} pins nothing.",
    "nchw": f"CPUs lack these kernels. {_RECONVERT} emits NHWC.",
    "xla_only": f"TensorFlow Serving has no XLA on a CPU. {_RECONVERT} emits plain ops.",
    "uninitialised_table": "Export with an init op that fills the table.",
    "custom_op": "A runtime needs further libraries for it, and `k2sm verify` does not run it.",
    "other_files": "Keep them beside it. `k2sm verify` opens no file that another names: save the model as one file.",
    "not_standard": "Its converter left the op as it was. Convert the Keras file with k2sm, which checks the result.",
    "python_op": "Only the Python process that made the graph can run it; rewrite that part with TensorFlow ops.",
    "not_in_1_15": "Serve it with TensorFlow 2, or convert the Keras file with k2sm --target 1.15.",
}


@dataclass(frozen=True)
class Finding:
    code: str
    problem: str
    remedy: str


def describe_export(export: Export) -> dict[str, Any]:
    recorded = export.recorded
    return {
        "kind": export.format,
        "k2sm": recorded and {key: getattr(recorded, key) for key in ("writer", "source_sha256", "versions")},
        "meta_graphs": [_describe(export, meta_graph) for meta_graph in export.meta_graphs],
        "findings": [asdict(finding) for finding in findings_of(export)],
    }


def findings_of(export: Export) -> Iterator[Finding]:
    if isinstance(export, TranslatedFile):
        yield from _file_findings(export.contents)
        return
    if export.format == sniff.SAVED_MODEL and not any(one.tags == [DEFAULT_TAG] for one in export.meta_graphs):
        yield _finding("no_serve_tag", "No MetaGraph is tagged exactly `serve`.")
    changed = export.recorded.changed_files(export.path) if export.recorded else []
    if changed:
        yield _finding("changed_files", f"Files are missing, or differ from what k2sm wrote: {_some(changed)}.")
    for meta_graph in export.meta_graphs:
        if DEFAULT_TAG in meta_graph.tags or len(export.meta_graphs) == 1:
            has_variables = any(node.op in _VARIABLES for node in meta_graph.graph.graph_def.node)
            if meta_graph.saver and has_variables and not _has_checkpoint(export):
                yield _finding("missing_variables", "The graph has variables, and the export lacks their values.")
            yield from _findings(meta_graph.graph)


def _file_findings(contents: Contents) -> Iterator[Finding]:
    for code, problem, names in (
        ("custom_op", "It has ops from outside the format's standard", contents.custom_ops),
        ("other_files", "It keeps weights in other files", contents.other_files),
        ("not_standard", "No runtime loads it, since the format has no op", contents.unknown_ops),
    ):
        if names:
            yield _finding(code, f"{problem}: {_some(names)}.")


def _has_checkpoint(export: Export) -> bool:
    return all(any(export.path.glob(f"{CHECKPOINT}{ending}")) for ending in (".index", ".data-*"))


def _describe(export: Export, meta_graph: MetaGraph) -> dict[str, Any]:
    graph = meta_graph.graph
    ops = Counter("Const" if node.name in graph.weights else node.op for node in every_node(graph.graph_def))
    weight_bytes = sum(_weight_bytes(graph, node) for node in every_node(graph.graph_def))
    if isinstance(export, TranslatedFile):
        ops, weight_bytes = Counter(export.contents.ops), export.contents.weight_bytes
    return {
        "tags": meta_graph.tags,
        "signatures": {
            name: {"method": meta_graph.methods.get(name), **asdict(signature)}
            for name, signature in graph.signatures.items()
        },
        "initializers": graph.initializers,
        "frozen": not any(ops[op] for op in (*_VARIABLES, "VAR_HANDLE")),
        "weight_bytes": weight_bytes,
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


def _finding(code: str, problem: str) -> Finding:
    return Finding(code, problem, _REMEDIES[code])


def _some(names: list[str]) -> str:
    return f"'{names[0]}'" + (f" and {len(names) - 1} more" if len(names) > 1 else "")


def _findings(graph: FrozenGraph) -> Iterator[Finding]:
    if DEFAULT_SIGNATURE not in graph.signatures:
        yield _finding("no_default_signature", "There is no signature named `serving_default`.")
    # A loader checks every node, whether or not a signature needs it.
    unknown, missing = unknown_ops(graph), list(dict.fromkeys(_missing_names(graph)))
    if unknown:
        yield _finding("unknown_op", f"This TensorFlow cannot load it, for want of the op {_some(unknown)}.")
    if missing:
        yield _finding("missing_tensor", f"The graph or a signature refers to what is not there: {_some(missing)}.")
        return
    reasons = dict.fromkeys(obstacle.reason for obstacle in obstacles_on_1_15(graph, graph.nodes()))
    reasons = {reason: None for reason in reasons if "channels_first" not in reason}
    if reasons:
        yield _finding("not_in_1_15", f"TensorFlow 1.15 cannot run it: {'; '.join(list(reasons)[:6])}.")
    # A call can be inlined only where its ops are known.
    yield from _graph_findings(graph, graph if unknown else inline_calls(graph))


def _missing_names(graph: FrozenGraph) -> Iterator[str]:
    nodes, library = graph.nodes(), graph.graph_def.library.function
    references = [reference for node in graph.graph_def.node for reference in node.input]
    # A sparse or composite endpoint names no tensor.
    for reference in references + list(filter(None, graph.roots())):
        if node_name(reference) not in nodes or not re.fullmatch(r"[^:]+(:\d+)?", reference):
            yield reference
    functions = {function.signature.name for function in library}
    for node in every_node(graph.graph_def):
        called = [one.name for one in function_references(node)]
        yield from (name for name in called if name not in functions)
        if node.op.endswith("PartitionedCall") and not ("f" in node.attr and node.attr["f"].HasField("func")):
            yield f"the function of {node.name}"
        if node.op.endswith("PartitionedCall") and len(node.input) < _argument_count(library, called):
            yield f"an argument of {node.name}"
    for function in library:
        arguments = {argument.name for argument in function.signature.input_arg}
        inside = {node.name for node in function.node_def}
        either = inside | arguments
        results = [function.ret.get(output.name, output.name + ":") for output in function.signature.output_arg]
        effects = [f"^{name}" for name in function.control_ret.values()]
        for reference in [one for node in function.node_def for one in node.input] + results + effects:
            known = either if reference.startswith("^") else inside if ":" in reference else arguments
            if not _IN_FUNCTION.fullmatch(reference) or node_name(reference) not in known:
                yield f"{reference} in {function.signature.name}"


def _argument_count(library: Any, names: list[str]) -> int:
    return max((len(one.signature.input_arg) for one in library if one.signature.name in names), default=0)


def _graph_findings(original: FrozenGraph, graph: FrozenGraph) -> Iterator[Finding]:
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
            yield _finding(code, f"{problem}: {_some([node.name for node in found])}.")


def _table(nodes: dict[str, Node], reader: Node) -> str:
    return through_identities(nodes, reader.input[0]).name if reader.input else ""


def _is_training_op(node: Node) -> bool:
    if node.op in FUSED_BATCH_NORMS:
        return "is_training" not in node.attr or node.attr["is_training"].b
    return node.op in RANDOM_OPS or node.op.startswith("StatelessRandom") or "AssignMovingAvg" in node.name


def _is_pinned(node: Node) -> bool:
    """Every host has a CPU, and savers pin their own nodes to it."""
    return bool(node.device) and node.device.upper().replace("DEVICE:", "") not in ("/CPU:0", "/CPU:*")
