"""Move a tensor's channels to its last axis, where CPU kernels want them, and back."""

from __future__ import annotations

from typing import Any, Callable

import tensorflow as tf

from k2sm import stack


def channels_to_end(value: Any, axis: int) -> Any:
    return _moved(value, axis, -1)


def channels_from_end(value: Any, axis: int) -> Any:
    return _moved(value, -1, axis)


def in_saved_layout(activation: Callable[[Any], Any], axis: int) -> Callable[[Any], Any]:
    """Keras applies an activation such as softmax along the last axis, wherever the channels are."""

    def moved_activation(x: Any) -> Any:
        return channels_to_end(activation(channels_from_end(x, axis)), axis)

    return moved_activation


def _moved(value: Any, source: int, target: int) -> Any:
    if not tf.is_tensor(value) or len(value.shape) < 3 or value.dtype == tf.bool:  # a mask has no channels
        return value
    value.set_shape(getattr(value, stack.KERAS_SHAPE, None))  # keras 2.3 knows more of a transposed convolution's
    order = list(range(len(value.shape)))
    order.insert(target % len(order), order.pop(source))
    return stack.with_mask_of(value, tf.transpose(value, order))
