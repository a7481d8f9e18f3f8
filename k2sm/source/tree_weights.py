"""Hand out the weights of a `.keras` or `.weights.h5` file, which mirrors the tree of layers."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from dataclasses import replace
from typing import Sequence

from k2sm.arrays import LazyArray
from k2sm.errors import K2smError
from k2sm.source.description import Layer, Model
from k2sm.source.pairing import BY_NAME, OR_IGNORE, SAME_MODEL, Owner, owners_among, pair
from k2sm.source.weight_counts import weight_counts

# tf.keras 2.12 and 2.13 reach the layers by this attribute, which lists each that has weights twice.
_LAYERS_TWICE = "_layer_checkpoint_dependencies"
_TRAINING_STATE = re.compile(r"_?(optimizer|metrics|compiled?_|loss_tracker)")


def snake_case(class_name: str) -> str:
    """Keras's spelling of a class name in a path: Conv2DTranspose is conv2d_transpose, PReLU is p_re_lu."""
    return re.sub(r"(?<=.)(?=[A-Z][a-z])|(?<=[a-z])(?=[A-Z])", "_", re.sub(r"\W", "", class_name)).lower()


def numbered_names(class_names: list[str]) -> list[str]:
    """The names under which Keras saves the members of a list: dense, dense_1, dense_2."""
    numbers: Counter[str] = Counter()
    return [_next_name(name, numbers) for name in class_names]


def _next_name(class_name: str, numbers: Counter[str]) -> str:
    name = snake_case(class_name)
    numbers[name] += 1
    return f"{name}_{numbers[name] - 1}" if numbers[name] > 1 else name


def assign(model: Model, arrays: dict[str, LazyArray], assets: dict[str, bytes]) -> None:
    kept = model_arrays(arrays)
    counted_twice: set[str] = set()
    if any(path.startswith(_LAYERS_TWICE) for path in (*arrays, *assets)):
        parts = [path.split("/") for path in (*kept, *map(_plain, assets))]
        counted_twice = {"/".join(path[:end]) for path in parts for end in range(len(path))}
    owners = _layers_by_path(model, "", counted_twice, None)
    weights = _shares(kept, owners)
    if any(weight_counts(layer) not in (None, (0, 0)) and layer not in weights for layer in owners.values()):
        # Older releases give no number to a shared layer that they have stored already.
        renumbered = _layers_by_path(model, "", counted_twice, set())
        if len(renumbered) < len(owners):
            weights = _shares(kept, renumbered, [*owners.values()])
            owners = renumbered
    for layer, stored in weights.items():
        layer.weights = stored
    for path, content in assets.items():
        owner, inside = _owner(_plain(path), owners)
        if owner:
            owner.assets[inside] = content


def model_arrays(arrays: dict[str, LazyArray]) -> dict[str, LazyArray]:
    return {_plain(path): array for path, array in arrays.items() if not _TRAINING_STATE.match(path)}


def without_unused(
    model: Model, arrays: dict[str, LazyArray], names: dict[str, str]
) -> tuple[dict[str, LazyArray], list[str]]:
    """Return the file as if the model's own layers had been saved alone, and the names of the others.

    A path counts the layers of a class, so those after a dropped layer have moved.
    """
    saved = defaultdict(list)
    for path, array in model_arrays(arrays).items():
        saved["/".join(path.split("/")[:2])].append(replace(array, name=path))
    paths = {layer: path for path, layer in _layers_by_path(model, "", set(), None).items()}
    groups = [Owner.saved(names.get(path) or path.rpartition("/")[2], held) for path, held in saved.items()]
    layers = owners_among([layer for layer in model.layers if layer in paths], [group.name for group in groups])
    if len(layers) == len(groups):
        return arrays, []
    ours = [Owner.of(one) if names else Owner.of(one)._replace(name=paths[one].rpartition("/")[2]) for one in layers]
    pairs, _ = pair(ours, groups, ignores_unused=True)
    kept, starts = {}, list(saved)
    for place, other in pairs.items():
        for one in layers[place].walk() if paths[layers[place]] != starts[other] else ():
            one.departures.append(BY_NAME)
        kept.update({paths[layers[place]] + one.name[len(starts[other]) :]: one for one in saved[starts[other]]})
    return kept, [group.name for place, group in enumerate(groups) if place not in pairs.values()]


def _plain(path: str) -> str:
    """tf.keras on Windows joins with backslashes."""
    return path.replace("\\", "/").replace(_LAYERS_TWICE, "layers")


def _shares(
    arrays: dict[str, LazyArray], owners: dict[str, Layer], others: Sequence[Layer] = ()
) -> dict[Layer, list[LazyArray]]:
    shares: dict[Layer, list[LazyArray]] = {}
    for path, array in arrays.items():
        owner, inside = _owner(path, owners)
        if owner:
            shares.setdefault(owner, []).append(replace(array, name=inside))
    # A layer that several nested models share is stored once, and its configs do not always say so.
    namesakes = defaultdict(list)
    for layer in shares:
        namesakes[layer.name, layer.class_name].append(layer)
    for layer in (*owners.values(), *others):
        found = namesakes[layer.name, layer.class_name]
        if layer not in shares and len(found) == 1:
            shares[layer] = list(shares[found[0]])
    return shares


def _layers_by_path(
    model: Model, prefix: str, counted_twice: set[str], seen: set[tuple[str, str]] | None
) -> dict[str, Layer]:
    """With `seen`, a layer counts only where its name and class first appear."""
    found = {}
    numbers: Counter[str] = Counter()
    for layer in model.layers:
        identity = (layer.name, layer.class_name)
        if layer.is_operation or (seen is not None and identity in seen):
            continue
        if seen is not None:
            seen.add(identity)
        path = f"{prefix}layers/{_next_name(_python_name(layer), numbers)}"
        found[path] = layer
        if path in counted_twice:
            _next_name(_python_name(layer), numbers)
        for key, nested in (("", layer), ("layer/", layer.inner.get("layer"))):
            if nested and nested.model:
                found.update(_layers_by_path(nested.model, f"{path}/{key}", counted_twice, seen))
    return found


def _python_name(layer: Layer) -> str:
    return "GroupedQueryAttention" if layer.class_name == "GroupQueryAttention" else layer.class_name.rpartition(">")[2]


def _owner(path: str, owners: dict[str, Layer]) -> tuple[Layer | None, str]:
    parts = path.split("/")
    for end in range(len(parts) - 1, 1, -1):
        layer = owners.get("/".join(parts[:end]))
        if layer and not layer.model:
            return layer, "/".join(parts[end:])
        if layer and _TRAINING_STATE.match(parts[end]):  # of a nested model that was compiled too
            return None, ""
    raise K2smError(f"The file holds '{path}', which belongs to no layer of the model.", f"{SAME_MODEL} {OR_IGNORE}")
