"""Work out sizes for the dynamic dimensions that a model accepts, the smallest first."""

from __future__ import annotations

import math
import re
from typing import Iterator, Sequence

from k2sm.arrays import element_count
from k2sm.check.inputs.samples import MAX_INPUT_ELEMENTS, InputSpec, Recipe, Sizes, shape_for
from k2sm.check.inputs.shapes import BATCH_BYTES, Fit, ShapeProbe, guessed_bytes

# By the number of dynamic dimensions. Odd sizes show wrong padding, and unequal ones swapped axes.
_FIRST_TRIES = {1: (11, 18), 2: (21, 35), 3: (9, 14)}
# For limits that show only in a run, such as a table of positions, or a loop's body.
_LAST_TRIES = (32, 3, 96, 256, 4, 1, 4096)
_LONGEST = 2**22
_ROOMY_BYTES = BATCH_BYTES // 16
_MOST_PROBES = 80
_MOST_REPAIRS = 3
_OPERANDS = re.compile(r"input shapes: (.*)")
_INDIVISIBLE = re.compile(r"evenly divisible by (\d+) but is (\d+)")


class SizeSearch:
    """Proposes sizes. Shape inference cannot see every limit, so the caller's run has the last word."""

    def __init__(self, specs: Sequence[InputSpec], probe: ShapeProbe | None) -> None:
        self.specs, self.probe = specs, probe
        self.counts = [spec.shape[1:].count(None) for spec in specs]
        self._probes_left = 0

    def shapes(self, sizes: Sizes) -> list[list[int]]:
        return [shape_for(spec, Recipe("", 1, sizes, []), index)[1:] for index, spec in enumerate(self.specs)]

    def fit(self, sizes: Sizes) -> Fit:
        self._probes_left -= 1
        shapes = self.shapes(sizes)
        return self.probe.fit(shapes) if self.probe else Fit(guessed_bytes(shapes))

    def sample_bytes(self, sizes: Sizes) -> int:
        return self.fit(sizes).sample_bytes or guessed_bytes(self.shapes(sizes))

    def sizes_of(self, shapes: Sequence[Sequence[int]]) -> Sizes:
        """The sizes that give samples of these shapes. Inputs past the last shape take the first one's."""
        each = [
            [given for size, given in zip(spec.shape[1:], shape) if size is None]
            for spec, shape in zip(self.specs, shapes)
        ]
        longest = max(each, key=len) or [1]
        return self._plainest([*each, *[longest] * (len(self.specs) - len(each))])

    def proposals(self, is_second: bool) -> Iterator[Sizes]:
        """`is_second` asks for other sizes than the first, so that no dynamic dimension is tried at one size only."""
        most = max(self.counts, default=0)
        pair = _FIRST_TRIES[min(max(most, 1), 3)]
        first, second = pair[::-1] if is_second else pair
        if not most:
            yield [first, second]
            return
        self._probes_left = _MOST_PROBES
        for sizes in self._inferred(first, second, is_second):
            yield self._shrunk(sizes)
        for size in (first, *_LAST_TRIES):
            for sizes in ([2 * size], [size]) if is_second else ([size],):
                if guessed_bytes(self.shapes(sizes)) <= BATCH_BYTES or size == first:
                    yield sizes

    def _inferred(self, first: int, second: int, is_second: bool) -> Iterator[Sizes]:
        while self.fit([first, second]).is_too_small and self._may_grow(first):
            first, second = 2 * first + 1, 2 * second + 1
        yield from self._accepted([[first, second], [first]])
        if self.probe is None:
            return
        step = min(self.probe.total_stride(), _LONGEST)
        indivisible = _INDIVISIBLE.search(self.fit([first]).problem or "")
        if indivisible:
            divisor, count = map(int, indivisible.groups())
            needed = divisor // math.gcd(divisor, count // math.gcd(count, first ** max(self.counts)))
            step *= needed // math.gcd(needed, step)
        low = -(-min(first, second) // step) * step
        while self.fit([low]).is_too_small and self._may_grow(low):
            low *= 2
        first, second = (low + step, low) if is_second else (low, low + step)
        yield from self._accepted([[first, second], [first]])
        yield from self._reconciled([first] * len(self.specs), _MOST_REPAIRS)
        # Unpadded convolutions between the skip connections shift the multiples by some remainder.
        while step > 1 and self._may_grow(first) and self.fit([first]).problem:
            fitting = next(self._accepted([[first + rest] for rest in range(1, min(step, _MOST_PROBES))]), None)
            if fitting:
                yield fitting
                return
            first *= 2

    def _may_grow(self, size: int) -> bool:
        return self._probes_left > 0 and size < _LONGEST

    def _accepted(self, candidates: Sequence[Sizes]) -> Iterator[Sizes]:
        return (sizes for sizes in candidates if self._probes_left > 0 and self.fit(sizes).problem is None)

    def _reconciled(self, lengths: list[int], repairs: int) -> Iterator[Sizes]:
        """Where two inputs meet at different lengths, move one by the difference, or scale it by the ratio."""
        dynamic = [index for index, count in enumerate(self.counts) if count]
        if len(dynamic) < 2 or not repairs:
            return
        clash = _clash(self.fit(self._for_each(lengths)).problem or "")
        repaired = []
        for have, want in clash:
            for index in dynamic:
                for length in (lengths[index] * want // have, lengths[index] + want - have):
                    repaired += [[*lengths[:index], length, *lengths[index + 1 :]]] if length > 0 else []
        yield from self._accepted([self._for_each(one) for one in repaired])
        for one in repaired:
            if self._probes_left > 0:
                yield from self._reconciled(one, repairs - 1)

    def _for_each(self, lengths: list[int]) -> Sizes:
        return self._plainest([[length] * count for length, count in zip(lengths, self.counts)])

    def _plainest(self, each: list[list[int]]) -> Sizes:
        shared = max(each, key=len) or [1]
        return shared if self.shapes(shared) == self.shapes(each) else each

    def _shrunk(self, sizes: Sizes) -> Sizes:
        """All dimensions grew together, though one alone may need it. Halve the others while memory is short."""
        shapes = self.shapes(sizes)
        for axis in range(max(map(len, shapes))):
            while self._is_too_large(shapes) and self._probes_left > 0:
                halved = [[-(-n // 2) if at == axis else n for at, n in enumerate(shape)] for shape in shapes]
                smaller = self.sizes_of(halved)
                if self.shapes(smaller) == shapes or self.fit(smaller).problem:
                    break
                sizes, shapes = smaller, self.shapes(smaller)
        return sizes

    def _is_too_large(self, shapes: list[list[int]]) -> bool:
        needed = self.probe.fit(shapes).sample_bytes if self.probe else 0
        return needed > _ROOMY_BYTES or sum(map(element_count, shapes)) > MAX_INPUT_ELEMENTS


def _clash(problem: str) -> list[tuple[int, int]]:
    """The first two sizes that differ between the operands which TensorFlow's message lists, the smaller first."""
    listed = _OPERANDS.search(problem)
    shapes = [shape.split(",") for shape in re.findall(r"\[([\d,?]+)\]", listed.group(1))] if listed else []
    for sizes in zip(*(shape for shape in shapes if len(shape) == len(shapes[0]))):
        known = sorted({int(size) for size in sizes if size != "?"} - {0, 1})
        if len(known) > 1:
            return [(known[0], known[-1]), (known[-1], known[0])]
    return []
