"""Which TensorFlow and Kerases are installed, and all that differs between them.

This is the only module that checks versions or uses a private API. Importing it is cheap:
TensorFlow is imported by `import_tensorflow` and not before.
"""

from __future__ import annotations

import contextlib
import functools
import importlib
import os
import sys
from dataclasses import dataclass
from typing import Any, Iterator

import numpy as np

from k2sm.errors import K2smError
from k2sm.source.description import KERAS3, TF_KERAS, Writer

# The four Kerases that can build a model.
KERAS_2_3 = "keras 2.3"
TF_KERAS_1 = "tf.keras 1.15"
TF_KERAS_2 = "tf_keras"
KERAS_3 = "keras 3"

USE_CURRENT_STACK = (
    "Install k2sm under Python 3.10 or later (`python3 -m pip install .`), which brings current "
    "TensorFlow; its exports run on TensorFlow 1.15 as well."
)
# Methods of Keras 3 that k2sm.model.layers.behaviours replaces.
ATTENTION_SCORES_METHOD = "_apply_scores"
SET_MASK_METHOD = "_set_mask_metadata"
KERAS_SHAPE = "_keras_shape"  # on the tensors of standalone Keras, whose custom layers read it
_KERAS_3_OPTIMIZERS = "keras.src.optimizers"
_TENSORFLOW_PACKAGES = ("tensorflow", "tensorflow-cpu", "tensorflow-gpu", "tensorflow-macos", "tf-nightly")


@functools.lru_cache(maxsize=None)
def versions() -> dict[str, str]:
    """The installed versions of all that shapes an export, found without importing any of it."""
    metadata = importlib.import_module("importlib.metadata" if sys.version_info >= (3, 8) else "importlib_metadata")
    found = {}
    for name, packages in (("tensorflow", _TENSORFLOW_PACKAGES), ("keras", ["keras"]), ("tf_keras", ["tf_keras"])):
        for package in packages:
            with contextlib.suppress(metadata.PackageNotFoundError):
                found[name] = metadata.version(package)
                break
    if "tensorflow" not in found:
        raise K2smError("TensorFlow is not installed.", "Install k2sm with pip, under Python 3.7 or 3.10 and later.")
    return found


def is_reference_stack() -> bool:
    return versions()["tensorflow"].startswith("1.")


def is_older_than(writer: Writer) -> bool:
    """Whether the installed Keras 3 is an earlier release than the writer, as it has to be on Python 3.10."""
    if writer.family != KERAS3 or is_reference_stack():
        return False
    return tuple(map(int, versions()["keras"].split(".")[:2])) < writer.version[:2]


def remedy_for_unknown(writer: Writer) -> str | None:
    """What to install for a layer or option that the building Keras may be too old for."""
    if is_older_than(writer):
        return f"Install k2sm with Keras {writer.version[0]}.{writer.version[1]} or later, under Python 3.11 or later."
    return USE_CURRENT_STACK if is_reference_stack() else None


def builder_for(writer: Writer) -> str:
    """Choose the installed Keras that is nearest to the writer."""
    if not is_reference_stack():
        return KERAS_3 if writer.family == KERAS3 else TF_KERAS_2
    if writer.family == KERAS3:
        raise K2smError("This is a Keras 3 file, and Keras 3 does not run on TensorFlow 1.15.", USE_CURRENT_STACK)
    return TF_KERAS_1 if writer.family == TF_KERAS else KERAS_2_3


def import_tensorflow() -> Any:
    """TensorFlow 2 imports Keras 3 for its optimisers if it can. That takes 0.2 s, and most jobs need neither."""
    modules: dict[str, Any] = sys.modules
    with _environment("KERAS_BACKEND", "tensorflow"), contextlib.ExitStack() as undo:
        if "tensorflow" not in modules and _KERAS_3_OPTIMIZERS not in modules:
            modules[_KERAS_3_OPTIMIZERS] = None  # its import then fails, which TensorFlow allows for
            undo.callback(modules.pop, _KERAS_3_OPTIMIZERS)
        return importlib.import_module("tensorflow")


@dataclass(frozen=True)
class Kit:
    """The Keras that builds a model: one of the four names above, and its top-level module."""

    name: str
    keras: Any

    def call_argument_names(self, layer: Any) -> set[str]:
        return _argument_names(type(layer).call)


@functools.lru_cache(maxsize=None)
def _argument_names(function: Any) -> set[str]:
    import inspect

    return set(inspect.signature(function).parameters)


def load_kit(builder: str) -> Kit:
    tf = import_tensorflow()
    if builder == TF_KERAS_1:
        return Kit(builder, tf.keras)
    with _environment("KERAS_BACKEND", "tensorflow"):  # or Keras takes it from the user's settings
        keras = importlib.import_module("tf_keras" if builder == TF_KERAS_2 else "keras")
    if keras.backend.backend() != "tensorflow":
        raise K2smError(
            f"Keras is already imported with the {keras.backend.backend()} backend.",
            "Run k2sm in a process of its own.",
        )
    return Kit(builder, keras)


@contextlib.contextmanager
def building(kit: Kit, floatx: str) -> Iterator[None]:
    """Set the kit up to build in the default graph, and leave it as it was afterwards."""
    tf, backend = import_tensorflow(), kit.keras.backend
    with contextlib.ExitStack() as undo:
        # The user's keras.json must not change a model's numbers.
        for setting, value in (("floatx", floatx), ("image_data_format", "channels_last"), ("epsilon", 1e-7)):
            change = getattr(backend, f"set_{setting}")
            undo.callback(change, getattr(backend, setting)())
            change(value)
        # keras 2.3 ends some names in a random number, and the same file must give the same bytes.
        undo.callback(np.random.set_state, np.random.get_state())
        np.random.seed(0)
        if kit.name == KERAS_2_3:
            _route_variables_through_creator(kit, undo)
        if kit.name in (TF_KERAS_2, KERAS_3):
            # Loops would otherwise keep every step's values for a gradient.
            tf.compat.v1.experimental.output_all_intermediates(False)
            undo.callback(tf.compat.v1.experimental.output_all_intermediates, None)
            policies = kit.keras.mixed_precision
            if policies.global_policy().name != floatx:
                undo.callback(policies.set_global_policy, policies.global_policy())
                policies.set_global_policy(floatx)
        if kit.name in (TF_KERAS_1, TF_KERAS_2):
            # No Keras model is made of the layers, so plain ops between them need not become layers too.
            package = "tf_keras.src" if kit.name == TF_KERAS_2 else "tensorflow.python.keras"
            utilities = importlib.import_module(f"{package}.engine.base_layer_utils")
            patch(undo, utilities, "needs_keras_history", lambda *args, **kwargs: False)
            # AutoGraph would spend seconds on rewriting k2sm's own layers.
            is_subclassed = utilities.is_subclassed
            patch(undo, utilities, "is_subclassed", lambda one: is_subclassed(one) and one.__module__[:5] != "k2sm.")
        if kit.name == KERAS_3:
            _isolate_keras3_state(kit, undo)
            # Its RNNs would pick cuDNN's ops if the caller's process sees a GPU.
            patch(undo, importlib.import_module("keras.src.backend.tensorflow.rnn"), "_is_gpu_available", lambda: False)
        for method in ("add_loss", "add_metric", "add_update"):
            if hasattr(kit.keras.layers.Layer, method):
                for base in _layer_bases(kit):
                    patch(undo, base, method, lambda *args, **kwargs: None)
        yield


def restore_eager_classes(kit: Kit) -> None:
    """Undo what tf_keras does to a layer class that is used in a plain graph.

    It swaps the class's base for a graph-mode one, which would break the caller's own models.
    Making an instance outside the graph swaps it back.
    """
    if kit.name == TF_KERAS_2:
        pending = _layer_bases(kit)[1].__subclasses__()
        while pending:
            cls = pending.pop()
            pending += cls.__subclasses__()
            with contextlib.suppress(TypeError):  # an abstract class
                cls.__new__(cls)


def _layer_bases(kit: Kit) -> list[Any]:
    if kit.name != TF_KERAS_2:
        return [kit.keras.layers.Layer]
    return [kit.keras.layers.Layer, importlib.import_module("tf_keras.src.engine.base_layer_v1").Layer]


def _route_variables_through_creator(kit: Kit, undo: contextlib.ExitStack) -> None:
    """keras 2.3 makes its variables past TensorFlow's creator hook, and runs initialisers at once."""
    tf, layer_class = import_tensorflow(), kit.keras.layers.Layer

    def add_weight(
        layer: Any,
        name: Any = None,
        shape: Any = None,
        dtype: Any = None,
        initializer: Any = None,
        regularizer: Any = None,
        trainable: bool = True,
        constraint: Any = None,
    ) -> Any:
        weight = tf.Variable(name=name, shape=() if shape is None else shape, dtype=dtype or layer.dtype)
        return enlist_weight(layer, weight, trainable)

    patch(undo, layer_class, "add_weight", add_weight)


def _isolate_keras3_state(kit: Kit, undo: contextlib.ExitStack) -> None:
    """Make automatic names repeatable, and draw seeds from an op, since a frozen graph has no state."""
    tf = import_tensorflow()
    state = importlib.import_module("keras.src.backend.common.global_state")
    for name in ("object_name_uids", "global_seed_generator"):
        undo.callback(state.set_global_attribute, name, state.get_global_attribute(name))
        state.set_global_attribute(name, None)

    def next_seed(generator: Any, ordered: bool = True) -> Any:
        return tf.random.uniform([2], maxval=2**31 - 1, dtype=generator.state.dtype)

    patch(undo, kit.keras.random.SeedGenerator, "next", next_seed)


def mask_of(tensor: Any) -> Any:
    return getattr(tensor, "_keras_mask", None)


def with_mask(tensor: Any, mask: Any) -> Any:
    if mask is not None:
        tensor._keras_mask = mask
    return tensor


def with_mask_of(original: Any, tensor: Any) -> Any:
    return with_mask(tensor, mask_of(original))


def fold_steps(time_distributed: Any) -> None:
    """tf.keras loops over the steps of a layer that is not its own, which treats masked steps differently."""
    time_distributed._always_use_reshape = True


def weight_list(layer: Any, trainable: bool) -> list[Any]:
    """One of the two lists in which a Keras 2 layer keeps its own weights. Old custom code changes them itself."""
    return layer._trainable_weights if trainable else layer._non_trainable_weights


def enlist_weight(layer: Any, weight: Any, trainable: bool) -> Any:
    weight._tracked = True  # or keras 2.3 lists it again when it becomes an attribute
    weight_list(layer, trainable).append(weight)
    return weight


def inner_modules(kit: Kit, parts: list[str]) -> list[str]:
    """Where the kit keeps, outside its public API, what old code imports as `keras.<parts>`."""
    roots = {
        TF_KERAS_1: ["tensorflow.python.keras"],
        TF_KERAS_2: ["tf_keras.src"],
        KERAS_3: ["keras._tf_keras.keras", "keras"],
    }
    return [".".join([root, *parts]) for root in roots.get(kit.name, ["keras"])]


def own_weights(layer: Any) -> list[Any]:
    """A layer's weights without those of its sublayers, in the order of a `.keras` file."""
    if hasattr(layer, "_trainable_variables"):
        return [*layer._trainable_variables, *layer._non_trainable_variables]
    return [*weight_list(layer, True), *weight_list(layer, False)]


def op_definition(op: str) -> Any:
    """The installed TensorFlow's definition of an op, or None if it has none."""
    registry = importlib.import_module("tensorflow.python.framework.op_def_registry")
    return registry.get_registered_ops().get(op) if is_reference_stack() else registry.get(op)


def patch(undo: contextlib.ExitStack, owner: Any, name: str, value: Any) -> None:
    """Set an attribute until `undo` closes."""
    if name in vars(owner):
        undo.callback(setattr, owner, name, vars(owner)[name])
    else:
        undo.callback(delattr, owner, name)
    setattr(owner, name, value)


@contextlib.contextmanager
def _environment(name: str, value: str) -> Iterator[None]:
    before = os.environ.get(name)
    os.environ[name] = value
    try:
        yield
    finally:
        if before is None:
            del os.environ[name]
        else:
            os.environ[name] = before
