"""Names that TensorFlow accepts, and names that Keras has numbered."""

from __future__ import annotations

import re
from collections import Counter
from typing import Iterable, Sequence


def graph_name(name: str) -> str:
    """Keep what is valid in one part of a node's name."""
    cleaned = re.sub(r"[^A-Za-z0-9_.\-]", "_", name)[:200]
    return cleaned if cleaned[:1].isalnum() else f"x{cleaned}"


def split_number(name: str) -> tuple[str, tuple[int, ...]]:
    """Split off the counters that Keras and TensorFlow append: dense_3_1 is dense with (3, 1)."""
    words = name.split("_")
    numbers: list[int] = []
    while len(words) > 1 and words[-1].isdecimal() and len(words[-1]) < 10:
        numbers.insert(0, int(words.pop()))
    return "_".join(words), tuple(numbers)


def ranked(names: Sequence[str]) -> list[tuple[str, int]]:
    """Give each name as its stem and the rank of its counter, which is the same in every run of a program."""
    parts = [split_number(name) for name in names]
    ranks: dict[tuple[str, tuple[int, ...]], int] = {}
    counts: Counter[str] = Counter()
    for stem, numbers in sorted(set(parts)):
        ranks[stem, numbers] = counts[stem]
        counts[stem] += 1
    return [(stem, ranks[stem, numbers]) for stem, numbers in parts]


class UniqueNames:
    """Hands out each name once. TensorFlow ignores case when it looks for a clash, so this does too."""

    def __init__(self) -> None:
        self._uses: dict[str, int] = {}

    @classmethod
    def beside(cls, nodes: Iterable[str]) -> UniqueNames:
        """Names under which there is none of these nodes."""
        unique = cls()
        unique._uses = {name.partition("/")[0].lower(): 0 for name in nodes}
        return unique

    def take(self, name: str) -> str:
        unique = name
        while unique.lower() in self._uses:
            self._uses[name.lower()] += 1
            unique = f"{name}_{self._uses[name.lower()]}"
        self._uses[unique.lower()] = 0
        return unique
