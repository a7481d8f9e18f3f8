"""What files from tf.keras mean. Some of it holds for Keras 3 as well."""

from __future__ import annotations

from typing import Any

from k2sm import stack
from k2sm.errors import K2smError
from k2sm.meaning import catalogue
from k2sm.meaning.era import tensorflow_shown_by
from k2sm.meaning.releases import from_tf_keras, tf_keras
from k2sm.meaning.rules.context import Context
from k2sm.meaning.rules.reshaping import (
    replace_by,
)
from k2sm.meaning.rules.rule import Departs, rule
from k2sm.source.description import (
    Layer,
    Origin,
    leaves,
)

_EARLY = tf_keras(before=(2, 3))  # TensorFlow 1.13 to 2.1, which all record 2.2.4
# Keys that an installed Keras may lack, with the value at which each changes nothing.
_LATER_DEFAULTS: dict[str, Any] = {
    **dict.fromkeys(["keepdims", "sparse", "synchronized", "time_major", "use_gate"], False),
    **dict.fromkeys(["robust_masking", "softmax_robust_masking"], False),
    **dict.fromkeys(["quantization_config", "sliding_window"]),
    "groups": 1,
}
_ATTENTION_SHAPES = ("query_shape", "key_shape", "value_shape")


@rule("Dot", tf_keras(before=(2, 3), tensorflow=1), departs=Departs.ELSEWHERE)
def matmul_dot(layer: Layer, context: Context) -> bool:
    """In TensorFlow 1, Dot takes all leading dimensions as the batch."""
    if context.era.tensorflow is None:
        context.assume("tensorflow", "1", f"Layer '{layer.name}' is taken to be the Dot of TensorFlow 1.")
    floor = 1e-12 if layer.config["normalize"] else None
    replace_by(layer, "BatchProduct", axes=layer.config["axes"], is_matmul=True, normalize_floor=floor)
    return True


@rule(
    "BatchNormalization BatchNormalizationV1 BatchNormalizationV2 SyncBatchNormalization",
    tf_keras(),
    departs=Departs.NEVER,
)
def batch_norm_variants(layer: Layer, context: Context) -> bool:
    """Synchronised and versioned BatchNormalization are the plain one at inference."""
    is_variant = bool(layer.config.pop("synchronized", False)) or layer.kind != "BatchNormalization"
    layer.kind = "BatchNormalization"
    return is_variant


@rule("BatchNormalization", from_tf_keras(), departs=Departs.NEVER)
def batch_renormalization(layer: Layer, context: Context) -> bool:
    """Renormalisation's further statistics, which differ between releases, serve training alone."""
    config, is_on = layer.config, layer.config.get("renorm")
    if is_on and (not layer.weights or context.may_train(layer)):
        return False
    config.drop("renorm", "renorm_clipping", "renorm_momentum")
    if is_on:
        learned = [key for key in ("scale", "center") if config[key]]
        layer.weights = layer.weights[: len(learned) + 2]
    return bool(is_on)


@rule("BatchNormalization", tf_keras(), departs=Departs.NEVER)
def virtual_batches(layer: Layer, context: Context) -> bool:
    """BatchNormalization's virtual batches matter in training alone.

    Keras saves the axis that it has after splitting the batch, and stores the weights with that rank.
    """
    if not layer.config.pop("virtual_batch_size", None):
        return False
    layer.config["axis"] = [axis - 1 for axis in layer.config["axis"]]
    sizes = [layer.weights[0].shape[axis + 1] for axis in layer.config["axis"]]
    shape = sizes if len(sizes) == 1 else layer.weights[0].shape[1:]
    layer.weights = [weight.map(lambda array: array.reshape(shape), shape) for weight in layer.weights]
    return True


@rule(catalogue.LAYERS, departs=Departs.NEVER, is_listed=False)
def drop_later_defaults(layer: Layer, context: Context) -> bool:
    """A later release's option changes nothing at its default."""
    config = layer.config
    if layer.origin is Origin.CODE or layer.kind in ("InputLayer", "GroupNormalization"):
        return False
    config.drop(*(key for key, default in _LATER_DEFAULTS.items() if config.get(key, default) == default))
    if layer.kind in ("GaussianNoise", "GaussianDropout"):  # an export holds no fixed seed
        config.drop("seed")
    if layer.kind == "MultiHeadAttention":  # its call gives these too
        config.drop(*_ATTENTION_SHAPES)
    if layer.kind == "Conv3DTranspose" and set(leaves(config.get("dilation_rate"))) == {1}:
        config.drop("dilation_rate")
    return False


@rule("UpSampling2D", _EARLY, departs=Departs.ALWAYS)
def unsaved_interpolation(layer: Layer, context: Context) -> bool:
    """tf.keras 1.13 and 1.14 do not save how they upsample."""
    config = layer.config
    if "interpolation" in config:
        return False
    text = "tf.keras 1.13 and 1.14 do not save UpSampling2D's interpolation; it is taken to be nearest."
    if context.assume("upsampling", "nearest", text) == "bilinear":  # and they have no half-pixel centres
        is_first = config["data_format"] == "channels_first"
        replace_by(layer, "CornerBilinear", size=config["size"], channels_first=is_first)
    return True


@rule("Attention AdditiveAttention", tf_keras(), departs=Departs.ALWAYS)
def unsaved_causal_attention(layer: Layer, context: Context) -> bool:
    """From 2.10, tf.keras accepts Attention(causal=True) and does not save it."""
    calls = context.calls_of(layer)
    if "causal" in layer.config or all(call.kwargs.get("use_causal_mask") for call in calls):
        return False
    text = "From 2.10, tf.keras does not save Attention's deprecated `causal`; it is taken to be False."
    for call in calls if context.assume("causal-attention", "no", text) == "yes" else ():
        call.kwargs["use_causal_mask"] = True
    return True


@rule("Softmax", tf_keras((2, 4), (2, 5)), departs=Departs.ELSEWHERE)
def softmax_of_either_release(layer: Layer, context: Context) -> bool:
    """TensorFlow 2.3, whose Softmax ignores the mask, records the same version as 2.4.

    A mask that reaches Softmax by itself lacks an axis, so a model that ran has the Softmax of 2.3.
    """
    if context.is_given_mask(layer) or not context.has_masks or not isinstance(layer.config["axis"], int):
        return False
    replace_by(layer, "UnmaskedSoftmax", axis=layer.config["axis"])
    return True


@rule("Bidirectional", _EARLY, departs=Departs.ALWAYS)
def bidirectional_zeroes_last_output(layer: Layer, context: Context) -> bool:
    """In tf.keras 1.13, Bidirectional gives zeros for a masked last step even without return_sequences.

    Only that release writes the flag into the config of the layer that it wraps.
    """
    config = layer.inner["layer"].config
    if not config.get("zero_output_for_mask") or config.get("return_sequences"):
        return False
    layer.stand_in = "AsSavedBidirectional"
    return context.has_masks


def _is_fused(layer: Layer) -> bool:
    """Whether TensorFlow 2 runs an RNN through the function that it swaps for cuDNN on a GPU."""
    wanted = {"activation": "tanh", "recurrent_activation": "sigmoid", "recurrent_dropout": 0, "unroll": False}
    wanted.update(use_bias=True, **({"reset_after": True} if layer.kind == "GRU" else {}))
    is_plain = all(layer.config.get(key) == value for key, value in wanted.items())
    return layer.kind in ("LSTM", "GRU") and is_plain and tensorflow_shown_by([layer]) == 2


@rule("LSTM GRU Bidirectional", _EARLY, departs=Departs.ALWAYS)
def fused_rnn_repeats_outputs(layer: Layer, context: Context) -> bool:
    """In TensorFlow 2.0 and 2.1, a default LSTM or GRU repeats its output at masked steps, even in Bidirectional."""
    if layer.kind == "Bidirectional" and any(map(_is_fused, layer.inner_layers())) and context.has_masks:
        layer.stand_in = "AsSavedBidirectional"
        for one in layer.inner_layers():
            one.config["zero_output_for_mask"] = one.config["return_sequences"]
    if not _is_fused(layer) or not layer.config.get("zero_output_for_mask"):
        return False
    text = (
        "TensorFlow 2.0 and 2.1 repeat an LSTM's or GRU's output at masked steps on a CPU, and zero it "
        "on a GPU; the export computes as the CPU does."
    )
    layer.config["zero_output_for_mask"] = context.assume("masked-rnn", "cpu", text) == "gpu"
    return True


@rule("Bidirectional", tf_keras(), departs=Departs.NEVER)
def time_major_bidirectional(layer: Layer, context: Context) -> bool:
    """Up to TensorFlow 2.2, a time-major Bidirectional reverses the batch axis."""
    core = layer.inner["layer"]
    is_affected = core.kind and core.config.get("time_major") and core.config["return_sequences"]
    reverses_time = context.era.version >= (2, 4)
    if is_affected and reverses_time != context.kit.reverses_time_major_in_time:
        raise K2smError(
            f"Layer '{layer.name}' is a time-major Bidirectional, which {context.kit.name} "
            f"reverses along another axis than {context.era.writer}.",
            stack.USE_CURRENT_STACK if reverses_time else "Install k2sm under Python 3.7, for TensorFlow 1.15.",
        )
    return bool(is_affected)
