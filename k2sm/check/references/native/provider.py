"""The custom objects that the installed Keras gets: the user's that the file names, and translated code.

A `Provider` is made here, and pickled to the child, where it is called.
"""

from __future__ import annotations

import contextlib
import copyreg
import io
import json
import pickle
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Iterator

import numpy as np

from k2sm.arrays import LazyArray
from k2sm.check.references.native import configs
from k2sm.check.references.native.failures import Unavailable
from k2sm.code import CODE_LAYERS, check_code_layer, replacement_names
from k2sm.errors import K2smError
from k2sm.meaning.plan import Plan
from k2sm.source.architecture import parse_json
from k2sm.source.description import Layer, leaves

_TRANSLATED = "K2smTranslated"
_KERAS_CAN_RUN = ("TFOpLambda", "SlicingOpLambda", "TensorFlowOpLayer")
_LAYER_KEYS = ("name", "batch_input_shape", "dtype")


def snapshot(plan: Plan) -> bytes:
    """A plan as it is now, without the values of its weights."""
    buffer = io.BytesIO()
    pickler = pickle.Pickler(buffer)
    pickler.dispatch_table = {**copyreg.dispatch_table, LazyArray: _without_values}
    pickler.dump(plan)
    return buffer.getvalue()


def _without_values(array: LazyArray) -> tuple[Any, ...]:
    return LazyArray, (array.name, array.shape, array.dtype, None)


def described_layers(holder: Any, path: configs.LayerPath = ()) -> Iterator[tuple[configs.LayerPath, Layer]]:
    """Yield each layer within a model or wrapper, under the path that `configs.layer_entries` gives it."""
    for layer in holder.inner_layers() if isinstance(holder, Layer) else holder.layers:
        is_part = getattr(holder, "is_one_layer", False)
        own = path if is_part else (*path, layer.name)
        if not is_part or layer.name == path[-1]:
            yield own, layer
            yield from described_layers(layer.model or layer, own)


@dataclass
class Provider:
    plan: Plan
    trust_code: bool
    user_names: list[str]
    adapted_modules: list[str]  # the user's code, where k2sm's loader is to run it and not a plain import
    translated: list[Layer | None] = field(default_factory=list)  # None for a layer that no output needs

    def replace_code(self, config: Any, translates_ops: bool) -> None:
        """Leave no layer in a config whose code the file chose, but for the ops on the allow-list."""
        described = dict(described_layers(self.plan.source.model))
        kept = set()
        for path, entry in list(configs.layer_entries(config)):
            if entry["class_name"] not in CODE_LAYERS:
                continue
            saved = Layer(path[-1], entry["class_name"], parse_json(json.dumps(entry["config"])))
            saved.saved_class = saved.class_name
            if (
                not translates_ops
                and _is_allowed_op(saved)
                and not set(replacement_names(saved)) & set(self.user_names)
            ):
                kept.add(id(entry))
                continue
            layer = described.get(path)
            if layer is None and not _is_allowed(saved):
                self.translated.append(None)
            else:
                self.translated.append(layer if layer and layer.class_name == saved.class_name else saved)
            settings = {key: entry["config"][key] for key in _LAYER_KEYS if key in entry["config"]}
            entry.update(class_name=_TRANSLATED, config={**settings, "number": len(self.translated) - 1})
            for key in ("module", "registered_name", "build_config"):
                entry.pop(key, None)
        for entry in configs.objects_in(config) if not self.trust_code else ():
            if str(entry["class_name"]) in (*CODE_LAYERS, "__lambda__") and id(entry) not in kept:
                raise Unavailable(f"Keras's loader would run the code of a {entry['class_name']} in the file.")

    def shared(self) -> list[str]:
        names = [ascii(layer.name) for layer in self.translated if layer]
        listed = ", ".join(names[:5]) + (f" and {len(names) - 5} more" if len(names) > 5 else "")
        return [f"k2sm supplied the code of {listed}."] if names else []

    def for_script(self) -> dict[str, Any]:
        package = Path(__file__).parents[3]
        return {"package": ["k2sm", str(package)], "pickle": np.frombuffer(pickle.dumps(self), np.uint8)}

    def __call__(self, keras: Any, namespace: dict[str, Any]) -> dict[str, Any]:
        from k2sm.code.evaluate import build_code_layer  # these import TensorFlow
        from k2sm.usercode.loader import load_custom_objects

        plan = self.plan
        if self.adapted_modules:
            namespace = load_custom_objects(self.adapted_modules, plan.kit, plan)
        objects = {name: namespace[name] for name in self.user_names if name in namespace}

        def make(config: dict[str, Any]) -> Any:
            settings = dict(config)
            layer = self.translated[settings.pop("number")]
            if layer is None:
                return _layer_around(keras, lambda *args, **kwargs: leaves(args)[0], settings)
            built = build_code_layer(layer, plan.kit, plan.era, namespace, self.trust_code, [])
            if layer.class_name != "Lambda":
                return _layer_around(keras, built, settings)
            return keras.layers.Lambda(built.function, mask=built.mask, **settings)  # type: ignore[attr-defined]

        return {**objects, _TRANSLATED: type(_TRANSLATED, (keras.layers.Layer,), {"from_config": staticmethod(make)})}


def _layer_around(keras: Any, function: Any, settings: dict[str, Any]) -> Any:
    class Op(keras.layers.Layer):
        def call(self, inputs: Any, **kwargs: Any) -> Any:
            return function(inputs, **{key: value for key, value in kwargs.items() if key != "training"})

    return Op(**settings)


def _is_allowed(layer: Layer) -> bool:
    with contextlib.suppress(K2smError):
        check_code_layer(layer)
        return True
    return False


def _is_allowed_op(layer: Layer) -> bool:
    is_readable = not isinstance(layer.config.get("node_def"), str)  # the op of a serialised node is checked later
    return layer.class_name in _KERAS_CAN_RUN and is_readable and _is_allowed(layer)
