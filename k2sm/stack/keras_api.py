"""Keras's private attributes of tensors and layers."""

from __future__ import annotations

from typing import Any

KERAS_SHAPE = "_keras_shape"  # on the tensors of standalone Keras, whose custom layers read it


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


def own_weights(layer: Any) -> list[Any]:
    """A layer's weights without those of its sublayers, in the order of a `.keras` file."""
    if hasattr(layer, "_trainable_variables"):
        return [*layer._trainable_variables, *layer._non_trainable_variables]
    return [*weight_list(layer, True), *weight_list(layer, False)]
