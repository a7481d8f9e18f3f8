"""Decide whether two arrays differ by more than rounding explains."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Callable

import numpy as np

from k2sm.graph.quantizing import INT8_STEPS, is_quantized

RTOL = {"float64": 1e-9, "float32": 1e-4}
ROUNDING_STEPS = 4  # of each value's own size
NOISE_FACTOR = {"exact": 8.0, "reduced": 4.0}
BLURRED = 5e-4  # an allowance for rounding past this share of the spread could hide a fault

_BLURRED_REDUCED = 0.25
_UNRESPONSIVE = 1e-2  # of an output's spread, between any two samples
_STEP = {"float16": 2.0**-11, "bfloat16": 2.0**-8}
_JITTERED_ELEMENTS = 2**22  # a larger array would cost a copy and add little that its neighbours do not
_PATTERN = 8191


@dataclass(frozen=True)
class Tolerance:
    """The user's own limits, if any, and the coarsest type that the export stores or computes in."""

    rtol: float | None = None
    atol: float | None = None
    precision: str = "float32"

    @property
    def is_users(self) -> bool:
        return self.rtol is not None or self.atol is not None

    @property
    def is_reduced(self) -> bool:
        return self.precision not in RTOL


@dataclass
class Difference:
    """How far an array is from the expected one. For discrete values, errors are shares of the elements."""

    error: float
    spread: float
    allowed: float
    excess: float  # the error beyond each value's own rounding
    problem: str | None = None
    noise: float = 0.0

    @property
    def passed(self) -> bool:
        return self.problem is None and self.excess <= self.allowed

    @property
    def relative(self) -> float:
        return self.error / self.spread if self.spread else (math.inf if self.error else 0.0)

    def is_blurred(self, tolerance: Tolerance) -> bool:
        """Whether the measured noise is so large that a fault could hide in it."""
        return bool(self.noise) and self.allowed > (_BLURRED_REDUCED if tolerance.is_reduced else BLURRED) * self.spread

    def allow_noise(self, noise: float, tolerance: Tolerance) -> None:
        self.noise = max(self.noise, noise)
        self.allowed = max(self.allowed, NOISE_FACTOR["reduced" if tolerance.is_reduced else "exact"] * self.noise)


def is_continuous(array: np.ndarray) -> bool:
    return array.dtype.kind == "f" or array.dtype.name == "bfloat16"


def spread_of(values: np.ndarray) -> float:
    """The range, but at most eight standard deviations, so that one peak does not hide the rest."""
    values = values[np.isfinite(values)]
    return float(min(np.ptp(values), 8 * values.std())) if values.size else 0.0


def distance(expected: np.ndarray, actual: np.ndarray) -> float:
    """How far a jittered run moved. A run that changed shape or broke down says nothing, and counts as 0."""
    difference = compare(expected, actual, Tolerance())
    return 0.0 if difference.problem else difference.error


def compare(expected: np.ndarray, actual: np.ndarray, tolerance: Tolerance) -> Difference:
    if expected.shape != actual.shape:
        return broken(f"has shape {actual.shape} where {expected.shape} is expected")
    if not is_continuous(expected):
        share = float(np.mean(expected != actual)) if expected.size else 0.0
        return Difference(share, 1.0, (tolerance.rtol or 0.0) + (tolerance.atol or 0.0), share)
    if actual.dtype.kind in "OSU":
        return broken("holds text where numbers are expected")
    want, got = expected.astype(np.float64).reshape(-1), actual.astype(np.float64).reshape(-1)
    if np.isnan(got).any() or np.isnan(want).any():
        return broken("holds NaN")
    finite = np.isfinite(want)
    if (got[~finite] != want[~finite]).any() or not np.isfinite(got[finite]).all():
        return broken("is infinite in other places")
    want, errors = want[finite], np.abs(got[finite] - want[finite])
    error, spread = float(errors.max(initial=0)), spread_of(want)
    if tolerance.is_users:
        scale = spread or float(np.abs(want).max(initial=0))
        return Difference(error, scale, (tolerance.atol or 0.0) + (tolerance.rtol or 0.0) * scale, error)
    dtype = expected.dtype.name
    step = _STEP.get(dtype) or float(np.finfo(dtype).eps)
    # Kernels flush values near the smallest normal number to zero, each at its own point in a sum.
    limits = np.finfo(np.float64 if dtype == "float64" else np.float32)
    excess = float((errors - ROUNDING_STEPS * step * np.abs(want)).max(initial=0)) - float(limits.tiny / limits.eps)
    allowed = RTOL.get(dtype, 8 * step) * spread
    return Difference(error, spread or float(np.abs(want).max(initial=0)), allowed, excess)


def broken(problem: str) -> Difference:
    return Difference(math.inf, 0.0, 0.0, math.inf, problem)


def jitter(precision: str, seed: int) -> Callable[[np.ndarray], np.ndarray]:
    """Return a function that moves each value of a float array by about one rounding step of `precision`."""
    random = np.random.RandomState(seed)

    def moved(array: np.ndarray) -> np.ndarray:
        if array.dtype == np.int8 and precision == "int8":
            # An export's own weights: a step for one in eleven is as much noise as their rounding was.
            steps = np.resize(np.rint(random.uniform(-0.55, 0.55, _PATTERN)).astype(np.int8), array.shape)
            return array.clip(1 - INT8_STEPS, INT8_STEPS - 1) + steps
        is_stored_coarsely = precision not in RTOL and (precision != "int8" or is_quantized(array))
        # A coarse type's noise from a large array counts, but the first run seldom needs it.
        if array.dtype.kind != "f" or (array.size > _JITTERED_ELEMENTS and not (is_stored_coarsely and seed)):
            return array
        steps = np.resize(random.uniform(-1, 1, min(array.size, _PATTERN) or 1).astype(array.dtype), array.shape)
        if precision == "int8" and is_stored_coarsely:
            peaks = np.abs(array).max(tuple(range(array.ndim - 1)), keepdims=True)
            return array + steps * (peaks / (2 * INT8_STEPS))
        size = max(_STEP.get(precision, 0.0), 1.5 * float(np.finfo(array.dtype).eps))
        return (array + array * (steps * size)).astype(array.dtype)

    return moved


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
