"""What files from tf.keras mean. Some of it holds for Keras 3 as well."""

from __future__ import annotations

import re
from typing import Any

from k2sm import stack
from k2sm.errors import K2smError
from k2sm.meaning import vocabulary
from k2sm.meaning.rules.eras import CUSTOM, stand_in
from k2sm.meaning.rules.rule import Context, Rule, is_keras_layer, new_layer
from k2sm.source.description import Call, Layer, Port
from k2sm.writers import KERAS3, TF_KERAS

_SHARED_VERSION = (2, 2, 4)  # of TensorFlow 1.13 to 2.1
# Keys that an installed Keras may lack, with the value at which each changes nothing.
_LATER_DEFAULTS: dict[str, Any] = {
    **dict.fromkeys(["keepdims", "sparse", "synchronized", "time_major", "use_gate"], False),
    **dict.fromkeys(["robust_masking", "softmax_robust_masking"], False),
    **dict.fromkeys(["quantization_config", "sliding_window"]),
    "groups": 1,
}
_ATTENTION_SHAPES = ("query_shape", "key_shape", "value_shape")
# The first version to have each activation; before it, the name is that of some function that the user chose.
_ACTIVATION_ADDED = {"swish": (2, 3), "gelu": (2, 4), "mish": (2, 13), "leaky_relu": (2, 6), "relu6": (2, 6)}
_APPLICATION_KEYS = {
    "CustomScaleLayer": {"scale"},
    "LayerScale": {"init_values", "projection_dim"},
    "StochasticDepth": {"drop_path_rate"},
}
# A key that Keras's own layer of each name always saves.
_TELLING_KEYS = {
    **dict.fromkeys(["Attention", "AdditiveAttention"], "use_scale"),
    **dict.fromkeys(["LayerNormalization", "GroupNormalization"], "gamma_initializer"),
    **dict.fromkeys(["Normalization", "RMSNormalization", "UnitNormalization"], "axis"),
    "GroupQueryAttention": "num_key_value_heads",
    "MultiHeadAttention": "attention_axes",
    "SpectralNormalization": "power_iterations",
}


def _is_tf_keras(context: Context) -> bool:
    return context.writer.family == TF_KERAS


def _is_tf_keras_or_later(context: Context) -> bool:
    return context.writer.family in (TF_KERAS, KERAS3)


def _is_early(context: Context) -> bool:
    return _is_tf_keras(context) and context.writer.version <= _SHARED_VERSION


def _is_tensorflow_2(layers: list[Layer]) -> bool:
    """TensorFlow 1's initialisers have a dtype, and TensorFlow 2's do not."""
    saved = [value for layer in layers for key, value in layer.config.items() if key.endswith("_initializer")]
    return {
        "dtype" in one["config"] for one in saved if isinstance(one, dict) and isinstance(one.get("config"), dict)
    } == {False}


def _is_tensorflow_1(context: Context) -> bool:
    return _is_early(context) and not _is_tensorflow_2(context.model.walk())


def activation_before_keras(layer: Layer, context: Context) -> bool:
    name = vocabulary.function_name(layer.config.get("activation")) if is_keras_layer(layer) else None
    if name not in _ACTIVATION_ADDED or context.writer.version >= _ACTIVATION_ADDED[name]:
        return False
    if name == "gelu":  # people wrote it with tanh as often as with erf
        layer.config["activation"] = CUSTOM + name
    else:
        context.assume(f"Unless --custom-objects defines it, the activation {name} is taken to be the usual one.")
    return True


def namesake_is_custom(layer: Layer, context: Context) -> bool:
    """People wrote their own layers of these names, long before Keras did and since."""
    key = _TELLING_KEYS.get(layer.class_name)
    if key is None or key in layer.config or layer.is_operation:
        return False
    layer.class_name = CUSTOM + layer.class_name
    return True


def application_layers(layer: Layer, context: Context) -> bool:
    name = layer.class_name.rpartition(">")[2]
    if set(layer.config) - {"name", "trainable", "dtype"} != _APPLICATION_KEYS.get(name):
        return False
    context.assume(f"Unless --custom-objects defines it, {name} is taken to be the layer of keras.applications.")
    layer.class_name = vocabulary.APPLICATION + name
    return True


def matmul_dot(layer: Layer, context: Context) -> bool:
    if layer.class_name != "Dot":
        return False
    floor = 1e-12 if layer.config["normalize"] else None
    stand_in(layer, "BatchProduct", axes=layer.config["axes"], is_matmul=True, normalize_floor=floor)
    return True


def batch_renormalization(layer: Layer, context: Context) -> bool:
    config, is_on = layer.config, layer.config.get("renorm")
    if layer.class_name != "BatchNormalization" or (is_on and (not layer.weights or context.may_train(layer))):
        return False
    layer.config = {key: value for key, value in config.items() if not key.startswith("renorm")}
    if is_on:
        layer.weights = layer.weights[: config["scale"] + config["center"] + 2]
    return bool(is_on)


def virtual_batches(layer: Layer, context: Context) -> bool:
    """Keras saves the axis that it has after splitting the batch, and stores the weights with that rank."""
    if layer.class_name != "BatchNormalization" or not layer.config.pop("virtual_batch_size", None):
        return False
    layer.config["axis"] = [axis - 1 for axis in layer.config["axis"]]
    sizes = [layer.weights[0].shape[axis + 1] for axis in layer.config["axis"]]
    shape = sizes if len(sizes) == 1 else layer.weights[0].shape[1:]
    layer.weights = [weight.map(lambda array: array.reshape(shape), shape) for weight in layer.weights]
    return True


def batch_norm_variants(layer: Layer, context: Context) -> bool:
    is_variant = bool(re.fullmatch(r"SyncBatchNormalization|BatchNormalizationV\d", layer.class_name))
    if is_variant or (layer.class_name == "BatchNormalization" and layer.config.get("synchronized")):
        layer.class_name = "BatchNormalization"
        layer.config.pop("synchronized", None)
        return True
    return False


def drop_later_defaults(layer: Layer, context: Context) -> bool:
    if is_keras_layer(layer) and layer.class_name not in ("InputLayer", "GroupNormalization"):
        for key, default in _LATER_DEFAULTS.items():
            if key in layer.config and layer.config[key] == default:
                del layer.config[key]
        if layer.class_name in ("GaussianNoise", "GaussianDropout"):  # an export holds no fixed seed
            layer.config.pop("seed", None)
        if layer.class_name == "MultiHeadAttention":  # its call gives these too
            layer.config = {key: value for key, value in layer.config.items() if key not in _ATTENTION_SHAPES}
        if layer.class_name == "Conv3DTranspose" and set(layer.config.get("dilation_rate", ())) == {1}:
            del layer.config["dilation_rate"]
    return False


def unsaved_interpolation(layer: Layer, context: Context) -> bool:
    is_silent = layer.class_name == "UpSampling2D" and "interpolation" not in layer.config
    if is_silent:
        context.assume("tf.keras 1.13 and 1.14 do not save UpSampling2D's interpolation; it is taken to be nearest.")
    return is_silent


def unsaved_causal_attention(layer: Layer, context: Context) -> bool:
    is_silent = layer.class_name in ("Attention", "AdditiveAttention") and "causal" not in layer.config
    is_silent = is_silent and not all(call.kwargs.get("use_causal_mask") for call in context.calls_of(layer))
    if is_silent:
        context.assume("From 2.10, tf.keras does not save Attention's deprecated `causal`; it is taken to be False.")
    return is_silent


def _is_fused(layer: Layer) -> bool:
    """Whether TensorFlow 2 runs an RNN through the function that it swaps for cuDNN on a GPU."""
    wanted = {"activation": "tanh", "recurrent_activation": "sigmoid", "recurrent_dropout": 0, "unroll": False}
    wanted.update(use_bias=True, **({"reset_after": True} if layer.class_name == "GRU" else {}))
    is_plain = all(layer.config.get(key) == value for key, value in wanted.items())
    return layer.class_name in ("LSTM", "GRU") and is_plain and _is_tensorflow_2([layer])


def fused_rnn_repeats_outputs(layer: Layer, context: Context) -> bool:
    changed = False
    if layer.class_name == "Bidirectional" and any(map(_is_fused, layer.inner_layers())) and context.has_masks():
        layer.class_name = "AsSavedBidirectional"
        for one in layer.inner_layers():
            one.config["zero_output_for_mask"] = one.config["return_sequences"]
    if _is_fused(layer) and layer.config.pop("zero_output_for_mask", False):
        context.assume(
            "TensorFlow 2.0 and 2.1 repeat an LSTM's or GRU's output at masked steps on a CPU, and zero it "
            "on a GPU; the export computes as the CPU does."
        )
        changed = True
    return changed


def _is_zeroing_bidirectional(layer: Layer) -> bool:
    """Only 1.13 writes this flag into the config of the layer that it wraps."""
    return layer.class_name == "Bidirectional" and bool(layer.inner["layer"].config.get("zero_output_for_mask"))


def bidirectional_zeroes_last_output(layer: Layer, context: Context) -> bool:
    if not _is_zeroing_bidirectional(layer) or layer.inner["layer"].config["return_sequences"]:
        return False
    layer.class_name = "AsSavedBidirectional"
    return context.has_masks()


def _is_from_1_13(layer: Layer) -> bool:
    return layer.saved_class == "BatchNormalizationV1" or _is_zeroing_bidirectional(layer)


def nested_model_ends_mask(layer: Layer, context: Context) -> bool:
    if not layer.model or not context.calls_of(layer) or not context.has_masks():
        return False
    if not context.has_any(_is_from_1_13):
        context.assume("A nested model is taken to pass its mask on, as it does in every tf.keras but 1.13.")
        return False
    copies = [Call(new_layer(layer, "Unchanged"), [port]) for port in layer.model.outputs]
    layer.model.calls += copies
    layer.model.layers += [call.layer for call in copies]
    layer.model.outputs = [Port(call, None) for call in copies]
    return True


def softmax_of_either_release(layer: Layer, context: Context) -> bool:
    """A mask that reaches Softmax by itself lacks an axis, so a model that ran has the Softmax of 2.3."""
    is_given_mask = any(call.kwargs.get("mask") is not None for call in context.calls_of(layer))
    if layer.class_name != "Softmax" or is_given_mask or not context.has_masks():
        return False
    if not isinstance(layer.config["axis"], int):
        return False
    stand_in(layer, "UnmaskedSoftmax", axis=layer.config["axis"])
    return True


def time_major_bidirectional(layer: Layer, context: Context) -> bool:
    config = layer.inner["layer"].config if layer.class_name.endswith("Bidirectional") else {}
    reverses_time = context.writer.version >= (2, 4)
    is_affected = config.get("time_major") and config["return_sequences"]
    if is_affected and reverses_time != context.kit.reverses_time_major_in_time:
        raise K2smError(
            f"Layer '{layer.name}' is a time-major Bidirectional, which {context.kit.name} "
            f"reverses along another axis than {context.writer}.",
            stack.USE_CURRENT_STACK if reverses_time else "Install k2sm under Python 3.7, for TensorFlow 1.15.",
        )
    return bool(is_affected)


RULES = (
    Rule(
        "activation_before_keras",
        "An activation that its Keras did not yet have is the user's own, or TensorFlow's.",
        activation_before_keras,
        _is_tf_keras,
    ),
    Rule(
        "namesake_is_custom",
        "A layer with the name of one of Keras's, and without its config, is the user's own.",
        namesake_is_custom,
        _is_tf_keras_or_later,
    ),
    Rule(
        "application_layers",
        "ConvNeXt and InceptionResNetV2 hold layers that keras.applications defines for itself.",
        application_layers,
        lambda context: context.writer.version >= (2, 9),
    ),
    Rule("matmul_dot", "In TensorFlow 1, Dot takes all leading dimensions as the batch.", matmul_dot, _is_tensorflow_1),
    Rule(
        "batch_norm_variants",
        "Synchronised and versioned BatchNormalization are the plain one at inference.",
        batch_norm_variants,
        _is_tf_keras,
    ),
    Rule(
        "batch_renormalization",
        "Renormalisation's further statistics, which differ between releases, serve training alone.",
        batch_renormalization,
        _is_tf_keras_or_later,
    ),
    Rule(
        "virtual_batches",
        "BatchNormalization's virtual batches matter in training alone.",
        virtual_batches,
        _is_tf_keras,
    ),
    Rule(
        "drop_later_defaults",
        "A later release's option changes nothing at its default.",
        drop_later_defaults,
        _is_tf_keras_or_later,
    ),
    Rule(
        "unsaved_interpolation",
        "tf.keras 1.13 and 1.14 do not save how they upsample.",
        unsaved_interpolation,
        _is_early,
    ),
    Rule(
        "unsaved_causal_attention",
        "From 2.10, tf.keras accepts Attention(causal=True) and does not save it.",
        unsaved_causal_attention,
        _is_tf_keras,
    ),
    Rule(
        "nested_model_ends_mask",
        "In tf.keras 1.13, a nested model ends the mask.",
        nested_model_ends_mask,
        _is_tensorflow_1,
    ),
    Rule(
        "softmax_of_either_release",
        "TensorFlow 2.3, whose Softmax ignores the mask, records the same version as 2.4.",
        softmax_of_either_release,
        lambda context: _is_tf_keras(context) and context.writer.version[:2] == (2, 4),
    ),
    Rule(
        "bidirectional_zeroes_last_output",
        "In tf.keras 1.13, Bidirectional gives zeros for a masked last step even without return_sequences.",
        bidirectional_zeroes_last_output,
        _is_early,
    ),
    Rule(
        "fused_rnn_repeats_outputs",
        "In TensorFlow 2.0 and 2.1, a default LSTM or GRU repeats its output at masked steps, even in Bidirectional.",
        fused_rnn_repeats_outputs,
        _is_early,
    ),
    Rule(
        "time_major_bidirectional",
        "Up to TensorFlow 2.2, a time-major Bidirectional reverses the batch axis.",
        time_major_bidirectional,
        _is_tf_keras,
    ),
)
