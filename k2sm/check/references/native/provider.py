"""The custom objects that the installed Keras gets: the user's that the file names, and translated code.

A `Provider` is pickled to the child, and called there.
"""

from __future__ import annotations

import contextlib
import pickle
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from k2sm import stack
from k2sm.meaning.era import Era
from k2sm.meaning.gate import UserCode
from k2sm.source.description import Layer, leaves
from k2sm.stack.making import with_old_arguments

TRANSLATED = "K2smTranslated"  # the class in place of a layer that holds code

_UNTIL_EXIT = contextlib.ExitStack()  # a child that has run the user's code serves no other model


@dataclass
class Provider:
    era: Era
    trust_code: bool
    translated: list[Layer | None]  # by `number` in the config; None for a layer that no output needs
    own_names: list[str]  # those of `UserCode.objects`
    imported_names: list[str]  # those of `UserCode.imported`
    wanted: list[str]  # the config's spellings of the user's objects
    asked: tuple[set[str], set[str]]  # what `names_asked_for` gives
    adapted_modules: list[str]  # the user's code, where k2sm's loader is to run it and not a plain import

    def for_script(self) -> dict[str, Any]:
        return for_script(self)

    def __call__(self, keras: Any, namespace: dict[str, Any]) -> dict[str, Any]:
        """`namespace` holds what a plain import of the user's code gave."""
        user = self._adapted() if self.adapted_modules else self._plain(keras, namespace)
        objects = {name: user.function(name) for name in self.wanted}
        for name in (name for name, found in objects.items() if found is None):
            raise ImportError(f"the custom objects give no {name}")

        def from_config(config: dict[str, Any]) -> Any:
            settings = dict(config)
            return self._layer(keras, user, self.translated[settings.pop("number")], settings)

        maker = type(TRANSLATED, (keras.layers.Layer,), {"from_config": staticmethod(from_config)})
        return {**objects, TRANSLATED: maker}

    def _plain(self, keras: Any, namespace: dict[str, Any]) -> UserCode:
        registered = keras.utils.get_custom_objects()
        found = {**{name.rpartition(">")[2]: one for name, one in registered.items()}, **namespace, **registered}
        own, imported = (
            {name: found[name] for name in names if name in found} for names in (self.own_names, self.imported_names)
        )
        return UserCode(own, imported)

    def _adapted(self) -> UserCode:
        from k2sm.usercode.loader import load_custom_objects

        give_variables_values()
        with_old_arguments(_UNTIL_EXIT, stack.kit_for(self.era.writer), self.era.writer)
        return load_custom_objects(self.adapted_modules, self.era, *self.asked)

    def _layer(self, keras: Any, user: UserCode, layer: Layer | None, settings: dict[str, Any]) -> Any:
        from k2sm.code.evaluate import build_code_layer  # it imports TensorFlow

        if layer is None:
            return _layer_around(keras, lambda inputs, **kwargs: leaves(inputs)[0], settings)
        kit = stack.kit_for(self.era.writer)
        built: Any = build_code_layer(layer, kit, self.era, user, self.trust_code, [], user.imported)
        if layer.kind != "Lambda":
            return _layer_around(keras, built, settings)
        return keras.layers.Lambda(built.function, mask=built.mask, **settings)


def for_script(provider: object) -> dict[str, Any]:
    package = Path(__file__).parents[3]
    return {"package": ["k2sm", str(package)], "pickle": np.frombuffer(pickle.dumps(provider), np.uint8)}


def give_variables_values() -> None:
    """The loader's stand-ins for old functions make variables without one."""
    tf = stack.import_tensorflow()

    def with_a_value(create: Any, **settings: Any) -> Any:
        if settings.get("initial_value") is None:
            settings["initial_value"] = np.zeros(settings["shape"], tf.as_dtype(settings["dtype"]).name)
        return create(**settings)

    _UNTIL_EXIT.enter_context(tf.variable_creator_scope(with_a_value))


def _layer_around(keras: Any, function: Any, settings: dict[str, Any]) -> Any:
    tf = stack.import_tensorflow()

    class Op(keras.layers.Layer):
        @tf.autograph.experimental.do_not_convert
        def call(self, inputs: Any, **kwargs: Any) -> Any:
            return function(inputs, **{key: value for key, value in kwargs.items() if key != "training"})

    return Op(**settings)
