"""Layers that hold code, built from the allow-list and never from what the file would have run."""

from __future__ import annotations

from typing import Any, Callable, Mapping

from k2sm.code.evaluate.dialect import Dialect
from k2sm.code.evaluate.lambda_layer import LambdaBuilder
from k2sm.code.evaluate.op_layers import build_op_layer
from k2sm.code.evaluate.wrapping import UserNames
from k2sm.meaning.era import Era
from k2sm.source.description import Layer
from k2sm.stack import Kit


def build_code_layer(
    layer: Layer,
    kit: Kit,
    era: Era,
    user: Mapping[str, Any],
    trust_code: bool,
    notes: list[str],
    imported: Mapping[str, Any] | None = None,
) -> Callable[..., Any]:
    """Return what to call with a node's arguments.

    `user` holds what the user's own code defines, and `imported` what it merely imports.
    `notes` gets a sentence for each layer that a function of the user's replaces.
    """
    dialect, names = Dialect(kit, era), UserNames(user, imported or {}, notes)
    if layer.kind == "Lambda" and not layer.is_operation:
        return LambdaBuilder(layer, dialect, names, trust_code).build()
    return build_op_layer(layer, dialect, names)
