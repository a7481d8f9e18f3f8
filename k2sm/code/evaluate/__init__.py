"""Layers that hold code, built from the allow-list and never from what the file would have run."""

from __future__ import annotations

from typing import Any, Callable

from k2sm.code import CODE_LAYERS
from k2sm.code.evaluate.dialect import Dialect
from k2sm.code.evaluate.lambda_layer import LambdaBuilder
from k2sm.code.evaluate.op_layers import build_op_layer
from k2sm.source.description import Layer
from k2sm.stack import Kit
from k2sm.writers import Writer


def is_code_layer(layer: Layer) -> bool:
    return layer.is_operation or layer.class_name in CODE_LAYERS


def build_code_layer(
    layer: Layer, kit: Kit, writer: Writer, custom_objects: dict[str, Any], trust_code: bool
) -> Callable[..., Any]:
    """Return what to call with a node's arguments."""
    dialect = Dialect(kit, writer)
    if layer.class_name == "Lambda" and not layer.is_operation:
        return LambdaBuilder(layer, dialect, custom_objects, trust_code).build()
    return build_op_layer(layer, dialect, custom_objects)
