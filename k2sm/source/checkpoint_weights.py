"""Hand out the weights of a TensorFlow checkpoint, which mirrors the attributes of the saved objects."""

from __future__ import annotations

import re
from dataclasses import dataclass, field, replace

from k2sm.arrays import LazyArray
from k2sm.errors import K2smError
from k2sm.source import pairing
from k2sm.source.description import Layer, Model
from k2sm.source.weight_counts import weight_counts

VALUE = "/.ATTRIBUTES/VARIABLE_VALUE"  # ends the name of an array that is given by its path of attributes
_LAYER = re.compile(r"layer_with_weights-(\d+)")
_NO_WEIGHTS = ("optimizer", "keras_api", "save_counter", "root", "states", "_random_generator")


@dataclass(eq=False)
class SavedObject:
    """An object with its attributes, or a variable, whose array has the name that the variable had."""

    children: dict[str, SavedObject] = field(default_factory=dict)
    array: LazyArray | None = None

    def variables(self) -> dict[str, LazyArray]:
        """Each variable once, by its first path. An optimiser's are left out."""
        found: dict[str, LazyArray] = {}
        seen, pending = set(), [("", self)]
        while pending:
            path, one = pending.pop()
            if one in seen or {"iter", "_iterations"} & set(one.children):
                continue
            seen.add(one)
            if one.array:
                found[path[1:]] = one.array
            pending += [(f"{path}/{key}", child) for key, child in one.children.items() if key not in _NO_WEIGHTS][::-1]
        return found

    def layers(self) -> list[SavedObject]:
        numbered = {int(key.rpartition("-")[2]): one for key, one in self.children.items() if _LAYER.fullmatch(key)}
        return [numbered[number] for number in sorted(numbered) if numbered[number].variables()]

    def by_path(self) -> list[LazyArray]:
        return [replace(array, name=path + VALUE) for path, array in self.variables().items()]


def model_in(root: SavedObject) -> SavedObject:
    """tf.train.Checkpoint(model=...) holds the model beside its optimiser and its counters."""
    if "save_counter" not in root.children or root.layers() or root.children.get("root", root) is not root:
        return root.children.get("root", root)
    held = {key: one for key, one in root.children.items() if key != "optimizer" and not one.array and one.variables()}
    if len(held) != 1:
        raise K2smError(
            f"The checkpoint holds {len(held)} models ({', '.join(held)}).",
            "Restore it in Python, and call save_weights() on the one to convert.",
        )
    return next(iter(held.values()))


def assign(model: Model, saved: SavedObject, ignores_unused: bool) -> list[str]:
    """Return the names of the layers whose weights are left over."""
    held = saved.layers()
    arrays = [list(one.variables().values()) for one in held]
    names = [_name(one, weights) for one, weights in zip(held, arrays)]
    owners = pairing.owners_among(model.layers, names)
    groups = [pairing.Owner.saved(name, weights) for name, weights in zip(names, arrays)]
    ours = [pairing.Owner.of(layer) for layer in owners]
    ours = [one._replace(name="model") if layer.model else one for one, layer in zip(ours, owners)]
    unused_inside: list[str] = []

    def give(layer: Layer, place: int) -> None:
        unused_inside.extend(_give(layer, held[place], ignores_unused))

    return pairing.hand_out(owners, ours, groups, give, ignores_unused) + unused_inside


def _name(saved: SavedObject, arrays: list[LazyArray]) -> str:
    """A layer's name starts those of its variables, and a nested model's does not."""
    return "model" if saved.layers() else arrays[0].name.partition("/")[0]


def _give(layer: Layer, saved: SavedObject, ignores_unused: bool) -> list[str]:
    if layer.model:
        return assign(layer.model, saved, ignores_unused)
    wrapped = layer.inner.get("layer")
    if wrapped and wrapped.model and "layer" in saved.children:
        return _give(wrapped, saved.children["layer"], ignores_unused)
    is_keras_own = weight_counts(layer) is not None  # rules expect its weights in Keras's order
    layer.weights = list(saved.variables().values()) if is_keras_own else saved.by_path()
    return []
