"""Keras 1's arrays in the layout of Keras 2. The layers have their Keras 2 names by now."""

from __future__ import annotations

from typing import Sequence

import numpy as np

from k2sm.arrays import LazyArray
from k2sm.meaning.rules.eras import is_before, is_theano, kernel_positions, unwrap
from k2sm.meaning.rules.rule import Context
from k2sm.source.description import Layer

_GATE_ORDER = {"GRU": (0, 1, 2), "LSTM": (0, 2, 1, 3), "ConvLSTM2D": (0, 2, 1, 3)}
_PLAIN_EPSILON = 2.0**-10


def join_gates(layer: Layer, context: Context) -> bool:
    recurrent, copies = unwrap(layer)
    order = _GATE_ORDER.get(recurrent.class_name)
    if not order or len(layer.weights) != 3 * len(order) * copies:
        return False
    axis = 0 if recurrent.config.get("data_format") == "channels_first" else -1
    saved, layer.weights = layer.weights, []
    for start in range(0, len(saved), 3 * len(order)):
        for role in range(3):  # each gate has a kernel, a recurrent kernel and a bias
            layer.weights.append(_joined([saved[start + 3 * gate + role] for gate in order], axis))
    return True


def _joined(parts: list[LazyArray], axis: int) -> LazyArray:
    if len({part.shape for part in parts}) > 1:
        raise ValueError("its gates differ in shape")
    shape = list(parts[0].shape)
    shape[axis] *= len(parts)
    return parts[0].map(lambda first: np.concatenate([first, *(part.read() for part in parts[1:])], axis), shape)


def kernel_layout(layer: Layer, context: Context) -> bool:
    convolution, _ = unwrap(layer)
    changed = False
    for position in kernel_positions(layer, depthwise=True):
        kernel = saved = layer.weights[position]
        is_flat = convolution.class_name == "Conv1D"
        filters_first = convolution.config.get("data_format") == "channels_first"
        if filters_first or (is_flat and _has_filters_first(kernel, convolution, context)):
            kernel = _transposed(kernel, [*range(2, len(kernel.shape)), 1, 0])
        if is_flat:
            kernel = kernel.map(lambda array: array.squeeze(1), kernel.shape[:1] + kernel.shape[2:])
        if convolution.class_name == "Conv2DTranspose":
            kernel = _transposed(kernel, (0, 1, 3, 2))
        layer.weights[position] = kernel
        changed |= kernel is not saved
    return changed


def _has_filters_first(kernel: LazyArray, convolution: Layer, context: Context) -> bool:
    """Conv1D's layout changed in Keras 1.1. The shape tells which it is, even where the version is unknown."""
    (width,), filters = convolution.config["kernel_size"], convolution.config["filters"]
    fits_old = kernel.shape[0] == filters and kernel.shape[2:] == (width, 1)
    fits_new = kernel.shape[3] == filters and kernel.shape[:2] == (width, 1)
    return is_before(context, 1, 1) if fits_old == fits_new else fits_old


def _transposed(array: LazyArray, axes: Sequence[int]) -> LazyArray:
    return array.map(lambda values: values.transpose(axes), [array.shape[axis] for axis in axes])


def shared_axes(layer: Layer, context: Context) -> bool:
    activation, _ = unwrap(layer)
    if activation.class_name not in ("PReLU", "SReLU", "ParametricSoftplus") or not layer.weights:
        return False
    axes = [axis for axis, size in enumerate(layer.weights[0].shape, 1) if size == 1]
    activation.config["shared_axes"] = axes or None
    return bool(axes)


def epsilon_places(context: Context) -> tuple[bool, bool]:
    """Whether BatchNormalization adds epsilon to the variance, and whether it adds it to the root."""
    if not context.writer.version:
        context.assume("BatchNormalization is taken as in Keras 1.0.3, the last whose JSON records no version.")
    if is_theano(context) and context.writer.version == (1, 0, 7):
        return False, True
    return True, is_before(context, 1, 0, 7 if is_theano(context) else 6)


def running_std(layer: Layer, context: Context) -> bool:
    """Move the whole divisor into gamma, and leave a variance that divides by 1."""
    normalization, _ = unwrap(layer)
    if normalization.class_name != "BatchNormalization" or len(layer.weights) != 4:
        return False
    is_deviation, adds_epsilon = epsilon_places(context)
    if not adds_epsilon:
        return False
    gamma, beta, mean, spread = layer.weights
    epsilon = normalization.config["epsilon"]
    scale = gamma.map(lambda values: values / (spread.read() ** (1 if is_deviation else 0.5) + epsilon))
    layer.weights = [scale, beta, mean, spread.map(lambda values: np.full_like(values, 1 - _PLAIN_EPSILON))]
    normalization.config["epsilon"] = _PLAIN_EPSILON
    return True
