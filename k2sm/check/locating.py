"""Compare k2sm's build and an export layer by layer, and name the first layer that diverges."""

from __future__ import annotations

import functools
import re
from collections import defaultdict
from dataclasses import dataclass
from typing import Any, Sequence

import numpy as np

from k2sm.arrays import element_count
from k2sm.build.trace import LayerOutput
from k2sm.check.comparison import Difference, Tolerance, broken, compare, has_nan
from k2sm.check.randomness import random_nodes
from k2sm.check.result import Findings
from k2sm.check.runnable import RunError
from k2sm.check.scoreboard import layer_result
from k2sm.check.sides import Side
from k2sm.check.tolerance import Gauge, weigh
from k2sm.graph.batch_norm import LINEAR_OPS
from k2sm.graph.capture import is_layer_output, layer_output_name
from k2sm.graph.nodes import ancestors, data_inputs, node_name, tensor_name
from k2sm.names import graph_name

_NOT_A_RESULT = ("Const", "Placeholder", "NoOp", "Switch", "Enter", "VarHandleOp", "ReadVariableOp", "Assert", "Shape")
_ALIGNED = 0.99
_LAYERS_SHOWN = 5  # on each side of the first that diverges
_ELEMENTS_AT_ONCE = 2**26  # of layers' outputs, so that a large model does not hold them all


@dataclass
class Tap:
    """A Keras layer's output, and the tensors of the export that may stand for it."""

    layer: LayerOutput
    tensor: str
    candidates: list[str]


@dataclass
class Compared(Tap):
    difference: Difference


def in_groups(items: Sequence[Any], tensors: Sequence[Any], inputs: Sequence[np.ndarray]) -> list[list[Any]]:
    """Split items, each of which stands for a tensor, into groups whose values fit into memory together."""
    shapes = [array.shape or (1,) for array in inputs]
    largest = max(size for shape in shapes for size in shape)
    groups: list[list[Any]] = []
    room = 0
    for item, tensor in zip(items, tensors):
        sizes = enumerate(tensor.shape.as_list() if tensor.shape.ndims else [])
        elements = element_count([size or (largest if axis else shapes[0][0]) for axis, size in sizes])
        if elements > room:
            groups.append([])
            room = _ELEMENTS_AT_ONCE
        groups[-1].append(item)
        room -= elements
    return groups


def show_layers(findings: Findings, culprit: str, rows: Sequence[tuple[str, Difference]], index: int) -> None:
    findings.first_diverging_layer = culprit
    findings.layers = [layer_result(*row) for row in rows[max(index - _LAYERS_SHOWN, 0) : index + _LAYERS_SHOWN + 1]]


class Locator:
    def __init__(self, layers: Sequence[LayerOutput], build: Side, export: Side, tolerance: Tolerance) -> None:
        self.layers, self.build, self.export = layers, build, export
        self.tolerance = Tolerance(precision=tolerance.precision)
        self.nodes = export.runner.graph.nodes()
        # k2sm's own graphs say which tensor is which; in others the scopes only suggest it.
        self.is_exact = export.names_layers
        self._exits = {} if self.is_exact else self._scope_exits()

    def _scope_exits(self) -> dict[str, list[str]]:
        """For each name in a path, the tensors that leave a scope of that name."""
        outputs = [output.tensor for output in self.export.signature.outputs]
        edges = [("", tensor) for tensor in outputs]
        edges += [(name, one) for name in ancestors(self.nodes, outputs) for one in data_inputs(self.nodes[name])]
        exits = defaultdict(set)
        for reader, reference in edges:
            scopes = reference.split("/")[:-1] if self.nodes[node_name(reference)].op not in _NOT_A_RESULT else []
            for depth, scope in enumerate(scopes, 1):
                if not reader.startswith("/".join(scopes[:depth]) + "/"):
                    # TensorFlow numbers a scope that is opened again.
                    for spelling in (scope, re.sub(r"_\d+$", "", scope)):
                        exits[spelling].add(tensor_name(reference))
        return {scope: sorted(tensors) for scope, tensors in exits.items()}

    def _taps(self) -> list[Tap]:
        taps, skipped = [], random_nodes(self.build.runner.graph, self.export.fixes_draws)
        for layer in self.layers:
            for index, tensor in enumerate(layer.tensors):
                if self.is_exact:
                    name = layer_output_name(layer, index)
                    candidates = [f"{name}:0"] if name in self.nodes else []
                else:
                    candidates = self._exits.get(graph_name(layer.layer.rpartition("/")[2]), []) if not index else []
                if candidates and tensor.op.name not in skipped:
                    taps.append(Tap(layer, tensor.name, candidates))
        return taps

    def compare(self, inputs: Sequence[np.ndarray]) -> list[Compared]:
        """Return the layers that could be compared, in the model's order."""
        taps = self._taps()
        groups = in_groups(taps, [self.build.runner.tensor(tap.tensor) for tap in taps], inputs)
        return [compared for group in groups for compared in self._compare(inputs, group)]

    def _compare(self, inputs: Sequence[np.ndarray], taps: list[Tap]) -> list[Compared]:
        expected = self.build.fetch(inputs, [tap.tensor for tap in taps])
        runnable, actual = self._longest_run(inputs, taps)
        found, wanted, nearest = [], [], []
        for tap, want in zip(taps[:runnable], expected):
            results = [actual[name] for name in tap.candidates if self.is_exact or actual[name].shape == want.shape]
            if results and not has_nan(want):
                if len(results) > 1:
                    results.sort(key=lambda result, want=want: compare(want, result, self.tolerance).error)  # type: ignore[misc]
                found.append(tap)
                wanted.append(want)
                nearest.append(results[0])
        gauge = Gauge(functools.partial(self.build.fetch, inputs, [tap.tensor for tap in found]))
        differences = weigh(wanted, nearest, self.tolerance, gauge)
        compared = [Compared(**vars(tap), difference=one) for tap, one in zip(found, differences)]
        if runnable < len(taps) and self.is_exact:
            compared.append(Compared(**vars(taps[runnable]), difference=broken("does not run")))
        return compared

    def explain(self, findings: Findings, inputs: Sequence[np.ndarray], output: tuple[str, Difference] | None) -> None:
        """Name the first layer that diverges on a failed batch. `output` is the failed one's layer and error."""
        taps = self.compare(inputs)
        rows = [(tap.layer.layer, tap.difference) for tap in taps]
        index = self.first_diverging(taps)
        if index is not None:
            name, partner = self.culprit(taps[index], inputs)
            show_layers(findings, name, rows, index)
            if partner:
                findings.note(f"The export folds '{name}' and '{partner}' into one op.")
        elif taps and output:
            before = [row for row in rows if row[0] != output[0]]
            show_layers(findings, output[0], [*before, output], len(before))
            findings.note("The layers before the output agree, so the fault is in its own layer or its wiring.")

    def _longest_run(self, inputs: Sequence[np.ndarray], taps: list[Tap]) -> tuple[int, dict[str, np.ndarray]]:
        """Fetch as many of the first taps as the export can compute."""
        low, high, count, results = 0, len(taps), len(taps), {}
        while low < high:
            names = sorted({name for tap in taps[:count] for name in tap.candidates})
            try:
                results, low = dict(zip(names, self.export.fetch(inputs, names))), count
            except RunError:
                high = count - 1
            count = (low + high + 1) // 2
        return low, results

    def first_diverging(self, taps: list[Compared]) -> int | None:
        failed = [tap.difference.failed for tap in taps]
        for index in range(len(taps)):
            # In another tool's graph, one odd layer between good ones is a tensor that was matched wrongly.
            if failed[index] and (self.is_exact or index + 1 == len(taps) or any(failed[index + 1 : index + 3])):
                return index
        return None

    def culprit(self, tap: Tap, inputs: Sequence[np.ndarray]) -> tuple[str, str | None]:
        """The layer to blame for a tap, and the other layer where two were folded into one op.

        A fault in the kernel leaves the pair's response to zeros as it was. One in the first layer's bias
        moves the result as changing that bias does. Any other is the second layer's.
        """
        first = self._folded_before(tap)
        if first is None:
            return tap.layer.layer, None
        try:
            is_first = self._agree_on_zeros(first, tap, inputs) or self._explained_by_bias(first, tap, inputs)
        except RunError:
            is_first = True
        return (first.layer, tap.layer.layer) if is_first else (tap.layer.layer, first.layer)

    def _folded_before(self, tap: Tap) -> LayerOutput | None:
        node = self.nodes[node_name(tap.candidates[0])]
        while self.is_exact and node.op not in LINEAR_OPS and node.input:
            node = self.nodes[node_name(node.input[0])]
            if is_layer_output(node.name):
                return None
        owners = [layer for layer in self.layers if node.name.startswith(f"{layer.scope}/")]
        return owners[0] if node.op in LINEAR_OPS and owners and owners[0] is not tap.layer else None

    def _agree_on_zeros(self, first: LayerOutput, tap: Tap, inputs: Sequence[np.ndarray]) -> bool:
        results = []
        for side, tensor in ((self.build, tap.tensor), (self.export, tap.candidates[0])):
            nodes = side.runner.graph.graph_def.node
            linear = [node.name for node in nodes if node.op in LINEAR_OPS and node.name.startswith(f"{first.scope}/")]
            if not linear:
                return True
            zeros = np.zeros_like(side.fetch(inputs, [f"{linear[-1]}:0"])[0])
            results += side.fetch(inputs, [tensor], overrides={f"{linear[-1]}:0": zeros})
        return results[0].shape != results[1].shape or compare(results[0], results[1], self.tolerance).passed

    def _explained_by_bias(self, first: LayerOutput, tap: Tap, inputs: Sequence[np.ndarray]) -> bool:
        weights = self.build.runner.weights
        biases = {
            name: 0 * array for name, array in weights.items() if name.startswith(f"{first.scope}/") and array.ndim == 1
        }
        expected = self.build.fetch(inputs, [tap.tensor])[0].astype(np.float64)
        fault = (self.export.fetch(inputs, tap.candidates)[0] - expected).reshape(-1)
        effect = (self.build.fetch(inputs, [tap.tensor], overrides=biases)[0] - expected).reshape(-1)
        return bool(abs(fault @ effect) > _ALIGNED * np.linalg.norm(fault) * np.linalg.norm(effect))
