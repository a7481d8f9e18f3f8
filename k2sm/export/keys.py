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
    side: str,
    layer_names: Sequence[str],
    state_names: Sequence[str],
    chosen: Sequence[str],
    dictionary_keys: Sequence[str | None] = (),
) -> list[str]:
    """Keys for the model's own inputs or outputs, then for any recurrent state.

    `chosen` holds either a key for each, in order, or renamings written as OLD=NEW.
    """
    own = [SINGLE_KEYS[side]] if len(layer_names) == 1 else list(layer_names)
    own = [key or name for name, key in zip(own, dictionary_keys or [None] * len(own))]
    keys = list(map(UniqueNames().take, [*own, *state_names]))
    if any("=" in one for one in chosen):
        return _renamed(side, keys, chosen)
    if chosen and len(chosen) not in (len(own), len(keys)):
        raise UsageError(
            f"--{side}-key is given {len(chosen)} times, and the model has {len(own)} of them: {', '.join(own)}.",
            "Give it once for each, in this order, or rename one with OLD=NEW.",
        )
    for place, key in enumerate(chosen):
        if key in keys and keys[place] != key:
            raise UsageError(
                f"--{side}-key would move the key '{key}' to the tensor that is now '{keys[place]}'.",
                f"The model's order is {', '.join(keys)}. If that is meant, write {keys[place]}={key}.",
            )
    unique = UniqueNames()
    for key in chosen:
        unique.take(key)
    return [*chosen, *map(unique.take, keys[len(chosen) :])]


def _renamed(side: str, keys: list[str], chosen: Sequence[str]) -> list[str]:
    names = dict(one.partition("=")[::2] for one in chosen)
    if not all(names.values()) or len(names) < len(chosen):
        raise UsageError(f"Give every --{side}-key as OLD=NEW, once for each old key, or give none so.")
    for old in names.keys() - set(keys):
        raise UsageError(f"The model has no {side} with the key '{old}'.", f"Its keys are: {', '.join(keys)}.")
    renamed = [names.get(key, key) for key in keys]
    if len(set(renamed)) < len(renamed):
        raise UsageError(f"--{side}-key would give two tensors the same key.")
    return renamed
