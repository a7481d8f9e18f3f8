"""What files from Keras 3 mean."""

from __future__ import annotations

from dataclasses import replace

from k2sm import stack
from k2sm.errors import K2smError
from k2sm.meaning import catalogue
from k2sm.meaning.catalogue import names
from k2sm.meaning.releases import keras3
from k2sm.meaning.rules.context import Context
from k2sm.meaning.rules.reshaping import (
    new_layer,
    surround,
    unwrap,
)
from k2sm.meaning.rules.rule import Departs, model_rule, rule
from k2sm.source.description import (
    ConfigError,
    Layer,
    Origin,
    leaves,
)
from k2sm.source.topology import dtype_name

_INT8_QUANTIZER = {"value_range": (-127, 127), "epsilon": 1e-7, "output_dtype": "int8"}
_CONVOLUTIONS = names("Conv#D Conv#DTranspose DepthwiseConv1D DepthwiseConv2D SeparableConv1D SeparableConv2D")


@model_rule(keras3(), Departs.NEVER, is_listed=False)
def newer_than_installed(context: Context) -> list[Layer]:
    """A layer whose maths changed after the installed Keras 3 is refused."""
    writer = context.era.writer
    if not stack.is_older_than(writer):
        return []
    text = f"The file is from {writer}; the older Keras that is installed is taken to compute alike."
    context.assume("installed-keras", "alike", text)
    for layer in context.layers if writer.version >= (3, 16) else ():
        is_masked_attention = layer.kind in ("Attention", "AdditiveAttention") and context.has_masks
        if is_masked_attention or (layer.kind and layer.config.get("activation") == "sparsemax"):
            raise K2smError(
                f"Layer '{layer.name}' ({layer.kind}) computes differently since Keras 3.16.",
                stack.remedy_for_unknown(writer) or "",
            )
    return []


@rule(names("Resizing UpSampling2D AveragePooling#D"), keras3(), departs=Departs.NEVER, is_listed=False)
def backend_dependent(layer: Layer, context: Context) -> bool:
    """Some resizing, and `same` average pooling, differ between Keras 3's backends; TensorFlow's is used."""
    config, writer = layer.config, context.era.writer
    if layer.kind.startswith("Average"):
        differs = config.get("padding") == "same"
    else:
        is_nearest_resize = layer.kind == "Resizing" and config["interpolation"] == "nearest"
        differs = is_nearest_resize or config.get("antialias") or config["interpolation"] not in ("nearest", "bilinear")
    text = f"Layer '{layer.name}' ({layer.kind}) computes differently on Keras 3's other backends"
    if differs and not writer.names_backend:
        context.assume("keras3-backend", "tensorflow", f"{text}, and the file does not record which it had.")
    elif differs and writer.backend != "tensorflow":
        context.doubt("keras3-backend", "tensorflow", f"{text}, and the file is from {writer.backend}.")
    return False


@model_rule(keras3(before=(3, 16)), Departs.ALWAYS)
def predict_overrides_training(context: Context) -> list[Layer]:
    """Up to Keras 3.15, predict() runs every layer with training=False, whatever the file says."""
    asking = []
    for call in context.every_call():
        if call.kwargs.pop("training", None):
            asking.append(call.layer)
            text = (
                f"Layer '{call.layer.name}' is saved with training=True, which predict() overrides up to Keras 3.15; "
                "the export computes as predict() does."
            )
            saves_its_default = call.layer.kind in (*catalogue.AUGMENTATIONS, "RandomCrop")
            if not saves_its_default and context.assume("saved-training", "overridden", text) == "kept":
                call.kwargs["training"] = True
    return asking


@rule(("Dense", "EinsumDense", "Embedding", *_CONVOLUTIONS), keras3(), departs=Departs.NEVER)
def merged_lora(layer: Layer, context: Context) -> bool:
    """A LoRA layer is a plain one, with the update added to its kernel.

    A .keras file holds the sum already, and an .h5 file its three parts.
    """
    rank, alpha = layer.config.pop("lora_rank", None), layer.config.pop("lora_alpha", None)
    named = {weight.name.rpartition("/")[2]: weight for weight in layer.weights}
    role = "embeddings" if layer.kind == "Embedding" else "kernel"
    if not {role, f"lora_{role}_a", f"lora_{role}_b"} <= set(named):
        return bool(rank)
    base, left, right = (named.pop(name) for name in (role, f"lora_{role}_a", f"lora_{role}_b"))
    if (*left.shape[:-1], *right.shape[1:]) != base.shape or left.shape[-1] != right.shape[0]:
        raise ConfigError(f"the LoRA factors of layer '{layer.name}' do not fit its kernel")
    scale = alpha / rank if alpha else 1
    layer.weights = [base.map(lambda kernel: kernel + scale * (left.read() @ right.read())), *named.values()]
    return True


@rule("LayerNormalization", keras3(), departs=Departs.ALWAYS)
def unsaved_rms_scaling(layer: Layer, context: Context) -> bool:
    """Keras 3.0 to 3.3 does not save LayerNormalization's `rms_scaling`, but its weights can show it.

    Such a layer has a gamma and no beta, whatever `scale` and `center` say.
    """
    config = layer.config
    if len(layer.weights) != 1 or "rms_scaling" in config:
        return False
    text = f"Keras 3.0 to 3.3 does not save the `rms_scaling` of '{layer.name}'; it is taken to be False."
    if config["scale"] == config["center"] or context.assume("rms-scaling", "no", text) == "yes":
        config.update(rms_scaling=True, scale=True, center=False)
    return True


@rule("Dense EinsumDense Embedding ReversibleEmbedding", keras3(), departs=Departs.NEVER)
def int8_weights(layer: Layer, context: Context) -> bool:
    """A layer from quantize('int8') keeps its integer arithmetic.

    Its files put the kernel first, and its layers the bias.
    """
    policy = dtype_name(layer.config.get("dtype")) or ""
    if "_from_" not in policy:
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


@rule(catalogue.LAYERS, keras3(), departs=Departs.NEVER, is_listed=False)
def refuse_repaired_maths(layer: Layer, context: Context) -> bool:
    """A layer that its Keras miscomputed is refused."""
    config, version = layer.config, context.era.version
    is_resampled = layer.kind == "UpSampling2D" and config["interpolation"] != "nearest"
    if is_resampled and config["data_format"] == "channels_first" and version < (3, 2):
        fault = "takes its output size from the wrong axes"
    elif layer.kind == "MultiHeadAttention" and min(leaves(config["attention_axes"] or 0)) < 0:
        fault = "counts the axis of the heads among negative attention_axes"
    elif config.get("activation") == "sparsemax" and version < (3, 16):
        fault = "has a sparsemax whose outputs do not add up to one"
    else:
        return False
    raise K2smError(
        f"Layer '{layer.name}' ({layer.kind}) {fault} in {context.era.writer}, which k2sm does not repeat.",
        "Load the model in a current Keras, check that it still predicts well, and save it there.",
    )


@rule(_CONVOLUTIONS, keras3((3, 7), (3, 16), "tensorflow"), departs=Departs.NEVER, wrapped=True, is_listed=False)
def ambiguous_bias(layer: Layer, context: Context) -> bool:
    """Keras 3.7 to 3.15 can add a channels_first bias along a last axis that has the size of the channels.

    Whether it does depends on a size that only the tracer learns, so a check follows the layer.
    """
    config = unwrap(layer)[0].config
    if config["data_format"] != "channels_first" or not config["use_bias"] or layer in context.holders:
        return False
    axis = -1 - len(config["kernel_size"])
    surround(layer, after=[new_layer(layer, "UnambiguousBias", convolution=layer.name, channel_axis=axis)])
    return True


@rule("TimeDistributed", keras3(), departs=Departs.NEVER)
def steps_as_batch(layer: Layer, context: Context) -> bool:
    """For speed, TimeDistributed runs its steps as one batch, where it holds nothing but Keras's own layers.

    Other code, and batch statistics, may mix the rows of a batch.
    """
    layer.stand_in = "StepwiseTimeDistributed"
    if context.may_train(layer) or any(one.origin in (Origin.CODE, Origin.USER) for one in layer.walk()):
        return False
    layer.shortcut = "FoldedTimeDistributed"
    return True
