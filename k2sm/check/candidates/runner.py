"""Run a TensorFlow graph. Only what TensorFlow itself refuses becomes a RunError."""

from __future__ import annotations

from typing import Any, Mapping, Sequence

import numpy as np
import tensorflow as tf

from k2sm.check.runnable import RunError
from k2sm.graph.frozen import FrozenGraph
from k2sm.graph.lowering import Rewrite, rewrite_nodes
from k2sm.graph.nodes import Node, data_inputs, tensor_name
from k2sm.graph.session import open_session

_SEEDED = {
    "RandomUniform": "StatelessRandomUniform",
    "RandomUniformInt": "StatelessRandomUniformInt",
    "RandomStandardNormal": "StatelessRandomNormal",
    "TruncatedNormal": "StatelessTruncatedNormal",
    "Multinomial": "StatelessMultinomial",
}
FIXABLE_RANDOM_OPS = frozenset(_SEEDED)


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


def imported(graph_def: Any) -> Any:
    """Have TensorFlow check a graph's nodes and edges, as its loaders do. This runs none of them."""
    with tf.Graph().as_default() as graph:
        try:
            tf.import_graph_def(graph_def, name="")
        except (tf.errors.OpError, ValueError) as error:  # ValueError is its word for an invalid graph
            raise RunError(first_sentence(error)) from error
    return graph


class Runner:
    """A session that is fed the graph's weights. `live_graph` saves importing a graph that is already built."""

    def __init__(self, graph: FrozenGraph, live_graph: Any = None, setup: Sequence[tuple[str, dict]] = ()) -> None:
        self.graph = graph
        seeded = with_fixed_draws(graph)
        self.session = open_session(
            live_graph if live_graph is not None and seeded is graph else imported(seeded.graph_def)
        )
        self._weights: dict[str, np.ndarray] = {}
        for node, feeds in setup:
            self._run(self._element(node), feeds)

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
        return self._element(tensor_name(name))

    def _element(self, name: str) -> Any:
        try:
            return self.session.graph.as_graph_element(name)
        except (KeyError, ValueError) as error:
            raise RunError(f"the graph has no '{name}'") from error

    def run(self, fetches: Sequence[str], feeds: Mapping[str, np.ndarray]) -> list[np.ndarray]:
        """A feed may take a weight's place for this run."""
        tensors = [self.tensor(name) for name in fetches]
        for tensor in tensors:
            if not self.session.graph.is_fetchable(tensor):
                raise RunError(f"'{tensor.name}' is inside a loop or a branch")
        results = self._run(tensors, feeds)
        return [np.array(result, object) if isinstance(result, bytes) else np.asarray(result) for result in results]

    def _run(self, fetches: Any, feeds: Mapping[str, Any]) -> Any:
        for name, value in feeds.items():
            self._require_fit(self.tensor(name), np.asarray(value))
        try:
            return self.session.run(fetches, {**self.weights, **feeds})
        except tf.errors.ResourceExhaustedError as error:
            raise MemoryError(first_sentence(error)) from error
        except tf.errors.OpError as error:
            raise RunError(first_sentence(error)) from error

    def _require_fit(self, tensor: Any, value: np.ndarray) -> None:
        if not self.session.graph.is_feedable(tensor):
            raise RunError(f"'{tensor.name}' cannot be fed")
        if (tensor.dtype == tf.string) != (value.dtype.kind in "OSU") or not tensor.shape.is_compatible_with(
            value.shape
        ):
            raise RunError(f"'{tensor.name}' takes {tensor.dtype.name} {tensor.shape}, not {value.dtype} {value.shape}")


def first_sentence(error: Exception) -> str:
    # TensorFlow 2 puts a stack trace before the cause; the error that it wrapped has none.
    cause = error.__context__ if isinstance(error.__context__, tf.errors.OpError) else error
    return " ".join(str(getattr(cause, "message", cause)).split())[:300]
