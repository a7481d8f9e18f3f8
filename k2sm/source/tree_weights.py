"""Hand out the weights of a `.keras` or `.weights.h5` file, which mirrors the tree of layers."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from dataclasses import replace

from k2sm.arrays import LazyArray
from k2sm.errors import K2smError
from k2sm.source.description import Layer, Model
from k2sm.source.named_weights import SAME_MODEL

_TRAINING_STATE = re.compile(r"_?(optimizer|metrics|compiled?_|loss_tracker)")


def snake_case(class_name: str) -> str:
    """Keras's spelling of a class name in a path: Conv2DTranspose is conv2d_transpose, PReLU is p_re_lu."""
    return re.sub(r"(?<=.)(?=[A-Z][a-z])|(?<=[a-z])(?=[A-Z])", "_", re.sub(r"\W", "", class_name)).lower()


def numbered_names(class_names: list[str]) -> list[str]:
    """The names under which Keras saves the members of a list: dense, dense_1, dense_2."""
    seen: Counter[str] = Counter()
    names = []
    for name in map(snake_case, class_names):
        names.append(f"{name}_{seen[name]}" if seen[name] else name)
        seen[name] += 1
    return names


def assign(model: Model, arrays: dict[str, LazyArray], assets: dict[str, bytes]) -> None:
    owners = _layers_by_path(model, "")
    weights = defaultdict(list)
    for path, array in arrays.items():
        if not _TRAINING_STATE.match(path):
            layer, inside = _owner(path, owners)
            if layer:
                weights[layer].append(replace(array, name=inside))
    for layer, stored in weights.items():
        layer.weights = stored
    _share(weights, list(owners.values()))
    for path, content in assets.items():
        layer, inside = _owner(path, owners)
        if layer:
            layer.assets[inside] = content


def _share(stored: dict[Layer, list[LazyArray]], layers: list[Layer]) -> None:
    """A layer that several nested models share is stored once, and its configs do not always say so."""
    namesakes = defaultdict(list)
    for layer in stored:
        namesakes[layer.name, layer.class_name].append(layer)
    for layer in layers:
        found = namesakes[layer.name, layer.class_name]
        if layer not in stored and len(found) == 1:
            layer.weights = list(found[0].weights)


def _layers_by_path(model: Model, prefix: str) -> dict[str, Layer]:
    found = {}
    layers = [layer for layer in model.layers if not layer.is_operation]
    for layer, name in zip(layers, numbered_names([layer.class_name for layer in layers])):
        path = f"{prefix}layers/{name}"
        found[path] = layer
        for key, nested in (("", layer), ("layer/", layer.inner.get("layer"))):
            if nested and nested.model:
                found.update(_layers_by_path(nested.model, f"{path}/{key}"))
    return found


def _owner(path: str, owners: dict[str, Layer]) -> tuple[Layer | None, str]:
    # tf.keras on Windows joins with backslashes, and 2.12 and 2.13 reach the layers by another attribute.
    parts = path.replace("\\", "/").replace("_layer_checkpoint_dependencies", "layers").split("/")
    for end in range(len(parts) - 1, 1, -1):
        layer = owners.get("/".join(parts[:end]))
        if layer and not layer.model:
            return layer, "/".join(parts[end:])
        if layer and _TRAINING_STATE.match(parts[end]):  # of a nested model that was compiled too
            return None, ""
    raise K2smError(f"The file holds '{path}', which belongs to no layer of the model.", SAME_MODEL)
