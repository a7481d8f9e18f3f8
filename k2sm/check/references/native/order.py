"""What the child is to load, noted from the plan before the build can change it, and how to try."""

from __future__ import annotations

import os
import pickle
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Iterator

from k2sm.check.references.native import configs
from k2sm.check.references.native.failures import Unavailable
from k2sm.check.references.native.provider import Provider, snapshot
from k2sm.check.references.native.staging import StagedModel
from k2sm.meaning.plan import Plan
from k2sm.options import SharedOptions
from k2sm.source.description import Layer, Model
from k2sm.writers import KERAS3, TF_KERAS

# Modules that may hold a Keras, each with the major versions that will do.
_KERAS_3 = [("keras", [3])]
_TF_KERAS = [("tf_keras", [2]), ("tensorflow.keras", [1, 2])]
_STANDALONE = [("keras", [1, 2])]


@dataclass
class Attempt:
    """One way to load the file: the arguments of the script's `use` and `load`."""

    use: dict[str, Any]
    load: dict[str, Any]
    shared: list[str]


class Order:
    def __init__(self, path: Path, plan: Plan, options: SharedOptions) -> None:
        model = plan.source.model
        self.path = path.absolute()
        self.architecture = Path(options.architecture).absolute() if options.architecture else None
        self.modules = [os.path.abspath(name) if os.path.isfile(name) else name for name in options.custom_objects]
        self.trust_code = options.trust_code
        self.family = plan.source.writer.family
        self.shapes = {call.layer.name: call.layer.config["shape"] for call in model.inputs}
        self.sets_shapes = bool(options.input_shape or options.batch_size)
        self.cuts = [_path_named(model, name) for name in options.output_layer]
        self.stateful = [path for path, layer in _calls(model) if any(one.carried_state for one in _parts(layer))]
        self.has_channels_first = "channels_first" in plan.era.shown_data_formats
        self._plan = snapshot(plan)

    def attempt_there(self, staged: StagedModel) -> Iterator[Attempt]:
        """For --python: the file as it is, code included."""
        staged.write_config(self._config(staged))
        keras_2 = _TF_KERAS + _STANDALONE if self.family == TF_KERAS else _STANDALONE + _TF_KERAS
        packages = _KERAS_3 if self.family == KERAS3 else keras_2 + _KERAS_3
        load = self._load(staged, self.modules, provider=None)
        yield Attempt({"packages": packages, "floatx": None}, load, self._shared(staged))

    def attempts_here(self, staged: StagedModel) -> Iterator[Attempt]:
        """For the installed Keras: the way that shares least with k2sm comes first."""
        plan = pickle.loads(self._plan)
        use = {"packages": [(plan.kit.package, [2, 3])], "floatx": plan.floatx}
        counts = []
        for translates_ops in (False, True):
            config = self._config(staged)
            for entry in configs.objects_in(config):
                if str(entry.get("module") or "keras").partition(".")[0] not in ("keras", "tf_keras", "builtins"):
                    raise Unavailable("The file is not given to Keras's loader. It names a module.")
            provider = Provider(
                plan, self.trust_code, sorted({str(one["class_name"]) for one in configs.objects_in(config)}), []
            )
            provider.replace_code(config, translates_ops)
            counts.append(len(provider.translated))
            if translates_ops and counts[0] == counts[1]:
                return
            configs.skip_initializers(config, provider.user_names if self.modules else ())
            staged.write_config(config)
            shared = self._shared(staged) + provider.shared()
            is_needed = provider.translated or self.modules
            yield Attempt(use, self._load(staged, self.modules, provider if is_needed else None), shared)
            if self.modules:
                provider.adapted_modules = self.modules
                adapted = "k2sm's loader ran the custom objects, which a plain import cannot."
                yield Attempt(use, self._load(staged, [], provider), [*shared, adapted])

    def _config(self, staged: StagedModel) -> Any:
        config = staged.config()
        configs.drop_compiling(config)
        if self.sets_shapes:
            configs.set_input_shapes(config, self.shapes, self.family == KERAS3)
        return config

    def _load(self, staged: StagedModel, modules: list[str], provider: Provider | None) -> dict[str, Any]:
        return {
            "file": str(staged.file),
            "architecture": staged.architecture and str(staged.architecture),
            "modules": modules,
            "provider": provider and provider.for_script(),
            "inputs": list(self.shapes),
            "cuts": self.cuts,
            "stateful": self.stateful,
        }

    def _shared(self, staged: StagedModel) -> list[str]:
        return ["k2sm parsed the YAML."] if staged.was_yaml else []


def _calls(model: Model, path: configs.LayerPath = ()) -> Iterator[tuple[configs.LayerPath, Layer]]:
    """Yield the layer of each call, in the order of the trace, a nested model before its own."""
    for call in model.calls:
        yield (*path, call.layer.name), call.layer
        if call.layer.model and not call.layer.model.is_one_layer:
            yield from _calls(call.layer.model, (*path, call.layer.name))


def _parts(layer: Layer) -> list[Layer]:
    """The layers that k2sm builds for one of the file's."""
    if layer.model and layer.model.is_one_layer:
        return [part for one in layer.model.layers for part in _parts(one)]
    return [layer]


def _path_named(model: Model, name: str) -> configs.LayerPath:
    paths = [path for path, _ in _calls(model)]
    return ([path for path in paths if "/".join(path) == name] or [path for path in paths if path[-1] == name])[0]
