"""Check a quantiser without running it: look at what it stored, and put the exact values back.

The export's own graph, with only the rounding taken out, can then be held to float32's tolerance.
"""

from __future__ import annotations

from typing import Mapping

import numpy as np
import tensorflow as tf

from k2sm.arrays import LazyArray
from k2sm.check.candidates.runner import Runner
from k2sm.check.scoreboard import Scoreboard
from k2sm.graph.frozen import FrozenGraph
from k2sm.graph.nodes import consumers, make_placeholder

_LARGEST_INT8 = 127
_SLACK = 1.001  # for the float32 arithmetic of the check itself


def unrounded_graph(runner: Runner, form: str, exact: Mapping[str, LazyArray], board: Scoreboard) -> FrozenGraph | None:
    """`exact` holds the weights as they were before quantising. Return None if the export's are not among them."""
    graph = runner.graph
    nodes, weights = graph.copied_nodes(), dict(graph.weights)
    readers = consumers(nodes.values())
    stored = {name.rpartition("/")[0]: name for name in nodes if name.endswith(f"/{form}") and readers[name]}
    if not all(name in exact for name in stored):
        return None
    board.findings.kept_in_float = [
        name
        for name, array in exact.items()
        if name in nodes and name not in stored and array.dtype == np.float32 and sum(n > 1 for n in array.shape) > 1
    ]
    for name, part in stored.items():
        values, *rest = runner.run([part, f"{name}/scale"] if form == "int8" else [part], {})
        if values.shape != exact[name].shape:
            return None
        scale = rest[0] if rest else np.ones((), np.float32)
        weights[part] = exact[name].map(lambda array, scale=scale: np.divide(array, scale, out=array))  # type: ignore[misc]
        if not _is_nearest(values, weights[part].read(), scale):
            board.add_problem("A quantised weight,", f"'{name}', is not the nearest {form} to the model's")
        nodes[part] = make_placeholder(part, np.float32, values.shape)
        for reader in readers[part]:  # a Cast, or a lookup of rows and then a Cast
            reader.attr["SrcT" if reader.op == "Cast" else "Tparams"].type = tf.float32.as_datatype_enum
            for cast in readers[reader.name] if reader.op != "Cast" else []:
                cast.attr["SrcT"].type = tf.float32.as_datatype_enum
    return graph.with_nodes(nodes.values(), weights=weights)


def _is_nearest(stored: np.ndarray, wanted: np.ndarray, scale: np.ndarray) -> bool:
    """`wanted` is in units of the scale, and is overwritten."""
    if stored.dtype == np.float16:
        return bool((np.abs(wanted - stored) <= _SLACK / 2 * np.spacing(np.abs(stored)).astype(np.float32)).all())
    shared = tuple(axis for axis, size in enumerate(scale.shape) if size == 1)
    peaks = np.maximum(wanted.max(shared, keepdims=True), -wanted.min(shared, keepdims=True))
    uses_all_steps = (peaks * _SLACK >= _LARGEST_INT8) | (scale <= np.finfo(np.float32).tiny)
    errors = np.abs(np.subtract(wanted, stored, out=wanted), out=wanted)
    return bool(uses_all_steps.all() and errors.max() <= _SLACK / 2)
