"""All that is decided about a model before any layer is built."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Iterator, Mapping, Sequence

from k2sm import stack
from k2sm.errors import K2smError, UsageError
from k2sm.meaning.assumptions import Assumption
from k2sm.meaning.era import Era
from k2sm.meaning.gate import UserCode
from k2sm.meaning.origins import decide_origins
from k2sm.meaning.rules import RULES, apply_rules
from k2sm.meaning.rules.context import Context
from k2sm.meaning.settings import require_plain_settings
from k2sm.source.description import Layer, Model, Source

Shape = Sequence["int | None"]


@dataclass
class Plan:
    """A description that `kit` can build as it stands. Building may add to its assumptions, notes and departures."""

    source: Source
    kit: stack.Kit
    era: Era
    user: UserCode
    rules: list[str]
    notes: list[str]
    behaviours: dict[str, str]  # names in k2sm.stack.behaviours, by the rule that asks for each

    @property
    def assumptions(self) -> list[Assumption]:
        return self.era.assumptions.made

    @property
    def departures(self) -> dict[str, list[str]]:
        """By each layer's path, the rules for which the installed Keras's loader may compute something else there."""
        found = {path: _departures(layer) for path, layer in _by_path(self.source.model, "", [])}
        return {path: rules for path, rules in found.items() if rules}

    def note_sublayers(self, layer: Layer, kinds: set[str]) -> None:
        """List the rules whose patches reach the Keras layers that a custom layer has made."""
        for rule in RULES:
            if rule.name in self.behaviours and kinds.intersection(rule.layers):
                self.rules += [] if rule.name in self.rules else [rule.name]
                rule.note_departure([layer], _era_of(self.kit))


def _by_path(model: Model, prefix: str, around: list[Layer]) -> Iterator[tuple[str, list[Layer]]]:
    """Yield each listed layer's path with the models around it, itself and all inside it."""
    for layer in dict.fromkeys(call.layer for call in model.calls):
        if layer.model and not layer.model.is_one_layer:
            yield from _by_path(layer.model, f"{prefix}{layer.name}/", [*around, layer])
        else:
            yield prefix + layer.name, [*around, *layer.walk()]


def _departures(layers: list[Layer]) -> list[str]:
    return list(dict.fromkeys(name for layer in layers for name in layer.departures))


def make_plan(source: Source, era: Era, user: UserCode) -> Plan:
    """Decide whose each layer is, then apply the writer's rules to the source's model, in place."""
    decide_origins(source.model, era, user)
    kit = stack.kit_for(era.writer)
    require_plain_settings(source.model)
    context = Context(source.model, era, kit, user)
    rules = apply_rules(context, _era_of(kit))
    for layer in (call.layer for call in source.model.inputs):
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
        layer.config["dtype"] = layer.config["dtype"] or era.floatx
    return Plan(source, kit, era, user, rules, context.notes, context.behaviours)


def _era_of(kit: stack.Kit) -> Era:
    return Era(kit.as_writer(), shown_tensorflow=stack.release("tensorflow")[0])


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
