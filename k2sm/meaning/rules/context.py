"""What a rule may ask about the model that it is in."""

from __future__ import annotations

from collections import defaultdict

from k2sm.meaning.era import Era
from k2sm.meaning.gate import UserCode
from k2sm.source.description import Call, Layer, Model, Origin
from k2sm.stack import Kit


class Context:
    def __init__(self, model: Model, era: Era, kit: Kit, user: UserCode) -> None:
        self.model, self.era, self.kit, self.user = model, era, kit, user
        self.assume, self.doubt = era.assumptions.assume, era.assumptions.doubt
        self.notes: list[str] = []
        self.behaviours: dict[str, str] = {}  # names in k2sm.stack.behaviours, by the rule that asks for each
        self.layers = model.walk()  # listed again after each rule that made a difference
        self._calls: dict[Layer, list[Call]] = defaultdict(list)
        for one in (model, *(layer.model for layer in self.layers if layer.model)):
            for call in one.calls:
                self._calls[call.layer].append(call)
        self.holders = {inner: layer for layer in self.layers for inner in layer.inner_layers()}
        self.has_masks = any(map(self._may_make_mask, self.layers))
        self._trained: set[Layer] | None = None

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def calls_of(self, layer: Layer) -> list[Call]:
        return self._calls.get(layer, [])

    def every_call(self) -> list[Call]:
        return [call for calls in self._calls.values() for call in calls]

    def may_train(self, layer: Layer) -> bool:
        """Whether the layer, or a model or wrapper around it, is called with training=True."""
        if self._trained is None:
            called = {call.layer for call in self.every_call() if call.kwargs.get("training")}
            self._trained = {one for outer in called for one in outer.walk()}
        return layer in self._trained

    def is_given_mask(self, layer: Layer) -> bool:
        return any(call.kwargs.get("mask") is not None for call in self.calls_of(layer))

    def _may_make_mask(self, layer: Layer) -> bool:
        asks = layer.config.get("mask_zero") or layer.config.get("mask") or self.is_given_mask(layer)
        return bool(asks) or layer.kind == "Masking" or layer.origin is Origin.USER
