"""The two sides of a comparison: Keras's own forward pass, and an export as it is on disk."""

from __future__ import annotations

import os
from dataclasses import dataclass
from typing import Any, Iterator, Sequence

import numpy as np
import tensorflow as tf

from k2sm.build.trace import Trace
from k2sm.check.candidates.runner import RunError, Runner
from k2sm.check.candidates.safety import require_harmless
from k2sm.check.comparison import ROUNDING_STEPS, Difference, Tolerance, distance, jitter
from k2sm.check.inputs.samples import InputSpec
from k2sm.check.inputs.specs import input_specs
from k2sm.errors import K2smError, UsageError
from k2sm.export.reading import Export, MetaGraph
from k2sm.export.variables import CHECKPOINT
from k2sm.graph.capture import endpoint_of, table_initializers
from k2sm.graph.frozen import Endpoint, FrozenGraph, Signature
from k2sm.graph.inlining import inline_calls
from k2sm.graph.nodes import ancestors, every_node, node_name, port_of, tensor_name
from k2sm.graph.quantizing import round_tripped
from k2sm.options import DEFAULT_SIGNATURE, DEFAULT_TAG, QUANTIZATIONS

_NOISE_PROBES = 4
_SQUASHING_OPS = ("Softmax", "Sigmoid", "Tanh")


@dataclass
class Side:
    """A runner, with its inputs and outputs in the Keras model's order."""

    runner: Runner
    signature: Signature

    def run(self, inputs: Sequence[np.ndarray], fetches: Sequence[str], **overrides: np.ndarray) -> list[np.ndarray]:
        return self.runner.run(fetches, {**self._feeds(inputs), **overrides})

    def _feeds(self, inputs: Sequence[np.ndarray]) -> dict[str, np.ndarray]:
        return {endpoint.tensor: value for endpoint, value in zip(self.signature.inputs, inputs)}

    def logits(self) -> list[tuple[str, str] | None]:
        """For each output that a softmax, sigmoid or tanh ends, that op and the tensor before it."""
        nodes = self.runner.graph.nodes()
        found: list[tuple[str, str] | None] = []
        for output in self.signature.outputs:
            node, port = nodes[node_name(output.tensor)], port_of(output.tensor)
            while node.op in ("Identity", "IdentityN", "Reshape"):
                reference = node.input[port if node.op == "IdentityN" else 0]
                node, port = nodes[node_name(reference)], port_of(reference)
            found.append((node.op, tensor_name(node.input[0])) if node.op in _SQUASHING_OPS else None)
        return found

    def excuse_other_builds(
        self, fetches: Sequence[str], differences: Sequence[Difference], tolerance: Tolerance
    ) -> None:
        """For values from another TensorFlow: each approximates the sigmoid's tail to within a rounding step of 1."""
        ends = zip(self.signature.outputs, self.logits())
        sigmoids = {end.tensor for end, logits in ends if logits and logits[0] == "Sigmoid" and end.dtype == "float32"}
        for tensor, difference in zip(fetches, differences):
            if tensor in sigmoids and not tolerance.is_users:
                difference.allowed = max(difference.allowed, ROUNDING_STEPS * float(np.finfo(np.float32).eps))

    def excuse_rounding(
        self,
        inputs: Sequence[np.ndarray],
        fetches: Sequence[str],
        differences: Sequence[Difference],
        tolerance: Tolerance,
        select: Any = lambda array: array,
        always: bool = False,
    ) -> None:
        """Widen what each difference is allowed by how far this side's own result moves under rounding.

        That takes further runs, which are made only while a difference needs them, or with `always` at least once.
        """

        def is_settled() -> bool:
            return all(difference.passed or difference.problem for difference in differences)

        if tolerance.is_users or not fetches or (is_settled() and not always):
            return
        steady = self.run(inputs, fetches)
        for feeds in self._rounded_feeds(inputs, tolerance.precision):
            results = self.runner.run(fetches, feeds)
            for difference, before, after in zip(differences, steady, results):
                difference.allow_noise(distance(select(before), select(after)), tolerance)
            if is_settled():
                return

    def _rounded_feeds(self, inputs: Sequence[np.ndarray], precision: str) -> Iterator[dict[str, np.ndarray]]:
        """Yield inputs and weights as one rounding after another could leave them, the cheapest first."""
        for seed in range(_NOISE_PROBES):
            move_input, move = jitter("float32" if precision == "int8" else precision, seed), jitter(precision, seed)
            # Whole numbers are ids or pixels: exact in any export, and another id once moved.
            moved = [
                one if one.dtype.kind != "f" or (one == np.round(one)).all() else move_input(one) for one in inputs
            ]
            yield {**self._feeds(moved), **{name: move(array) for name, array in self.runner.weights.items()}}
            if seed == 0 and precision in QUANTIZATIONS:
                weights = round_tripped(self.runner.graph, precision)
                yield {**self._feeds(inputs), **{f"{name}:0": array for name, array in weights.items()}}


def keras_side(trace: Trace, input_keys: Sequence[str], output_keys: Sequence[str]) -> Side:
    def endpoints(keys: Sequence[str], tensors: Sequence[Any]) -> list[Endpoint]:
        return [endpoint_of(key, named.tensor) for key, named in zip(keys, tensors)]

    signature = Signature(
        endpoints(input_keys, trace.inputs + trace.state_inputs),
        endpoints(output_keys, trace.outputs + trace.state_outputs),
    )
    graph = FrozenGraph(trace.graph_def, trace.weights, {DEFAULT_SIGNATURE: signature})
    setup: list[tuple[str, dict]] = [(name, {}) for name in table_initializers(trace, graph.nodes())]
    try:
        return Side(Runner(graph, trace.graph, setup), signature)
    except RunError as error:
        raise K2smError(f"Keras's own graph does not load: {error}", "Please report this.") from error


def specs_of(keras: Side, trace: Trace) -> list[InputSpec]:
    has_masking = any(layer.class_name == "Masking" for layer in trace.layers)
    return input_specs(keras.runner.graph, len(trace.state_inputs), has_masking)


def choose(export: Export, tags: Sequence[str], signature: str | None) -> tuple[MetaGraph, str]:
    """Pick the MetaGraph and the signature that were asked for, or else the default or only ones."""
    candidates = [one for one in export.meta_graphs if set(one.tags) == set(tags or [DEFAULT_TAG])]
    if not candidates and not tags and len(export.meta_graphs) == 1:
        candidates = export.meta_graphs
    if not candidates:
        choices = "; ".join(",".join(one.tags) for one in export.meta_graphs)
        raise UsageError(f"The export has MetaGraphs with these tags: {choices}.", "Choose one with --tags.")
    names = list(candidates[0].graph.signatures)
    recorded = export.manifest["options"].get("signature") if export.manifest else None
    name = signature or recorded or (names[0] if len(names) == 1 else DEFAULT_SIGNATURE)
    if name not in names:
        raise UsageError(
            f"The export has these signatures: {', '.join(names) or 'none'}.", "Choose one with --signature."
        )
    return candidates[0], name


def open_export(export: Export, meta_graph: MetaGraph, outputs: Sequence[str]) -> Runner:
    """Load an export as a server would: restore its variables, then fill its tables."""
    graph, saver = meta_graph.graph, meta_graph.saver
    has_checkpoint = saver is not None and (export.path / f"{CHECKPOINT}.index").is_file()
    setup: list[tuple[str, dict]] = [(name, {}) for name in graph.initializers]
    if has_checkpoint:
        setup.insert(0, (saver.restore_op_name, {saver.filename_tensor_name: os.fsencode(export.path / CHECKPOINT)}))
    roots = [*outputs, *(name for name, _ in setup)]
    inputs = [end.tensor for signature in graph.signatures.values() for end in signature.inputs]
    try:
        # TensorFlow 2 exports keep their layers inside functions, where nothing can look at them.
        graph = inline_calls(graph, keep_xla=True)
        require_harmless(graph, roots, saver.filename_tensor_name if has_checkpoint else None)
        nodes = graph.nodes()
        needed = ancestors(nodes, roots + inputs)
    except KeyError as error:
        raise RunError(f"the graph refers to {error}, which it does not hold") from error
    weights = {name: array for name, array in graph.weights.items() if name in needed}
    kept = [node for name, node in graph.copied_nodes().items() if name in needed]
    for node in kept:
        node.device = ""
        if "_class" in node.attr:  # it may name a node that is not needed
            del node.attr["_class"]
    return Runner(graph.with_nodes(kept, weights=weights), setup=setup)


def precision_of(graph: FrozenGraph, recorded: dict[str, Any] | None) -> str:
    """k2sm's own exports are as precise as their options say; for others the graph's types tell."""
    if recorded is not None:
        return recorded["options"].get("quantize") or "float32"
    types = {node.attr["T"].type for node in every_node(graph.graph_def) if "T" in node.attr}
    return next((dtype.name for dtype in (tf.bfloat16, tf.float16) if dtype.as_datatype_enum in types), "float32")
