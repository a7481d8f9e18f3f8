"""A SavedModel or a bare GraphDef as a candidate: choose a signature, and load it as a server would."""

from __future__ import annotations

import contextlib
import os
from dataclasses import replace
from typing import Sequence

import tensorflow as tf

from k2sm.check.candidates.runner import Runner, imported
from k2sm.check.candidates.safety import require_harmless, unknown_ops
from k2sm.check.runnable import RunError
from k2sm.check.sides import Side
from k2sm.errors import UsageError
from k2sm.export.reading import Export, MetaGraph
from k2sm.export.variables import CHECKPOINT
from k2sm.graph.capture import endpoint_of
from k2sm.graph.frozen import FrozenGraph, Signature
from k2sm.graph.inlining import inline_calls
from k2sm.graph.nodes import ancestors, every_node, node_name
from k2sm.options import DEFAULT_SIGNATURE, DEFAULT_TAG


def choose_meta_graph(export: Export, tags: Sequence[str], noun: str = "The export") -> MetaGraph:
    candidates = [one for one in export.meta_graphs if set(one.tags) == set(tags or [DEFAULT_TAG])]
    if not candidates and not tags and len(export.meta_graphs) == 1:
        candidates = export.meta_graphs
    if not candidates:
        choices = "; ".join(",".join(one.tags) for one in export.meta_graphs)
        raise UsageError(f"{noun} has MetaGraphs with these tags: {choices}.", "Choose one with --tags.")
    return candidates[0]


def choose(export: Export, tags: Sequence[str], signature: str | None) -> tuple[MetaGraph, str]:
    """Pick the MetaGraph and the signature that were asked for, or else the default or only ones."""
    meta_graph = choose_meta_graph(export, tags)
    names = list(meta_graph.graph.signatures)
    recorded = export.recorded
    if recorded and signature == recorded.image_signature:
        signature = None  # it is checked by way of the signature that it was made from
    own = [name for name in recorded.signatures[:1] if name in names] if recorded else []
    name = signature or (own or (names if len(names) == 1 else [DEFAULT_SIGNATURE]))[0]
    if name not in names:
        raise UsageError(
            f"The export has these signatures: {', '.join(names) or 'none'}.", "Choose one with --signature."
        )
    return meta_graph, name


def loadable_graph(export: Export, meta_graph: MetaGraph, signatures: dict[str, Signature]) -> FrozenGraph:
    """The part of the graph that these signatures need, every node of which has been found harmless."""
    graph = replace(meta_graph.graph, signatures=signatures)
    roots = [end.tensor for one in signatures.values() for end in one.inputs + one.outputs]
    roots += [name for step, feeds in _setup(export, meta_graph) for name in (step, *feeds)]
    checkpoint_tensor = meta_graph.saver.filename_tensor_name if _has_checkpoint(export, meta_graph) else None
    names = {node.name for node in graph.graph_def.node}
    references = [*roots, *(reference for node in graph.graph_def.node for reference in node.input)]
    missing = [reference for reference in references if node_name(reference) not in names]
    if missing:
        raise RunError(f"the graph refers to '{missing[0]}', which it does not hold")
    # TensorFlow 2 exports keep their layers inside functions, where nothing can look at them.
    graph = inline_calls(graph, keep_xla=True)
    require_harmless(graph, roots, checkpoint_tensor, export.path, meta_graph.assets)
    needed = ancestors(graph.nodes(), roots)
    unknown = unknown_ops(meta_graph.graph)
    if unknown:
        raise RunError(f"TensorFlow's loader refuses the op {', '.join(unknown[:5])}, which this TensorFlow lacks")
    kept = [node for name, node in graph.copied_nodes().items() if name in needed]
    for node in kept:
        node.device = ""
        if "_class" in node.attr:  # it may name a node that is not needed
            del node.attr["_class"]
    return graph.with_nodes(kept, weights={name: array for name, array in graph.weights.items() if name in needed})


def open_graph(export: Export, meta_graph: MetaGraph, graph: FrozenGraph) -> Runner:
    """Restore the variables of a `loadable_graph`, then fill its tables."""
    return Runner(graph, setup=_setup(export, meta_graph))


def open_signatures(
    export: Export, meta_graph: MetaGraph, signatures: dict[str, Signature], sessions: contextlib.ExitStack
) -> Runner:
    """Gate and load what these signatures need, for as long as `sessions` lasts."""
    graph = loadable_graph(export, meta_graph, signatures)
    whole = meta_graph.graph.graph_def
    if whole.library.function or len(graph.graph_def.node) < len(whole.node):
        imported(whole)  # TensorFlow's loader checks every node, even one that no signature needs
    return sessions.enter_context(contextlib.closing(open_graph(export, meta_graph, graph)))


def _has_checkpoint(export: Export, meta_graph: MetaGraph) -> bool:
    return meta_graph.saver is not None and (export.path / f"{CHECKPOINT}.index").is_file()


def _setup(export: Export, meta_graph: MetaGraph) -> list[tuple[str, dict]]:
    assets = {tensor: os.fsencode(export.path / "assets" / name) for tensor, name in meta_graph.assets.items()}
    setup: list[tuple[str, dict]] = [(name, assets) for name in meta_graph.graph.initializers]
    if _has_checkpoint(export, meta_graph):
        saver = meta_graph.saver
        setup.insert(0, (saver.restore_op_name, {saver.filename_tensor_name: os.fsencode(export.path / CHECKPOINT)}))
    return setup


def side_of(export: Export, runner: Runner, signature: Signature) -> Side:
    """k2sm's own exports compute in float32; for others the graph's types tell."""
    ends = signature.outputs
    outputs = [endpoint_of(end.key, runner.tensor(end.tensor)) if end.dtype == "unknown" else end for end in ends]
    signature = Signature(signature.inputs, outputs)
    if export.recorded:
        side = Side(runner, signature, is_quantized=bool(export.recorded.options.quantize))
        side.fixes_draws = True  # also where it was frozen from a graph that names no layers
        return side
    types = {node.attr["T"].type for node in every_node(runner.graph.graph_def) if "T" in node.attr}
    half = [dtype.name for dtype in (tf.bfloat16, tf.float16) if dtype.as_datatype_enum in types]
    return Side(runner, signature, half[0] if half else "float32")
