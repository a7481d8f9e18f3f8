"""The passes for each converter. Call them after `optimise`."""

from __future__ import annotations

from k2sm.graph.cleanup import remove_dead_nodes
from k2sm.graph.frozen import FrozenGraph
from k2sm.graph.passes import run_passes
from k2sm.graph.recurrent.running import tighten_recurrences
from k2sm.graph.targets.loops import loop_without_lists
from k2sm.graph.targets.ops import bound_softplus, draw_without_seeds, hide_dropout, spell_out_complements
from k2sm.graph.targets.shapes import pin_reshapes

PREPARATIONS = {
    "onnx": (tighten_recurrences, spell_out_complements, draw_without_seeds, hide_dropout),
    "tflite": (loop_without_lists, bound_softplus, draw_without_seeds, pin_reshapes),
}


def prepare_for(form: str, graph: FrozenGraph) -> FrozenGraph:
    """Such a file has one signature, which is the first."""
    return run_passes(graph.only(next(iter(graph.signatures))), [*PREPARATIONS[form], remove_dead_nodes])
