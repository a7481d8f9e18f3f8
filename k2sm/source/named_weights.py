"""Hand out the weights of an `.h5` file, which lists them by top-level layer."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Dict, Iterator, List

from k2sm.arrays import LazyArray
from k2sm.errors import K2smError
from k2sm.names import ranked
from k2sm.source import pairing
from k2sm.source.description import Layer, Model
from k2sm.source.hdf5 import Hdf5File
from k2sm.source.pairing import BY_NAME, OR_IGNORE, SAME_MODEL, Owner, counts_of
from k2sm.source.weight_counts import roles_fit

_OWN_GROUP = "top_level_model_weights"

Shares = Dict[Layer, List[LazyArray]]


def read_groups(file: Hdf5File, root: str) -> dict[str, list[LazyArray]]:
    """Return the weights of each top-level layer, under the names that Keras gave them."""
    return {name: _read_group(file, root, name) for name in file.lists[root]["layer_names"]}


def read_own(file: Hdf5File, root: str) -> list[LazyArray]:
    """The weights that a subclassed model holds itself."""
    return _read_group(file, root, _OWN_GROUP) if _path(root, _OWN_GROUP) in file.lists else []


def _path(*names: str) -> str:
    return "/".join(part for name in names for part in name.split("/") if part not in ("", "."))


def _read_group(file: Hdf5File, root: str, layer_name: str) -> list[LazyArray]:
    group, weights = _path("" if layer_name.startswith("/") else root, layer_name), []
    if group not in file.lists:
        raise K2smError(f"The weights of layer '{layer_name}' are missing.", "Save the model again.")
    for name in file.lists[group].get("weight_names", []):
        array = file.arrays.get(_path(group, name))
        if array is None:
            raise K2smError(f"The weight '{name}' of layer '{layer_name}' is missing.", "Save the model again.")
        weights.append(replace(array, name=name))
    return weights


def assign(model: Model, groups: dict[str, list[LazyArray]], ignores_unused: bool = False) -> list[str]:
    """Return the names of the layers whose weights are left over."""
    filled = {name: weights for name, weights in groups.items() if weights}
    by_name = {layer.name: layer for layer in model.layers}
    for name in set(groups) & set(by_name):
        by_name[name].is_operation = False
    is_all_named = set(by_name) - set(groups) <= _weightless_names(model)
    unused = [name for name in filled if name not in by_name]
    if any(layer.made for layer in model.layers) or (ignores_unused and not is_all_named):
        owners, lists = pairing.owners_among(model.layers, list(filled)), list(filled.values())
        saved = [Owner.saved(name, weights) for name, weights in filled.items()]
        ours = list(map(Owner.of, owners))
        return pairing.hand_out(owners, ours, saved, lambda layer, place: _give(layer, lists[place]), ignores_unused)
    if is_all_named and (ignores_unused or not unused):
        filled = {name: weights for name, weights in filled.items() if name in by_name}
        owners = [by_name[name] for name in filled]
        for layer, in_order in zip(owners, (one for one in model.layers if one.name in filled)):
            if layer is not in_order:
                _note_departure(layer)
    else:
        owners, unused = _owners_in_order(model, list(filled)), []
    for layer, weights in zip(owners, filled.values()):
        _give(layer, weights)
    return unused


def _give(layer: Layer, weights: list[LazyArray]) -> None:
    if list(_leaves(layer)) == [layer]:
        layer.weights = weights
    else:
        _split(layer, weights)


def _owners_in_order(model: Model, saved_names: list[str]) -> list[Layer]:
    """Keras goes by order, so an architecture from another run, with other automatic names, is fine."""
    owners = pairing.owners_among(model.layers, saved_names)
    if len(owners) == len(saved_names):
        return owners
    strangers = [name for name in saved_names if name not in {layer.name for layer in model.layers}]
    if strangers:
        cause = f"The file has weights for layer '{strangers[0]}', which the model lacks."
        raise K2smError(cause, f"{SAME_MODEL} {OR_IGNORE}" if len(owners) < len(saved_names) else SAME_MODEL)
    lacking = [layer.name for layer in owners if layer.name not in saved_names]
    raise K2smError(f"The file has no weights for layer '{(lacking or saved_names)[0]}'.", SAME_MODEL)


def _note_departure(layer: Layer) -> None:
    for leaf in _leaves(layer):
        leaf.departures.append(BY_NAME)


def _weightless_names(model: Model) -> set[str]:
    return {layer.name for layer in model.layers if layer.is_operation or counts_of(layer) == (0, 0)}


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
    candidates = [leaf for leaf in trainable if counts_of(leaf) != (0, 0)]

    def fitting(shares: Shares | None) -> Shares | None:
        return shares if shares and all(_fits(leaf, shares[leaf]) for leaf in shares) else None

    by_name = _by_name(list(trainable), weights)
    as_keras = fitting(_by_order(candidates, weights, trainable))
    # Names that contradict a layer's count stand last: the layer is then a user's own of that class name.
    by_number = fitting(_by_rank_of_number(candidates, weights))
    in_order = as_keras or fitting(_by_order(candidates, weights, None))
    shares = fitting(by_name) or in_order or by_number or by_name
    if shares is None:
        raise K2smError(
            f"The {len(weights)} weights of the nested model '{nested.name}' fit its layers neither by name "
            "nor by order.",
            SAME_MODEL,
        )
    renumbered = None if shares is by_name else by_number
    for leaf, share in shares.items():
        leaf.weights = share
        if share and share != (as_keras or {}).get(leaf):
            _note_departure(leaf)
        if renumbered and renumbered[leaf] != share:
            leaf.renumbered_weights = renumbered[leaf]


def _by_rank_of_number(leaves: list[Layer], weights: list[LazyArray]) -> Shares | None:
    """Pair automatic names from two runs: dense_1 and dense_2 in one are dense_4 and dense_5 in the other."""
    scopes = [_scope(weight.name) for weight in weights]
    owners = dict(zip(ranked([leaf.name for leaf in leaves]), leaves))
    if set(ranked(scopes)) != set(owners) or len(owners) < len(leaves):
        return None
    shares: Shares = {leaf: [] for leaf in leaves}
    for scope, weight in zip(ranked(scopes), weights):
        shares[owners[scope]].append(weight)
    return shares


def _scope(weight_name: str) -> str:
    in_keras_1 = re.match(r"[^/]*_\d+(?=_[^/]*$)", weight_name)  # dense_1_W
    return in_keras_1.group() if in_keras_1 else weight_name.rpartition("/")[0].rpartition("/")[2]


def _fits(leaf: Layer, weights: list[LazyArray]) -> bool:
    counts = counts_of(leaf)
    if weights and leaf.made and leaf.made.shapes and not Owner.of(leaf).fits(Owner.saved("", weights)):
        return False
    return (counts is None or sum(counts) == len(weights)) and roles_fit(leaf, weights)


def _by_name(leaves: list[Layer], weights: list[LazyArray]) -> Shares | None:
    named: dict[str, list[Layer]] = {}
    for leaf in leaves:
        named.setdefault(leaf.name, []).append(leaf)
    for leaf in leaves:  # Keras 1 names a wrapper's weights after the layer inside
        for inner in leaf.inner_layers():
            for prefix in ("", "forward_", "backward_"):
                named.setdefault(prefix + inner.name, [leaf])
    shares: Shares = {leaf: [] for leaf in leaves}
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


def _by_order(leaves: list[Layer], weights: list[LazyArray], trainable: dict[Layer, bool] | None) -> Shares | None:
    """Split with trainable weights first or, without `trainable`, layer by layer.

    A frozen Dense and then a BatchNormalization save gamma, beta, kernel, bias, mean, variance. So `first` is
    [norm, norm], `last` is [dense, dense, norm, norm], and each weight goes to the layer at its place.
    """
    known = {leaf: counts_of(leaf) for leaf in leaves}
    counts = {leaf: count or (_count_by_scope(leaf, weights), 0) for leaf, count in known.items()}
    unknown = [leaf for leaf, count in known.items() if count is None]
    spare = len(weights) - sum(map(sum, counts.values()))
    if len(unknown) == 1 and counts[unknown[0]][0] + spare >= 0:
        counts[unknown[0]] = (counts[unknown[0]][0] + spare, 0)
    elif spare:
        return None
    first, last = [], []
    for leaf, (learned, statistics) in counts.items():
        in_front = learned + statistics if trainable is None else learned if trainable[leaf] else 0
        first += [leaf] * in_front
        last += [leaf] * (learned + statistics - in_front)
    shares: Shares = {leaf: [] for leaf in leaves}
    for leaf, weight in zip(first + last, weights):
        shares[leaf].append(weight)
    return shares


def _count_by_scope(leaf: Layer, weights: list[LazyArray]) -> int:
    """TensorFlow numbers a scope when a model is built twice: `attention` becomes `attention_1`."""
    scope = re.compile(rf"(^|/){re.escape(leaf.name)}(_\d+)?/")
    return sum(bool(scope.search(weight.name)) for weight in weights)
