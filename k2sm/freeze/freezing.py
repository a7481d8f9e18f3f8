"""The order of the steps that freeze a loaded graph."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Any, Mapping

from k2sm.errors import K2smError, UsageError, ours
from k2sm.freeze import tidying
from k2sm.freeze.sharing import with_shared_nodes
from k2sm.freeze.tables import Fetch, with_filled_tables
from k2sm.freeze.variables import saved_values, with_weights
from k2sm.graph.branches import pin_learning_phase, take_constant_branches
from k2sm.graph.cleanup import remove_dead_nodes
from k2sm.graph.frozen import Endpoint, FrozenGraph
from k2sm.graph.inlining import inline_calls
from k2sm.graph.nodes import make_placeholder, node_name


def freeze(graph: FrozenGraph, checkpoint: Path, restore_op: str | None, fetch: Fetch) -> FrozenGraph:
    """Return what the signatures of `graph` compute, with weights for its variables and with its tables filled.

    `graph` has passed the gate, and holds its restore op and its initialisers as well.
    """
    _require_placeholders(graph)
    with ours("freezing the graph"):
        graph = inline_calls(graph)
        values = saved_values(graph, checkpoint, restore_op)
        graph = tidying.with_defaults(remove_dead_nodes(replace(graph, initializers=[])))
        graph = with_weights(_without_training_branches(graph), values)
        graph = with_filled_tables(remove_dead_nodes(graph), fetch)
        graph = tidying.with_shapes(tidying.without_bundles(tidying.with_named_ends(graph)))
        return remove_dead_nodes(with_shared_nodes(tidying.without_ordering(graph)))


def with_input_shapes(graph: FrozenGraph, shapes: Mapping[str, Any]) -> FrozenGraph:
    """Fix dimensions that a frozen graph leaves open. `shapes` goes by the inputs' tensors."""
    if not shapes:
        return graph
    nodes = graph.copied_nodes()

    def narrowed(end: Endpoint) -> Endpoint:
        shape = list(shapes.get(end.tensor) or [])
        if not shape:
            return end
        if any(saved not in (None, asked) for saved, asked in zip(end.shape or [], shape)):
            raise UsageError(
                f"The input '{end.key}' was traced with the shape {end.shape}, which cannot become {shape}.",
                "Only its open dimensions can be set. To change others, convert the model's .keras or .h5 file.",
            )
        nodes[node_name(end.tensor)] = make_placeholder(node_name(end.tensor), end.dtype, shape)
        return replace(end, shape=shape)

    signatures = {name: replace(one, inputs=list(map(narrowed, one.inputs))) for name, one in graph.signatures.items()}
    try:
        return tidying.with_shapes(graph.with_nodes(nodes.values(), signatures=signatures))
    except ValueError as error:
        raise UsageError(f"The graph does not take inputs of this shape: {str(error)[:300]}") from error


def _require_placeholders(graph: FrozenGraph) -> None:
    nodes = graph.nodes()
    for name, signature in graph.signatures.items():
        for end in signature.inputs:
            if not nodes[node_name(end.tensor)].op.startswith("Placeholder"):
                raise K2smError(
                    f"The input '{end.key}' of the signature {name} replaces a tensor in the middle of the graph.",
                    "Choose another signature with --signature, or save it with a placeholder for that input.",
                )


def _without_training_branches(graph: FrozenGraph) -> FrozenGraph:
    """They may update variables. A branch that is taken can hold further ones."""
    graph = pin_learning_phase(graph)
    while True:
        taken = take_constant_branches(graph)
        inlined = inline_calls(taken)
        if inlined is taken:
            return remove_dead_nodes(inlined)
        graph = inlined
