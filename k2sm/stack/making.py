"""Let the user's builder make a model and do nothing else, and reach what Keras keeps of the result."""

from __future__ import annotations

import contextlib
import functools
import importlib
import os
import re
from contextlib import ExitStack
from contextvars import ContextVar
from pathlib import Path
from typing import Any, Callable, Iterator

import numpy as np

from k2sm.stack.keras_api import KERAS_SHAPE
from k2sm.stack.kits import Keras3, Keras23, Kit
from k2sm.stack.old_arguments import take_keras_1_arguments
from k2sm.stack.patching import patch
from k2sm.stack.tensorflow_api import import_tensorflow
from k2sm.writers import Writer

OBJECT_GRAPH_KEY = "_CHECKPOINTABLE_OBJECT_GRAPH"

_IDLE_METHODS = """compile evaluate evaluate_generator export fit fit_generator load_weights predict save save_weights
    set_weights summary train_on_batch _make_predict_function"""
_IDLE_FUNCTIONS = ("get_file", "plot_model", "clear_session", "set_global_policy")  # half precision runs as float32
_PUBLIC_MODULES = ("utils", "backend", "mixed_precision")
_MODULES_OF_FUNCTIONS = ("utils", "utils.data_utils", "utils.file_utils", "utils.vis_utils", "backend")
_IS_MAKING = ContextVar("is_making_models", default=False)


class ModelInTheMaking:
    """What the user's code takes for a model, and that leaves being one to its `model`."""

    model: Any


def is_making_models() -> bool:
    """Whether the user's builder is running. What its layers compute meanwhile is not exported."""
    return _IS_MAKING.get()


class _Idle:
    """Stands for what only training needs, such as an optimiser, whatever it is given or asked."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return _Idle


@contextlib.contextmanager
def making_models(kit: Kit, writer: Writer) -> Iterator[None]:
    """Within this, Keras makes layers and models as `writer` did, and neither trains, loads, saves nor downloads."""
    keras = kit.keras
    with ExitStack() as undo:
        undo.callback(_IS_MAKING.reset, _IS_MAKING.set(True))
        for cls in _model_classes(kit):
            for name in set(_IDLE_METHODS.split()) & set(vars(cls)):
                patch(undo, cls, name, lambda *args, **kwargs: _Idle())
            if "get_weights" in vars(cls):
                patch(undo, cls, "get_weights", lambda layer: [np.zeros(tuple(one.shape)) for one in layer.weights])
        for module in (
            *(getattr(keras, name, None) for name in _PUBLIC_MODULES),
            *(_inner(kit, path) for path in _MODULES_OF_FUNCTIONS),
        ):
            for name in (name for name in _IDLE_FUNCTIONS if hasattr(module, name)):
                patch(undo, module, name, lambda *args, **kwargs: "")
        for module in (keras.optimizers, _inner(kit, "optimizers")):
            for name in (name for name in dir(module) if re.match("(?i)sgd|rmsprop|n?ada|ftrl", name)):
                if callable(getattr(module, name)):
                    patch(undo, module, name, _Idle)
        if not isinstance(kit, (Keras3, Keras23)):
            patch(undo, _inner(kit, "engine.base_layer_utils"), "needs_keras_history", unpatched_history(kit))
            patch(undo, _inner(kit, "backend"), "_MANUAL_VAR_INIT", True)
            if writer.is_standalone:
                _act_standalone(undo, kit, writer)
        yield


@functools.lru_cache(maxsize=None)
def _first_seen(module: Any, name: str) -> Any:
    return getattr(module, name, None)


def unpatched_history(kit: Kit) -> Any:
    """What makes layers of plain ops, which `Kit.building` turns off. Call this once before that."""
    return _first_seen(_inner(kit, "engine.base_layer_utils"), "needs_keras_history")


def _inner(kit: Kit, path: str) -> Any:
    package = "keras.src" if isinstance(kit, Keras3) else kit.inner_modules([])[0]
    with contextlib.suppress(ImportError):
        return importlib.import_module(f"{package}.{path}")
    return None


def _model_classes(kit: Kit) -> set[Any]:
    """tf_keras has a second base for models and layers in a plain graph."""
    found = [kit.keras.Sequential, getattr(_inner(kit, "engine.training_v1"), "Model", object)]
    found.append(getattr(_inner(kit, "engine.base_layer_v1"), "Layer", object))
    return {cls for one in found for cls in one.__mro__ if "keras" in cls.__module__}


class _CopiedLayers(list):
    def pop(self, *args: Any) -> Any:
        raise NotImplementedError("layers.pop() changed the model in its Keras and would not here; use layers[-2]")


def _listed(layers_of: Callable[[Any], Any], model: Any) -> list[Any]:
    return _CopiedLayers(layers_of(model))


def with_old_arguments(undo: ExitStack, kit: Kit, writer: Writer) -> list[str]:
    """Have the kit take Keras 1's arguments if the writer did. See `take_keras_1_arguments` for the result."""
    if not writer.is_standalone or isinstance(kit, (Keras3, Keras23)):
        return []
    return take_keras_1_arguments(undo, kit.keras, _inner(kit, "engine.functional").Functional)


def _act_standalone(undo: ExitStack, kit: Kit, writer: Writer) -> None:
    """Standalone Keras numbers names from 1, hangs a shape on each tensor, and takes Keras 1's arguments."""
    with_old_arguments(undo, kit, writer)
    for cls in (cls for cls in _model_classes(kit) if "layers" in vars(cls)):
        patch(undo, cls, "layers", property(functools.partial(_listed, vars(cls)["layers"].fget)))
    backend, tensor = _inner(kit, "backend"), import_tensorflow().Tensor
    unique_name = backend.unique_object_name
    patch(
        undo,
        backend,
        "unique_object_name",
        lambda *args, **kwargs: unique_name(*args, **{**kwargs, "zero_based": False}),
    )
    for cls in (tensor, _inner(kit, "engine.keras_tensor").KerasTensor):
        setattr(cls, KERAS_SHAPE, property(lambda one: tuple(one.shape.as_list()), lambda one, shape: None))
        undo.callback(delattr, cls, KERAS_SHAPE)


def keras_config_of(kit: Kit, model: Any) -> Callable[[], Any] | None:
    """Keras's own `get_config` of a model that is a graph of layers, whatever its subclass saves. Else None."""
    own: list[Any] = [cls for cls in type(model).__mro__ if is_keras_own(cls)]
    is_graph = getattr(model, "_is_graph_network", False) or any(cls.__name__ == "Functional" for cls in own)
    is_sequential = isinstance(model, kit.keras.Sequential)
    if not is_keras_own(type(model).call) or not (type(model) in own if is_sequential else is_graph):
        return None

    def get_config() -> Any:
        with ExitStack() as undo:
            if isinstance(kit, Keras3):
                patch(undo, _inner(kit, "models.functional"), "functional_like_constructor", lambda cls: True)
            elif not is_sequential and hasattr(_inner(kit, "engine.functional"), "get_network_config"):
                return _inner(kit, "engine.functional").get_network_config(model)
            return own[0].get_config(model)

    return get_config


def is_keras_own(thing: Any) -> bool:
    return str(getattr(thing, "__module__", "")).partition(".")[0] in (
        "keras",
        "tf_keras",
        "tensorflow",
        "tensorflow_core",
    )


def declared_input(layer: Any) -> dict[str, Any]:
    """The keys of a config by which the first layer of a Sequential declares the input."""
    shape = getattr(layer, "_batch_input_shape", None) or getattr(layer, "batch_input_shape", None)
    return {"batch_input_shape": list(shape), "dtype": layer.dtype} if shape else {}


def built_shape(model: Any) -> Any:
    """The input shape with which a subclassed model was built or called, if Keras keeps it."""
    shapes = list((getattr(model, "_build_shapes_dict", None) or {}).values())
    return shapes[0] if len(shapes) == 1 else getattr(model, "_build_input_shape", None)


def dependency(owner: Any, name: str) -> Any:
    """What a checkpoint knows as this attribute of `owner`, or None."""
    return owner._lookup_dependency(name) if hasattr(owner, "_lookup_dependency") else None


def reader_of(prefix: Path) -> Any:
    return import_tensorflow().compat.v1.train.NewCheckpointReader(os.path.abspath(prefix))


def parse_object_graph(content: bytes) -> tuple[list[Any], bool]:
    """Return a checkpoint's objects, and whether they have a field that TensorFlow 2.4 does not write yet."""
    protos = importlib.import_module("tensorflow.core.protobuf.trackable_object_graph_pb2")
    graph = protos.TrackableObjectGraph.FromString(content)
    root = graph.nodes[0]
    if hasattr(root, "has_checkpoint_values"):
        return list(graph.nodes), root.HasField("has_checkpoint_values")
    return list(graph.nodes), any(field.field_number == 5 for field in root.UnknownFields())
