"""Give each weight of a built layer its array from the file, leaving none out on either side."""

from __future__ import annotations

from collections import Counter, defaultdict
from typing import Any, List, Tuple

from k2sm import stack
from k2sm.arrays import LazyArray
from k2sm.build.weights import Weight
from k2sm.errors import K2smError
from k2sm.names import ranked
from k2sm.source.description import Layer
from k2sm.source.named_weights import BY_NAME
from k2sm.source.tree_weights import numbered_names

_SAME_LAYER = "Check that the architecture, the weights and any custom layer come from the same model."
_ROLES = {"kernel", "recurrent_kernel", "bias", "gamma", "beta", "moving_mean", "moving_variance"}

Pairs = List[Tuple[Weight, LazyArray]]


def bind(layer: Layer, built: Any) -> None:
    if any(_path(array)[-2:-1] == ["vars"] for array in layer.weights):
        pairs = _by_attribute(layer, built)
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


def _by_attribute(layer: Layer, built: Any) -> Pairs:
    by_owner = defaultdict(list)
    for array in sorted(layer.weights, key=lambda array: (len(array.name), array.name)):
        by_owner[tuple(_path(array)[:-2])].append(array)
    pairs = []
    for path, arrays in by_owner.items():
        owner = built
        for step in path:
            owner = _member(owner, step)
        if owner is None:
            raise K2smError(f"Layer '{layer.name}' has no place for the weight '{arrays[0].name}'.", _SAME_LAYER)
        if hasattr(owner, "trainable_weights"):  # and not, say, a seed generator
            pairs += _in_order(layer, _stand_ins(stack.own_weights(owner)), arrays)
    bound = {id(weight) for weight, _ in pairs}
    for weight in _weights(built):
        if id(weight) not in bound:
            raise K2smError(f"The file lacks the weight '{weight.name}' of layer '{layer.name}'.", _SAME_LAYER)
    return pairs


def _member(owner: Any, step: str) -> Any:
    members = list(owner.values()) if isinstance(owner, dict) else owner
    if isinstance(members, (list, tuple)):
        return dict(zip(numbered_names(list(map(_saved_class, members))), members)).get(step)
    # Releases differ in which sublayers are private.
    spellings = (step, f"_{step}", step.lstrip("_"))
    return next((getattr(owner, name) for name in spellings if hasattr(owner, name)), None)


def _saved_class(member: Any) -> str:
    return "Container" if isinstance(member, (list, tuple, dict)) else type(member).__name__
