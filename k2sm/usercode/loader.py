"""Load the user's own layers and functions, as written for the Keras that saved the model.

Their modules get an `import` of their own, which answers for `keras` and `tensorflow` with views of the
Keras that builds the model. A module is in `sys.modules` only while it runs, so the caller's imports stay theirs.
"""

from __future__ import annotations

import ast
import builtins
import contextlib
import functools
import importlib.util
import sys
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any, Sequence

from k2sm import stack
from k2sm.errors import K2smError
from k2sm.meaning.era import Era
from k2sm.meaning.gate import UserCode
from k2sm.usercode.definitions import Collector

_PYTHON_2 = {"xrange": range, "unicode": str, "basestring": str, "long": int, "reduce": functools.reduce}


def source_file(name: str) -> Path:
    """Find the file behind a --custom-objects value, which is a path or a module's name. Nothing is run."""
    return Path(str(_spec_of(name).origin))


def _spec_of(name: str) -> ModuleSpec:
    if Path(name).is_file():
        return ModuleSpec(Path(name).stem, None, origin=name)
    spec, folders = None, [str(Path.cwd()), *sys.path]
    for part in name.split("."):
        spec = PathFinder.find_spec(part, folders)
        folders = list(getattr(spec, "submodule_search_locations", None) or [])
    if spec is None or not _is_source(spec):
        raise K2smError("This is neither a file nor a module written in Python.", "Check --custom-objects.", name)
    return spec


def _is_source(spec: ModuleSpec) -> bool:
    return str(spec.origin).endswith(".py")


def load_custom_objects(names: Sequence[str], era: Era) -> UserCode:
    """Run each file or module, and gather what a model may reach of it."""
    from k2sm.usercode import adapters  # these two import TensorFlow, which `source_file` must not
    from k2sm.usercode.imports import EraImports

    imports = EraImports(stack.kit_for(era.writer), era)
    loaders: dict[Path, _Loader] = {}
    collector = Collector(imports.has_given)
    for name in names:
        folder = Path(name).resolve().parent if Path(name).is_file() else Path.cwd()
        loader = loaders.setdefault(folder, _Loader(imports, folder))
        try:
            module = loader.run_once(_spec_of(name)) if Path(name).is_file() else loader.load_own(name)
        except K2smError:
            raise
        except (Exception, SystemExit) as error:
            raise K2smError(
                f"The custom objects cannot be loaded: {type(error).__name__}: {error}",
                "Keep only the definitions in that file, in Python 3; --debug shows the line.",
                name,
            ) from error
        collector.add(name, module, loader.own_sources(module))
    for loader in loaders.values():
        adapters.adapt(list(loader.modules.values()), era, loader.reads_value)
    return collector.with_registered(imports.registered)


class _Loader:
    """Runs the user's modules: the named one, those beside it or in its package, and add-ons named `keras_*`."""

    def __init__(self, imports: Any, folder: Path) -> None:
        self.imports = imports
        self.folder = str(folder)
        self.modules: dict[str, ModuleType] = {}
        self.trees: dict[ModuleType, ast.Module] = {}
        self.builtins = {**_PYTHON_2, **vars(builtins), "__import__": self.import_hook}
        self.reads_value = False  # as in `shape[1].value`, which only TensorFlow 1's shapes have

    def own_sources(self, entry: ModuleType) -> dict[ModuleType, ast.Module]:
        """The modules that are the user's own code: the named one, those of its package, and those beside it."""
        tops = {module: module.__name__.partition(".")[0] for module in (entry, *self.trees)}
        return {one: self.trees[one] for one in self.trees if tops[one] == tops[entry] or self._lies_beside(tops[one])}

    def run_once(self, spec: ModuleSpec) -> ModuleType:
        return self.modules.get(spec.name) or self.run(spec)

    def run(self, spec: ModuleSpec, name: str | None = None) -> ModuleType:
        name = name or spec.name
        module = self.modules[name] = ModuleType(name)
        folders = spec.submodule_search_locations
        vars(module).update(__builtins__=self.builtins, __package__=name.rpartition(".")[0])
        if folders is not None:
            vars(module).update(__path__=list(folders), __package__=name)
        if spec.origin and spec.origin != "namespace":
            module.__file__ = spec.origin
            tree = self.trees[module] = ast.parse(Path(spec.origin).read_bytes(), spec.origin)
            self.reads_value |= any(isinstance(node, ast.Attribute) and node.attr == "value" for node in ast.walk(tree))
            with contextlib.ExitStack() as undo:
                if name not in sys.modules:  # dataclasses look their module up there
                    sys.modules[name] = module
                    undo.callback(sys.modules.pop, name, None)
                exec(compile(tree, spec.origin, "exec", dont_inherit=True), vars(module))
        return module

    def load_own(self, name: str) -> ModuleType:
        if name in self.modules:
            return self.modules[name]
        package, _, last = name.rpartition(".")
        parent = self.load_own(package) if package else None
        if name in self.modules:  # its package imported it
            return self.modules[name]
        spec = PathFinder.find_spec(last, getattr(parent, "__path__", []) if parent else [self.folder, *sys.path])
        if spec is None:
            raise ModuleNotFoundError(f"No module named '{name}'", name=name)
        is_compiled = spec.submodule_search_locations is None and not _is_source(spec)
        module = importlib.import_module(name) if is_compiled else self.run(spec, name)
        if parent:
            setattr(parent, last, module)
        return module

    def _is_own(self, top: str) -> bool:
        return top in self.modules or self._lies_beside(top) or top.startswith("keras_")

    def _lies_beside(self, top: str) -> bool:
        spec = PathFinder.find_spec(top, [self.folder])
        # As in Python, a bare folder yields to an installed package.
        return spec is not None and (_is_source(spec) or importlib.util.find_spec(top) is None)

    def import_hook(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Sequence[str] = (), level: int = 0
    ) -> Any:
        if level:
            name = importlib.util.resolve_name("." * level + name, globals["__package__"])
        top = name.partition(".")[0]
        if self.imports.answers_for(top):
            return self.imports.module(name, fromlist or ())
        if not self._is_own(top):
            return builtins.__import__(name, globals, locals, fromlist, 0)
        module = self.load_own(name)
        for item in fromlist or ():
            if not hasattr(module, item) and PathFinder.find_spec(item, getattr(module, "__path__", [])):
                setattr(module, item, self.load_own(f"{name}.{item}"))
        return module if fromlist else self.modules[top]
