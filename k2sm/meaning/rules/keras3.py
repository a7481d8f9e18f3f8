"""What files from Keras 3 mean."""

from __future__ import annotations

import re
from dataclasses import replace

from k2sm import stack
from k2sm.errors import K2smError
from k2sm.meaning.rules.rule import Context, Rule, is_keras_layer, new_layer, surround
from k2sm.source.description import Layer, leaves
from k2sm.source.topology import dtype_name
from k2sm.writers import KERAS3

_INT8_QUANTIZER = {"value_range": (-127, 127), "epsilon": 1e-7, "output_dtype": "int8"}


def _is_keras3(context: Context) -> bool:
    return context.writer.family == KERAS3


def predict_overrides_training(layer: Layer, context: Context) -> bool:
    asked = [call.kwargs.pop("training", None) for call in context.calls_of(layer)]
    # Augmentation layers save their default, which is True.
    if any(asked) and not layer.class_name.startswith("Rand"):
        context.assume(
            f"Layer '{layer.name}' is saved with training=True, which predict() overrides up to Keras 3.15; "
            "the export computes as predict() does."
        )
    return any(asked)


def merged_lora(layer: Layer, context: Context) -> bool:
    """A .keras file holds the sum already, and an .h5 file its three parts."""
    if layer.class_name not in ("Dense", "EinsumDense", "Embedding") and not layer.class_name.startswith("Conv"):
        return False
    rank, alpha = layer.config.pop("lora_rank", None), layer.config.pop("lora_alpha", None)
    named = {weight.name.rpartition("/")[2]: weight for weight in layer.weights}
    role = "embeddings" if layer.class_name == "Embedding" else "kernel"
    if f"lora_{role}_a" not in named:
        return bool(rank)
    base, left, right = (named.pop(name) for name in (role, f"lora_{role}_a", f"lora_{role}_b"))
    if (*left.shape[:-1], *right.shape[1:]) != base.shape or left.shape[-1] != right.shape[0]:
        raise ValueError("its LoRA factors do not fit its kernel")
    scale = alpha / rank if alpha else 1
    layer.weights = [base.map(lambda kernel: kernel + scale * (left.read() @ right.read())), *named.values()]
    return True


def unsaved_rms_scaling(layer: Layer, context: Context) -> bool:
    """Such a layer has a gamma and no beta, whatever `scale` and `center` say."""
    config = layer.config
    if layer.class_name != "LayerNormalization" or len(layer.weights) != 1 or "rms_scaling" in config:
        return False
    if config["scale"] == config["center"]:
        config.update(rms_scaling=True, scale=True, center=False)
    else:
        context.assume(f"Keras 3.0 to 3.3 does not save the `rms_scaling` of '{layer.name}'; it is taken to be False.")
    return True


def int8_weights(layer: Layer, context: Context) -> bool:
    """Keras computes in integers as it did. Its files put the kernel first, and its layers the bias."""
    policy = dtype_name(layer.config.get("dtype")) or ""
    if "_from_" not in policy or not is_keras_layer(layer):
        return False
    settings = (layer.config.pop("quantization_config", None) or {}).get("config", {})
    quantizer = settings.get("activation_quantizer", {"config": _INT8_QUANTIZER}) or {}
    if policy != "int8_from_float32" or leaves(quantizer.get("config")) != leaves(_INT8_QUANTIZER):
        raise K2smError(
            f"Layer '{layer.name}' is quantised ({policy}), and k2sm converts Keras's default int8 alone.",
            "Convert the model as it was before quantize(); --quantize makes the export smaller.",
        )
    if [weight.name for weight in layer.weights] == ["vars/0", "vars/1", "vars/2"]:
        kernel, bias, scale = layer.weights
        layer.weights = [replace(bias, name=kernel.name), replace(kernel, name=bias.name), scale]
    return True


def refuse_repaired_maths(layer: Layer, context: Context) -> bool:
    config, version = layer.config, context.writer.version
    is_resampled = layer.class_name == "UpSampling2D" and config["interpolation"] != "nearest"
    if is_resampled and config["data_format"] == "channels_first" and version < (3, 2):
        fault = "takes its output size from the wrong axes"
    elif layer.class_name == "MultiHeadAttention" and min(leaves(config["attention_axes"] or 0)) < 0:
        fault = "counts the axis of the heads among negative attention_axes"
    elif config.get("activation") == "sparsemax" and version < (3, 16):
        fault = "has a sparsemax whose outputs do not add up to one"
    else:
        return False
    raise K2smError(
        f"Layer '{layer.name}' ({layer.class_name}) {fault} in {context.writer}, which k2sm does not repeat.",
        "Load the model in a current Keras, check that it still predicts well, and save it there.",
    )


def ambiguous_bias(layer: Layer, context: Context) -> bool:
    """Whether it happens depends on a size that only the tracer learns, so a check follows the layer."""
    core = layer.inner.get("layer", layer)
    spatial = re.fullmatch(r"(?:Depthwise|Separable)?Conv(\d)D(?:Transpose)?", core.class_name)
    if not spatial or core.config["data_format"] != "channels_first" or not core.config["use_bias"]:
        return False
    if not context.is_held(layer):
        check = new_layer(layer, "UnambiguousBias", convolution=layer.name, channel_axis=-1 - int(spatial.group(1)))
        surround(layer, after=[check])
    return False


def steps_as_batch(layer: Layer, context: Context) -> bool:
    if layer.class_name != "TimeDistributed" or context.may_train(layer):  # batch statistics are per step
        return False
    layer.class_name = "FoldedTimeDistributed"
    return True


def newer_than_installed(layer: Layer, context: Context) -> bool:
    context.assume(f"The file is from {context.writer}; the older Keras that is installed is taken to compute alike.")
    is_masked_attention = layer.class_name in ("Attention", "AdditiveAttention") and context.has_masks()
    if context.writer.version >= (3, 16) and (is_masked_attention or layer.config.get("activation") == "sparsemax"):
        raise K2smError(
            f"Layer '{layer.name}' ({layer.class_name}) computes differently since Keras 3.16.",
            stack.remedy_for_unknown(context.writer) or "",
        )
    return False


RULES = (
    Rule(
        "newer_than_installed",
        "A layer whose maths changed after the installed Keras 3 is refused.",
        newer_than_installed,
        lambda context: stack.is_older_than(context.writer),
    ),
    Rule(
        "predict_overrides_training",
        "Up to Keras 3.15, predict() runs every layer with training=False, whatever the file says.",
        predict_overrides_training,
        lambda context: _is_keras3(context) and context.writer.version < (3, 16),
    ),
    Rule("merged_lora", "A LoRA layer is a plain one, with the update added to its kernel.", merged_lora, _is_keras3),
    Rule(
        "unsaved_rms_scaling",
        "Keras 3.0 to 3.3 does not save LayerNormalization's `rms_scaling`, but its weights can show it.",
        unsaved_rms_scaling,
        _is_keras3,
    ),
    Rule("int8_weights", "A layer from quantize('int8') keeps its integer arithmetic.", int8_weights, _is_keras3),
    Rule("refuse_repaired_maths", "A layer that its Keras miscomputed is refused.", refuse_repaired_maths, _is_keras3),
    Rule(
        "ambiguous_bias",
        "Keras 3.7 to 3.15 can add a channels_first bias along a last axis that has the size of the channels.",
        ambiguous_bias,
        lambda context: (3, 7) <= context.writer.version < (3, 16) and context.writer.backend == "tensorflow",
    ),
    Rule("steps_as_batch", "TimeDistributed runs its steps as one batch, not one by one.", steps_as_batch, _is_keras3),
)
