"""The graph that an export was frozen from, with its own variables and tables, as a reference."""

from __future__ import annotations

import contextlib
import os
from typing import Any, Callable, Sequence

import numpy as np
import tensorflow as tf

from k2sm.arrays import LazyArray
from k2sm.check.candidates.runner import first_sentence
from k2sm.check.inputs.specs import input_specs
from k2sm.check.randomness import random_nodes
from k2sm.check.runnable import Reference, RunError
from k2sm.check.sides import Side
from k2sm.export.keys import Keys
from k2sm.export.reading import Export, MetaGraph
from k2sm.graph.frozen import FrozenGraph, Signature
from k2sm.graph.nodes import node_name
from k2sm.graph.session import open_session


class SourceReference(Side, Reference):
    """One signature of the original. `frozen` only tells what its inputs hold; `exact` gives the unquantised weights.

    Its calls are inlined, so that it offers logits and repeats its draws. A witness runs the original without that.
    """

    name = "source"
    description = "the original's graph"

    def __init__(
        self, original: Side, layer_names: Keys, frozen: FrozenGraph, exact: Callable[[bool], dict[str, LazyArray]]
    ) -> None:
        super().__init__(original.runner, original.signature, original.precision)
        self.layer_names, self._frozen, self._exact = layer_names, frozen, exact
        self.writers_precision = original.precision
        self.weight_count = sum(array.size for array in frozen.weights.values())
        nodes = frozen.graph_def.node
        self.specs = input_specs(frozen, 0, has_masking=any("masking" in node.name for node in nodes))
        self.may_be_chaotic = any(node.op in ("Enter", "While", "StatelessWhile") for node in nodes)

    def random_outputs(self, can_fix_draws: bool = False) -> set[int]:
        """A traced function makes all its outputs wait for a draw, also those that do not use it."""
        random, ends = random_nodes(self._frozen, can_fix_draws), self._frozen.signature.outputs
        return {index for index in super().random_outputs(can_fix_draws) if node_name(ends[index].tensor) in random}

    def weights_before_quantizing(self, is_fused: bool) -> dict[str, LazyArray]:
        return self._exact(is_fused)


class LoadedByTensorFlow:
    """A SavedModel as TensorFlow's own loader restores it. Its graph has passed the gate."""

    def __init__(self, export: Export, meta_graph: MetaGraph, resources: contextlib.ExitStack) -> None:
        self._export, self._meta_graph, self._resources = export, meta_graph, resources
        self._session: Any = None

    def run(self, signature: Signature, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        feeds = {end.tensor: array for end, array in zip(signature.inputs, inputs)}
        try:
            self._session = self._session or self._load()
            results = self._session.run([end.tensor for end in signature.outputs], feeds)
        except (tf.errors.OpError, ValueError, KeyError) as error:  # the last two are its words for an invalid graph
            raise RunError(first_sentence(error)) from error
        return [np.array(one, object) if isinstance(one, bytes) else np.asarray(one) for one in results]

    def _load(self) -> Any:
        if self._meta_graph.saver is None and self._meta_graph.lists_variables:
            raise RunError("it lists variables and has no saver")  # the loader would make one, of unchecked nodes
        session = open_session(tf.Graph())
        self._resources.callback(session.close)
        with session.graph.as_default():
            tags, folder = self._meta_graph.tags, os.fspath(self._export.path)
            tf.compat.v1.saved_model.loader.load(session, tags, folder, clear_devices=True)
        return session
