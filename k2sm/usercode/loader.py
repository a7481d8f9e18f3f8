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
import os
import sys
import traceback
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any, Iterable, Iterator, Sequence

from k2sm import stack
from k2sm.errors import K2smError
from k2sm.meaning.era import Era
from k2sm.meaning.gate import UserCode
from k2sm.stack.making import is_making_models
from k2sm.usercode import python2
from k2sm.usercode.asking import classes_among
from k2sm.usercode.definitions import Collector
from k2sm.usercode.installed import add_plainly
from k2sm.usercode.missing import missing_module
from k2sm.usercode.packages import Package, add_classes
from k2sm.usercode.reading import is_installed, is_source, parse, source_file, spec_of
from k2sm.usercode.script import TRAINING_METHODS, Script, Statement

__all__ = ["load_custom_objects", "source_file"]

# Packages that others import, and that are written for an old Keras too.
_ADD_ONS = ("keras_", "efficientnet", "classification_models")


def load_custom_objects(
    names: Sequence[str], era: Era, wanted: Iterable[str] | None = None, possible: Iterable[str] = ()
) -> UserCode:
    """Run each file, notebook or module, and gather what a model may reach of it.

    With `wanted`, only what those names need is run of the user's own files, and what defines a function or class
    among `possible`. Installed modules run whole. A package's submodules are searched for the classes that are asked.
    """
    stack.import_tensorflow()  # only here: `source_file` must do without
    from k2sm.usercode.imports import EraImports
    from k2sm.usercode.pruning import freezable

    kit, wanted = stack.kit_for(era.writer), None if wanted is None else set(wanted)
    imports, possible = EraImports(kit, era), set(possible)
    loaders: dict[Path, _Loader] = {}
    collector = Collector(imports.has_given)
    for name in names:
        folder = Path(name).resolve().parent if Path(name).is_file() else Path.cwd()
        asked = None if wanted is None else {*wanted, *possible}
        loader = loaders.setdefault(folder, _Loader(imports, era, folder, asked, collector.user.kept))
        try:
            with _never_training(kit):
                package = None if Path(name).is_file() else Package(name)
                classes = classes_among(wanted or (), possible, package.recorded_in(possible) if package else {})
                if package and add_plainly(package, kit, era, classes, {*(wanted or ()), *possible}, collector):
                    continue
                module = loader.load_own(name) if package else loader.run_once(spec_of(name))
                loader.define(module, wanted or set())
                collector.add(name, module, loader.own_sources(module))
                if package:
                    add_classes(package, module, classes, loader.load_own, collector, imports.registered)
        except (Exception, SystemExit) as error:
            raise _failure(error, name, loader) from error
    collector.user.skips_actions = any(one.skips_actions for one in loaders.values())
    user = collector.with_registered(imports.registered)
    user.objects = {name: freezable(value) for name, value in user.objects.items()}
    return user


class _Trains(Exception):
    """The user's code went on to train or save a model."""


@contextlib.contextmanager
def _never_training(kit: stack.Kit) -> Iterator[None]:
    def refuse(*args: Any, **kwargs: Any) -> None:
        raise _Trains

    with contextlib.ExitStack() as undo:
        for method in (method for method in TRAINING_METHODS if hasattr(kit.keras.Model, method)):
            stack.patch(undo, kit.keras.Model, method, refuse)
        yield


def _failure(error: BaseException, name: str, loader: _Loader) -> K2smError:
    if isinstance(error, K2smError):
        return error
    files = {module.__file__ for module in loader.trees}
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename in files]
    place = loader.running or (frames and (frames[-1].filename, frames[-1].lineno))
    where = f" at line {place[1]} of {Path(place[0]).name}" if place else ""
    if isinstance(error, _Trains):
        return K2smError(
            f"What the model needs of this code depends on a statement{where} that trains or saves a model.",
            'Move that statement under `if __name__ == "__main__":`, or give the definitions their values directly.',
            name,
        )
    return K2smError(
        f"The custom objects cannot be loaded{where}: {type(error).__name__}: {error}",
        "Mend that line for Python 3, or copy the definitions to a file of their own; --debug shows more.",
        name,
    )


class _Loader:
    """Runs the user's modules: the named one, those beside it or in its package, and Keras's add-ons."""

    def __init__(self, imports: Any, era: Era, folder: Path, asked: set[str] | None, kept: dict[str, set[int]]) -> None:
        self.imports, self.era, self.asked, self.kept = imports, era, asked, kept
        self.folders = [str(folder), os.getcwd()]
        self.modules: dict[str, ModuleType] = {}
        self.trees: dict[ModuleType, ast.Module] = {}
        self.running: tuple[str, int] | None = None  # the file and line of the last statement that did not end
        self._scripts: dict[ModuleType, Script] = {}  # of the modules that run in part
        self._done: set[Statement] = set()
        self._sought: dict[str, set[str]] = {}  # by module: the names that its `import *` has to bring
        self._builtins = {**python2.BUILTINS, **vars(builtins), "__import__": self._import}
        self._adapted: set[type] = set()
        self._reads_value = False  # as in `shape[1].value`, which only TensorFlow 1's shapes have

    @property
    def skips_actions(self) -> bool:
        return any(one.acts and one not in self._done for script in self._scripts.values() for one in script.statements)

    def own_sources(self, entry: ModuleType) -> dict[ModuleType, ast.Module]:
        """The modules that are the user's own code: the named one, those of its package, and those beside it."""
        tops = {module: module.__name__.partition(".")[0] for module in (entry, *self.trees)}
        return {one: self.trees[one] for one in self.trees if tops[one] == tops[entry] or self._lies_beside(tops[one])}

    def run_once(self, spec: ModuleSpec) -> ModuleType:
        return self.modules.get(spec.name) or self._run(spec, spec.name)

    def load_own(self, name: str) -> ModuleType:
        package, _, last = name.rpartition(".")
        parent = self.load_own(package) if package else None
        if name in self.modules:
            return self.modules[name]
        spec = PathFinder.find_spec(last, getattr(parent, "__path__", []) if parent else [*self.folders, *sys.path])
        if spec is None:
            raise ModuleNotFoundError(f"No module named '{name}'", name=name)
        is_compiled = spec.submodule_search_locations is None and not is_source(spec)
        module = importlib.import_module(name) if is_compiled else self._run(spec, name)
        if parent:
            vars(parent).setdefault(last, module)
        return module

    def _run(self, spec: ModuleSpec, name: str) -> ModuleType:
        module = self.modules[name] = ModuleType(name)
        folders, file = spec.submodule_search_locations, spec.origin
        vars(module).update(__builtins__=self._builtins, __package__=name.rpartition(".")[0])
        if folders is not None:
            vars(module).update(__path__=list(folders), __package__=name)
        if not file or file == "namespace":
            return module
        module.__file__ = file
        tree = self.trees[module] = parse(file)
        self._reads_value |= any(isinstance(node, ast.Attribute) and node.attr == "value" for node in ast.walk(tree))
        if self.asked is None or is_installed(file):
            with self._running(module):
                exec(compile(tree, file, "exec", dont_inherit=True), vars(module))
            return module
        self._scripts[module] = script = Script(
            tree, file, self._lies_beside, self.asked if is_making_models() else None
        )
        self.kept[os.path.realpath(file)] = set(script.always_kept)
        vars(module)["__getattr__"] = functools.partial(self._on_demand, module)
        self.define(module, set())
        return module

    def define(self, module: ModuleType, names: set[str]) -> None:
        """Run what these names need of a module that runs in part."""
        script, file = self._scripts.get(module), str(module.__dict__.get("__file__"))
        if script is None:
            return
        needed = script.needed_for(names, self.asked or ())
        sought = self._sought.setdefault(module.__name__, set())
        is_seeking_more = not names <= sought
        sought.update(names, *(one.uses for one in needed))
        fresh = [one for one in needed if one not in self._done]
        again = [one for one in needed if (fresh and script.is_reassigned(one)) or one.is_star_import]
        due = [one for one in needed if one in fresh or (one in again and (fresh or is_seeking_more))]
        self._done.update(due)
        self.kept[os.path.realpath(file)].update(one.place for one in due)
        outer = self.running
        for statement in (one for one in due if one.trains):
            self.running = (file, statement.node.lineno)
            raise _Trains
        with self._running(module):
            for statement in due:
                self.running = (file, statement.node.lineno)
                exec(statement.code, vars(module))
        self.running = outer
        for first, *rest in script.neighbours_members(fresh):
            functools.reduce(lambda owner, part: getattr(owner, part, None), rest, vars(module).get(first))
        for statement in (one for one in script.unneeded_neighbours(needed) if one not in self._done):
            self._load_for_its_registrations(statement.node, module)

    def _load_for_its_registrations(self, node: Any, importer: ModuleType) -> None:
        name, outer = getattr(node, "module", node.names[0].name) or "", self.running
        with contextlib.suppress(ImportError, SyntaxError):  # nothing else of it is needed
            self._import(name, vars(importer), level=getattr(node, "level", 0))
        self.running = outer

    def _on_demand(self, module: ModuleType, name: str) -> Any:
        if not name.startswith("__") or name == "__all__":
            self.define(module, {name})
        if name not in vars(module):
            raise AttributeError(f"module '{module.__name__}' has no attribute '{name}'")
        return vars(module)[name]

    @contextlib.contextmanager
    def _running(self, module: ModuleType) -> Iterator[None]:
        from k2sm.usercode import adapters

        with contextlib.ExitStack() as undo:
            if module.__name__ not in sys.modules:  # dataclasses look their module up there
                sys.modules[module.__name__] = module
                undo.callback(sys.modules.pop, module.__name__, None)
            yield
        classes = [one for one in vars(module).values() if isinstance(one, type) and one.__module__ == module.__name__]
        for cls in (cls for cls in dict.fromkeys(classes) if cls not in self._adapted):
            self._adapted.add(cls)
            adapters.adapt(cls, set(self.modules), self.era, self._reads_value)

    def _is_own(self, top: str) -> bool:
        return top in self.modules or self._lies_beside(top) or top.startswith(_ADD_ONS)

    def _lies_beside(self, top: str) -> bool:
        beside, found = (PathFinder.find_spec(top, folders) for folders in (self.folders[:1], self.folders))
        if top in self.modules or (beside and is_source(beside)):
            return found is not None
        # A bare folder, and whatever is in the working folder, yields to an installed package.
        return found is not None and importlib.util.find_spec(top) is None

    def _import(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Sequence[str] = (), level: int = 0
    ) -> Any:
        """What is missing fails where the source has a fallback, and otherwise once it is used, as much never is."""
        importer = self.modules.get((globals or {}).get("__name__", ""))
        if level:
            name = importlib.util.resolve_name("." * level + name, globals["__package__"])
        top, fromlist = name.partition(".")[0], fromlist or ()
        has_fallback = importer in self.trees and _catches_errors(self.trees[importer], sys._getframe(1).f_lineno)
        if self.imports.answers_for(top):
            return self.imports.module(name, fromlist, has_fallback)
        try:
            module = self.load_own(name) if self._is_own(top) else None
            if module is None:
                return builtins.__import__(name, globals, locals, fromlist, 0)
        except ModuleNotFoundError as error:
            if has_fallback or error.name != top or importer is None or is_installed(str(importer.__file__)):
                raise
            return missing_module(name if fromlist else top)
        if "*" in fromlist and module in self._scripts:
            self.define(module, self._sought.get(getattr(importer, "__name__", ""), set()))
            public = getattr(module, "__all__", [one for one in vars(module) if not one.startswith("_")])
            return SimpleNamespace(**{one: vars(module)[one] for one in public if one in vars(module)})
        for item in fromlist:
            if not hasattr(module, item) and PathFinder.find_spec(item, getattr(module, "__path__", [])):
                setattr(module, item, self.load_own(f"{name}.{item}"))
        return module if fromlist else self.modules[top]


def _catches_errors(tree: ast.Module, line: int) -> bool:
    """Whether a line lies in the body of a `try` that has a handler."""
    guarded = (one for node in ast.walk(tree) if isinstance(node, ast.Try) and node.handlers for one in node.body)
    return any(getattr(node, "lineno", None) == line for one in guarded for node in ast.walk(one))
