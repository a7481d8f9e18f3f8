"""How far two arrays are apart, and the limits that the judge applies."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Callable, Sequence

import numpy as np

RTOL = {"float64": 1e-9, "float32": 1e-4}
ROUNDING_STEPS = 4  # of each value's own size
HALF_STEPS = {"float16": 2.0**-11, "bfloat16": 2.0**-8}
HALF_PRECISION_RULE = "half_precision_as_float32"  # a wider tolerance covers it, so it excuses no layer
BLURRED = 5e-4  # an allowance for rounding past this share of the spread could hide a fault

_CEILING_STEPS = 256  # of the largest value, for an output that hardly varies
_UNRESPONSIVE = 1e-2  # of an output's spread, between any two samples
_NUDGED_ELEMENTS = 2**22  # a larger array would cost a copy and add little that its neighbours do not
_PATTERN = 8191


@dataclass(frozen=True)
class Tolerance:
    """The user's own limits, if any, and the coarsest type that either side computes in."""

    rtol: float | None = None
    atol: float | None = None
    precision: str = "float32"

    @property
    def is_users(self) -> bool:
        return self.rtol is not None or self.atol is not None

    @property
    def noise_factor(self) -> float:
        return 8.0 if self.precision in RTOL else 4.0

    @property
    def ceiling(self) -> float:
        """The share of the spread past which no rounding is accepted."""
        return 0.01 if self.precision in RTOL else 0.1


@dataclass
class Difference:
    """How far an array is from the expected one. For discrete values, errors are shares of the elements."""

    error: float
    spread: float
    allowed: float
    excess: float  # the error beyond each value's own rounding
    problem: str | None = None
    ceiling: float = 0.0
    explained: float = 0.0  # by the reference's own rounding, ceiling or not
    ties: int = 0  # elements that rounding alone decides, which the error leaves out

    @property
    def passed(self) -> bool:
        return self.problem is None and self.excess <= self.allowed

    @property
    def failed(self) -> bool:
        """Neither passed nor failed means that a right result could be this far off, and so could a wrong one."""
        return self.problem is not None or self.excess > max(self.allowed, self.explained)

    @property
    def relative(self) -> float:
        return self.error / self.spread if self.spread else (math.inf if self.error else 0.0)

    def allow(self, amount: float, is_trusted: bool = True) -> None:
        """Only noise that the candidate had no part in can leave a larger error undecided."""
        self.allowed = max(self.allowed, min(amount, self.ceiling))
        if is_trusted:
            self.explained = max(self.explained, amount)


def is_continuous(array: np.ndarray) -> bool:
    return array.dtype.kind == "f" or array.dtype.name == "bfloat16"


def has_nan(array: np.ndarray) -> bool:
    return is_continuous(array) and bool(np.isnan(array).any())


def in_type_of(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """Values from elsewhere, fit to compare: they are often saved as float64 without being any more exact for it."""
    if theirs.dtype.kind in "SU":
        return (np.char.encode(theirs, "utf-8") if theirs.dtype.kind == "U" else theirs).astype(object)
    return theirs.astype(ours.dtype) if is_continuous(ours) and theirs.dtype.kind != "O" else theirs


def spread_of(values: np.ndarray) -> float:
    """The range, but at most eight standard deviations, so that one peak does not hide the rest."""
    values = values[np.isfinite(values)]
    return float(min(np.ptp(values), 8 * values.std())) if values.size else 0.0


def distance(expected: np.ndarray, actual: np.ndarray) -> float:
    """How far a nudged run moved. A run that changed shape or broke down says nothing, and counts as 0."""
    difference = compare(expected, actual, Tolerance())
    return 0.0 if difference.problem else difference.error


def compare(expected: np.ndarray, actual: np.ndarray, tolerance: Tolerance) -> Difference:
    if expected.shape != actual.shape:
        return broken(f"has shape {actual.shape} where {expected.shape} is expected")
    if (expected.dtype.kind in "OSU") != (actual.dtype.kind in "OSU"):
        return broken("holds text where numbers are expected, or the reverse")
    if not is_continuous(expected) and not (tolerance.is_users and expected.dtype.kind in "iub"):
        share = float(np.mean(expected != actual)) if expected.size else 0.0
        return Difference(share, 1.0, 0.0, share)
    want, got = expected.astype(np.float64).reshape(-1), actual.astype(np.float64).reshape(-1)
    if np.isnan(got).any() or np.isnan(want).any():
        return broken("holds NaN")
    finite = np.isfinite(want)
    if (got[~finite] != want[~finite]).any() or not np.isfinite(got[finite]).all():
        return broken("is infinite in other places")
    want, errors = want[finite], np.abs(got[finite] - want[finite])
    error, spread, peak = float(errors.max(initial=0)), spread_of(want), float(np.abs(want).max(initial=0))
    scale = spread or peak
    if tolerance.is_users:
        return Difference(error, scale, (tolerance.atol or 0.0) + (tolerance.rtol or 0.0) * scale, error)
    dtype = expected.dtype.name
    half_step = HALF_STEPS.get(tolerance.precision) or HALF_STEPS.get(dtype)
    step = half_step or float(np.finfo(dtype).eps)
    # Kernels flush values near the smallest normal number to zero, each at its own point in a sum.
    limits = np.finfo(np.float64 if dtype == "float64" else np.float32)
    excess = float((errors - ROUNDING_STEPS * step * np.abs(want)).max(initial=0)) - float(limits.tiny / limits.eps)
    allowed = (8 * half_step if half_step else RTOL[dtype]) * spread
    ceiling = max(tolerance.ceiling * scale, _CEILING_STEPS * float(limits.eps) * peak)
    return Difference(error, scale, allowed, excess, ceiling=ceiling)


def broken(problem: str) -> Difference:
    return Difference(math.inf, 0.0, 0.0, math.inf, problem)


def jitter(precision: str, seed: int, steps: float = 1.0) -> Callable[[np.ndarray], np.ndarray]:
    """Return a function that moves each value of a float array by up to so many rounding steps of `precision`."""
    random = np.random.RandomState(seed)

    def moved(array: np.ndarray) -> np.ndarray:
        # A coarse type's noise from a large array counts, but the first run seldom needs it.
        if array.dtype.kind != "f" or (array.size > _NUDGED_ELEMENTS and (precision in RTOL or not seed)):
            return array
        pattern = np.resize(random.uniform(-1, 1, min(array.size, _PATTERN) or 1).astype(array.dtype), array.shape)
        size = steps * max(HALF_STEPS.get(precision, 0.0), 1.5 * float(np.finfo(array.dtype).eps))
        return (array + array * (pattern * size)).astype(array.dtype)

    return moved


@dataclass(frozen=True)
class Nudge:
    """One way in which rounding could have left the inputs and weights. Negative steps give its mirror image."""

    precision: str
    seed: int
    steps: float = 1.0

    def inputs(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        move = jitter(self.precision, self.seed, self.steps)
        # Whole numbers are ids or pixels: exact in any export, and another id once moved.
        return [one if one.dtype.kind != "f" or (one == np.round(one)).all() else move(one) for one in arrays]

    def weights(self, arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        move = jitter(self.precision, self.seed, self.steps)
        return {name: move(array) for name, array in arrays.items()}


def top1_matches(expected: np.ndarray, actual: np.ndarray) -> np.ndarray | None:
    """For class probabilities, whether the best class of each row agrees."""
    if expected.shape != actual.shape or expected.ndim < 2 or expected.shape[-1] < 2 or not is_continuous(expected):
        return None
    if expected.min(initial=0) < 0 or not np.allclose(expected.sum(-1), 1, atol=1e-2):
        return None
    return (expected.argmax(-1) == actual.argmax(-1)).reshape(-1)


def barely_responds(results: list[np.ndarray]) -> bool:
    """Whether all samples give nearly the same values, or nearly all values sit at a limit of 0, 1 or -1."""
    results = [result for result in results if result.ndim and result.shape[1:] == results[0].shape[1:]]
    if not results or results[0].dtype.kind in "OS":
        return False
    rows = np.concatenate(results).astype(np.float64)
    if not np.isfinite(rows).all():
        return False
    at_limits = np.minimum(np.abs(rows), np.abs(np.abs(rows) - 1)) < 1e-6
    is_saturated = is_continuous(results[0]) and at_limits.all(tuple(range(1, rows.ndim))).mean() > 0.5
    scale = spread_of(rows.reshape(-1)) if rows[0].size > 1 else np.abs(rows).max()
    return bool(is_saturated or np.ptp(rows, axis=0).max() <= _UNRESPONSIVE * scale)
