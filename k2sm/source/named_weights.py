"""Hand out the weights of an `.h5` file, which lists them by top-level layer."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Any, Iterator

from k2sm.arrays import LazyArray
from k2sm.errors import K2smError
from k2sm.source.description import Layer, Model
from k2sm.source.hdf5 import Hdf5File, name_list
from k2sm.source.weight_counts import roles_fit, weight_counts

SAME_MODEL = "Check that the weights and the architecture come from the same model."


def read_groups(file: Hdf5File, root: Any) -> dict[str, list[LazyArray]]:
    """Return the weights of each top-level layer, under the names that Keras gave them."""
    groups: dict[str, list[LazyArray]] = {}
    for layer_name in name_list(root, "layer_names"):
        group = root.get(layer_name)
        if group is None:
            raise K2smError(f"The weights of layer '{layer_name}' are missing.", "Save the model again.")
        groups[layer_name] = []
        for name in name_list(group, "weight_names"):
            array = file.arrays.get(re.sub("/+", "/", f"{group.name}/{name}").lstrip("/"))
            if array is None:
                raise K2smError(f"The weight '{name}' of layer '{layer_name}' is missing.", "Save the model again.")
            groups[layer_name].append(replace(array, name=name))
    return groups


def assign(model: Model, groups: dict[str, list[LazyArray]]) -> None:
    filled = {name: weights for name, weights in groups.items() if weights}
    by_name = {layer.name: layer for layer in model.layers}
    for name in set(groups) & set(by_name):
        by_name[name].is_operation = False
    if set(filled) <= set(by_name) and set(by_name) - set(groups) <= _weightless_names(model):
        owners = [by_name[name] for name in filled]
    else:
        # Keras goes by order, so an architecture from another run, with other automatic names, is fine.
        owners = [layer for layer in model.layers if any(weight_counts(one) != (0, 0) for one in _leaves(layer))]
        if len(owners) != len(filled):
            strangers = [name for name in filled if name not in by_name]
            lacking = [layer.name for layer in owners if layer.name not in filled]
            if strangers:
                raise K2smError(f"The file has weights for layer '{strangers[0]}', which the model lacks.", SAME_MODEL)
            raise K2smError(f"The file has no weights for layer '{lacking[0]}'.", SAME_MODEL)
    for layer, weights in zip(owners, filled.values()):
        if list(_leaves(layer)) == [layer]:
            layer.weights = weights
        else:
            _split(layer, weights)


def _weightless_names(model: Model) -> set[str]:
    return {layer.name for layer in model.layers if layer.is_operation or weight_counts(layer) == (0, 0)}


def _leaves(layer: Layer) -> Iterator[Layer]:
    """The layers that own weights: those of a nested or wrapped model, or else the layer itself."""
    for leaf, _ in _leaves_with_trainable(layer, True):
        yield leaf


def _leaves_with_trainable(layer: Layer, trainable: bool) -> Iterator[tuple[Layer, bool]]:
    trainable = trainable and bool(layer.config.get("trainable", True))
    inside = layer.model.layers if layer.model else [one for one in layer.inner_layers() if one.model]
    if not inside:
        yield layer, trainable
    for one in inside:
        yield from _leaves_with_trainable(one, trainable)


def _split(nested: Layer, weights: list[LazyArray]) -> None:
    """Share a nested model's one list among its layers.

    The list has trainable weights first, as they were when it was saved, and a config does not always
    say which those were. So names decide where they can, and otherwise the order that Keras reads by.
    """
    trainable = dict(_leaves_with_trainable(nested, True))
    candidates = [leaf for leaf in trainable if weight_counts(leaf) != (0, 0)]
    for shares in (
        _by_name(candidates, weights),
        _by_order(candidates, weights, trainable),
        _by_order(candidates, weights, None),
    ):
        if shares is not None and all(_fits(leaf, shares[leaf]) for leaf in candidates):
            for leaf in candidates:
                leaf.weights = shares[leaf]
            return
    raise K2smError(
        f"The {len(weights)} weights of the nested model '{nested.name}' fit its layers neither by name nor by order.",
        SAME_MODEL,
    )


def _fits(leaf: Layer, weights: list[LazyArray]) -> bool:
    counts = weight_counts(leaf)
    return (counts is None or sum(counts) == len(weights)) and roles_fit(leaf, weights)


def _by_name(leaves: list[Layer], weights: list[LazyArray]) -> dict[Layer, list[LazyArray]] | None:
    named: dict[str, list[Layer]] = {}
    for leaf in leaves:
        named.setdefault(leaf.name, []).append(leaf)
    for leaf in leaves:  # Keras 1 names a wrapper's weights after the layer inside
        for inner in leaf.inner_layers():
            for prefix in ("", "forward_", "backward_"):
                named.setdefault(prefix + inner.name, [leaf])
    shares: dict[Layer, list[LazyArray]] = {leaf: [] for leaf in leaves}
    for weight in weights:
        owner = next((name for name in _owner_names(weight.name) if name in named), None)
        if owner is None:
            return None
        for leaf in named[owner]:  # several where inner models share a layer, which is saved once
            shares[leaf].append(weight)
    return shares


def _owner_names(weight_name: str) -> Iterator[str]:
    """Yield the layer names that a weight's name could hold, outermost and longest first."""
    parts = weight_name.split("/")
    for start in range(len(parts) - 1):
        for end in range(len(parts) - 1, start, -1):
            yield "/".join(parts[start:end])
    words = weight_name.split("_")  # Keras 1: dense_1_W
    for end in range(len(words) - 1, 0, -1):
        yield "_".join(words[:end])


def _by_order(
    leaves: list[Layer], weights: list[LazyArray], trainable: dict[Layer, bool] | None
) -> dict[Layer, list[LazyArray]] | None:
    """Split with trainable weights first or, without `trainable`, layer by layer."""
    known = {leaf: weight_counts(leaf) for leaf in leaves}
    counts = {leaf: count or (_count_by_scope(leaf, weights), 0) for leaf, count in known.items()}
    unknown = [leaf for leaf, count in known.items() if count is None]
    spare = len(weights) - sum(map(sum, counts.values()))
    if len(unknown) == 1 and counts[unknown[0]][0] + spare >= 0:
        counts[unknown[0]] = (counts[unknown[0]][0] + spare, 0)
    elif spare:
        return None
    first, last = [], []
    for leaf, (learned, statistics) in counts.items():
        in_front = learned + statistics if trainable is None else learned * trainable[leaf]
        first += [leaf] * in_front
        last += [leaf] * (learned + statistics - in_front)
    shares: dict[Layer, list[LazyArray]] = {leaf: [] for leaf in leaves}
    for leaf, weight in zip(first + last, weights):
        shares[leaf].append(weight)
    return shares


def _count_by_scope(leaf: Layer, weights: list[LazyArray]) -> int:
    """TensorFlow numbers a scope when a model is built twice: `attention` becomes `attention_1`."""
    scope = re.compile(rf"(^|/){re.escape(leaf.name)}(_\d+)?/")
    return sum(bool(scope.search(weight.name)) for weight in weights)
