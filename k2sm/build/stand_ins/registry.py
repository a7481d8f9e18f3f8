"""Stand-ins by name: layers and activations whose maths the building Keras does not have.

A rule selects one by writing its name into the description. A module of stand-ins has `LAYERS`, which
maps a class name to a function from the kit to a layer class, and may have `ACTIVATIONS`, by name too.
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
ACTIVATIONS: dict[str, Callable[[Any], Any]] = {
    name: function for module in _MODULES for name, function in getattr(module, "ACTIVATIONS", {}).items()
}
