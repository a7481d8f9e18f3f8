"""The passes of --fuse. TensorFlow's own runtimes run what they write, and other converters may not."""

from __future__ import annotations

from k2sm.graph.frozen import FrozenGraph
from k2sm.graph.fusing_dense import flatten_projections, simplify_layer_norms
from k2sm.graph.fusing_recurrent import fuse_recurrences
from k2sm.graph.fusing_upsampling import convolve_before_upsampling
from k2sm.graph.passes import run_passes
from k2sm.graph.recurrent.unrolling import unroll_recurrences

FUSIONS = (fuse_recurrences, simplify_layer_norms, flatten_projections, convolve_before_upsampling)


def fuse(graph: FrozenGraph) -> FrozenGraph:
    """Call it after `optimise`, and before quantising, which hides the weights."""
    return run_passes(graph, FUSIONS)


def sped_up(graph: FrozenGraph, is_fused: bool) -> FrozenGraph:
    """The last step for a graph that TensorFlow is to run. Other formats rewrite its loops in their own way."""
    return fuse(graph) if is_fused else run_passes(graph, [unroll_recurrences])
