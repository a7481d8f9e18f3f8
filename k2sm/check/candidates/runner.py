"""Run Keras's forward pass, or an export, on given inputs."""

from __future__ import annotations

from typing import Any, Mapping, Sequence

import numpy as np
import tensorflow as tf

from k2sm.graph.frozen import FrozenGraph
from k2sm.graph.lowering import Rewrite, rewrite_nodes
from k2sm.graph.nodes import Node, data_inputs
from k2sm.graph.session import open_session

_SEEDED = {
    "RandomUniform": "StatelessRandomUniform",
    "RandomUniformInt": "StatelessRandomUniformInt",
    "RandomStandardNormal": "StatelessRandomNormal",
    "TruncatedNormal": "StatelessTruncatedNormal",
    "Multinomial": "StatelessMultinomial",
}
FIXABLE_RANDOM_OPS = frozenset(_SEEDED)


class RunError(Exception):
    """TensorFlow could not load the graph, or run it on these inputs."""


def with_fixed_draws(graph: FrozenGraph) -> FrozenGraph:
    """Make random ops draw the same numbers in every run and every graph, so that the rest can be compared."""

    def seed(node: Node, rewrite: Rewrite) -> None:
        inputs = data_inputs(node)
        inputs.insert(2 if node.op == "Multinomial" else 1, rewrite.const(np.array([1, 2], np.int64)))
        types = {key: value for key, value in node.attr.items() if key in ("T", "dtype", "output_dtype")}
        if node.op == "RandomUniformInt":
            types["dtype"] = node.attr["Tout"]
        rewrite.add(_SEEDED[node.op], *inputs, **types)

    return rewrite_nodes(graph, _SEEDED, seed)


class Runner:
    """A session that is fed the graph's weights. `live_graph` saves importing a graph that is already built."""

    def __init__(self, graph: FrozenGraph, live_graph: Any = None, setup: Sequence[tuple[str, dict]] = ()) -> None:
        self.graph = graph
        seeded = with_fixed_draws(graph)
        try:
            self.session = open_session(live_graph if live_graph is not None and seeded is graph else seeded.graph_def)
        except (tf.errors.OpError, ValueError) as error:
            raise RunError(_first_sentence(error)) from error
        self._weights: dict[str, np.ndarray] = {}
        for node, feeds in setup:
            self._run(node, {**self.weights, **feeds})

    @property
    def weights(self) -> dict[str, np.ndarray]:
        if not self._weights:
            self._weights = {f"{name}:0": array.read() for name, array in self.graph.weights.items()}
        return self._weights

    def release_weights(self) -> None:
        """Free their memory until a run needs them again."""
        self._weights = {}

    def close(self) -> None:
        self.session.close()
        self.release_weights()

    def tensor(self, name: str) -> Any:
        return self.session.graph.get_tensor_by_name(name)

    def run(self, fetches: Sequence[str], feeds: Mapping[str, np.ndarray]) -> list[np.ndarray]:
        """A feed may take a weight's place for this run."""
        results = self._run(list(fetches), {**self.weights, **feeds})
        return [np.array(result, object) if isinstance(result, bytes) else np.asarray(result) for result in results]

    def _run(self, fetches: Any, feeds: Mapping[str, Any]) -> Any:
        try:
            return self.session.run(fetches, feeds)
        except (tf.errors.OpError, ValueError, KeyError, TypeError) as error:
            raise RunError(_first_sentence(error)) from error


def _first_sentence(error: Exception) -> str:
    # TensorFlow 2 puts a stack trace before the cause; the error that it wrapped has none.
    cause = error.__context__ if isinstance(error.__context__, tf.errors.OpError) else error
    return " ".join(str(getattr(cause, "message", cause)).split())[:300]
