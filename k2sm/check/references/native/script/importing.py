# mypy: allow-untyped-defs
# ruff: noqa: UP004, UP010
"""Import the user's code plainly, but for the statements of a training script that the model does not need."""

from __future__ import absolute_import

import ast
import importlib
import os
import sys
import types

_KEPT = {}  # type: ignore[var-annotated]


def run_only(kept):
    """From now on, a file in `kept` runs only the top-level statements whose positions it lists."""
    _KEPT.update((_native(file), set(places)) for file, places in kept.items())
    if sys.version_info[0] == 2:  # noqa: UP036
        sys.meta_path.insert(0, _Python2Finder())
        return
    from importlib.machinery import SourceFileLoader

    whole = SourceFileLoader.get_code
    SourceFileLoader.get_code = lambda self, name: _code(self.path) if _is_kept(self.path) else whole(self, name)


def imported(name):
    """Import a file or a module as a script beside it would."""
    name = _native(name)
    is_file = os.path.isfile(name)
    folder = os.path.dirname(os.path.abspath(name)) if is_file else os.getcwd()
    sys.path.insert(0, folder)
    try:
        if not is_file:
            return importlib.import_module(name)
        stem = os.path.splitext(os.path.basename(name))[0]
        return _run(types.ModuleType(stem), name if stem in sys.modules else stem, name)
    finally:  # what Keras imports later must not come from there
        sys.path[:] = [path for path in sys.path if path != folder] + [folder]


def _native(name):
    return name if isinstance(name, str) else name.encode(sys.getfilesystemencoding())


def _is_kept(file):
    return os.path.realpath(file) in _KEPT


def _code(file):
    with open(file, "rb") as source:
        tree = compile(source.read(), file, "exec", ast.PyCF_ONLY_AST, True)
    if _is_kept(file):
        tree.body = [one for place, one in enumerate(tree.body) if place in _KEPT[os.path.realpath(file)]]
    return compile(tree, file, "exec", 0, True)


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
