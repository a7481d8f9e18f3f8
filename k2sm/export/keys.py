"""The names of a signature's inputs and outputs."""

from __future__ import annotations

from typing import NamedTuple, Sequence

from k2sm.errors import UsageError
from k2sm.names import UniqueNames

SINGLE_KEYS = {"input": "inputs", "output": "output"}


class Keys(NamedTuple):
    inputs: list[str]
    outputs: list[str]


def signature_keys(
    side: str, layer_names: Sequence[str], state_names: Sequence[str], chosen: Sequence[str]
) -> list[str]:
    """Keys for the model's own inputs or outputs, then for any recurrent state."""
    defaults = [SINGLE_KEYS[side]] if len(layer_names) == 1 else list(layer_names)
    wanted = [*defaults, *state_names]
    if chosen and len(chosen) not in (len(defaults), len(wanted)):
        raise UsageError(
            f"--{side}-key is given {len(chosen)} times, and the model has {len(defaults)} of them: "
            f"{', '.join(layer_names)}.",
            "Give it once for each, in this order.",
        )
    unique = UniqueNames()
    for key in chosen:
        unique.take(key)
    return [*chosen, *map(unique.take, wanted[len(chosen) :])]
