"""Describe the model that the user's code makes, as if a file had held it.

Keras's own layers become ordinary configs, so every rule applies to them. The others, which no config describes,
are taken from a second run of the code, in the graph that is being traced.
"""

from __future__ import annotations

import contextlib
import functools
import types
from dataclasses import dataclass, field, replace
from typing import Any, Iterator, Mapping, Sequence

import tensorflow as tf

from k2sm import stack
from k2sm.build.trace import ONE_BUILD
from k2sm.build.weights import WeightFactory
from k2sm.code.evaluate.lambda_layer import cell_of
from k2sm.errors import K2smError
from k2sm.meaning import catalogue
from k2sm.meaning.era import Era
from k2sm.meaning.gate import UserCode
from k2sm.source import tree_weights
from k2sm.source.architecture import parse_json
from k2sm.source.description import ACTIVATION_KEYS, Call, Layer, Made, Model, Port, Source, input_call, leaves
from k2sm.source.reader import hand_out
from k2sm.source.stored import Stored
from k2sm.source.topology import read_model
from k2sm.stack import making
from k2sm.usercode.builders import Recipe
from k2sm.writers import KERAS1

Shapes = Mapping[str, Sequence["int | None"]]

_PLACE = "k2sm_place"  # in a layer's config, its place among `_layers_in` the model
_REMADE = "k2sm>Remade"  # the name under which origins finds each layer that is not Keras's own


@dataclass
class Builder:
    recipe: Recipe
    era: Era
    is_one_layer: bool = False  # a subclass, whose `call` is its wiring
    late_lambdas: set[int] = field(default_factory=set)  # their places, where a closure changed after the call
    _code: UserCode = field(default_factory=UserCode)
    _graph: Any = None
    _layers: list[Any] = field(default_factory=list)

    @property
    def user(self) -> UserCode:
        return replace(
            self._code, objects={_REMADE: self.kit.keras.layers.Layer}, imported={}, registered=set(), clashes={}
        )

    @property
    def kit(self) -> stack.Kit:
        return stack.kit_for(self.era.writer)

    def describe(self, stored: Stored, shapes: Shapes, ignores_unused: bool) -> Source:
        kit, graph = self.kit, tf.Graph()
        making.unpatched_history(kit)
        with ONE_BUILD, kit.building(self.era.floatx), graph.as_default():  # noqa: SIM117
            with tf.variable_creator_scope(WeightFactory(graph)), kit.without_training_branches():
                # Rules do for Keras's own layers what Theano did. For the others, the second run may refuse.
                made = self._run(replace(self.era, writer=replace(self.era.writer, backend="tensorflow")))
                # A model's attributes come before its list of layers in a .weights.h5 file.
                has_attributes = any(not path.startswith("layers/") for path in tree_weights.model_arrays(stored.tree))
                if not making.keras_config_of(kit, made) or has_attributes:
                    model = self._as_one_layer(made, stored, shapes, ignores_unused)
                    self.is_one_layer = True
                    return Source(stored.path, self.era.writer, model, has_unused_weights=ignores_unused, builder=self)
                model = self._as_layers(made)
        source = Source(stored.path, self.era.writer, model, builder=self)
        hand_out(stored, source, ignores_unused)
        return source

    def _run(self, era: Era) -> Any:
        kit, backend, calls = self.kit, self.kit.keras.backend, {}
        call = kit.keras.layers.Lambda.call

        @functools.wraps(call)
        def noting_closure(layer: Any, *args: Any, **kwargs: Any) -> Any:
            calls[id(layer)] = _frozen(layer.function)
            return call(layer, *args, **kwargs)

        with contextlib.ExitStack() as undo:
            undo.callback(backend.set_image_data_format, backend.image_data_format())
            backend.set_image_data_format(self.era.data_format)
            stack.patch(undo, kit.keras.layers.Lambda, "call", noting_closure)
            model, self._code = self.recipe.make(era)
        self._layers = list({id(one): one for one in _layers_in(model, kit)}.values())
        for place, layer in enumerate(self._layers):
            is_late = id(layer) in calls and _differ(calls[id(layer)], layer.function)
            # TensorFlow 2 calls a Lambda again to predict, and so sees the last value of a loop's variable.
            if is_late and (self.era.writer.is_standalone or self.era.tensorflow_for("a Lambda made in a loop") == 1):
                layer.function = calls[id(layer)]
                self.late_lambdas.add(place)
        return model

    def _remade(self, place: int) -> Any:
        with tf.init_scope():  # the first to be asked for may be inside a loop
            graph = tf.compat.v1.get_default_graph()
            if graph is not self._graph:
                with graph.name_scope("builder/"):
                    self._run(self.era)
                self._graph = graph
        return self._layers[place]

    def _as_layers(self, made: Any) -> Model:
        kit, layers = self.kit, self._layers
        for place, layer in enumerate(layers):
            get_config = making.keras_config_of(kit, layer) or (layer.get_config if _is_plain(layer, kit) else None)
            vars(layer)["get_config"] = functools.partial(_config, layer, get_config, place)
        model = read_model(parse_json(made.to_json()), self.era.writer)
        _sort_as_saved(model, made)
        for layer in model.walk():
            layer.config.drop(_PLACE)
            if _PLACE not in layer.saved or layer.class_name == "InputLayer":
                continue
            place = layer.saved[_PLACE]
            if layer.model:
                _sort_as_saved(layer.model, layers[place])
            is_remade = not layer.model and not _is_plain(layers[place], kit)
            layer.made = self._facts(place, is_remade)
            layer.module, layer.registered_name = ("", _REMADE) if is_remade else ("keras.layers", None)
            layer.is_operation = False
            layer.departures += ["lambdas_from_a_loop"] if place in self.late_lambdas else []
            self._as_writer_saved(layer)
        return model

    def _facts(self, place: int, is_remade: bool) -> Made:
        layer = self._layers[place]
        remake = functools.partial(self._remade, place) if is_remade else None
        if not layer.built or (not is_remade and (self.era.writer.family == KERAS1 or _is_retired(layer))):
            return Made(None, 0, remake)
        weights = {id(one): one for one in (*layer.trainable_weights, *layer.non_trainable_weights)}
        shapes = [tuple(map(int, one.shape)) for one in weights.values()]
        return Made(shapes, len(layer.trainable_weights), remake)

    def _as_writer_saved(self, layer: Layer) -> None:
        """The config is the installed Keras's, and rules read it as the writer's."""
        config = layer.config
        if layer.class_name == "Flatten" and self.era.standalone_before(2, 1, 6):
            config["data_format"] = "channels_last"  # it moved no channels yet
        if layer.class_name == "BatchNormalization" and self.era.writer.family == KERAS1 and "mode" not in config:
            raise K2smError(
                f"Layer '{layer.name}' comes from the installed keras.applications, whose models are not Keras 1's.",
                "Copy that model's module from Keras 1 beside your code, and import it from there.",
            )
        if layer.class_name == "BatchNormalization" and self.era.writer.is_standalone and "axis" in config:
            config["axis"] = leaves(config["axis"])[0]
        # Rules tell TensorFlow 1 from 2 by the initialisers.
        for key in [key for key in layer.config if key.endswith("_initializer")]:
            del layer.config[key]
            if self.era.tensorflow == 2 and self.era.writer.version:
                layer.config[key] = {"class_name": "Zeros", "config": {}}

    def _as_one_layer(self, made: Any, stored: Stored, shapes: Shapes, ignores_unused: bool) -> Model:
        layer = Layer(made.name, type(made).__name__, {})
        layer.module, layer.registered_name, layer.ignores_unused = "", _REMADE, ignores_unused
        layer.made = Made(None, 0, functools.partial(self._remade, 0))
        if stored.objects:
            layer.weights = stored.objects.by_path()
        elif stored.groups is not None:
            layer.groups = {name: arrays for name, arrays in stored.groups.items() if arrays}
            layer.weights = [*(array for arrays in layer.groups.values() for array in arrays), *stored.own]
        else:
            layer.weights = [
                replace(array, name=path) for path, array in tree_weights.model_arrays(stored.tree).items()
            ]
        inputs, is_keyed = self._inputs_of(made, shapes)
        ports: Any = {call.layer.name: Port(call) for call in inputs} if is_keyed else list(map(Port, inputs))
        call = Call(layer, [ports if is_keyed or len(ports) > 1 else ports[0]])
        return Model(made.name, [*(one.layer for one in inputs), layer], inputs, [call], [Port(call, None)])

    def _inputs_of(self, made: Any, given: Shapes) -> tuple[list[Call], bool]:
        """Return a model's inputs, and whether it takes them as a dictionary."""
        if making.keras_config_of(self.kit, made) and getattr(made, "inputs", None):
            return self._as_layers(made).inputs, False
        saved = ((self.recipe.saved or {}).get("build_config") or {}).get("input_shape") or making.built_shape(made)
        if isinstance(saved, Mapping):
            return [input_call(str(name), _any_batch(shape)) for name, shape in saved.items()], True
        if saved and len(given) in (0, 1) and not isinstance(saved[0], (list, tuple, tf.TensorShape)):
            return [input_call(next(iter(given), "inputs"), _any_batch(saved))], False
        if saved and not given:
            return [input_call(f"input_{number}", _any_batch(one)) for number, one in enumerate(saved, 1)], False
        constants = getattr(getattr(type(made).call, "__wrapped__", type(made).call), "__code__", None)
        is_keyed = bool(given and constants) and set(given) <= set(constants.co_consts)  # type: ignore[union-attr]
        return [input_call(name) for name in given or ["inputs"]], is_keyed


def _is_retired(layer: Any) -> bool:
    """Neither such a layer nor one of Keras 1 is made with the weights that a file has for it."""
    return type(layer).__name__ in ("Highway", "MaxoutDense")


def _sort_as_saved(model: Model, made: Any) -> None:
    """Keras 1's Sequential saves one branch after another, where a functional model goes by depth."""
    order = getattr(made, "saved_order", None)
    if order:
        model.layers.sort(key=lambda layer: order.index(layer.name) if layer.name in order else -1)


def _any_batch(shape: Any) -> tuple[int | None, ...]:
    try:
        return (None, *tf.TensorShape(shape).as_list()[1:])
    except (TypeError, ValueError) as error:
        raise K2smError("The model's inputs are nested.", "Call it from a functional model, and name that.") from error


def _layers_in(layer: Any, kit: stack.Kit) -> Iterator[Any]:
    yield layer
    for inner in layer.layers if isinstance(layer, kit.keras.Model) else _held_by(layer):
        yield from _layers_in(inner, kit)


def _held_by(layer: Any) -> list[Any]:
    """The layers that the config of one of Keras's own holds."""
    if not _is_keras_layer(layer) or type(layer).__name__.startswith("ConvLSTM"):  # whose cell has no public class
        return []
    is_bidirectional = type(layer).__name__ == "Bidirectional"
    keys = ("forward_layer", "backward_layer", "layer") if is_bidirectional else ("layer", "cell")
    held = [getattr(layer, key, None) for key in keys] + list(getattr(layer, "cells", ()))
    return [one for one in held if hasattr(one, "get_config")]


def _is_keras_layer(layer: Any) -> bool:
    """The classes that stand for a writer's own, such as an LSTM with its defaults, count."""
    cls = type(layer)
    is_known = cls.__name__ in catalogue.LAYERS and cls.__name__ not in catalogue.CODE_LAYERS
    return is_known and (making.is_keras_own(cls) or cls.__module__.startswith("k2sm."))


def _is_plain(layer: Any, kit: stack.Kit) -> bool:
    """Whether its config says all that a layer does."""
    if not _is_keras_layer(layer) or getattr(layer, "causal", False):  # which Attention does not save
        return False
    for function in (getattr(layer, key, None) for key in (*ACTIVATION_KEYS, "_standardize", "_split")):
        name = getattr(function, "__name__", "")
        is_usual = making.is_keras_own(function) and name in ("relu", "sigmoid", "tanh")
        if callable(function) and not is_usual and function is not getattr(kit.keras.activations, name, None):
            return False
    return all(making.keras_config_of(kit, one) or _is_plain(one, kit) for one in _held_by(layer))


def _config(layer: Any, get_config: Any, place: int) -> dict[str, Any]:
    own = get_config() if get_config else {"name": layer.name, "trainable": True, **making.declared_input(layer)}
    return {**own, _PLACE: place}


def _outer_values(function: Any) -> tuple[list[Any], dict[str, Any]]:
    cells = []
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # it is empty
            cells.append(cell.cell_contents)
    return cells, {
        name: function.__globals__[name] for name in function.__code__.co_names if name in function.__globals__
    }


def _frozen(function: Any) -> Any:
    """A copy that keeps the present values of the variables around it."""
    if not isinstance(function, types.FunctionType) or len(_outer_values(function)[0]) < len(
        function.__closure__ or ()
    ):
        return function
    cells = tuple(map(cell_of, _outer_values(function)[0]))
    copy = types.FunctionType(function.__code__, dict(function.__globals__), None, function.__defaults__, cells)
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


def _differ(frozen: Any, function: Any) -> bool:
    if frozen is function or not isinstance(function, types.FunctionType):
        return False
    (cells, names), (later_cells, later_names) = _outer_values(frozen), _outer_values(function)
    pairs = [*zip(cells, later_cells), *((value, later_names.get(name)) for name, value in names.items())]
    return any(value is not later for value, later in pairs)
