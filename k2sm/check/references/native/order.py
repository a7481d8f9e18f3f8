"""What the child is to load, noted from the plan before the build can change it, and how to try."""

from __future__ import annotations

import copy
import os
from dataclasses import dataclass
from typing import Any, Iterator

from k2sm.check.references.native import building, configs
from k2sm.check.references.native.disarming import code_layers, disarm
from k2sm.check.references.native.failures import USE_PYTHON, Unavailable
from k2sm.check.references.native.provider import Provider
from k2sm.check.references.native.staging import StagedModel
from k2sm.meaning.gate import UserCode, entries_in
from k2sm.meaning.plan import Plan
from k2sm.meaning.vocabularies import point_at
from k2sm.options import SharedOptions
from k2sm.source.description import Layer, Model
from k2sm.usercode.asking import names_asked_for
from k2sm.usercode.reading import notebook_code
from k2sm.writers import KERAS1, KERAS3, TF_KERAS

# Modules that may hold a Keras, each with the major versions that will do.
_KERAS_3 = [("keras", [3])]
_TF_KERAS = [("tf_keras", [2]), ("tensorflow.keras", [1, 2])]
_STANDALONE = [("keras", [1, 2])]
_NAMES_SHOWN = 5


@dataclass
class Attempt:
    """One way to load the file: the arguments of the script's `use` and `load`."""

    use: dict[str, Any]
    load: dict[str, Any]
    shared: list[str]


class Order:
    def __init__(self, plan: Plan, options: SharedOptions) -> None:
        model = plan.source.model
        self.user, self.era = plan.user, copy.deepcopy(plan.era)
        builder = plan.source.builder
        modules = builder.recipe.modules if builder else options.custom_objects
        self.modules = [os.path.abspath(name) if os.path.isfile(name) else name for name in modules]
        self._builder = builder and building.builder_for_script(plan)
        self._maker = builder and building.Maker(builder.recipe, copy.deepcopy(builder.era))
        self._ignores_unused = options.ignore_unused_weights and plan.source.has_unused_weights
        self._kept = {
            file: (sorted(places), notebook_code(file) if file.endswith(".ipynb") else None)
            for file, places in plan.user.kept.items()
        }
        self._asked = names_asked_for(model) if self.modules else (set(), set())
        self._imports = [*self.modules, *_in_submodules(plan.user, self.modules, set.union(*self._asked))]
        self.trust_code = options.trust_code
        self.family = plan.source.writer.family
        self.shapes = {call.layer.name: call.layer.config["shape"] for call in model.inputs}
        self.sets_shapes = bool(options.input_shape or options.batch_size)
        self.cuts = [_path_named(model, name) for name in options.output_layer]
        self.stateful = [path for path, layer in _calls(model) if any(one.carried_state for one in _parts(layer))]
        self.has_channels_first = "channels_first" in plan.era.shown_data_formats
        self._code_layers = copy.deepcopy(dict(code_layers(model)))
        self._use = {"packages": [(plan.kit.package, [2, 3])], "floatx": plan.era.floatx}

    def attempt_there(self, staged: StagedModel) -> Iterator[Attempt]:
        """For --python: the file as it is, code included."""
        if not self._builder:
            staged.write_config(self._config(staged))
        keras_2 = _TF_KERAS + _STANDALONE if self.family == TF_KERAS else _STANDALONE + _TF_KERAS
        packages = _KERAS_3 if self.family == KERAS3 else keras_2 + _KERAS_3
        load = self._load(staged, self._imports, provider=None)
        yield Attempt({"packages": packages, "floatx": None}, load, self._shared(staged))

    def attempts_here(self, staged: StagedModel) -> Iterator[Attempt]:
        """For the installed Keras: the way that shares least with k2sm comes first."""
        if self._builder:
            if self.family == KERAS1:
                raise Unavailable("no installed Keras takes code and weights as Keras 1 did.", USE_PYTHON)
            if building.means_the_same_here(self._maker.era):
                yield Attempt(self._use, self._load(staged, self.modules, None), self._shared(staged))
            note = building.UNDER_WRITERS_NAMES.format(self.era.writer)
            yield Attempt(self._use, self._load(staged, [], self._maker), [note])
            return
        earlier = None
        for keeps_ops in (True, False):
            config = self._config(staged)
            translated = disarm(config, self._code_layers, self.user, self.trust_code, keeps_ops)
            if len(translated) == earlier:
                return
            earlier = len(translated)
            configs.rename(config)
            configs.skip_initializers(config, self.user)
            staged.write_config(config)
            names = list(self.user), list(self.user.imported), list(self.user.named_in(config))
            provider = Provider(self.era, self.trust_code, translated, *names, self._asked, adapted_modules=[])
            shared = self._shared(staged) + _supplied(translated)
            is_needed = translated or self.modules
            yield Attempt(self._use, self._load(staged, self._imports, provider if is_needed else None), shared)
            if self.modules:
                provider.adapted_modules = self.modules
                adapted = "k2sm's loader ran the custom objects, which a plain import cannot."
                yield Attempt(self._use, self._load(staged, [], provider), [*shared, adapted])

    def _config(self, staged: StagedModel) -> Any:
        config = staged.config()
        configs.drop_compiling(config)
        point_at(self.user.vocabularies, entries_in(config))
        if self.sets_shapes:
            configs.set_input_shapes(config, self.shapes, self.family == KERAS3)
        return config

    def _load(
        self, staged: StagedModel, modules: list[str], provider: Provider | building.Maker | None
    ) -> dict[str, Any]:
        return {
            "file": str(staged.file),
            "architecture": staged.architecture and str(staged.architecture),
            "builder": self._builder,
            "by_name": self._ignores_unused and staged.file.name == "model.h5",
            "modules": modules,
            "kept": self._kept,
            "provider": provider and provider.for_script(),
            "inputs": list(self.shapes),
            "cuts": self.cuts,
            "stateful": self.stateful,
        }

    def _shared(self, staged: StagedModel) -> list[str]:
        sliced = "k2sm chose which statements of the custom objects to run."
        return ["k2sm parsed the YAML."] * staged.was_yaml + [sliced] * self.user.skips_actions


def _in_submodules(user: UserCode, modules: list[str], asked: set[str]) -> list[str]:
    """The classes that importing a package may not give, each as `module:Class`."""
    packages = tuple(f"{name}." for name in modules if not os.path.isfile(name))
    classes = [one for name, one in user.objects.items() if name in asked and isinstance(one, type)]
    return sorted({f"{one.__module__}:{one.__name__}" for one in classes if one.__module__.startswith(packages)})


def _supplied(translated: list[Layer | None]) -> list[str]:
    names = [ascii(layer.name) for layer in translated if layer]
    listed = ", ".join(names[:_NAMES_SHOWN]) + (" and more" if names[_NAMES_SHOWN:] else "")
    return [f"k2sm supplied the code of {listed}."] if names else []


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
