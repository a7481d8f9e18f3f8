"""One description of a Keras model, whichever Keras wrote it and in whichever file format."""

from __future__ import annotations

import enum
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Callable, Dict, Iterator, Mapping

from k2sm.errors import K2smError
from k2sm.source.shared_file import SharedFile
from k2sm.writers import Writer

if TYPE_CHECKING:  # --help needs no NumPy
    from k2sm.arrays import LazyArray

# A stateful RNN's state, which the caller carries, and whether the saved layer also returned it.
HIDDEN_STATE = "hidden"
RETURNED_STATE = "returned"


ACTIVATION_KEYS = ("activation", "recurrent_activation", "inner_activation")
INPUT_KEYS = ("batch_input_shape", "batch_shape", "input_dtype")  # by which a first layer declares the input


class Origin(enum.Enum):
    """Whose a layer is. `meaning.origins` decides it once, before any rule."""

    KERAS = "one of the writer's own layers"
    CODE = "a Lambda or an op, whose function the file holds or names"
    USER = "a class that the user has to supply"
    MODEL = "a nested model"


class ConfigError(K2smError):
    """A config that no Keras writes."""

    def __init__(self, detail: object) -> None:
        super().__init__(f"The model's config is damaged ({detail}).", "Save the model again, or fetch a fresh copy.")


class Config(Dict[str, Any]):
    """A layer's settings. A key that is not there is the file's fault, where any other KeyError is k2sm's."""

    def __init__(self, values: Mapping[str, Any], owner: str) -> None:
        super().__init__(values)
        self.owner = owner

    def __missing__(self, key: str) -> Any:
        raise ConfigError(f"layer '{self.owner}' lacks `{key}`")

    def take(self, key: str) -> Any:
        value = self[key]
        del self[key]
        return value

    def drop(self, *keys: str) -> None:
        for key in keys:
            self.pop(key, None)

    def reset(self, **values: Any) -> None:
        self.clear()
        self.update(values)


@dataclass(frozen=True)
class Made:
    """What is known of a layer that the user's builder made."""

    shapes: list[tuple[int, ...]] | None  # of its weights, if it was built
    learned: int  # how many of those train
    remake: Callable[[], Any] | None  # gives the layer itself in the current graph, where no config describes it

    def __deepcopy__(self, memo: Any) -> Made:
        return self  # `remake` holds Keras's objects


class Layer:
    """A layer, a nested model (`model` is set) or a Keras 3 operation.

    `class_name`, `module` and `saved` stay as the file has them. Rules change `config` and `weights`.

    Layers that a config holds, such as a wrapper's `layer` or an RNN's `cell`, are taken out of
    `config` and kept in `inner` under the same key. Their weights stay with the outer layer, in
    Keras's order, except those of a wrapped model, which go to its own layers.

    Weights from a `.keras` or `.weights.h5` file are named by attribute path, as in `cell/vars/0`.
    """

    def __init__(self, name: str, class_name: str, config: Mapping[str, Any], is_operation: bool = False) -> None:
        self.name = name
        self.class_name = class_name
        self.module: str | None = None  # empty where the file says that the class has none
        self.registered_name: str | None = None
        self.saved = config
        self.config = Config(config, name)
        self.inner = Config({}, name)  # each a Layer or a list of them
        self.model: Model | None = None
        self.is_operation = is_operation
        self.is_implied = False  # an input that the file does not list as a layer
        self.weights: list[LazyArray] = []
        self.renumbered_weights: list[LazyArray] | None = None  # where automatic names speak against the order
        self.made: Made | None = None
        self.groups: dict[str, list[LazyArray]] | None = None  # a subclassed model's weights in an .h5 file, by layer
        self.ignores_unused = False  # a subclassed model's file may hold weights that it lacks
        self.assets: dict[str, bytes] = {}  # files that a `.keras` archive holds for it

        self.origin = Origin.KERAS
        self.kind = class_name  # which of Keras's layers it is read as; empty for any other
        self.stand_in: str | None = None  # k2sm's own class, built in its place
        self.shortcut: str | None = None  # the same, but for the export alone, so that verification judges it
        self.departures: list[str] = []  # why the installed Keras's loader may compute something else here
        self.carried_state: str | None = None
        self.channel_axis: int | None = None  # where the channels are outside a layer that is built for channels_last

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


@dataclass(frozen=True)
class Operand:
    """A constant that a layer was given where it takes a tensor."""

    value: Any
    dtype: str | None = None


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
    keys: dict[Call | int, str] = field(default_factory=dict)  # in its dictionaries: by input, or by output's place

    def walk(self) -> list[Layer]:
        """Return every layer at any depth once, parents first."""
        return list({id(one): one for layer in self.layers for one in layer.walk()}.values())


@dataclass
class Source:
    """A Keras file as read. Weights can be read for as long as this object lives."""

    path: Path
    writer: Writer
    model: Model
    config: Any = None  # all of it, as saved
    guesses: list[tuple[str, str, str]] = field(default_factory=list)  # about the writer: name, choice and reason
    architecture_writer: Writer | None = None  # where the architecture is a file of its own that names one
    architecture_path: Path | None = None  # the JSON or YAML that was given, or that was found beside the weights
    notes: list[str] = field(default_factory=list)  # for the report
    has_unused_weights: bool = False  # or may have, where only building shows it
    builder: Any = None  # a build.builders.Builder, where the user's code made the model
    guarded: SharedFile | None = None  # as in `Stored`


def is_keras_module(module: str) -> bool:
    return module.partition(".")[0] in ("keras", "tf_keras")


def input_call(name: str, shape: Any = None, dtype: str | None = None) -> Call:
    layer = Layer(name, "InputLayer", {"shape": None if shape is None else tuple(shape), "dtype": dtype})
    layer.is_implied = True
    return Call(layer)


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
