"""Give each weight of a built layer its array from the file, leaving none out on either side."""

from __future__ import annotations

import functools
from collections import Counter, defaultdict
from typing import Any, List, Tuple

from k2sm import stack
from k2sm.arrays import LazyArray
from k2sm.build.weights import Weight
from k2sm.errors import K2smError
from k2sm.names import ranked
from k2sm.source.checkpoint_weights import VALUE
from k2sm.source.description import Layer
from k2sm.source.pairing import BY_NAME, OR_IGNORE, Owner, pair
from k2sm.source.tree_weights import numbered_names
from k2sm.stack.making import dependency

_SAME_LAYER = "Check that the architecture, the weights and any custom layer come from the same model."
_ROLES = {"kernel", "recurrent_kernel", "bias", "gamma", "beta", "moving_mean", "moving_variance"}

Pairs = List[Tuple[Weight, LazyArray]]


def bind(layer: Layer, built: Any) -> None:
    if layer.groups is not None:
        pairs = _by_sublayer(layer, built, layer.groups)
    elif any(array.name.endswith(VALUE) for array in layer.weights):
        pairs = _by_dependency(layer, built)
    elif any(_path(array)[-2:-1] == ["vars"] for array in layer.weights):
        try:
            pairs = _by_attribute(layer, built, numbers_stored=True)
        except K2smError:
            pairs = _by_attribute(layer, built, numbers_stored=False)
    else:
        pairs = _by_name(layer, _in_order(layer, _weights(built), layer.weights), _keras3_paths(built))
    for weight, array in pairs:
        shape = tuple(weight.shape.as_list())
        if shape != array.shape or array.dtype.kind not in "biuf":
            raise K2smError(
                f"The weight '{array.name}' of layer '{layer.name}' is {array.dtype} {array.shape} in the file, "
                f"but the layer needs {weight.dtype.name} {shape}.",
                _SAME_LAYER,
            )
        # A sublayer's order can change between releases, and equal shapes would hide that.
        roles = {_role(weight.name), _role(array.name)}
        if len(roles) == 2 and roles <= _ROLES:
            raise K2smError(
                f"The weight '{array.name}' of layer '{layer.name}' stands where '{weight.name}' belongs.", _SAME_LAYER
            )
        weight.array = array.astype(weight.dtype.as_numpy_dtype)


def _role(name: str) -> str:
    return name.rpartition("/")[2].partition(":")[0]


def _path(array: LazyArray) -> list[str]:
    return array.name.split("/")


def _stand_ins(variables: list[Any]) -> list[Weight]:
    # Keras 3 wraps a backend's variable in one of its own.
    found = [one if isinstance(one, Weight) else getattr(one, "value", None) for one in variables]
    return list({id(one): one for one in found if isinstance(one, Weight)}.values())


def _weights(built: Any) -> list[Weight]:
    return _stand_ins([*getattr(built, "trainable_weights", []), *getattr(built, "non_trainable_weights", [])])


def _in_order(layer: Layer, weights: list[Weight], arrays: list[LazyArray]) -> Pairs:
    if len(weights) != len(arrays):
        raise K2smError(
            f"Layer '{layer.name}' needs {len(weights)} weights, but the file has {len(arrays)} for it.", _SAME_LAYER
        )
    return list(zip(weights, arrays))


def _by_name(layer: Layer, in_order: Pairs, paths: dict[int, str]) -> Pairs:
    """Pair by name where both sides have the same names, since freezing a sublayer changes the order.

    Where releases nest their scopes differently, the outermost sublayer and the weight's own name decide.
    """
    ours = _ranked_paths([paths.get(id(weight)) or _scoped_name(weight) for weight, _ in in_order])
    theirs = _ranked_paths([array.name.partition(":")[0] for _, array in in_order])
    for shorten in (lambda path: path, lambda path: (path[0], path[-1])):
        waiting = defaultdict(list)
        for path, (_, array) in zip(theirs, in_order):
            waiting[shorten(path)].append(array)
        if Counter(map(shorten, ours)) != Counter(map(shorten, theirs)):
            continue
        pairs = [(weight, waiting[shorten(path)].pop(0)) for path, (weight, _) in zip(ours, in_order)]
        if all(tuple(weight.shape.as_list()) == array.shape for weight, array in pairs):
            if any(named is not placed for (_, named), (_, placed) in zip(pairs, in_order)):
                layer.departures.append(BY_NAME)
            return pairs
    return in_order


def _scoped_name(weight: Weight) -> str:
    return f"{weight.op.name.rpartition('/')[0]}/{_role(weight.name)}"


def _keras3_paths(built: Any) -> dict[int, str]:
    """Keras 3 keeps its own account of the scopes around a variable."""
    return {id(one.value): one.path for one in getattr(built, "weights", []) if hasattr(one, "path")}


def _ranked_paths(names: list[str]) -> list[tuple[Any, ...]]:
    """Drop the scopes that all names share, and replace automatic numbers, which differ between runs, by ranks."""
    paths = [name.split("/") for name in names]
    while paths and all(len(path) > 1 and path[0] == paths[0][0] for path in paths):
        paths = [path[1:] for path in paths]
    keys: list[tuple[Any, ...]] = [()] * len(paths)
    for depth in range(max(map(len, paths), default=0)):
        siblings = defaultdict(list)
        for index, path in enumerate(paths):
            if depth < len(path):
                siblings[keys[index]].append(index)
        for indices in siblings.values():
            for index, part in zip(indices, ranked([paths[index][depth] for index in indices])):
                keys[index] += (part,)
    return keys


def _by_sublayer(layer: Layer, built: Any, groups: dict[str, list[LazyArray]]) -> Pairs:
    """A subclassed model's .h5 file lists its layers in the order in which they became attributes."""
    sublayers = [(one, _weights(one)) for one in built.layers if _weights(one)]
    ours = [
        Owner(one.name, [tuple(weight.shape.as_list()) for weight in weights], type(one).__name__)
        for one, weights in sublayers
    ]
    saved = list(groups.values())
    places, in_order = pair(ours, [Owner.saved(*group) for group in groups.items()], layer.ignores_unused)
    if in_order:
        raise K2smError(
            f"By their order, the layers of '{layer.name}' get other weights than by the numbers in their names.",
            "Make and assign its layers in the order of the code that saved the weights.",
        )
    names = list(groups)  # Keras skips unused weights by names alone
    is_renamed = layer.ignores_unused and any(ours[place].name != names[other] for place, other in places.items())
    if is_renamed or any(place != other for place, other in places.items()):
        layer.departures.append(BY_NAME)
    pairs = []
    for place, (_, weights) in enumerate(sublayers):
        pairs += _by_name(layer, _in_order(layer, weights, saved[places[place]]), _keras3_paths(built))
    listed = {id(one) for one in (*(weight for weight, _ in pairs), *(array for group in saved for array in group))}
    own_weights = [one for one in _weights(built) if id(one) not in listed]
    own_arrays = [one for one in layer.weights if id(one) not in listed]
    if own_weights and not own_arrays:
        raise K2smError(
            f"The file lacks '{own_weights[0].name}', which '{layer.name}' holds itself, outside its layers.",
            "Older releases leave such weights out of an .h5 file. Convert a TensorFlow checkpoint of the model.",
        )
    return pairs + _in_order(layer, own_weights, own_arrays)


def _by_dependency(layer: Layer, built: Any) -> Pairs:
    pairs = []
    for array in layer.weights:
        found = functools.reduce(dependency, array.name[: -len(VALUE)].split("/"), built)
        if isinstance(found, Weight):
            pairs.append((found, array))
        else:
            _require_dispensable(layer, array)
    return _complete(layer, built, pairs)


def _by_attribute(layer: Layer, built: Any, numbers_stored: bool) -> Pairs:
    """Releases differ in whether a list's member gets a number if it is stored under another path."""
    by_owner = defaultdict(list)
    for array in sorted(layer.weights, key=lambda array: (len(array.name), array.name)):
        by_owner[tuple(_path(array)[:-2])].append(array)
    pairs = []
    filled: set[int] = set()
    stored: dict[int, tuple[str, ...]] = {}
    for path in sorted(by_owner, key=lambda path: path.count("layers")):
        owner = built
        for depth, step in enumerate(path):
            members = list(owner.values()) if isinstance(owner, dict) else owner
            if isinstance(members, (list, tuple)) and not numbers_stored:
                members = [one for one in members if stored.get(id(one), path[:depth]) == path[:depth]]
            owner = _member(members, step)
            if hasattr(owner, "trainable_weights"):
                stored.setdefault(id(owner), path[:depth])
        if owner is None or id(owner) in filled:  # Keras stores a layer once
            _require_dispensable(layer, by_owner[path][0])
        elif hasattr(owner, "trainable_weights"):  # and not, say, a seed generator
            filled.add(id(owner))
            pairs += _in_order(layer, _stand_ins(stack.own_weights(owner)), by_owner[path])
    return _complete(layer, built, pairs)


def _require_dispensable(layer: Layer, array: LazyArray) -> None:
    """Leaving out what is stored by its number in a list would shift the weights of the others."""
    cause = f"Layer '{layer.name}' has no place for the weight '{array.name}'."
    if "layers" in _path(array) or not layer.made:
        raise K2smError(cause, _SAME_LAYER)
    if not layer.ignores_unused:
        raise K2smError(cause, f"{_SAME_LAYER} {OR_IGNORE}")


def _complete(layer: Layer, built: Any, pairs: Pairs) -> Pairs:
    bound = {id(weight) for weight, _ in pairs}
    for weight in _weights(built):
        if id(weight) not in bound:
            raise K2smError(f"The file lacks the weight '{weight.name}' of layer '{layer.name}'.", _SAME_LAYER)
    return pairs


def _member(owner: Any, step: str) -> Any:
    if isinstance(owner, (list, tuple)):
        return dict(zip(numbered_names(list(map(_saved_class, owner))), owner)).get(step)
    # Releases differ in which sublayers are private.
    spellings = (step, f"_{step}", step.lstrip("_"))
    return next((getattr(owner, name) for name in spellings if hasattr(owner, name)), None)


def _saved_class(member: Any) -> str:
    return "Container" if isinstance(member, (list, tuple, dict)) else type(member).__name__
