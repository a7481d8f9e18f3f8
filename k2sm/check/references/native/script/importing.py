# mypy: allow-untyped-defs
# ruff: noqa: UP004, UP010
"""Import the user's code plainly, but for the statements of a training script that the model does not need."""

from __future__ import absolute_import

import ast
import copy
import importlib
import os
import sys
import types

_KEPT = {}  # type: ignore[var-annotated]


def run_only(kept):
    """From now on, a file in `kept` runs only the top-level statements whose positions it lists.

    Each imported name counts as a statement. Beside the positions stands the code of a notebook, or None.
    """
    _KEPT.update((_native(file), (set(places), code)) for file, (places, code) in kept.items())
    if sys.version_info[0] == 2:  # noqa: UP036
        sys.meta_path.insert(0, _Python2Finder())
        return
    from importlib.machinery import SourceFileLoader

    whole = SourceFileLoader.get_code
    SourceFileLoader.get_code = lambda self, name: _code(self.path) if _is_kept(self.path) else whole(self, name)


def imported(name):
    """Import a file, a module or a `module:Class` as a script beside it would."""
    name = _native(name)
    is_file = os.path.isfile(name)
    folder = os.path.dirname(os.path.abspath(name)) if is_file else os.getcwd()
    sys.path.insert(0, folder)
    try:
        if not is_file:
            return _member(*name.split(":")) if ":" in name else importlib.import_module(name)
        stem = os.path.splitext(os.path.basename(name))[0]
        return _run(types.ModuleType(stem), name if stem in sys.modules else stem, name)
    finally:  # what Keras imports later must not come from there
        sys.path[:] = [path for path in sys.path if path != folder] + [folder]


def _member(path, name):
    """A module that holds that name alone. Another release of the package may keep it elsewhere, and export it."""
    holder = types.ModuleType(path)
    try:  # noqa: SIM105
        setattr(holder, name, getattr(importlib.import_module(path), name))
    except (ImportError, AttributeError):
        pass
    return holder


def _native(name):
    return name if isinstance(name, str) else name.encode(sys.getfilesystemencoding())


def _is_kept(file):
    return os.path.realpath(file) in _KEPT


def _code(file):
    places, code = _KEPT.get(os.path.realpath(file), (None, None))
    with open(file, "rb") as source:
        tree = compile(code.encode("utf-8") if code else source.read(), file, "exec", ast.PyCF_ONLY_AST, True)
    if places is not None:
        body = [part for one in tree.body for part in _one_name_each(one)]
        tree.body = [one for place, one in enumerate(body) if place in places]
    return compile(tree, file, "exec", 0, True)


def _one_name_each(statement):
    is_import = isinstance(statement, (ast.Import, ast.ImportFrom))
    for alias in statement.names if is_import else [None]:
        part = copy.copy(statement)
        if is_import:
            part.names = [alias]
        yield part


def _run(module, key, file):
    module.__file__ = file
    sys.modules[key] = module
    exec(_code(file), vars(module))
    return module


class _Python2Finder(object):
    def find_module(self, name, folders=None):
        for stem in (os.path.join(folder, name.rpartition(".")[2]) for folder in folders or sys.path):
            for file in (os.path.join(stem, "__init__.py"), stem + ".py"):
                if os.path.isfile(file):
                    self.file = file
                    return self if _is_kept(file) else None
        return None

    def load_module(self, name):
        module = types.ModuleType(name)
        if os.path.basename(self.file) == "__init__.py":
            module.__path__ = [os.path.dirname(self.file)]
        return _run(module, name, self.file)
