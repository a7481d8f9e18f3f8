"""k2sm's own build of a file as a reference. It shares the export's reading of the file, and none of its passes."""

from __future__ import annotations

import contextlib
import re
from typing import Any, Sequence

import numpy as np

from k2sm.arrays import LazyArray
from k2sm.build.trace import Trace
from k2sm.check.candidates.runner import Runner
from k2sm.check.comparison import Nudge, Tolerance
from k2sm.check.inputs.specs import input_specs
from k2sm.check.locating import Locator
from k2sm.check.runnable import Reference, RunError, Runnable
from k2sm.check.sides import Feeds, Side
from k2sm.errors import InternalError
from k2sm.export.keys import Keys
from k2sm.graph.capture import capture, endpoint_of, table_initializers
from k2sm.graph.frozen import Endpoint, FrozenGraph, Signature
from k2sm.graph.fusing import sped_up
from k2sm.graph.lowering import lower_grouped_convolution, lower_layer_norm, lower_nchw
from k2sm.graph.passes import optimise
from k2sm.options import DEFAULT_SIGNATURE

_RECURRENT = re.compile("RNN|LSTM|GRU|Bidirectional")
_LOWERINGS = {
    "channels-first kernels": (lower_nchw,),
    "grouped convolutions": (lower_grouped_convolution,),
    "fused normalisation": (lower_layer_norm,),
    "channels-first, grouped or fused kernels": (lower_layer_norm, lower_nchw, lower_grouped_convolution),
}


class TracedReference(Side, Reference):
    name = "k2sm"
    description = "k2sm's own build of the file"

    def __init__(self, exported: Trace, keys: Keys) -> None:
        self._exported = exported
        trace = exported.retrace_plainly() if exported.retrace_plainly else exported

        def endpoints(keys: Sequence[str], tensors: Sequence[Any]) -> list[Endpoint]:
            return [endpoint_of(key, named.tensor) for key, named in zip(keys, tensors)]

        ends = (trace.inputs + trace.state_inputs, trace.outputs + trace.state_outputs)
        signature = Signature(*map(endpoints, keys, ends))
        graph = FrozenGraph(trace.graph_def, trace.weights, {DEFAULT_SIGNATURE: signature})
        self._setup: list[tuple[str, dict]] = [(name, {}) for name in table_initializers(trace, graph.nodes())]
        try:
            super().__init__(Runner(graph, trace.graph, self._setup), signature)
        except RunError as error:
            raise InternalError(error, "loading k2sm's own build") from error
        self.trace, self._keys = trace, keys
        self.layer_names = Keys(*([named.name for named in side] for side in ends))
        self.state_count = len(trace.state_inputs)
        self.weight_count = sum(array.size for array in trace.weights.values())
        self.specs = input_specs(graph, self.state_count, any(one.class_name == "Masking" for one in trace.layers))
        has_loop = any(node.op in ("Enter", "While", "StatelessWhile") for node in trace.graph_def.node)
        self.may_be_chaotic = has_loop or any(_RECURRENT.search(one.class_name) for one in trace.layers)  # if unrolled
        # The era does not say which half-precision type, so the coarser one's limits hold.
        self.writers_precision = "bfloat16" if trace.plan.era.has_half_layers else "float32"
        self.other_readings = [option for made in trace.plan.assumptions for option in made.alternatives]
        self._has_run = False
        self._lowered: list[str] = []

    def fetch(
        self,
        inputs: Sequence[np.ndarray],
        tensors: Sequence[str],
        nudge: Nudge | None = None,
        overrides: Feeds | None = None,
    ) -> list[np.ndarray]:
        try:
            results = super().fetch(inputs, tensors, nudge, overrides)
        except RunError:
            if self._has_run or not self._lower(inputs):
                raise
            results = super().fetch(inputs, tensors, nudge, overrides)
        self._has_run = True
        return results

    def _lower(self, inputs: Sequence[np.ndarray]) -> bool:
        """Custom code can ask for kernels that a CPU lacks. Adopt the least rewriting that makes the graph run."""
        for what, lowerings in _LOWERINGS.items():
            graph = self.runner.graph
            for lowering in lowerings:
                graph = lowering(graph)
            if graph.graph_def == self.runner.graph.graph_def:
                continue
            with contextlib.ExitStack() as unused, contextlib.suppress(RunError):
                runner = unused.enter_context(contextlib.closing(Runner(graph, setup=self._setup)))
                Side(runner, self.signature).run(inputs)
                unused.pop_all()
                self.runner.close()
                self.runner, self._lowered = runner, [what]
                return True
        return False

    def notes(self) -> list[str]:
        return [
            f"This CPU cannot run the model's {what}, so k2sm's build has the export's rewrite of them."
            for what in self._lowered
        ]

    def locator(self, candidate: Runnable, tolerance: Tolerance) -> Locator | None:
        return Locator(self.trace.layers, self, candidate, tolerance) if isinstance(candidate, Side) else None

    def weights_before_quantizing(self, is_fused: bool) -> dict[str, LazyArray]:
        graph = optimise(capture(self._exported, DEFAULT_SIGNATURE, *self._keys))
        return sped_up(graph, is_fused).weights

    def close(self) -> None:
        self.runner.close()
