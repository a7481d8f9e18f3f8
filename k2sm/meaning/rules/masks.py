"""Rules for masks, whose passage through layers has changed from release to release."""

from __future__ import annotations

from k2sm.meaning.rules.rule import Context, Rule
from k2sm.source.description import Layer
from k2sm.writers import KERAS3, TF_KERAS

_MERGES = ("Add", "Subtract", "Multiply", "Average", "Maximum", "Minimum", "Concatenate")
_RECURRENT = ("RNN", "SimpleRNN", "GRU", "LSTM", "Bidirectional", "FoldedTimeDistributed")
_MULTI_HEAD = ("MultiHeadAttention", "GroupQueryAttention")


def _behaviour(name: str, about: str, classes: tuple[str, ...], first: tuple[int, ...], end: tuple[int, ...]) -> Rule:
    """A rule that asks for the change of this name in k2sm.stack.behaviours, from `first` until `end`.

    It asks whatever the layers are, since custom code can hold such layers and masks too.
    """

    def rewrite(layer: Layer, context: Context) -> bool:
        context.behaviours.add(name)
        return layer.class_name in classes and context.has_masks()

    def when(context: Context) -> bool:
        return context.writer.family in (TF_KERAS, KERAS3) and first <= context.writer.version < end

    return Rule(name, about, rewrite, when)


RULES = (
    _behaviour("relu_drops_mask", "Up to TensorFlow 2.4, a ReLU layer ends the mask.", ("ReLU",), (2,), (2, 5)),
    _behaviour("relu_keeps_mask", "From TensorFlow 2.5, a ReLU layer passes the mask on.", ("ReLU",), (2, 5), (3,)),
    _behaviour("softmax_takes_no_mask", "Up to TensorFlow 2.2, Softmax ignores the mask.", ("Softmax",), (2,), (2, 4)),
    _behaviour(
        "attention_ignores_masks",
        "Up to TensorFlow 2.9, MultiHeadAttention ignores the masks of its inputs, and ends them.",
        _MULTI_HEAD,
        (2, 4),
        (2, 10),
    ),
    _behaviour(
        "merges_end_masks",
        "Up to Keras 3.3, a layer with several inputs passes no mask on, and a merge ignores them.",
        (*_MERGES, "Attention", "AdditiveAttention"),
        (3,),
        (3, 4),
    ),
    _behaviour(
        "given_mask_ends",
        "Up to Keras 3.10, a layer passes on its input's mask, not one that it is given as an argument.",
        _RECURRENT,
        (3, 4),
        (3, 11),
    ),
    _behaviour(
        "recurrent_keeps_mask",
        "Up to Keras 3.15, an RNN or TimeDistributed passes the mask on with its sequences.",
        _RECURRENT,
        (3,),
        (3, 16),
    ),
    _behaviour(
        "recurrent_ends_mask", "In Keras 3.16, an RNN or TimeDistributed ends the mask.", _RECURRENT, (3, 16), (3, 17)
    ),
    _behaviour(
        "attention_leaves_masks",
        "Up to Keras 3.7, MultiHeadAttention leaves its inputs their masks for other layers to read.",
        ("MultiHeadAttention",),
        (3,),
        (3, 8),
    ),
    _behaviour(
        "softmax_adds_mask",
        "Up to Keras 3.9, a softmax over a wholly masked row is uniform, not zero.",
        ("Softmax", *_MULTI_HEAD),
        (3,),
        (3, 10),
    ),
    _behaviour(
        "softmax_scales_by_mask",
        "In Keras 3.10 to 3.12, Softmax multiplies by its mask, and does not round it to true or false.",
        ("Softmax",),
        (3, 10),
        (3, 13),
    ),
    _behaviour(
        "attention_averages_masked_rows",
        "Up to Keras 3.15, Attention averages over a wholly masked row, and does not give zero.",
        ("Attention", "AdditiveAttention"),
        (3,),
        (3, 16),
    ),
)
