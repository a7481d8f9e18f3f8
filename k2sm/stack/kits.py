"""The Kerases that can build a model: one class for each, with all in which it differs from the others."""

from __future__ import annotations

import contextlib
import functools
import importlib
import inspect
from contextlib import ExitStack
from typing import Any, Iterator

import numpy as np

from k2sm.errors import K2smError
from k2sm.stack import installed
from k2sm.stack.keras_api import enlist_weight
from k2sm.stack.patching import environment, patch
from k2sm.stack.tensorflow_api import import_tensorflow
from k2sm.writers import KERAS3, TF_KERAS, Writer


def kit_for(writer: Writer) -> Kit:
    """Choose the installed Keras that is nearest to the writer. Nothing is imported until its `keras` is used."""
    if not installed.is_reference_stack():
        return Keras3() if writer.family == KERAS3 else TfKeras2()
    if writer.family == KERAS3:
        raise K2smError(
            "This is a Keras 3 file, and Keras 3 does not run on TensorFlow 1.15.", installed.USE_CURRENT_STACK
        )
    return TfKeras1() if writer.family == TF_KERAS else Keras23()


class Kit:
    """The Keras that builds a model."""

    name: str
    package: str  # the module to import
    hands_down_training = True  # from a layer to its sublayers, at any depth
    takes_flat_states = False  # for stacked cells
    builds_cells_with_constants = False
    zeroes_masked_bidirectional = True
    reverses_time_major_in_time = False
    trips_on_layer_states = False  # an RNN fails on some states that come straight from a layer
    predates_tensorflow_2 = False

    @property
    def keras(self) -> Any:
        return _imported(self.package)

    def input(self, placeholder: Any) -> Any:
        """The tensor to call a model's first layers with."""
        return self.keras.Input(tensor=placeholder)

    def shape(self, shape: Any) -> Any:
        """A TensorShape as this Keras's layers state shapes."""
        return shape

    def cast_options(self, casts: bool) -> dict[str, Any]:
        """The arguments with which a layer casts its float inputs to its own dtype, or leaves them alone."""
        return {} if casts else {"autocast": False}

    def inner_modules(self, parts: list[str]) -> list[str]:
        """Where it keeps, outside its public API, what old code imports as `keras.<parts>`."""
        return [".".join([root, *parts]) for root in self._inner_packages()]

    def call_argument_names(self, layer: Any) -> set[str]:
        return _argument_names(type(layer).call)

    @contextlib.contextmanager
    def building(self, floatx: str, data_format: str = "channels_last") -> Iterator[None]:
        """Set this Keras up to build in a graph, and leave it as it was afterwards. Enter it outside that graph."""
        backend = self.keras.backend
        with ExitStack() as undo:
            # The user's keras.json must not change a model's numbers.
            for setting, value in (("floatx", floatx), ("image_data_format", data_format), ("epsilon", 1e-7)):
                change = getattr(backend, f"set_{setting}")
                undo.callback(change, getattr(backend, setting)())
                change(value)
            self._adjust(undo, floatx)
            for base in self._layer_bases():
                for method in ("add_loss", "add_metric", "add_update"):
                    if hasattr(base, method):
                        patch(undo, base, method, lambda *args, **kwargs: None)
            yield

    def _inner_packages(self) -> list[str]:
        return [self.package]

    def _layer_bases(self) -> list[Any]:
        return [self.keras.layers.Layer]

    def _adjust(self, undo: ExitStack, floatx: str) -> None:
        raise NotImplementedError


class Keras23(Kit):
    name, package = "keras 2.3", "keras"
    hands_down_training = False
    takes_flat_states = True
    builds_cells_with_constants = True
    zeroes_masked_bidirectional = False

    def shape(self, shape: Any) -> Any:
        return tuple(shape.as_list())

    def cast_options(self, casts: bool) -> dict[str, Any]:
        return {}

    def _adjust(self, undo: ExitStack, floatx: str) -> None:
        # It ends some names in a random number, and the same file must give the same bytes.
        undo.callback(np.random.set_state, np.random.get_state())
        np.random.seed(0)
        patch(undo, self.keras.layers.Layer, "add_weight", _add_weight_through_creator)


class TfKeras1(Kit):
    name, package = "tf.keras 1.15", "tensorflow.keras"
    trips_on_layer_states = True
    predates_tensorflow_2 = True

    def cast_options(self, casts: bool) -> dict[str, Any]:
        return {"autocast": casts}

    def _inner_packages(self) -> list[str]:
        return ["tensorflow.python.keras"]

    def _adjust(self, undo: ExitStack, floatx: str) -> None:
        _leave_plain_ops_alone(undo, self)


class TfKeras2(Kit):
    name, package = "tf_keras", "tf_keras"
    reverses_time_major_in_time = True
    trips_on_layer_states = True

    def _inner_packages(self) -> list[str]:
        return ["tf_keras.src"]

    def _layer_bases(self) -> list[Any]:
        return [self.keras.layers.Layer, _inner_module(self, "engine.base_layer_v1").Layer]

    def _adjust(self, undo: ExitStack, floatx: str) -> None:
        undo.callback(self._restore_eager_classes)
        _compute_plainly(undo, self, floatx)
        _leave_plain_ops_alone(undo, self)

    def _restore_eager_classes(self) -> None:
        """Undo what it does to a layer class that is used in a plain graph.

        It swaps the class's base for a graph-mode one, which would break the caller's own models.
        Making an instance outside the graph swaps it back.
        """
        pending = self._layer_bases()[1].__subclasses__()
        while pending:
            cls = pending.pop()
            pending += cls.__subclasses__()
            with contextlib.suppress(TypeError):  # an abstract class
                cls.__new__(cls)


class Keras3(Kit):
    name, package = "keras 3", "keras"

    def input(self, placeholder: Any) -> Any:
        return placeholder

    def _inner_packages(self) -> list[str]:
        return ["keras._tf_keras.keras", "keras"]

    def _adjust(self, undo: ExitStack, floatx: str) -> None:
        _compute_plainly(undo, self, floatx)
        # Automatic names must be repeatable.
        state = importlib.import_module("keras.src.backend.common.global_state")
        for name in ("object_name_uids", "global_seed_generator"):
            undo.callback(state.set_global_attribute, name, state.get_global_attribute(name))
            state.set_global_attribute(name, None)
        patch(undo, self.keras.random.SeedGenerator, "next", _seed_from_an_op)
        # Its RNNs would pick cuDNN's ops if the caller's process sees a GPU.
        patch(undo, importlib.import_module("keras.src.backend.tensorflow.rnn"), "_is_gpu_available", lambda: False)


@functools.lru_cache(maxsize=None)
def _imported(package: str) -> Any:
    import_tensorflow()
    with environment("KERAS_BACKEND", "tensorflow"):  # or Keras takes it from the user's settings
        keras = importlib.import_module(package)
    if keras.backend.backend() != "tensorflow":
        raise K2smError(
            f"Keras is already imported with the {keras.backend.backend()} backend.",
            "Run k2sm in a process of its own.",
        )
    return keras


@functools.lru_cache(maxsize=None)
def _argument_names(function: Any) -> set[str]:
    return set(inspect.signature(function).parameters)


def _inner_module(kit: Kit, path: str) -> Any:
    return importlib.import_module(kit.inner_modules([path])[0])


def _compute_plainly(undo: ExitStack, kit: Kit, floatx: str) -> None:
    # Loops would otherwise keep every step's values for a gradient.
    control_flow = importlib.import_module("tensorflow.python.ops.control_flow_util_v2")
    patch(undo, control_flow, "_EXPERIMENTAL_OUTPUT_ALL_INTERMEDIATES_OVERRIDE", False)
    policies = kit.keras.mixed_precision
    if policies.global_policy().name != floatx:
        undo.callback(policies.set_global_policy, policies.global_policy())
        policies.set_global_policy(floatx)


def _leave_plain_ops_alone(undo: ExitStack, kit: Kit) -> None:
    # No Keras model is made of the layers, so plain ops between them need not become layers too.
    utilities = _inner_module(kit, "engine.base_layer_utils")
    patch(undo, utilities, "needs_keras_history", lambda *args, **kwargs: False)
    # AutoGraph would spend seconds on rewriting k2sm's own layers.
    is_subclassed = utilities.is_subclassed
    patch(undo, utilities, "is_subclassed", lambda one: is_subclassed(one) and not one.__module__.startswith("k2sm."))


def _add_weight_through_creator(
    layer: Any,
    name: Any = None,
    shape: Any = None,
    dtype: Any = None,
    initializer: Any = None,
    regularizer: Any = None,
    trainable: bool = True,
    constraint: Any = None,
) -> Any:
    """keras 2.3 makes its variables past TensorFlow's creator hook, and runs initialisers at once."""
    weight = import_tensorflow().Variable(name=name, shape=() if shape is None else shape, dtype=dtype or layer.dtype)
    return enlist_weight(layer, weight, trainable)


def _seed_from_an_op(generator: Any, ordered: bool = True) -> Any:
    """A frozen graph has no state to draw seeds from."""
    return import_tensorflow().random.uniform([2], maxval=2**31 - 1, dtype=generator.state.dtype)
