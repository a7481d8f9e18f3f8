"""Names that TensorFlow accepts, made from the names in a file."""

from __future__ import annotations

import re


def graph_name(name: str) -> str:
    """Keep what is valid in one part of a node's name."""
    cleaned = re.sub(r"[^A-Za-z0-9_.\-]", "_", name)[:200]
    return cleaned if cleaned[:1].isalnum() else f"x{cleaned}"


class UniqueNames:
    """Hands out each name once. TensorFlow ignores case when it looks for a clash, so this does too."""

    def __init__(self) -> None:
        self._uses: dict[str, int] = {}

    def take(self, name: str) -> str:
        unique = name
        while unique.lower() in self._uses:
            self._uses[name.lower()] += 1
            unique = f"{name}_{self._uses[name.lower()]}"
        self._uses[unique.lower()] = 0
        return unique
