"""One description of a Keras model, whichever Keras wrote it and in whichever file format."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Callable, Iterator

from k2sm.arrays import LazyArray
from k2sm.writers import Writer

# A stateful RNN's state, which the caller carries, and whether the saved layer also returned it.
HIDDEN_STATE = "hidden"
RETURNED_STATE = "returned"


@dataclass(eq=False)
class Layer:
    """A layer, a nested model (`model` is set) or a Keras 3 operation.

    Layers that a config holds, such as a wrapper's `layer` or an RNN's `cell`, are taken out of
    `config` and kept in `inner` under the same key. Their weights stay with the outer layer, in
    Keras's order, except those of a wrapped model, which go to its own layers.

    Weights from a `.keras` or `.weights.h5` file are named by attribute path, as in `cell/vars/0`.
    """

    name: str
    class_name: str
    config: dict[str, Any]
    weights: list[LazyArray] = field(default_factory=list)
    inner: dict[str, Any] = field(default_factory=dict)  # a Layer or a list of them
    model: Model | None = None
    is_operation: bool = False
    assets: dict[str, bytes] = field(default_factory=dict)  # files that a `.keras` archive holds for it
    carried_state: str | None = None
    saved_class: str | None = None  # None for a layer that a rule made
    channel_axis: int | None = None  # where the channels are outside a layer that is built for channels_last

    @property
    def has_saved_class(self) -> bool:
        """Whether the file names this class, so that it is Keras's or the user's, and not a rule's choice."""
        return self.class_name.rpartition(">")[2] == (self.saved_class or "").rpartition(">")[2]

    def inner_layers(self) -> list[Layer]:
        return [one for held in self.inner.values() for one in (held if isinstance(held, list) else [held])]

    def walk(self) -> Iterator[Layer]:
        """Yield this layer and everything inside it, parents first."""
        yield self
        for layer in self.inner_layers() + (self.model.layers if self.model else []):
            yield from layer.walk()


@dataclass(eq=False)
class Call:
    """One use of a layer. Its arguments are plain values, with a `Port` in place of each tensor."""

    layer: Layer
    args: list[Any] = field(default_factory=list)
    kwargs: dict[str, Any] = field(default_factory=dict)

    def ports(self) -> list[Port]:
        return [leaf for leaf in leaves([self.args, self.kwargs]) if isinstance(leaf, Port)]


@dataclass(frozen=True)
class Port:
    """One of a call's outputs, counted in flattened order, or with `index` None all that it returns."""

    call: Call
    index: int | None = 0


@dataclass(eq=False)
class Model:
    """Layers and their wiring.

    Each of `inputs` calls an `InputLayer` whose config has `shape` (with the batch dimension, or
    None where the file does not say) and `dtype`. `calls` holds the others, each after those it reads.
    """

    name: str
    layers: list[Layer]
    inputs: list[Call]
    calls: list[Call]
    outputs: list[Port]
    is_one_layer: bool = False  # a rule made it, to express one saved layer by several

    def walk(self) -> list[Layer]:
        """Return every layer at any depth once, parents first."""
        return list({id(one): one for layer in self.layers for one in layer.walk()}.values())


@dataclass
class Source:
    """A Keras file as read. Weights can be read for as long as this object lives."""

    path: Path
    writer: Writer
    model: Model
    assumptions: list[str] = field(default_factory=list)


def input_call(name: str, shape: Any = None, dtype: str | None = None) -> Call:
    return Call(Layer(name, "InputLayer", {"shape": None if shape is None else tuple(shape), "dtype": dtype}))


def leaves(nested: Any) -> list[Any]:
    """Flatten lists, tuples and dicts as Keras does, with a dict's values in the order of its keys."""
    if isinstance(nested, dict):
        nested = [nested[key] for key in sorted(nested)]
    if isinstance(nested, (list, tuple)):
        return [leaf for item in nested for leaf in leaves(item)]
    return [nested]


def map_leaves(change: Callable[[Any], Any], nested: Any) -> Any:
    if isinstance(nested, dict):
        return {key: map_leaves(change, value) for key, value in nested.items()}
    if isinstance(nested, (list, tuple)):
        return type(nested)(map_leaves(change, item) for item in nested)
    return change(nested)
