"""The order of the passes. Each returns a new graph and leaves its argument as it was."""

from __future__ import annotations

from typing import Callable, Iterable

from k2sm.errors import ours
from k2sm.graph.batch_norm import fold_into_kernels, split_fused_batch_norms
from k2sm.graph.branches import pin_learning_phase, take_constant_branches
from k2sm.graph.cleanup import (
    cancel_transposes,
    remove_custom_gradients,
    remove_dead_nodes,
    remove_identities,
    sort_nodes,
)
from k2sm.graph.constants import fold_constants, fold_static_shapes
from k2sm.graph.einsum import order_einsum_operands, spell_out_einsums
from k2sm.graph.frozen import FrozenGraph
from k2sm.graph.inlining import inline_calls
from k2sm.graph.lowering import LOWERINGS
from k2sm.graph.padding import fold_padding

PASSES = (
    sort_nodes,
    pin_learning_phase,
    take_constant_branches,
    inline_calls,  # after the branches, since a taken branch is a call
    *LOWERINGS,
    spell_out_einsums,
    cancel_transposes,
    remove_custom_gradients,
    remove_identities,  # the folds look at direct neighbours only
    fold_static_shapes,
    fold_constants,  # leaves an arithmetic BatchNorm as one scale and one shift
    order_einsum_operands,
    fold_padding,
    split_fused_batch_norms,
    remove_dead_nodes,  # a dead reader would make a kernel look shared
    fold_into_kernels,
    remove_dead_nodes,
)


def optimise(graph: FrozenGraph) -> FrozenGraph:
    return run_passes(graph, PASSES)


def run_passes(graph: FrozenGraph, passes: Iterable[Callable[[FrozenGraph], FrozenGraph]]) -> FrozenGraph:
    for graph_pass in passes:
        with ours(f"the pass {graph_pass.__name__}"):
            graph = graph_pass(graph)
    return graph
