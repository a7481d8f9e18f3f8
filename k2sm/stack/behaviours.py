"""Changes to Keras's own classes that give them a writer's behaviour for the length of one build.

A stand-in replaces one layer of the file. These also reach the layers that custom code creates.
"""

from __future__ import annotations

import functools
import inspect
from contextlib import ExitStack
from typing import Any, Callable

import tensorflow as tf

from k2sm.stack.keras_api import mask_of, with_mask_of
from k2sm.stack.kits import Kit
from k2sm.stack.patching import patch

_MASKED_SCORE = -1e9


def additive_softmax(scores: Any, mask: Any, axis: Any = -1) -> Any:
    """Softmax over the entries that the mask keeps. A row that keeps none comes out uniform."""
    if mask is not None:
        scores += (1 - tf.cast(mask, scores.dtype)) * _MASKED_SCORE
    axes = sorted(one % len(scores.shape) for one in tf.nest.flatten(axis))
    if len(axes) == 1:
        return tf.nn.softmax(scores, axis=axes[0])
    return tf.exp(scores - tf.reduce_logsumexp(scores, axes, keepdims=True))


def _change_arguments(undo: ExitStack, cls: Any, change: Callable[[Any], Any]) -> None:
    """Make a layer class see `change(tensor)` for each tensor that it is called with."""
    original = cls.call

    @functools.wraps(original)
    def call(layer: Any, *args: Any, **kwargs: Any) -> Any:
        args, kwargs = tf.nest.map_structure(lambda one: change(one) if tf.is_tensor(one) else one, (args, kwargs))
        return original(layer, *args, **kwargs)

    call.__signature__ = inspect.signature(original)  # type: ignore[attr-defined]
    patch(undo, cls, "call", call)


def _drop_mask(layer: Any, inputs: Any, mask: Any = None) -> None:
    return None


def relu_drops_mask(kit: Kit, undo: ExitStack) -> None:
    patch(undo, kit.keras.layers.ReLU, "compute_mask", _drop_mask)


def relu_keeps_mask(kit: Kit, undo: ExitStack) -> None:
    patch(undo, kit.keras.layers.ReLU, "compute_mask", lambda layer, inputs, mask=None: mask)


def softmax_takes_no_mask(kit: Kit, undo: ExitStack) -> None:
    def call(layer: Any, inputs: Any) -> Any:
        return additive_softmax(inputs, None, layer.axis)

    patch(undo, kit.keras.layers.Softmax, "call", call)


def softmax_adds_mask(kit: Kit, undo: ExitStack) -> None:
    def call(layer: Any, inputs: Any, mask: Any = None) -> Any:
        return additive_softmax(inputs, mask, layer.axis)

    patch(undo, kit.keras.layers.Softmax, "call", call)


def softmax_scales_by_mask(kit: Kit, undo: ExitStack) -> None:
    def call(layer: Any, inputs: Any, mask: Any = None) -> Any:
        shares = additive_softmax(inputs, mask, layer.axis)
        return shares if mask is None else shares * tf.cast(mask, shares.dtype)

    patch(undo, kit.keras.layers.Softmax, "call", call)


def attention_ignores_masks(kit: Kit, undo: ExitStack) -> None:
    if not kit.predates_tensorflow_2:  # which has a stand-in instead
        _change_arguments(undo, kit.keras.layers.MultiHeadAttention, tf.identity)
        patch(undo, kit.keras.layers.MultiHeadAttention, "compute_mask", _drop_mask)


def attention_leaves_masks(kit: Kit, undo: ExitStack) -> None:
    """The layer deletes the masks of the tensors that it is given, so it gets copies."""
    _change_arguments(undo, kit.keras.layers.MultiHeadAttention, lambda x: with_mask_of(x, tf.identity(x)))


def attention_averages_masked_rows(kit: Kit, undo: ExitStack) -> None:
    def apply_scores(layer: Any, scores: Any, value: Any, scores_mask: Any = None, training: Any = False) -> Any:
        is_per_key = scores_mask is not None and len(scores_mask.shape) == 2
        weights = additive_softmax(scores, scores_mask[:, None] if is_per_key else scores_mask)
        weights = tf.nn.dropout(weights, layer.dropout) if training and layer.dropout else weights
        return tf.matmul(weights, value), weights

    patch(undo, kit.keras.layers.Attention, "_apply_scores", apply_scores)


def _pass_on(kit: Kit, undo: ExitStack, masks_of: Callable[[Any], Any]) -> None:
    """Have each layer compute its output's mask from `masks_of(its first argument)`."""
    original = kit.keras.layers.Layer._set_mask_metadata

    def set_masks(layer: Any, inputs: Any, outputs: Any, previous_mask: Any) -> None:
        original(layer, inputs, outputs, masks_of(inputs))

    patch(undo, kit.keras.layers.Layer, "_set_mask_metadata", set_masks)


def merges_end_masks(kit: Kit, undo: ExitStack) -> None:
    _pass_on(kit, undo, mask_of)  # a list has none
    for name in ("Multiply", "Maximum", "Minimum"):  # these now skip masked steps
        _change_arguments(undo, getattr(kit.keras.layers, name), tf.identity)


def given_mask_ends(kit: Kit, undo: ExitStack) -> None:
    _pass_on(kit, undo, lambda inputs: tf.nest.map_structure(mask_of, inputs))


def _fix_recurrent_masking(kit: Kit, undo: ExitStack, passes: bool) -> None:
    fixed = property(lambda layer: passes, lambda layer, value: None)
    for name in ("RNN", "Bidirectional", "TimeDistributed"):
        patch(undo, getattr(kit.keras.layers, name), "supports_masking", fixed)


def recurrent_keeps_mask(kit: Kit, undo: ExitStack) -> None:
    _fix_recurrent_masking(kit, undo, True)


def recurrent_ends_mask(kit: Kit, undo: ExitStack) -> None:
    _fix_recurrent_masking(kit, undo, False)


BEHAVIOURS: dict[str, Callable[[Kit, ExitStack], None]] = {
    change.__name__: change
    for change in (
        relu_drops_mask,
        relu_keeps_mask,
        softmax_takes_no_mask,
        softmax_adds_mask,
        softmax_scales_by_mask,
        attention_ignores_masks,
        attention_leaves_masks,
        attention_averages_masked_rows,
        merges_end_masks,
        given_mask_ends,
        recurrent_keeps_mask,
        recurrent_ends_mask,
    )
}
