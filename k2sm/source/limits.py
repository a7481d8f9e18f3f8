"""Limits on what a model file may declare. All lie well above real models."""

from __future__ import annotations

from k2sm.errors import K2smError

CONFIG_BYTES = 256 * 2**20
CONFIG_VALUES = 20_000_000
CONFIG_DEPTH = 150
GROUP_DEPTH = 1000
LAYER_CALLS = 200_000
WEIGHT_BYTES = 64 * 2**30
EXPANSION = 200  # of compressed data, or of an array that is declared and not stored
EXPANSION_FREE_BYTES = 64 * 2**20  # a small model of zeros may well compress further


def require_within(amount: int, limit: int, what: str) -> None:
    if amount > limit:
        raise K2smError(
            f"The file has more than {limit:,} {what}, which is k2sm's limit.",
            "No real model comes near it; check where the file came from.",
        )


def require_plausible_size(declared_bytes: int, file_bytes: int) -> None:
    require_within(declared_bytes, WEIGHT_BYTES, "bytes of declared data")
    limit = EXPANSION_FREE_BYTES + EXPANSION * file_bytes
    require_within(declared_bytes, limit, f"bytes of declared data in {file_bytes:,} stored bytes")
