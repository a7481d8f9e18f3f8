"""Stand-ins by name, which a rule selects by writing it into `Layer.stand_in`.

A module of stand-ins has `LAYERS`, which maps each name to a function from the kit to a layer class.
"""

from __future__ import annotations

from typing import Any, Callable

from k2sm.build.stand_ins import (
    applications,
    attention,
    categories,
    convolution,
    images,
    keras1,
    lookup,
    standalone,
    wrappers,
)
from k2sm.stack import Kit

_MODULES: tuple[Any, ...] = (
    applications,
    attention,
    categories,
    convolution,
    images,
    keras1,
    lookup,
    standalone,
    wrappers,
)

LAYERS: dict[str, Callable[[Kit], Any]] = {name: make for module in _MODULES for name, make in module.LAYERS.items()}
