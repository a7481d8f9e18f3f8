"""Make a Keras layer from its description, without letting Keras interpret anything that names code."""

from __future__ import annotations

import copy
from dataclasses import dataclass, field
from typing import Any, Callable

from k2sm import stack
from k2sm.build.custom import make_custom
from k2sm.build.layout import in_saved_layout
from k2sm.build.stand_ins import registry
from k2sm.build.stand_ins.backports import backport
from k2sm.build.stand_ins.base import StandIn, layer_class
from k2sm.code.evaluate import build_code_layer
from k2sm.code.evaluate.activations import FALLBACKS
from k2sm.errors import K2smError
from k2sm.meaning.gate import UserFunction
from k2sm.meaning.origins import users_function
from k2sm.meaning.plan import Plan
from k2sm.meaning.settings import TRAINING_SUFFIXES
from k2sm.names import graph_name
from k2sm.source.description import ACTIVATION_KEYS, INPUT_KEYS, Layer, Origin
from k2sm.source.topology import is_entry

_ELEMENTWISE = ("linear", "relu", "sigmoid", "tanh", "hard_sigmoid", "elu", "selu", "swish", "silu", "gelu")


@dataclass
class LayerFactory:
    plan: Plan
    trust_code: bool
    takes_shortcuts: bool
    _stand_ins: dict[str, Any] = field(default_factory=dict)

    def make(self, layer: Layer, make_model: Callable[[Layer], Any]) -> Any:
        """Return what the tracer calls. `make_model` builds a model that a wrapper holds."""
        plan = self.plan
        if layer.model:
            return make_model(layer)
        if layer.origin is Origin.CODE:
            user = plan.user
            return build_code_layer(layer, plan.kit, plan.era, user, self.trust_code, plan.notes, user.imported)
        inner = {
            key: [self.make(one, make_model) for one in held] if isinstance(held, list) else self.make(held, make_model)
            for key, held in layer.inner.items()
        }
        if layer.origin is Origin.USER:
            return make_custom(layer, inner, plan, self.trust_code)
        arguments = {**self._arguments(layer), **inner, "name": graph_name(layer.name)}
        for key in ACTIVATION_KEYS:
            if layer.channel_axis and arguments.get(key) is not None and layer.config.get(key) not in _ELEMENTWISE:
                arguments[key] = in_saved_layout(arguments[key], layer.channel_axis)
        if layer.kind != "Embedding":
            arguments.update(plan.kit.cast_options(True))
        # Bidirectional copies its layer through a config, which names the user's functions again.
        with plan.kit.keras.utils.custom_object_scope(self._users_functions(layer)):
            cls = self._class(layer)
            if layer.kind == "DenseFeatures":
                return cls.from_config(copy.deepcopy(arguments), plan.user.named_in(layer.saved))
            built = cls(**arguments)
        if layer.kind == "TimeDistributed" and isinstance(inner["layer"], StandIn):
            stack.fold_steps(built)
        return built

    def _class(self, layer: Layer) -> Any:
        kit, writer = self.plan.kit, self.plan.era.writer
        name = (self.takes_shortcuts and layer.shortcut) or layer.stand_in
        if name:
            if name not in self._stand_ins:
                self._stand_ins[name] = registry.LAYERS[name](kit)
            return self._stand_ins[name]
        body = (
            backport(layer, writer) if kit.predates_tensorflow_2 or not hasattr(kit.keras.layers, layer.kind) else None
        )
        cls = layer_class(body)(kit) if body else getattr(kit.keras.layers, layer.kind, None)
        if cls is None:
            remedy = stack.remedy_for_unknown(writer) or "Define it in --custom-objects."
            raise K2smError(f"Layer '{layer.name}' is a {layer.kind}, which {kit.name} does not have.", remedy)
        return cls

    def _arguments(self, layer: Layer) -> dict[str, Any]:
        arguments = {}
        for key, value in layer.config.items():
            if key in INPUT_KEYS or key.endswith(TRAINING_SUFFIXES):
                continue
            if isinstance(value, UserFunction):
                value = users_function(value.name, self.plan.user)
            elif key in ACTIVATION_KEYS and value is not None:
                value = self._activation(layer, value)
            elif is_entry(value):  # an array, since the plan has refused any other object
                value = value["config"]["value"]
            arguments[key] = value
        return arguments

    def _activation(self, layer: Layer, name: str) -> Any:
        kit = self.plan.kit
        function = getattr(kit.keras.activations, name, None) or FALLBACKS.get(name)
        if function is None:
            raise K2smError(
                f"Layer '{layer.name}' has the activation {name}, which {kit.name} does not have.",
                "Define a function of that name in --custom-objects.",
            )
        return function

    def _users_functions(self, layer: Layer) -> dict[str, Any]:
        saved = [value for one in layer.walk() for value in one.config.values() if isinstance(value, UserFunction)]
        functions = {one.name: users_function(one.name, self.plan.user) for one in saved}
        return {**functions, **{getattr(one, "__name__", name): one for name, one in functions.items()}}
