"""Take the layers that hold code out of a config, and see that nothing else in it can run any."""

from __future__ import annotations

import json
from typing import Any, Iterator, Mapping

from k2sm.check.references.native import configs
from k2sm.check.references.native.provider import TRANSLATED
from k2sm.code import check_code_layer, replacement_names
from k2sm.errors import K2smError
from k2sm.meaning import gate
from k2sm.meaning.catalogue import CODE_LAYERS
from k2sm.source.architecture import parse_json
from k2sm.source.description import Layer, Model, Origin

_KERAS_CAN_RUN = ("TFOpLambda", "SlicingOpLambda", "TensorFlowOpLayer")
_LAYER_KEYS = ("name", "batch_input_shape", "dtype")


def code_layers(holder: Model | Layer, path: configs.LayerPath = ()) -> Iterator[tuple[configs.LayerPath, Layer]]:
    """Yield the Lambdas and op layers in a model or wrapper, under the paths that `configs.layer_entries` gives."""
    for layer in holder.inner_layers() if isinstance(holder, Layer) else holder.layers:
        is_part = isinstance(holder, Model) and holder.is_one_layer
        own = path if is_part else (*path, layer.name)
        if layer.class_name in CODE_LAYERS and not layer.model and layer.name == own[-1]:
            yield own, layer
        yield from code_layers(layer.model or layer, own)


def disarm(
    config: Any, needed: Mapping[configs.LayerPath, Layer], user: gate.UserCode, trust_code: bool, keeps_ops: bool
) -> list[Layer | None]:
    """Return the layers that k2sm is to supply. With `keeps_ops`, ops on the allow-list stay Keras's own to build."""
    translated: list[Layer | None] = []
    kept = set()
    for path, entry in list(configs.layer_entries(config)):
        if entry["class_name"] not in CODE_LAYERS:
            continue
        saved = Layer(path[-1], entry["class_name"], parse_json(json.dumps(entry["config"])))
        if keeps_ops and _is_allowed_op(saved) and not user.keys() & replacement_names(saved):
            gate.require_inert(entry["config"], user, trust_code, saved.name)
            kept.add(id(entry))
            continue
        if path in needed and needed[path].origin is not Origin.CODE:
            raise gate.names_code(None, entry)
        translated.append(needed.get(path) or (saved if _is_allowed(saved) else None))
        settings = {key: entry["config"][key] for key in _LAYER_KEYS if key in entry["config"]}
        entry.update(class_name=TRANSLATED, config={**settings, "number": len(translated) - 1})
        for key in ("module", "registered_name", "build_config"):
            entry.pop(key, None)
    # Once more, on just what Keras will parse: k2sm's own reading of a config drops parts of it.
    gate.require_inert(config, user, trust_code)
    for entry in () if trust_code else gate.entries_in(config):
        if str(entry["class_name"]) in CODE_LAYERS and id(entry) not in kept:
            raise gate.names_code(None, entry)
    return translated


def _is_allowed(layer: Layer) -> bool:
    try:
        check_code_layer(layer)
    except K2smError:
        return False
    return True


def _is_allowed_op(layer: Layer) -> bool:
    is_readable = not isinstance(layer.config.get("node_def"), str)  # the op of a serialised node is checked later
    return layer.class_name in _KERAS_CAN_RUN and is_readable and _is_allowed(layer)
