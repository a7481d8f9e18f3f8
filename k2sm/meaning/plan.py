"""All that is decided about a model before TensorFlow is imported."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Mapping, Sequence

from k2sm import stack
from k2sm.errors import K2smError, UsageError
from k2sm.meaning.assumptions import Assumptions
from k2sm.meaning.era import Era
from k2sm.meaning.rules import apply_rules
from k2sm.meaning.rules.rule import Context
from k2sm.source.description import Model, Source

Shape = Sequence["int | None"]


@dataclass
class Plan:
    """A description that `kit` can build as it stands."""

    source: Source
    kit: stack.Kit
    era: Era
    floatx: str
    rules: list[str]
    assumptions: list[str]
    behaviours: list[str]


def make_plan(source: Source, given: Assumptions | None = None) -> Plan:
    """Apply the writer's rules to the source's model, in place."""
    era = Era.of(source.writer, source.model, given or Assumptions())
    context = Context(source.writer, stack.kit_for(source.writer), source.model, era.floatx)
    rules = apply_rules(context)
    for call in source.model.inputs:
        layer = call.layer
        if layer.config["shape"] is None:
            raise K2smError(
                f"The file does not record the shape of the input '{layer.name}'.",
                "Give it with --input-shape, as in --input-shape inputs=None,28,28,1.",
            )
        if layer.config.get("sparse") or layer.config.get("ragged"):
            raise K2smError(
                f"The input '{layer.name}' is sparse or ragged, and a signature takes dense tensors only.",
                "Save the model with a dense input.",
            )
        layer.config["dtype"] = layer.config["dtype"] or context.floatx
    assumptions = source.assumptions + context.assumptions
    return Plan(source, context.kit, era, context.floatx, rules, assumptions, sorted(context.behaviours))


def set_input_shapes(model: Model, keys: Sequence[str], shapes: Mapping[str, Shape], batch_size: int | None) -> None:
    """Apply --input-shape, which names an input by its key or by its layer, and --batch-size."""
    layers = {call.layer.name: call.layer for call in model.inputs}
    layers.update({key: call.layer for key, call in zip(keys, model.inputs)})
    for name, shape in shapes.items():
        if name not in layers:
            raise UsageError(f"The model has no input '{name}'.", f"Its inputs are: {', '.join(keys)}.")
        saved = layers[name].config["shape"]
        if saved is not None and len(saved) != len(shape):
            raise UsageError(
                f"The input '{name}' has {len(saved)} dimensions, and --input-shape gives {len(shape)}.",
                "Include the batch dimension.",
            )
        if batch_size and shape[0] not in (None, batch_size):
            raise UsageError(f"--batch-size and --input-shape give '{name}' different batch sizes.")
        layers[name].config["shape"] = tuple(shape)
    for call in model.inputs:
        if batch_size and call.layer.config["shape"]:
            call.layer.config["shape"] = (batch_size, *call.layer.config["shape"][1:])
