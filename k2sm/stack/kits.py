"""The Kerases that can build a model: one class for each, with all in which it differs from the others."""

from __future__ import annotations

import contextlib
import functools
import importlib
import inspect
from contextlib import ExitStack
from types import SimpleNamespace
from typing import Any, Iterator

from k2sm.errors import K2smError
from k2sm.stack import installed
from k2sm.stack.keras_api import enlist_weight
from k2sm.stack.patching import environment, patch
from k2sm.stack.tensorflow_api import import_tensorflow
from k2sm.writers import KERAS3, STANDALONE, TF_KERAS, Writer

_DEPRECATION = "tensorflow.python.util.deprecation"


def kit_for(writer: Writer) -> Kit:
    """Choose the installed Keras that is nearest to the writer. Nothing is imported until its `keras` is used."""
    if writer.family == KERAS3:
        if installed.has_keras_3():
            return Keras3()
        tensorflow = "{}.{}".format(*installed.release("tensorflow"))
        raise K2smError(
            f"This is a Keras 3 file, and Keras 3 does not run on TensorFlow {tensorflow}.", installed.USE_CURRENT_STACK
        )
    if installed.is_reference_stack():
        return TfKeras1() if writer.family == TF_KERAS else Keras23()
    if not installed.has_keras_3():
        return BundledKeras2()
    installed.require_tf_keras()
    return TfKeras2()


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

    def as_writer(self) -> Writer:
        """What it would record in a file."""
        return Writer(TF_KERAS, installed.release("tensorflow"), "tensorflow")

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
            # To give these warnings, TensorFlow 1 inspects the arguments of each new op.
            patch(undo, importlib.import_module(_DEPRECATION), "_PRINT_DEPRECATION_WARNINGS", False)
            for base in self._layer_bases():
                for method in ("add_loss", "add_metric", "add_update"):
                    if hasattr(base, method):
                        patch(undo, base, method, lambda *args, **kwargs: None)
            yield

    @contextlib.contextmanager
    def without_training_branches(self) -> Iterator[None]:
        """For a graph that is thrown away. Keras 2 spends most of its time on these where no call says `training`."""
        with ExitStack() as undo:
            for call in (self.keras.layers.BatchNormalization.call, self.keras.layers.Dropout.call):
                undo.callback(setattr, call, "__defaults__", call.__defaults__)
                call.__defaults__ = (False, *call.__defaults__[1:])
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

    def as_writer(self) -> Writer:
        return Writer(STANDALONE, (2, 3, 1), "tensorflow")

    def shape(self, shape: Any) -> Any:
        return tuple(shape.as_list())

    def cast_options(self, casts: bool) -> dict[str, Any]:
        return {}

    def _adjust(self, undo: ExitStack, floatx: str) -> None:
        import numpy as np  # not for every command

        # Its backend draws seeds and the ends of some names from NumPy, and the same file must give the same bytes.
        seeded_numpy = SimpleNamespace(**{**vars(np), "random": np.random.RandomState(0)})
        patch(undo, self.keras.backend.tensorflow_backend, "np", seeded_numpy)
        patch(undo, self.keras.layers.Layer, "add_weight", _add_weight_through_creator)


class TfKeras1(Kit):
    name, package = "tf.keras 1.15", "tensorflow.keras"
    trips_on_layer_states = True
    predates_tensorflow_2 = True

    def as_writer(self) -> Writer:
        return Writer(TF_KERAS, (2, 2, 4), "tensorflow")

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
        _swap_bases_back(undo, self)
        _compute_plainly(undo, self, floatx)
        _leave_plain_ops_alone(undo, self)


class BundledKeras2(TfKeras2):
    """tf_keras as TensorFlow 2.10 to 2.15 bring it, under the name `keras`."""

    name, package = "tf.keras", "tensorflow.keras"

    def _inner_packages(self) -> list[str]:
        return ["keras.src" if installed.release("keras") >= (2, 13) else "keras"]


class Keras3(Kit):
    name, package = "keras 3", "keras"

    def as_writer(self) -> Writer:
        return Writer(KERAS3, installed.release("keras"), "tensorflow")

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


def _swap_bases_back(undo: ExitStack, kit: Kit) -> None:
    """Keras 2 gives a layer class that is used in a plain graph a graph-mode base, which breaks the caller's models."""
    selection = _inner_module(kit, "utils.version_utils")
    swap_class, callers_mode = selection.swap_class, selection.should_use_v2()
    swapped = set()

    def swap_for_now(cls: Any, eager_base: Any, graph_base: Any, is_eager: bool) -> Any:
        if cls not in swapped:
            swapped.add(cls)
            after_the_patch.callback(swap_class, cls, eager_base, graph_base, callers_mode)
        elif not is_eager and issubclass(cls, graph_base):
            return cls  # setting `__bases__` again, for every layer, is slow and empties Python's caches of methods
        return swap_class(cls, eager_base, graph_base, is_eager)

    after_the_patch = undo.enter_context(ExitStack())  # swap_class calls itself by name
    patch(undo, selection, "swap_class", swap_for_now)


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
    tf = import_tensorflow()
    return tf.cast(tf.random.uniform([2], maxval=2**31 - 1, dtype=tf.int32), generator.state.dtype)
