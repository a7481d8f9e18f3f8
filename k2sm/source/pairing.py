"""Pair a model's layers with a file's groups of weights, where the two come from different runs of the code."""

from __future__ import annotations

import re
from collections import defaultdict
from typing import Any, Callable, Dict, NamedTuple, Sequence, Tuple

from k2sm.arrays import LazyArray, element_count
from k2sm.errors import K2smError
from k2sm.names import split_number
from k2sm.source.description import Layer
from k2sm.source.weight_counts import weight_counts

SAME_MODEL = "Check that the weights and the architecture come from the same model."
OR_IGNORE = "If the model leaves that part out on purpose, pass --ignore-unused-weights."
BY_NAME = "weights_by_name"  # a departure from Keras's loader, which goes by order

Shape = Tuple[int, ...]
Pairs = Dict[int, int]  # from a layer's place to its group's


class Owner(NamedTuple):
    """A layer that has weights, or a group that a file holds."""

    name: str
    shapes: Sequence[Shape] | None
    class_name: str = ""

    @classmethod
    def saved(cls, name: str, arrays: Sequence[LazyArray]) -> Owner:
        return cls(name, [array.shape for array in arrays])

    @classmethod
    def of(cls, layer: Layer) -> Owner:
        shapes = layer.made.shapes if layer.made else None
        return cls(layer.name, shapes, "Model" if layer.model else layer.class_name)

    @property
    def stem(self) -> str:
        return re.sub("^(functional|sequential)$", "model", split_number(self.name)[0].replace("_", ""))

    @property
    def is_named_by_user(self) -> bool:
        return self.stem != self.class_name.lower().replace("_", "")

    def fits(self, group: Owner) -> bool:
        """Biases differ between layouts that load each other's weights, so the largest array decides."""
        if self.shapes is None or group.shapes is None:
            return True
        largest = [max((element_count(one), one) for one in shapes) for shapes in (self.shapes, group.shapes)]
        return len(self.shapes) == len(group.shapes) and largest[0] == largest[1]


def counts_of(layer: Layer) -> tuple[int, int] | None:
    """The numbers of learned and of other arrays, which are known for any layer that a builder made."""
    if layer.made and layer.made.shapes is not None and layer.made.remake:
        return layer.made.learned, len(layer.made.shapes) - layer.made.learned
    return weight_counts(layer)


def owners_among(layers: Sequence[Layer], saved_names: Sequence[str]) -> list[Layer]:
    """The layers that have weights. Where a class is unknown, its name tells."""

    def counts(layer: Layer) -> set[Any]:
        if layer.made and layer.made.shapes is not None:
            return {len(layer.made.shapes)} - {0}
        inside = layer.model.layers if layer.model else [one for one in layer.inner_layers() if one.model]
        return {one for part in inside for one in counts(part)} if inside else {counts_of(layer)} - {(0, 0)}

    owners = [layer for layer in layers if counts(layer)]
    if len(owners) == len(saved_names):
        return owners
    stems = {split_number(name)[0] for name in saved_names}
    return [layer for layer in owners if counts(layer) != {None} or split_number(layer.name)[0] in stems]


def hand_out(
    layers: Sequence[Layer],
    owners: Sequence[Owner],
    groups: Sequence[Owner],
    give: Callable[[Layer, int], None],
    ignores_unused: bool,
) -> list[str]:
    """Have `give` hand each layer the group at a place. Return the names of the groups that are left over."""
    pairs, in_order = pair(owners, groups, ignores_unused)
    for place, layer in enumerate(layers):
        give(layer, pairs[place])
        is_renamed = len(layers) != len(groups) and owners[place].name != groups[pairs[place]].name
        for one in layer.walk() if pairs[place] != place or is_renamed else ():
            one.departures.append(BY_NAME)
            one.renumbered_weights = one.weights if in_order and one.weights else one.renumbered_weights
        if in_order and pairs[place] != place:
            give(layer, place)
    used = set(pairs.values())
    return [group.name for place, group in enumerate(groups) if place not in used]


def pair(layers: Sequence[Owner], groups: Sequence[Owner], ignores_unused: bool) -> tuple[Pairs, Pairs | None]:
    """Return each layer's group. Where the order fits too, and only automatic numbers speak against it, also that."""
    by_name = _by_name(layers, groups, ignores_unused)
    in_order = {place: place for place in range(len(layers))} if len(layers) == len(groups) else None

    def fits(pairs: Pairs | None) -> bool:
        return pairs is not None and all(layers[one].fits(groups[other]) for one, other in pairs.items())

    if by_name is not None and (fits(by_name) or not fits(in_order)):
        moved = [layers[one] for one, other in by_name.items() if one != other]
        is_doubtful = moved and fits(in_order) and not any(layer.is_named_by_user for layer in moved)
        return by_name, in_order if is_doubtful else None
    if in_order is None:
        raise _unpaired(layers, groups, ignores_unused)
    return in_order, None


def _by_name(layers: Sequence[Owner], groups: Sequence[Owner], ignores_unused: bool) -> Pairs | None:
    """A name that the user chose is the same in every run. Automatic ones keep the order of their numbers."""
    places = {group.name: place for place, group in enumerate(groups)}
    pairs = {place: places[one.name] for place, one in enumerate(layers) if one.is_named_by_user and one.name in places}
    ours, theirs = _by_stem(layers, set(pairs)), _by_stem(groups, set(pairs.values()))
    for stem, waiting in ours.items():
        offered = theirs[stem]
        if len(offered) > len(waiting) and ignores_unused and not layers[waiting[0]].is_named_by_user:
            offered = _only_choice([layers[place] for place in waiting], offered, groups)
        if len(offered) != len(waiting):
            return None
        pairs.update(zip(waiting, offered))
    return pairs if ignores_unused or len(pairs) == len(groups) else None


def _by_stem(owners: Sequence[Owner], taken: set[int]) -> dict[str, list[int]]:
    places = defaultdict(list)
    for place in sorted(set(range(len(owners))) - taken, key=lambda place: split_number(owners[place].name)[1]):
        places[owners[place].stem].append(place)
    return places


def _only_choice(layers: list[Owner], offered: list[int], groups: Sequence[Owner]) -> list[int]:
    """There is one way to pick fitting groups in order, if picking from either end gives the same."""

    def picked(step: int) -> list[int]:
        rest = iter(offered[::step])
        return [next((one for one in rest if layer.fits(groups[one])), -1) for layer in layers[::step]][::step]

    first, last = picked(1), picked(-1)
    for layer, one, other in zip(layers, first, last) if -1 not in first else ():
        if one != other:
            raise K2smError(
                f"The weights of '{groups[one].name}' and of '{groups[other].name}' both fit layer '{layer.name}', "
                "whose name is automatic.",
                "Make the whole model that was saved, and choose its outputs with --output-layer.",
            )
    return [] if -1 in first else first


def _unpaired(layers: Sequence[Owner], groups: Sequence[Owner], ignores_unused: bool) -> K2smError:
    is_short = ignores_unused or len(groups) < len(layers)
    more, fewer = (layers, groups) if is_short else (groups, layers)
    spare = [one for one in more if one.name not in {other.name for other in fewer}] or list(more)
    name = next((one for one in spare if one.stem not in {other.stem for other in fewer}), spare[-1]).name
    if is_short:
        return K2smError(f"The file has no weights for layer '{name}'.", SAME_MODEL)
    return K2smError(f"The file has weights for layer '{name}', which the model lacks.", f"{SAME_MODEL} {OR_IGNORE}")


def unused_note(names: Sequence[str]) -> list[str]:
    listed = ", ".join(map(ascii, names[:10])) + (f" and {len(names) - 10} more" if names[10:] else "")
    return [f"The weights of {listed} are not used."] if names else []


def has_plausible_weights(layer: Layer) -> bool:
    """What can be told before a layer is built: the number of its arrays, and the width of its kernel."""
    counts, config = weight_counts(layer), layer.config
    if counts is None or not layer.weights:
        return True
    width = config.get("units") or config.get("filters") or config.get("output_dim") or config.get("nb_filter")
    sizes = [size for weight in layer.weights for size in weight.shape]
    return sum(counts) == len(layer.weights) and (not isinstance(width, int) or width in sizes)
