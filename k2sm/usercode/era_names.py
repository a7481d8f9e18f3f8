"""Functions and classes that custom code may import from its own era's Keras, and the building one lacks or changed."""

from __future__ import annotations

import functools
import re
from types import SimpleNamespace
from typing import Any, Callable

import tensorflow as tf

from k2sm.code.evaluate.dialect import Dialect, keras2_keywords
from k2sm.code.evaluate.keras_names import Backend
from k2sm.meaning.era import DATA_FORMATS, Era
from k2sm.stack import Kit
from k2sm.stack.making import is_making_models
from k2sm.usercode.keras1_layers import layers_for_builders
from k2sm.usercode.missing import unavailable
from k2sm.writers import KERAS1, KERAS3, Writer

# Backend functions whose meaning has changed, which Lambda layers need in their writer's version too.
_CHANGED_FUNCTIONS = ("batch_dot", "resize_images")
_CHANGED_IN_STANDALONE = ("l2_normalize", "tile", "binary_crossentropy", "categorical_crossentropy")
_THEANO_DIFFERS = "Theano computed it differently"
_KERAS1_INITIALIZERS = """glorot_normal glorot_uniform he_normal he_uniform identity lecun_uniform normal one
    orthogonal uniform zero"""
_KERAS1_REGULARIZERS = "l1 l2 l1l2 activity_l1 activity_l2 activity_l1l2 get"
_KERAS1_CONSTRAINTS = "maxnorm nonneg unitnorm get"


def names_of_era(dialect: Dialect, registered: dict[str, Any]) -> dict[str, Any]:
    """Return what takes precedence over the building Keras, by its package under `keras`."""
    kit, writer, registry = dialect.kit, dialect.writer, _registry(registered)
    names = {"utils": dict(registry), "saving": registry, "layers": {}, "backend": _image_format(dialect.era)}
    if writer.family != KERAS3:
        names["layers"].update(_recurrent_layers(dialect), LeakyReLU=_leaky_relu(kit.keras.layers.LeakyReLU))
        changed = _CHANGED_FUNCTIONS + (_CHANGED_IN_STANDALONE if writer.is_standalone else ())
        names["backend"].update({name: getattr(Backend(dialect), name) for name in changed})
    if writer.is_standalone:
        for_builders = layers_for_builders(dialect, names["layers"]) if is_making_models() else {}
        names["layers"].update(_layers(dialect), **for_builders)
        names["models"] = {name: one for name, one in for_builders.items() if name == "Sequential"}
        names["backend"].update(_backend(kit, writer))
    if writer.family == KERAS1:
        initializers = {name: _keras1_initializer(kit, name) for name in _KERAS1_INITIALIZERS.split()}
        names["initializations"] = {**initializers, "get": lambda identifier, **_: _keras1_initializer(kit, identifier)}
        # Neither acts at inference, and Keras 1 saves both in a form that no later Keras reads.
        names["regularizers"] = dict.fromkeys(_KERAS1_REGULARIZERS.split(), lambda *args, **kwargs: None)
        names["constraints"] = dict.fromkeys(_KERAS1_CONSTRAINTS.split(), lambda *args, **kwargs: None)
        names["utils"]["conv_output_length"] = _conv_output_length
    return {package: SimpleNamespace(**members) for package, members in names.items()}


def _registry(registered: dict[str, Any]) -> dict[str, Any]:
    def register_keras_serializable(package: str = "Custom", name: str | None = None) -> Callable[[Any], Any]:
        def register(thing: Any) -> Any:
            registered[f"{package}>{name or thing.__name__}"] = thing
            registered.setdefault(name or thing.__name__, thing)
            return thing

        return register

    return {"get_custom_objects": lambda: registered, "register_keras_serializable": register_keras_serializable}


def _image_format(era: Era) -> dict[str, Any]:
    def image_data_format() -> str:
        return era.data_format_for("Custom code")

    def image_dim_ordering() -> str:
        return "th" if image_data_format() == "channels_first" else "tf"

    def set_format(name: str) -> None:
        """Code that sets the format has answered what the file cannot."""
        era.assumptions.given = {"data-format": DATA_FORMATS.get(name, name), **era.assumptions.given}

    setters = dict.fromkeys(["set_image_data_format", "set_image_dim_ordering"], set_format)
    return {"image_data_format": image_data_format, "image_dim_ordering": image_dim_ordering, **setters}


def _recurrent_layers(dialect: Dialect) -> dict[str, Any]:
    """Their defaults changed with Keras 2.3 and with TensorFlow 2."""
    era = dialect.era

    def default(key: str) -> Any:
        if era.writer.is_standalone:
            has_sigmoid, resets_after = not era.standalone_before(2, 3), False
        else:
            has_sigmoid = resets_after = era.tensorflow_for(f"an RNN that custom code makes without {key}") == 2
        return resets_after if key == "reset_after" else "sigmoid" if has_sigmoid else "hard_sigmoid"

    return {
        name: _with_defaults(getattr(dialect.kit.keras.layers, name), ["recurrent_activation", *more], default)
        for kind, more in (("LSTM", []), ("GRU", ["reset_after"]))
        for name in (kind, f"{kind}Cell")
    }


def _leaky_relu(base: Any) -> Any:
    """Code is often brought up to Keras 3, which renamed `alpha`, while its weights stay as they were."""

    def __init__(self: Any, *args: Any, **config: Any) -> None:
        base.__init__(self, *args, **{"alpha" if key == "negative_slope" else key: config[key] for key in config})

    return type(base.__name__, (base,), {"__init__": __init__})


def _layers(dialect: Dialect) -> dict[str, Any]:
    layers, writer = dialect.kit.keras.layers, dialect.writer

    class UpSampling2D(layers.UpSampling2D):  # type: ignore[name-defined]
        def call(self, inputs: Any) -> Any:
            rows, columns = self.size
            return Backend(dialect).resize_images(inputs, rows, columns, self.data_format, self.interpolation)

    names = {
        "_Conv": layers.Conv2D.__base__,
        "_Merge": layers.Add.__base__,
        "Container": dialect.kit.keras.Model,
        "UpSampling2D": UpSampling2D,
        "Wrapper": layers.TimeDistributed.__base__,
    }
    changed = ""
    if writer.family == KERAS1:
        changed, reason = r".*Conv.*|.*Pooling[123]D|BatchNormalization", "Keras 1 gave it other arguments"
    elif writer.backend == "theano":
        changed, reason = r".*Conv.*|(Max|Average)Pooling\dD", _THEANO_DIFFERS
    names.update({name: unavailable(name, reason) for name in [*names, *dir(layers)] if re.fullmatch(changed, name)})
    return names


def _with_defaults(base: Any, keys: list[str], default: Callable[[str], Any]) -> Any:
    def __init__(self: Any, *args: Any, **config: Any) -> None:
        positional = ("units", "activation", "recurrent_activation")[: len(args)]
        missing = {key: default(key) for key in keys if key not in (*positional, *config)}
        base.__init__(self, *args, **missing, **config)

    return type(base.__name__, (base,), {"__init__": __init__})


def _backend(kit: Kit, writer: Writer) -> dict[str, Any]:
    backend = kit.keras.backend

    def variable(value: Any, dtype: Any = None, name: str | None = None, constraint: Any = None) -> Any:
        # keras 2.3's own function would make a real variable, which cannot be frozen.
        return tf.Variable(tf.cast(value, dtype or backend.floatx()), name=name)

    def filled(fill: Callable[..., Any]) -> Callable[..., Any]:
        def make(shape: Any, dtype: Any = None, name: str | None = None) -> Any:
            value = fill(shape, dtype or backend.floatx())
            return variable(value, dtype, name) if value.shape.is_fully_defined() else value

        return make

    def drawn(shape: Any, *args: Any, dtype: Any = None, name: str | None = None, **kwargs: Any) -> Any:
        return new_weight(shape, name, dtype or backend.floatx())

    names = {
        "variable": variable,
        "zeros": filled(tf.zeros),
        "ones": filled(tf.ones),
        "random_uniform_variable": drawn,
        "random_normal_variable": drawn,
        "_BACKEND": "tensorflow",
        "_to_tensor": tf.convert_to_tensor,
    }
    if writer.family == KERAS1:
        for name in ("expand_dims", "pool2d", "pool3d", "random_normal"):
            names[name] = _with_keras1_arguments(getattr(backend, name))
        names["conv2d"] = _with_keras1_arguments(functools.partial(_keras1_conv2d, backend))
    if writer.backend == "theano":
        differing = (name for name in dir(backend) if re.fullmatch(r"(\w+_)?conv\dd(_transpose)?", name))
        names.update({name: unavailable(f"K.{name}", _THEANO_DIFFERS) for name in differing})
        for name in ("pool2d", "pool3d"):
            names[name] = functools.partial(_theano_pool, names.get(name, getattr(backend, name)))
    return names


def _theano_pool(pool: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    if any(isinstance(one, str) and one == "same" for one in (*args, *kwargs.values())):
        unavailable("`same` pooling", _THEANO_DIFFERS)()
    return pool(*args, **kwargs)


def _with_keras1_arguments(function: Callable[..., Any]) -> Callable[..., Any]:
    def call(*args: Any, image_shape: Any = None, filter_shape: Any = None, **kwargs: Any) -> Any:
        return function(*args, **keras2_keywords(kwargs))

    return call


def _keras1_conv2d(backend: Any, x: Any, kernel: Any, *args: Any, **kwargs: Any) -> Any:
    filters_first = kwargs.get("data_format") == "channels_first"
    return backend.conv2d(x, tf.transpose(kernel, (2, 3, 1, 0)) if filters_first else kernel, *args, **kwargs)


def _keras1_initializer(kit: Kit, identifier: Any) -> Callable[..., Any]:
    """Keras 1's initialisers return variables. The file supplies the values, so one serves for all."""
    if callable(identifier):
        return identifier

    def initializer(shape: Any, *args: Any, name: str | None = None, **kwargs: Any) -> Any:
        return new_weight(shape, name, kit.keras.backend.floatx())

    initializer.__name__ = str(identifier)
    return initializer


def new_weight(shape: Any, name: str | None, dtype: Any) -> Any:
    """A variable without a value: the file has one for it, or the model is refused."""
    return tf.Variable(name=name, shape=[int(size) for size in shape], dtype=dtype)


def _conv_output_length(length: int | None, width: int, mode: str, stride: int, dilation: int = 1) -> int | None:
    change = {"same": 0, "valid": -1, "full": 1}[mode] * (width - 1) * dilation
    return None if length is None else -(-(length + change) // stride)
