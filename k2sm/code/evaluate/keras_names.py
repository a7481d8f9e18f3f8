"""The allowed `K.*` and `keras.*` names, with the meaning that they had in the writer's Keras."""

from __future__ import annotations

import functools
import inspect
from typing import Any

import tensorflow as tf

from k2sm import stack
from k2sm.code import Untranslatable, allowed
from k2sm.code.errors import changed_meaning
from k2sm.code.evaluate import activations, budget, tensorflow_names
from k2sm.code.evaluate.batch_dot import matmul_batch_dot, tensor_batch_dot
from k2sm.code.evaluate.dialect import Dialect, keras2_keywords
from k2sm.code.evaluate.operators import like_tensors, static_shape
from k2sm.writers import KERAS1, KERAS3, STANDALONE, TF_KERAS, Writer

_EPSILON = 1e-7
_KERAS1_NAMES = {"lesser": "less", "lesser_equal": "less_equal"}
# Keras 1 gives these other arguments, and Theano flips kernels and pads differently.
_NOT_IN_KERAS1 = ("conv1d", "conv2d", "pool2d", "spatial_2d_padding", "spatial_3d_padding", "temporal_padding")
_NOT_ON_THEANO = ("conv1d", "conv2d", "pool2d")
_IMAGENET = {"caffe": ([103.939, 116.779, 123.68], [1, 1, 1]), "torch": ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])}
_FIRST_SPATIAL_AXIS = {"channels_first": 2, "th": 2, "channels_last": 1, "tf": 1}


def _keras2() -> Any:
    """The installed tf.keras of Keras 2, whose backend stands in for every writer's but where `Backend` differs."""
    return stack.kit_for(Writer(TF_KERAS, (), "tensorflow")).keras


def from_backend(name: str, dialect: Dialect) -> Any:
    name = _KERAS1_NAMES.get(name, name)
    if (name in _NOT_IN_KERAS1 and dialect.writer.family == KERAS1) or (
        name in _NOT_ON_THEANO and dialect.era.is_theano
    ):
        raise Untranslatable(f"It uses K.{name} of {dialect.writer}, which differs from every installed Keras's.")
    function = getattr(Backend(dialect), name, None) or getattr(_keras2().backend, name)
    function = _in_writers_format(f"K.{name}", function, dialect)
    return lambda *args, name=None, **kwargs: function(*args, **keras2_keywords(kwargs))


def _in_writers_format(name: str, function: Any, dialect: Dialect) -> Any:
    """Give a function the default data format of the writer's keras.json, and not of the user's."""
    signature = inspect.signature(function)
    if "data_format" not in signature.parameters:
        return function

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        bound = signature.bind(*args, **kwargs)
        bound.arguments["data_format"] = bound.arguments.get("data_format") or dialect.era.data_format_for(name)
        return function(*bound.args, **bound.kwargs)

    return call


def from_keras(name: str, dialect: Dialect) -> Any:
    """A name under `keras.activations`, `keras.applications`, `keras.ops` or `keras.random`."""
    _, module, *path = name.split(".")
    if module == "applications":
        return functools.partial(_preprocess_input, dialect, allowed.PREPROCESSING.get(path[0], "caffe"))
    if dialect.writer.family == KERAS3:
        found = functools.reduce(getattr, [module, *path], dialect.kit.keras)
        is_splitting = path in (["split"], ["unstack"])
        return (
            functools.wraps(found)(functools.partial(_splitting, found))
            if is_splitting
            else _in_writers_format(name, found, dialect)
        )
    if module != "activations":
        raise Untranslatable(f"It uses {name}, which only Keras 3 has, but the file is from {dialect.writer}.")
    later = {"gelu": tensorflow_names.gelu, "swish": activations.swish}  # tf.keras 1.15 has neither
    return later.get(path[0]) or getattr(_keras2().activations, path[0])


def _preprocess_input(dialect: Dialect, usual: str, x: Any, data_format: Any = None, mode: Any = None) -> Any:
    """Keras 2's own keeps a tensor of the first graph in a global, and the reference stack lacks the later models."""
    mode = mode or usual
    if mode in ("none", "tf"):
        return x if mode == "none" else x / 127.5 - 1
    is_first = (data_format or dialect.era.data_format_for("preprocess_input")) == "channels_first"
    axis, shape = (-3, [3, 1, 1]) if is_first else (-1, [3])
    mean, deviation = (tf.constant(values, x.dtype, shape) for values in _IMAGENET[mode])
    return (x / 255 - mean) / deviation if mode == "torch" else tf.reverse(x, [axis]) - mean


def _splitting(function: Any, *args: Any, **kwargs: Any) -> Any:
    arguments = inspect.signature(function).bind(*args, **kwargs).arguments
    count = arguments.get("indices_or_sections", arguments.get("num"))
    count = arguments["x"].shape[arguments.get("axis", 0)] if count is None else count
    budget.require_items(0 if isinstance(count, (list, tuple, type(None))) else count)
    return function(*args, **kwargs)


def _called(value: Any) -> Any:
    return value() if callable(value) else value


class Backend:
    """The backend functions that differ between writers, make variables, or depend on a global setting."""

    def __init__(self, dialect: Dialect) -> None:
        self._dialect = dialect
        self._floatx = dialect.floatx

    def backend(self) -> str:
        return self._dialect.writer.backend

    def floatx(self) -> str:
        return self._floatx

    def image_data_format(self) -> str:
        return self._dialect.era.data_format_for("K.image_data_format")

    def epsilon(self) -> float:
        return _EPSILON

    def learning_phase(self) -> int:
        return 0

    def in_train_phase(self, x: Any, alt: Any, training: Any = None) -> Any:
        return _called(x if training else alt)

    def in_test_phase(self, x: Any, alt: Any, training: Any = None) -> Any:
        return _called(alt if training else x)

    def int_shape(self, x: Any) -> tuple[Any, ...]:
        return static_shape(x)

    def constant(self, value: Any, dtype: Any = None, shape: Any = None, name: Any = None) -> Any:
        return tf.constant(value, dtype or self._floatx, shape)

    def variable(self, value: Any, dtype: Any = None, name: Any = None) -> Any:
        """Nothing trains or saves a variable that a Lambda makes, so it keeps its first value."""
        return self.constant(value, dtype)

    def cast_to_floatx(self, x: Any) -> Any:
        return tf.cast(x, self._floatx) if tf.is_tensor(x) else self.constant(x)

    def zeros(self, shape: Any, dtype: Any = None, name: Any = None) -> Any:
        return tf.zeros(shape, dtype or self._floatx)

    def ones(self, shape: Any, dtype: Any = None, name: Any = None) -> Any:
        return tf.ones(shape, dtype or self._floatx)

    def ones_like(self, x: Any, dtype: Any = None, name: Any = None) -> Any:
        return tf.ones_like(x, dtype or self._like_dtype())

    def zeros_like(self, x: Any, dtype: Any = None, name: Any = None) -> Any:
        return tf.zeros_like(x, dtype or self._like_dtype())

    def _like_dtype(self) -> str | None:
        writer = self._dialect.writer
        return self._floatx if writer.is_standalone and not self._dialect.era.standalone_before(2, 3) else None

    def eye(self, size: Any, dtype: Any = None, name: Any = None) -> Any:
        rows, columns = size if isinstance(size, (list, tuple)) else (size, size)
        return tensorflow_names.eye(rows, columns, dtype=dtype or self._floatx)

    # Keras draws a missing seed from NumPy, which would make each export's bytes differ.
    def random_normal(self, shape: Any, mean: Any = 0.0, stddev: Any = 1.0, dtype: Any = None, seed: Any = None) -> Any:
        return tf.random.normal(shape, mean, stddev, dtype or self._floatx, seed)

    def truncated_normal(
        self, shape: Any, mean: Any = 0.0, stddev: Any = 1.0, dtype: Any = None, seed: Any = None
    ) -> Any:
        return tf.random.truncated_normal(shape, mean, stddev, dtype or self._floatx, seed)

    def random_uniform(
        self, shape: Any, minval: Any = 0.0, maxval: Any = 1.0, dtype: Any = None, seed: Any = None
    ) -> Any:
        return tf.random.uniform(shape, minval, maxval, dtype or self._floatx, seed)

    def random_binomial(self, shape: Any, p: Any = 0.0, dtype: Any = None, seed: Any = None) -> Any:
        return tf.cast(self.random_uniform(shape, seed=seed) <= p, dtype or self._floatx)

    random_bernoulli = random_binomial

    def dropout(self, x: Any, level: Any, noise_shape: Any = None, seed: Any = None) -> Any:
        return tf.compat.v2.nn.dropout(x, level, noise_shape, seed)

    def tile(self, x: Any, n: Any) -> Any:
        """Keras 2.3 and Theano apply too few counts to the last axes. Other writers would have failed."""
        if not tf.is_tensor(n):
            n = [n] if isinstance(n, int) else list(n)
            n = [1] * (len(tf.convert_to_tensor(x).shape) - len(n)) + n
        return tf.tile(x, n)

    def repeat_elements(self, x: Any, rep: Any, axis: int) -> Any:
        """Keras makes an op for each element, without limit."""
        sizes = [tf.shape(x)[index] if size is None else size for index, size in enumerate(x.shape.as_list())]
        axis %= len(sizes)
        copies = tf.tile(
            tf.expand_dims(x, axis + 1), [rep if index == axis + 1 else 1 for index in range(len(sizes) + 1)]
        )
        return tf.reshape(copies, [size * rep if index == axis else size for index, size in enumerate(sizes)])

    def resize_volumes(self, x: Any, depth_factor: Any, height_factor: Any, width_factor: Any, data_format: str) -> Any:
        for axis, factor in enumerate((depth_factor, height_factor, width_factor), _FIRST_SPATIAL_AXIS[data_format]):
            x = self.repeat_elements(x, factor, axis)
        return x

    def resize_images(
        self, x: Any, height_factor: Any, width_factor: Any, data_format: str, interpolation: str = "nearest"
    ) -> Any:
        rows = _FIRST_SPATIAL_AXIS[data_format]
        if interpolation == "nearest":
            return self.repeat_elements(self.repeat_elements(x, height_factor, rows), width_factor, rows + 1)
        dialect = self._dialect
        is_standalone = dialect.writer.family == STANDALONE
        if dialect.era.is_theano or (not is_standalone and dialect.tensorflow_for("K.resize_images") == 1):
            raise changed_meaning(f"K.resize_images with {interpolation} interpolation")
        x = tf.transpose(x, [0, 2, 3, 1]) if rows == 2 else x
        size = [
            (x.shape.as_list()[axis] or tf.shape(x)[axis]) * by for axis, by in ((1, height_factor), (2, width_factor))
        ]
        x = (
            tf.compat.v1.image.resize_bilinear(x, size)
            if is_standalone
            else tf.compat.v2.image.resize(x, size, interpolation)
        )
        return tf.transpose(x, [0, 3, 1, 2]) if rows == 2 else x

    def switch(self, condition: Any, then_expression: Any, else_expression: Any) -> Any:
        """A vector of conditions picked rows, and picks columns since an early release of TensorFlow 2."""
        if not tf.is_tensor(condition) or condition.shape.rank != 1:
            return _keras2().backend.switch(condition, then_expression, else_expression)
        yes, no = like_tensors(self._dialect, _called(then_expression), _called(else_expression))
        is_old = (
            self._dialect.writer.is_standalone or yes.shape.rank == 1 or self._dialect.tensorflow_for("K.switch") == 1
        )
        if not is_old and self._dialect.era.version < (2, 4):
            raise changed_meaning("K.switch on a vector of conditions")
        return (tf.compat.v1.where if is_old else tf.compat.v2.where)(tf.cast(condition, "bool"), yes, no)

    def slice(self, x: Any, start: Any, size: Any) -> Any:
        return tf.slice(x, start, size)

    def logsumexp(self, x: Any, axis: Any = None, keepdims: bool = False) -> Any:
        return tf.reduce_logsumexp(x, axis, keepdims)

    def l2_normalize(self, x: Any, axis: Any = None) -> Any:
        has_larger_floor = self._dialect.era.is_theano and not self._dialect.era.standalone_before(2, 0, 7)
        return tf.math.l2_normalize(x, axis, _EPSILON if has_larger_floor else 1e-12)

    def binary_crossentropy(self, *args: Any, **kwargs: Any) -> Any:
        only_clips = self._dialect.era.is_theano or self._dialect.era.standalone_before(2, 3)
        function = _clipped_crossentropy if only_clips else _keras2().backend.binary_crossentropy
        return function(*self._target_first(args), **kwargs)

    def categorical_crossentropy(self, *args: Any, **kwargs: Any) -> Any:
        return _keras2().backend.categorical_crossentropy(*self._target_first(args), **kwargs)

    def _target_first(self, args: tuple[Any, ...]) -> tuple[Any, ...]:
        return (*args[1::-1], *args[2:]) if self._dialect.era.standalone_before(2, 0, 7) else args

    def batch_dot(self, x: Any, y: Any, axes: Any = None) -> Any:
        """It was a matrix product over all leading axes until Keras 2.2.5 and TensorFlow 2.0, except on Theano."""
        dialect = self._dialect
        x, y = like_tensors(dialect, x, y)
        ranks = len(x.shape), len(y.shape)
        axes = (axes, axes) if isinstance(axes, int) else axes or (ranks[0] - 1, max(ranks[1] - 2, 1))
        is_early = dialect.era.standalone_before(1, 2, 2)
        if is_early and max(ranks) == 2 and not dialect.era.is_theano:
            raise Untranslatable("It uses K.batch_dot on vectors, which mixes the samples of a batch before 1.2.2.")
        if dialect.era.is_theano or max(ranks) == 2 or (max(ranks) == 3 and min(axes) > 0):
            is_old = False  # where the two agree
        elif dialect.writer.is_standalone:
            is_old = dialect.era.standalone_before(2, 2, 5)
        else:
            is_old = dialect.tensorflow_for("K.batch_dot on these shapes") == 1
        result = matmul_batch_dot(x, y, axes) if is_old else tensor_batch_dot(x, y, axes)
        return result[:, None] if len(result.shape) == 1 else result


def _clipped_crossentropy(target: Any, output: Any, from_logits: bool = False) -> Any:
    """Before 2.3, standalone Keras clips a probability. Later ones also add to it."""
    if not from_logits:
        output = tf.clip_by_value(output, _EPSILON, 1 - _EPSILON)
        output = tf.math.log(output / (1 - output))
    return tf.nn.sigmoid_cross_entropy_with_logits(labels=target, logits=output)
