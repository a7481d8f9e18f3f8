"""What a rule is, and the helpers that rules share."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any, Callable, Sequence

from k2sm.code import CODE_LAYERS
from k2sm.meaning import vocabulary
from k2sm.source.description import Call, Layer, Model, Port, input_call
from k2sm.stack import Kit
from k2sm.writers import Writer


@dataclass(eq=False)
class Context:
    writer: Writer
    kit: Kit
    model: Model
    floatx: str
    assumptions: list[str] = field(default_factory=list)
    behaviours: set[str] = field(default_factory=set)  # names in k2sm.stack.behaviours
    _calls: dict[Layer, list[Call]] | None = None
    _held: set[Layer] | None = None
    _trained: set[Layer] | None = None
    _answers: dict[Callable[[Layer], bool], bool] = field(default_factory=dict)

    def assume(self, text: str) -> None:
        """Record a choice that the file cannot settle; reports show it."""
        if text not in self.assumptions:
            self.assumptions.append(text)

    def calls_of(self, layer: Layer) -> list[Call]:
        return self._calls_by_layer().get(layer, [])

    def every_call(self) -> list[Call]:
        return [call for calls in self._calls_by_layer().values() for call in calls]

    def _calls_by_layer(self) -> dict[Layer, list[Call]]:
        if self._calls is None:
            self._calls = {}
            for model in [self.model, *(one.model for one in self.model.walk() if one.model)]:
                for call in model.calls:
                    self._calls.setdefault(call.layer, []).append(call)
        return self._calls

    def may_train(self, layer: Layer) -> bool:
        """Whether the layer, or a model or wrapper around it, is called with training=True."""
        if self._trained is None:
            called = {call.layer for call in self.every_call() if call.kwargs.get("training")}
            self._trained = {one for outer in called for one in outer.walk()}
        return layer in self._trained

    def is_held(self, layer: Layer) -> bool:
        """Whether another layer, and not the tracer, calls this one."""
        if self._held is None:
            self._held = {inner for one in self.model.walk() for inner in one.inner_layers()}
        return layer in self._held

    def has_any(self, test: Callable[[Layer], bool]) -> bool:
        """Whether any layer passes the test. The first answer stands, so that asking for each layer is cheap."""
        if test not in self._answers:
            self._answers[test] = any(map(test, self.model.walk()))
        return self._answers[test]

    def has_masks(self) -> bool:
        """Whether a mask may arise anywhere in the model."""
        return self.has_any(_may_make_mask) or self.has_any(self._is_given_mask)

    def _is_given_mask(self, layer: Layer) -> bool:
        return any(call.kwargs.get("mask") is not None for call in self.calls_of(layer))


def _may_make_mask(layer: Layer) -> bool:
    asks = layer.config.get("mask_zero") or layer.config.get("mask")
    return bool(asks) or layer.class_name == "Masking" or vocabulary.is_custom(layer)


def is_keras_layer(layer: Layer) -> bool:
    """Whether a layer is one of Keras's own, or a stand-in for one."""
    is_code = layer.is_operation or layer.class_name in CODE_LAYERS
    return not (layer.model or is_code or vocabulary.is_custom(layer))


@dataclass(frozen=True)
class Rule:
    """One thing that some writers meant, and the building Keras would take otherwise.

    `rewrite` sees every layer at any depth, parents first. It changes the layer in place, and returns
    whether it did anything worth reporting.
    """

    name: str
    about: str
    rewrite: Callable[[Layer, Context], bool]
    when: Callable[[Context], bool] = lambda context: True


def new_layer(owner: Layer, class_name: str, **config: Any) -> Layer:
    return Layer(f"{owner.name}_{class_name.lower()}", class_name, config)


def surround(layer: Layer, before: Sequence[Layer] = (), after: Sequence[Layer] = ()) -> Layer:
    """Make `layer` stand for a chain of `before`, its present self and `after`; return that inner self."""
    core = replace(layer)
    calls = [input_call(f"{layer.name}_input")]
    for step in (*before, core, *after):
        calls.append(Call(step, [Port(calls[-1], None)]))
    become(layer, calls[:1], calls[1:], [Port(calls[-1], None)])
    return core


def become(layer: Layer, inputs: list[Call], calls: list[Call], outputs: list[Port]) -> None:
    """Make `layer` stand for a small model of other layers, which take over its weights."""
    layers = list(dict.fromkeys(call.layer for call in calls))
    layer.model = Model(layer.name, layers, inputs, calls, outputs, is_one_layer=True)
    layer.class_name, layer.config, layer.weights, layer.inner, layer.carried_state = "Model", {}, [], {}, None
    layer.channel_axis = None
