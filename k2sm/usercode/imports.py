"""What `import keras` and `import tensorflow` give inside the user's custom objects.

Each module is a view: a list of real modules that is searched in turn, under the paths of every release.
Keras's inner modules are reached here, and only when the user's own source names them.
"""

from __future__ import annotations

import contextlib
import functools
import importlib
import inspect
import re
from types import ModuleType, SimpleNamespace
from typing import Any, Callable, Sequence

import numpy as np
import tensorflow as tf

from k2sm.code.evaluate.dialect import Dialect
from k2sm.code.evaluate.tensorflow_names import either
from k2sm.meaning.era import Era
from k2sm.stack import Kit
from k2sm.usercode import era_names
from k2sm.usercode.missing import unavailable

_KERAS_PATH = re.compile(
    r"^(keras(?=\.(src|api)\b)|tf_keras|tensorflow(\.compat\.v\d|\.python|\.contrib)?\.keras)"
    r"(\.python\.keras|\.src|\.api)?(?=\.|$)"
)
# Modules that later releases merged or moved, by the package that held them.
_OLD_MODULES = {
    "keras": "applications engine initializations legacy objectives wrappers",
    "keras.backend": "common tensorflow_backend theano_backend",
    "keras.engine": "base_layer input_layer input_spec network sequential topology training",
    "keras.layers": """advanced_activations convolutional convolutional_recurrent core embeddings local merge noise
        normalization pooling recurrent wrappers""",
    "keras.legacy": "interfaces layers",
    "keras.utils": "conv_utils generic_utils layer_utils np_utils tf_utils",
}
# Standalone Keras's layer modules list no `__all__`, and code relies on what `import *` brought along.
_LAYERS_ALSO_GIVES = {
    **{name: f"keras.{name}" for name in ("activations", "constraints", "initializers", "regularizers")},
    "K": "keras.backend",
    "np": "numpy",
}
# Where Keras has moved the helpers of `keras.utils` and `keras.preprocessing`.
_NEW_HOMES = """utils saving utils.generic_utils utils.tf_utils utils.control_flow_util utils.conv_utils
    preprocessing.sequence preprocessing.text preprocessing.image"""
_NUMPY_ALIASES = SimpleNamespace(float=float, int=int, bool=bool, object=object, complex=complex, str=str)
_ABSENT = object()


class _View(ModuleType):
    """A module whose attributes are found when they are asked for."""

    def __init__(self, path: str, find: Callable[[str], Any], sources: Sequence[Any]) -> None:
        super().__init__(path)
        self.__find, self.__sources = find, sources

    def __getattr__(self, name: str) -> Any:
        if name == "__all__":
            names = {one for source in self.__sources for one in dir(source) if not one.startswith("_")}
            public = [one for one in sorted(names) if one == "merge" or not isinstance(self.__find(one), ModuleType)]
            return [*public, *_LAYERS_ALSO_GIVES] if self.__name__.startswith("keras.layers") else public
        value = _ABSENT if name.startswith("__") and name != "__version__" else self.__find(name)
        if value is _ABSENT:
            raise AttributeError(f"module '{self.__name__}' has no attribute '{name}'")
        return value


class _MergeView(_View):
    """`keras.layers.merge` was a function before it was a module, and both up to Keras 2.1."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.merge(*args, **kwargs)


class EraImports:
    def __init__(self, kit: Kit, era: Era) -> None:
        dialect = self._dialect = Dialect(kit, era)
        self.kit = kit
        self.registered: dict[str, Any] = {}  # kept apart from Keras's own registry, which outlives a job
        self._names = era_names.names_of_era(dialect, self.registered)
        self._views: dict[str, ModuleType] = {}
        self._given: dict[int, Any] = {}
        versions = [tf.compat.v1, tf.compat.v2]
        self._tensorflows = [*(versions if era.tensorflow == 1 else versions[::-1]), tf]

    def answers_for(self, package: str) -> bool:
        return package in ("keras", "tf_keras", "tensorflow", "numpy", "theano")

    def has_given(self, name: str, value: Any) -> bool:
        """Whether this is a class that the user merely imported from here."""
        return isinstance(value, type) and value.__name__ == name and id(value) in self._given

    def module(self, path: str, wanted: Sequence[str], has_fallback: bool = False) -> Any:
        """Answer an import statement. Unless it has a fallback, a name that is gone fails only when it is used."""
        is_gone = has_fallback and not self._exists(path)
        if is_gone or (has_fallback and any(not self._exists(f"{path}.{name}") for name in wanted if name != "*")):
            raise ImportError(f"{self.kit.name} has no {path if is_gone else ', '.join(wanted)}", name=path)
        package = path.partition(".")[0]
        if package == "numpy":
            return self._view("numpy") if path == "numpy" or not wanted else importlib.import_module(path)
        view = self._view(package)
        for part in path.split(".")[1:]:
            inner = self._view(f"{view.__name__}.{part}")
            if not isinstance(getattr(view, part, None), ModuleType):
                setattr(view, part, inner)
            view = inner
        if not wanted:
            return self._view(package)
        if "*" in wanted:
            return view
        return SimpleNamespace(**{name: self._imported(view, name) for name in wanted})

    def _exists(self, path: str) -> bool:
        package, _, name = path.rpartition(".")
        if not package:
            return path != "theano"
        if package.partition(".")[0] == "numpy":
            return hasattr(_real_module(package), name) or _real_module(path) is not None
        return self._exists(package) and (hasattr(self._view(package), name) or self._is_module(path))

    def _is_module(self, path: str) -> bool:
        ending = "." + path.rpartition(".")[2]
        sources = self._sources(_KERAS_PATH.sub("keras", path))
        return any(getattr(source, "__name__", "").endswith(ending) for source in sources if source is not None)

    def _imported(self, view: ModuleType, name: str) -> Any:
        path = f"{view.__name__}.{name}"
        if hasattr(view, name):
            return getattr(view, name)
        if self._is_module(path):
            return self._view(path)
        return self._give(unavailable(path, f"{self.kit.name} does not have it"))

    def _view(self, path: str) -> ModuleType:
        path = _KERAS_PATH.sub("keras", path)
        if path not in self._views:
            sources = [source for source in self._sources(path) if source is not None]
            view = _MergeView if path == "keras.layers.merge" else _View
            self._views[path] = view(path, functools.partial(self._find, path, sources), sources)
        return self._views[path]

    def _sources(self, path: str) -> list[Any]:
        package, *parts = path.split(".")
        if package == "numpy":
            return [_NUMPY_ALIASES, np]
        if package == "theano":
            return []
        if package == "tensorflow":
            public = [_walk(root, parts) for root in self._tensorflows]
            if parts[:1] == ["compat"] and len(parts) > 1:  # the source has chosen a version itself
                public = public[-1:]
            if parts == ["config"]:  # TensorFlow 1.15 has its functions for devices only there
                public.append(tf.config.experimental)
            return public if any(public) else [_real_module(path)]
        keras = self.kit.keras
        area = parts[0] if parts else ""
        sources = [self._names.get("layers" if area in ("engine", "legacy") else area), _walk(keras, parts)]
        if parts:
            sources += map(_real_module, self.kit.inner_modules(parts))
        if area in ("engine", "legacy"):
            return [*sources, keras.layers, keras.models]
        sources += [getattr(keras, area, None)] if len(parts) > 1 else []
        if area in ("utils", "preprocessing", "saving"):
            homes = [home.split(".") for home in _NEW_HOMES.split()]
            sources += [_walk(keras, home) or _real_module(self.kit.inner_modules(home)[0]) for home in homes]
        return sources

    def _find(self, path: str, sources: Sequence[Any], name: str) -> Any:
        inner_path = f"{path}.{name}"
        if _KERAS_PATH.fullmatch(inner_path) or inner_path in (
            "keras.backend.tf",
            "keras.backend.tensorflow_backend.tf",
        ):
            return self._view("tensorflow" if name == "tf" else "keras")
        if path.startswith("keras.layers") and name in _LAYERS_ALSO_GIVES:
            return self._view(_LAYERS_ALSO_GIVES[name])
        if name in _OLD_MODULES.get(path, "").split():
            return self._view(inner_path)
        found = [value for value in (getattr(source, name, _ABSENT) for source in sources) if value is not _ABSENT]
        if not found:
            return _ABSENT
        if path == "numpy":
            return found[0]
        if path.startswith("tensorflow") and name == "cond":
            return functools.partial(_cond, found[0])
        if isinstance(found[0], ModuleType):
            # A module that another merely imports, as `keras.layers.core` does `K`, is known by its own name.
            own_name = found[0].__name__.rpartition(".")[2]
            if own_name == name or name in ("v1", "v2") or path.startswith("tensorflow"):
                return self._view(inner_path)
            return self._view("keras.backend") if own_name == "backend" else found[0]
        if path.startswith("tensorflow") and len(sources) > 1:
            first, second = (
                getattr(_walk(root, path.split(".")[1:]), name, None) for root in (tf.compat.v1, tf.compat.v2)
            )
            if first is not second and inspect.isfunction(first) and inspect.isfunction(second):
                return _of_either_version(inner_path.replace("tensorflow", "tf", 1), first, second, self._dialect)
        return self._give(found[0])

    def _give(self, value: Any) -> Any:
        self._given[id(value)] = value
        return value


def _of_either_version(name: str, first: Any, second: Any, dialect: Dialect) -> Any:
    @functools.wraps(first if dialect.era.tensorflow == 1 else second)
    def call(*args: Any, **kwargs: Any) -> Any:
        return either(name, first, second, dialect, *args, **kwargs)

    return call


def _cond(cond: Any, pred: Any, true_fn: Any = None, false_fn: Any = None, *args: Any, **kwargs: Any) -> Any:
    truth = pred.known_truth() if hasattr(pred, "known_truth") else None
    if truth is None or true_fn is None or false_fn is None:
        return cond(pred, true_fn, false_fn, *args, **kwargs)
    return true_fn() if truth else false_fn()


def _walk(root: Any, parts: Sequence[str]) -> Any:
    found = functools.reduce(lambda module, part: getattr(module, part, None), parts, root)
    return found if isinstance(found, ModuleType) else None


def _real_module(path: str) -> ModuleType | None:
    with contextlib.suppress(ImportError):
        return importlib.import_module(path)
    return None
