"""What a rule is, and the helpers that rules share."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any, Callable, Sequence

from k2sm.source.description import Call, Layer, Model, Port, Writer, input_call


@dataclass
class Context:
    writer: Writer
    builder: str  # one of the four names in k2sm.model.stack
    model: Model
    floatx: str
    assumptions: list[str] = field(default_factory=list)
    _calls: dict[Layer, list[Call]] | None = None

    def assume(self, text: str) -> None:
        """Record a choice that the file cannot settle; reports show it."""
        if text not in self.assumptions:
            self.assumptions.append(text)

    def calls_of(self, layer: Layer) -> list[Call]:
        if self._calls is None:
            self._calls = {}
            for model in [self.model, *(one.model for one in self.model.walk() if one.model)]:
                for call in model.calls:
                    self._calls.setdefault(call.layer, []).append(call)
        return self._calls.get(layer, [])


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
