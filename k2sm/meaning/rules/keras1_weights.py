"""Keras 1's arrays in the layout of Keras 2. The layers have their Keras 2 names by now."""

from __future__ import annotations

from typing import Sequence

import numpy as np

from k2sm.arrays import LazyArray
from k2sm.meaning.releases import KERAS_1
from k2sm.meaning.rules.context import Context
from k2sm.meaning.rules.reshaping import (
    CONVOLUTIONS,
    DEPTHWISE_CONVOLUTIONS,
    kernel_positions,
    replace_by,
    unwrap,
)
from k2sm.meaning.rules.rule import Departs, rule
from k2sm.source.description import (
    ConfigError,
    Layer,
)

_GATE_ORDER = {"GRU": (0, 1, 2), "LSTM": (0, 2, 1, 3), "ConvLSTM2D": (0, 2, 1, 3)}
_PLAIN_EPSILON = 2.0**-10


@rule(_GATE_ORDER, KERAS_1, departs=Departs.NEVER, wrapped=True)
def keras1_gate_weights(layer: Layer, context: Context) -> bool:
    """Keras 1 stores an RNN's gates apart, an LSTM's in the order i, c, f, o."""
    recurrent, copies = unwrap(layer)
    order = _GATE_ORDER[recurrent.kind]
    if len(layer.weights) != 3 * len(order) * copies:
        return False
    axis = 0 if recurrent.config.get("data_format") == "channels_first" else -1
    saved, layer.weights = layer.weights, []
    for start in range(0, len(saved), 3 * len(order)):
        for role in range(3):  # each gate has a kernel, a recurrent kernel and a bias
            layer.weights.append(_joined([saved[start + 3 * gate + role] for gate in order], axis))
    return True


def _joined(parts: list[LazyArray], axis: int) -> LazyArray:
    if len({part.shape for part in parts}) > 1:
        raise ConfigError(f"the gates beside '{parts[0].name}' differ in shape")
    shape = list(parts[0].shape)
    shape[axis] *= len(parts)
    return parts[0].map(lambda first: np.concatenate([first, *(part.read() for part in parts[1:])], axis), shape)


@rule(CONVOLUTIONS + DEPTHWISE_CONVOLUTIONS, KERAS_1, departs=Departs.ELSEWHERE, wrapped=True)
def keras1_kernel_layout(layer: Layer, context: Context) -> bool:
    """Keras 1 orders a kernel's axes by dim_ordering, and gives Conv1D four of them."""
    convolution, _ = unwrap(layer)
    changed = False
    for position in kernel_positions(layer):
        kernel = saved = layer.weights[position]
        is_flat = convolution.kind == "Conv1D"
        filters_first = convolution.config.get("data_format") == "channels_first"
        if filters_first or (is_flat and _has_filters_first(kernel, convolution, context)):
            kernel = _transposed(kernel, [*range(2, len(kernel.shape)), 1, 0])
        if is_flat:
            kernel = kernel.map(lambda array: array.squeeze(1), kernel.shape[:1] + kernel.shape[2:])
        if convolution.kind == "Conv2DTranspose":
            kernel = _transposed(kernel, (0, 1, 3, 2))
        layer.weights[position] = kernel
        changed |= kernel is not saved
    return changed


def _has_filters_first(kernel: LazyArray, convolution: Layer, context: Context) -> bool:
    """Conv1D's layout changed in Keras 1.1. The shape tells which it is, even where the version is unknown."""
    (width,), filters = convolution.config["kernel_size"], convolution.config["filters"]
    fits_old = kernel.shape[0] == filters and kernel.shape[2:] == (width, 1)
    fits_new = kernel.shape[3] == filters and kernel.shape[:2] == (width, 1)
    return context.era.standalone_before(1, 1) if fits_old == fits_new else fits_old


def _transposed(array: LazyArray, axes: Sequence[int]) -> LazyArray:
    return array.map(lambda values: values.transpose(axes), [array.shape[axis] for axis in axes])


@rule("PReLU SReLU ParametricSoftplus", KERAS_1, departs=Departs.NEVER, wrapped=True)
def keras1_shared_axes(layer: Layer, context: Context) -> bool:
    """Keras 1 does not save shared_axes, which the weights' shape gives away."""
    axes = [axis for weight in layer.weights[:1] for axis, size in enumerate(weight.shape, 1) if size == 1]
    if layer.weights:
        unwrap(layer)[0].config["shared_axes"] = axes or None
    return bool(axes)


def _epsilon_places(context: Context) -> tuple[bool, bool]:
    """Whether BatchNormalization adds epsilon to the variance, and whether it adds it to the root."""
    era = context.era
    if not era.writer.version:
        text = "BatchNormalization is taken as in Keras 1.0.3, the last whose JSON records no version."
        context.assume("keras-version", "as-config", text)
    if era.is_theano and era.version == (1, 0, 7):
        return False, True
    return True, era.standalone_before(1, 0, 7 if era.is_theano else 6)


@rule("BatchNormalization", KERAS_1, departs=Departs.ELSEWHERE)
def keras1_batch_norm_modes(layer: Layer, context: Context) -> bool:
    """BatchNormalization's modes 1 and 2 use the statistics of their input."""
    mode, epsilon = layer.config.take("mode"), layer.config["epsilon"]
    if mode == 0:
        return False
    inner, outer = _epsilon_places(context)
    if mode == 1:
        inner, outer = not context.era.standalone_before(1, 0, 5), True
    else:
        context.note(f"Layer '{layer.name}' normalises over each batch, so a row's output depends on the others.")
    replace_by(
        layer,
        "Keras1InputNormalization",
        axis=layer.config["axis"],
        per_sample=mode == 1,
        inner_epsilon=epsilon if inner else 0.0,
        outer_epsilon=epsilon if outer else 0.0,
    )
    return True


@rule("BatchNormalization", KERAS_1, departs=Departs.ELSEWHERE, wrapped=True)
def keras1_running_std(layer: Layer, context: Context) -> bool:
    """Early Keras 1.0 divides by a standard deviation plus epsilon.

    The whole divisor moves into gamma, and leaves a variance that divides by 1.
    """
    normalization, _ = unwrap(layer)
    is_deviation, adds_epsilon = _epsilon_places(context)
    if not adds_epsilon or len(layer.weights) != 4:
        return False
    gamma, beta, mean, spread = layer.weights
    epsilon = normalization.config["epsilon"]
    scale = gamma.map(lambda values: values / (spread.read() ** (1 if is_deviation else 0.5) + epsilon))
    layer.weights = [scale, beta, mean, spread.map(lambda values: np.full_like(values, 1 - _PLAIN_EPSILON))]
    normalization.config["epsilon"] = _PLAIN_EPSILON
    return True
