"""One signature of a TensorFlow graph, as a reference or as a candidate."""

from __future__ import annotations

from typing import Mapping, Sequence

import numpy as np

from k2sm.check.candidates.runner import Runner
from k2sm.check.comparison import Nudge
from k2sm.check.randomness import random_nodes
from k2sm.check.runnable import Runnable, Watched
from k2sm.graph.capture import is_layer_output
from k2sm.graph.frozen import Signature
from k2sm.graph.nodes import node_name, port_of, tensor_name

Feeds = Mapping[str, np.ndarray]

_LOSSY_OPS = ("Softmax", "Sigmoid", "Tanh", "ArgMax", "ArgMin")  # they hide faults in what they are given


class Side(Runnable):
    """A runner, with its inputs and outputs in the model's order."""

    def __init__(
        self, runner: Runner, signature: Signature, precision: str = "float32", is_quantized: bool = False
    ) -> None:
        self.runner, self.signature, self.precision, self.is_quantized = runner, signature, precision, is_quantized
        nodes = runner.graph.nodes()
        # k2sm's own graphs say which tensor is which layer's, and keep the random ops of the build.
        self.names_layers = self.fixes_draws = any(map(is_layer_output, nodes))
        self._logits: list[tuple[str, str] | None] = []
        for output in signature.outputs:
            node, port = nodes[node_name(output.tensor)], port_of(output.tensor)
            while node.op in ("Identity", "IdentityN", "Reshape"):
                reference = node.input[port if node.op == "IdentityN" else 0]
                node, port = nodes[node_name(reference)], port_of(reference)
            self._logits.append((node.op, tensor_name(node.input[0])) if node.op in _LOSSY_OPS else None)

    def run(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        return self.fetch(inputs, [end.tensor for end in self.signature.outputs])

    def fetch(
        self,
        inputs: Sequence[np.ndarray],
        tensors: Sequence[str],
        nudge: Nudge | None = None,
        overrides: Feeds | None = None,
    ) -> list[np.ndarray]:
        feeds = dict(zip((end.tensor for end in self.signature.inputs), nudge.inputs(inputs) if nudge else inputs))
        return self.runner.run(
            tensors, {**feeds, **(nudge.weights(self.runner.weights) if nudge else {}), **(overrides or {})}
        )

    def values(
        self, inputs: Sequence[np.ndarray], watched: Sequence[Watched], nudge: Nudge | None = None
    ) -> list[np.ndarray]:
        return self.fetch(inputs, [self.tensor_of(one) for one in watched], nudge)

    def tensor_of(self, watched: Watched) -> str:
        logits = self._logits[watched.index]
        return logits[1] if logits and not watched.is_output else self.signature.outputs[watched.index].tensor

    def last_ops(self) -> list[str | None]:
        return [logits[0] if logits else None for logits in self._logits]

    def random_outputs(self, can_fix_draws: bool = False) -> set[int]:
        random = random_nodes(self.runner.graph, can_fix_draws)
        return {index for index, end in enumerate(self.signature.outputs) if node_name(end.tensor) in random}

    def release_memory(self) -> None:
        self.runner.release_weights()
