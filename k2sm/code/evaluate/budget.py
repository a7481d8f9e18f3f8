"""Limits on what evaluating saved code may compute, far above what real models need."""

from __future__ import annotations

from typing import Any

import numpy as np
import tensorflow as tf

from k2sm.code import Untranslatable
from k2sm.code.bytecode.unmarshal import MAX_INTEGER_BITS, MAX_NESTING

MAX_STEPS = 20_000
MAX_ITEMS = 10_000  # in one list that the code makes
MAX_ARRAY_SIZE = 4_000_000
MAX_TOTAL_ITEMS = 2_000_000  # in all lists together, where 16 of an array's count as one
MAX_TENSOR_SIZE = 2**31


def require_at_most(amount: Any, limit: int, what: str) -> None:
    if not amount <= limit:
        raise Untranslatable(f"It goes past the limit of {limit:,} {what}.")


def require_items(count: Any) -> None:
    require_at_most(count, MAX_ITEMS, "items in a list")


def require_bits(count: Any) -> None:
    require_at_most(count, MAX_INTEGER_BITS, "bits in an integer")


def require_array(*shape: Any) -> None:
    require_at_most(np.prod([abs(float(size)) for size in shape]), MAX_ARRAY_SIZE, "numbers in an array")


class Budget:
    """What one call of a saved function has used so far."""

    def __init__(self) -> None:
        self.steps = 0
        self.items = 0

    def step(self) -> None:
        self.steps += 1
        require_at_most(self.steps, MAX_STEPS, "steps")

    def charge(self, value: Any, depth: int = 0) -> None:
        """Count a value as if written out, since a list that holds another twice doubles in every later use."""
        self.items += 1 + (value.size // 16 if isinstance(value, np.ndarray) else 0)
        require_at_most(self.items, MAX_TOTAL_ITEMS, "items in all")
        require_at_most(depth, MAX_NESTING, "levels of nesting")
        if isinstance(value, int):
            require_bits(value.bit_length())
        elif isinstance(value, str):
            require_items(len(value))
        elif isinstance(value, slice):
            self.charge((value.start, value.stop, value.step), depth)
        elif isinstance(value, (list, tuple, dict)):
            for item in value.values() if isinstance(value, dict) else value:
                self.charge(item, depth + 1)
        elif not isinstance(value, float) and tf.is_tensor(value) and value.shape.rank:
            known = [float(size or 1) for size in value.shape.as_list()]
            require_at_most(np.prod(known), MAX_TENSOR_SIZE, "numbers in a tensor")
