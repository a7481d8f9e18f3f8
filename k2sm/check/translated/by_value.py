"""Find the model's layers in a file that neither names them nor keeps them all: by their values."""

from __future__ import annotations

from collections import defaultdict
from typing import Sequence

import numpy as np

from k2sm.check.comparison import Difference, Nudge, Tolerance, compare, has_nan, is_continuous
from k2sm.check.locating import Compared, Locator, Tap
from k2sm.check.randomness import random_nodes
from k2sm.check.references.traced import TracedReference
from k2sm.check.result import Findings
from k2sm.check.runnable import Reference, RunError, Runnable
from k2sm.check.tolerance import Gauge, weigh
from k2sm.check.translated.candidate import TranslatedCandidate
from k2sm.graph.nodes import node_name, reached

_QUANTILES = 1024
_MOST_FUSED = 1  # kernels in a row whose results a converter may leave out of the file


class ValueLocator(Locator):
    """A converter fuses a kernel with what follows it, so a layer that is not found is no fault yet.

    It is one if the layers after it are not found either, up to and beyond a further kernel.
    """

    is_exact = True

    def __init__(self, build: TracedReference, file: TranslatedCandidate, tolerance: Tolerance) -> None:
        self.build, self.file, self.tolerance = build, file, Tolerance(precision=tolerance.precision)
        self.layers, self.nodes = build.trace.layers, build.runner.graph.nodes()
        weights = build.runner.graph.weights
        self._kernels = {name for name, array in weights.items() if sum(size > 1 for size in array.shape) > 1}
        self._wrong_outputs: set[str] = set()

    def explain(self, findings: Findings, inputs: Sequence[np.ndarray], output: tuple[str, Difference] | None) -> None:
        """Once the judge has failed an output, the missing layers that lead up to it are not due to fusing."""
        self._wrong_outputs = {node_name(end.tensor) for end in self.build.signature.outputs} if output else set()
        super().explain(findings, inputs, output)

    def _taps(self) -> list[Tap]:
        skipped = random_nodes(self.build.runner.graph, self.file.fixes_draws)
        tensors = [(layer, layer.tensors[0]) for layer in self.layers if layer.tensors]
        return [
            Tap(layer, one.name, []) for layer, one in tensors if one.dtype.is_floating and one.op.name not in skipped
        ]

    def compare(self, inputs: Sequence[np.ndarray]) -> list[Compared]:
        taps, offered = self._taps(), defaultdict(list)
        try:
            for values in self.file.fetch(inputs, self.file.inner_tensors()):
                if is_continuous(values):
                    offered[values.size].append(_quantiles(values))
        except RunError:
            return []
        found, wanted, nearest = [], [], []
        for tap, values in zip(taps, self.build.fetch(inputs, [tap.tensor for tap in taps])):
            if offered[values.size] and not has_nan(values):
                want = _quantiles(values)
                found.append(tap)
                wanted.append(want)
                nearest.append(min(offered[values.size], key=lambda one: compare(want, one, self.tolerance).error))

        def rerun(nudge: Nudge | None) -> list[np.ndarray]:
            return [_quantiles(values) for values in self.build.fetch(inputs, [tap.tensor for tap in found], nudge)]

        differences = weigh(wanted, nearest, self.tolerance, Gauge(rerun))
        compared = [Compared(**vars(tap), difference=one) for tap, one in zip(found, differences)]
        lost = self._lost(compared)
        return [tap for tap in compared if not tap.difference.failed or node_name(tap.tensor) in lost]

    def _lost(self, taps: list[Compared]) -> set[str]:
        """The nodes of the missing layers that fusing does not explain."""
        tapped = {node_name(tap.tensor) for tap in taps}
        chains: dict[str, list[tuple[str, bool]]] = {}  # the missing layers up to each, and whether they have a kernel
        lost: set[str] = set()
        for name in (node_name(tap.tensor) for tap in taps if tap.difference.failed):
            own = reached([name], lambda one: [] if one in tapped and one != name else self._operands(one))  # noqa: B023
            before = max((chains[one] for one in sorted(own) if one in chains), key=_extent, default=[])
            chains[name] = [*before, (name, not self._kernels.isdisjoint(own))]
            if _extent(chains[name])[0] > _MOST_FUSED or name in self._wrong_outputs:
                lost.update(one for one, _ in chains[name])
        return lost

    def _operands(self, name: str) -> list[str]:
        node = self.nodes[name]
        return [] if node.op == "Shape" else [node_name(reference) for reference in node.input]

    def culprit(self, tap: Tap, inputs: Sequence[np.ndarray]) -> tuple[str, str | None]:
        return tap.layer.layer, None


def value_locator(reference: Reference, candidate: Runnable, tolerance: Tolerance) -> Locator | None:
    if isinstance(reference, TracedReference) and isinstance(candidate, TranslatedCandidate):
        return ValueLocator(reference, candidate, tolerance)
    return None


def _extent(chain: list[tuple[str, bool]]) -> tuple[int, int]:
    """In kernels, and in layers."""
    return sum(has_kernel for _, has_kernel in chain), len(chain)


def _quantiles(values: np.ndarray) -> np.ndarray:
    """They are the same in any layout, and differ by no more than the values do."""
    ordered = np.sort(values, axis=None)
    return ordered[np.linspace(0, ordered.size - 1, min(ordered.size, _QUANTILES)).astype(np.int64)]
