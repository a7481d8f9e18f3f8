"""The few changes that a saved config gets before Keras loads it. Each is made in place, on the parsed JSON."""

from __future__ import annotations

from typing import Any, Container, Iterator, Mapping, Sequence, Tuple

LayerPath = Tuple[str, ...]
_INNER_KEYS = ("layer", "backward_layer", "cell", "cells")
_MODELS = ("Sequential", "Pipeline")
_SHAPE_KEYS = ("batch_shape", "batch_input_shape")


def layer_entries(entry: Any, path: LayerPath = ()) -> Iterator[tuple[LayerPath, dict[str, Any]]]:
    """Yield each layer within a model or wrapper, with the names that lead to it."""
    config = entry["config"]
    held = _members(entry)
    for key in _INNER_KEYS if isinstance(config, dict) else ():
        held = held + (config[key] if isinstance(config.get(key), list) else [config.get(key)])
    for one in held:
        if isinstance(one, dict) and "class_name" in one and isinstance(one.get("config"), (dict, list)):
            yield (*path, _name(one)), one
            yield from layer_entries(one, (*path, _name(one)))


def _members(entry: dict[str, Any]) -> list[Any]:
    config = entry["config"]
    if isinstance(config, list):
        return config
    return config["layers"] if "input_layers" in config or entry["class_name"] in _MODELS else []


def _name(entry: dict[str, Any]) -> str:
    own = entry["config"].get("name") if isinstance(entry["config"], dict) else None
    return str(entry.get("name") or own or entry["class_name"].lower())


def drop_compiling(model: dict[str, Any]) -> None:
    """compile=False spares only the outermost model."""
    for entry in (model, *(entry for _, entry in layer_entries(model))):
        entry.pop("compile_config", None)


def skip_initializers(model: dict[str, Any], users: Container[str]) -> None:
    """Keras's own layers start from zeros, since the file's weights follow, and compute no penalties."""
    for _, entry in layer_entries(model):
        if not isinstance(entry["config"], dict) or entry["class_name"].rpartition(">")[2] in users:
            continue
        # An old Embedding records its input's dtype. Keras refuses that, but zeros would give it integer weights.
        if "int" not in str(entry["config"].get("dtype")):
            for key, value in entry["config"].items():
                if value is not None and key.endswith(("_initializer", "_regularizer", "_constraint")):
                    entry["config"][key] = "zeros" if key.endswith("_initializer") else None


def set_input_shapes(model: dict[str, Any], shapes: Mapping[str, Sequence[int | None]], is_keras3: bool) -> None:
    """Declare these shapes for the named inputs, as if the model had been made with them."""
    members = _members(model)
    if isinstance(model["config"], dict) and "input_layers" in model["config"]:
        declared = [(entry, shapes[_name(entry)]) for entry in members if _name(entry) in shapes]
    else:
        first = members[0]
        while _members(first) and "input_layers" not in first["config"]:
            first = _members(first)[0]
        declared = [(first, shape) for shape in shapes.values()]
        for holder, key in ((model["config"], "build_input_shape"), (model.get("build_config") or {}, "input_shape")):
            if key in holder:
                holder[key] = list(declared[0][1])
    for entry, shape in declared:
        saved = [key for key in _SHAPE_KEYS if key in entry["config"]]
        for key in saved or ["input_shape" if is_keras3 else "batch_input_shape"]:
            entry["config"][key] = list(shape[1:] if key == "input_shape" else shape)


def rename(model: dict[str, Any]) -> None:
    """A model's name becomes a TensorFlow scope, which it did not have to be for older writers."""
    if isinstance(model["config"], dict):
        model["config"]["name"] = "model"
