"""The one tolerance policy: what rounding may explain, and how that is measured."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Callable, Optional, Sequence

import numpy as np

from k2sm.check.comparison import BLURRED, Difference, Nudge, Tolerance, compare, distance, is_continuous
from k2sm.check.runnable import RunError

_NOISE_PROBES = 4
_TIE_PROBES = 4  # each with its mirror image, so that one of the two crosses the tie
_TIE_STEPS = 64.0
_TIE_SHARE = 0.01  # more differing elements than this are no accident


@dataclass
class Gauge:
    """A side that can run again with its inputs and weights moved, which shows what rounding does to it."""

    rerun: Callable[[Optional[Nudge]], Sequence[np.ndarray]]  # noqa: UP045
    is_trusted: bool = True  # False for the candidate, whose noise may come from the very fault
    always: bool = False  # measure even if the sides agree, for a record that another TensorFlow replays


def weigh(
    expected: Sequence[np.ndarray],
    actual: Sequence[np.ndarray],
    tolerance: Tolerance,
    gauge: Gauge,
    adjust: Callable[[int, Difference], None] = lambda index, difference: None,
) -> list[Difference]:
    """Compare pairs of arrays. Further runs are made only while a difference needs them.

    `adjust` adds what the caller knows about a tensor, such as the limit that a record stores for it.
    """

    def compared(index: int, got: np.ndarray) -> Difference:
        difference = compare(expected[index], got, tolerance)
        if not tolerance.is_users:
            adjust(index, difference)
        return difference

    differences = [compared(index, got) for index, got in enumerate(actual)]
    for index, ties in _ties(expected, actual, differences, tolerance, gauge).items():
        differences[index] = difference = compared(index, np.where(ties, expected[index], actual[index]))
        difference.ties = int(ties.sum())
        if ties.all():  # nothing is left to show that the candidate is right
            difference.allowed, difference.explained = -np.inf, np.inf
    if not tolerance.is_users:
        _allow_noise(expected, differences, tolerance, gauge)
    return differences


def _allow_noise(
    expected: Sequence[np.ndarray], differences: list[Difference], tolerance: Tolerance, gauge: Gauge
) -> None:
    def is_settled() -> bool:
        return all(difference.passed or difference.problem for difference in differences)

    if not differences or (is_settled() and not gauge.always):
        return
    steady = gauge.rerun(None)
    for seed in range(_NOISE_PROBES):
        moved = _rerun(gauge, Nudge(tolerance.precision, seed))
        for difference, want, before, after in zip(differences, expected, steady, moved):
            if is_continuous(want) or gauge.is_trusted:
                difference.allow(tolerance.noise_factor * distance(before, after), gauge.is_trusted)
        if is_settled():
            return


def _rerun(gauge: Gauge, nudge: Nudge) -> Sequence[np.ndarray]:
    try:
        return gauge.rerun(nudge)
    except RunError:  # a value that served as an index was moved out of range, so this run excuses nothing
        return []


def _ties(
    expected: Sequence[np.ndarray],
    actual: Sequence[np.ndarray],
    differences: list[Difference],
    tolerance: Tolerance,
    gauge: Gauge,
) -> dict[int, np.ndarray]:
    """Find the few elements, as of an argmax, where the gauge itself gives either value after a slight nudge."""
    jumps = {}
    for index, difference in enumerate(differences):
        if not difference.passed and not difference.problem:
            least_jump = max(tolerance.ceiling * difference.spread, difference.ceiling, difference.allowed)
            jumped = ~_near(expected[index], actual[index], least_jump)
            if jumped.any() and _are_few(jumped):
                jumps[index] = jumped
    gave = {index: [~jumped, ~jumped] for index, jumped in jumps.items()}
    steps = _TIE_STEPS if tolerance.precision == "float32" else tolerance.noise_factor
    for nudge in (Nudge(tolerance.precision, seed, size) for seed in range(_TIE_PROBES) for size in (steps, -steps)):
        if all(seen.all() for both in gave.values() for seen in both):
            break
        for index, moved in enumerate(_rerun(gauge, nudge)):
            if index in gave and moved.shape == expected[index].shape:
                margin = BLURRED * differences[index].spread
                sides = zip(gave[index], (expected[index], actual[index]))
                gave[index] = [seen | _near(side, moved, margin) for seen, side in sides]
    ties = {index: jumps[index] & wanted & got for index, (wanted, got) in gave.items()}
    return {index: found for index, found in ties.items() if found.any()}


def _near(one: np.ndarray, other: np.ndarray, margin: float) -> np.ndarray:
    if not is_continuous(one):
        return np.asarray(one == other)
    return np.asarray(np.isclose(one.astype(np.float64), other.astype(np.float64), rtol=0, atol=margin))


def _are_few(jumped: np.ndarray) -> bool:
    """A tie moves two elements of a one-hot vector, and may move all that follows it in one sample."""
    samples = jumped.reshape(len(jumped), -1).any(1) if jumped.ndim else jumped
    return bool(jumped.sum() <= max(2, _TIE_SHARE * jumped.size) or (samples.sum() == 1 and samples.size > 2))
