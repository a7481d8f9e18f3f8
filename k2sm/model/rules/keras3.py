"""What files from Keras 3 mean."""

from __future__ import annotations

from k2sm.model.rules.rule import Context, Rule, is_keras_layer
from k2sm.source.description import KERAS3, Layer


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
    is_merged = any(weight.name.startswith("vars/") for weight in layer.weights)
    if not is_merged or not layer.config.get("lora_rank") or not is_keras_layer(layer):
        return False
    layer.config.update(lora_rank=None, lora_alpha=None)
    return True


def steps_as_batch(layer: Layer, context: Context) -> bool:
    if layer.class_name != "TimeDistributed" or context.may_train(layer):  # batch statistics are per step
        return False
    layer.class_name = "FoldedTimeDistributed"
    return True


RULES = (
    Rule(
        "predict_overrides_training",
        "Up to Keras 3.15, predict() runs every layer with training=False, whatever the file says.",
        predict_overrides_training,
        lambda context: _is_keras3(context) and context.writer.version < (3, 16),
    ),
    Rule("merged_lora", "A .keras file holds a LoRA layer's kernel with the update added in.", merged_lora, _is_keras3),
    Rule("steps_as_batch", "TimeDistributed runs its steps as one batch, not one by one.", steps_as_batch, _is_keras3),
)
