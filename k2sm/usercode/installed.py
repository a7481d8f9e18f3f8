"""Import an installed package as any program does, where that gives it the Keras that it would have had."""

from __future__ import annotations

import contextlib
import importlib
import operator
import os
import sys
from typing import Any, Iterable, Iterator, Mapping

from k2sm import stack
from k2sm.meaning.era import Era
from k2sm.usercode.definitions import Collector
from k2sm.usercode.packages import Package, add_classes
from k2sm.usercode.reading import is_installed, parse, source_file
from k2sm.writers import KERAS3, TF_KERAS

# The scopes in which a package's users load its models. They say which of its namesakes is meant.
_SCOPES = {"tensorflow_model_optimization": ("sparsity.keras.prune_scope", "quantization.keras.quantize_scope")}


def add_plainly(
    package: Package, kit: stack.Kit, era: Era, classes: Mapping[str, set[str]], asked: set[str], collector: Collector
) -> bool:
    """Return False, having added nothing, if the package needs the names of the writer's era."""
    file = str(source_file(package.name))
    is_of_today = era.writer.family == KERAS3 or (era.writer.family == TF_KERAS and era.tensorflow == 2)
    gets_this_keras = kit.package != "tf_keras" or package.knows_tf_keras
    if not (is_installed(file) and is_of_today and gets_this_keras) or kit.predates_tensorflow_2:
        return False
    with _leaving_no_traces():
        try:
            entry = importlib.import_module(package.name)
        except (ImportError, AttributeError):  # it uses what Keras has moved since
            return False
        own = {entry: parse(file)}
        for module in {_own_module(vars(entry).get(name), package) for name in asked} - {None, entry}:
            own[module] = parse(module.__file__)
        collector.add(package.name, entry, own)
        scoped = _in_scopes(entry, kit, classes)
        add_classes(package, entry, classes, importlib.import_module, collector, {**_registered(kit, asked), **scoped})
    collector.with_registered({**_registered(kit, asked), **scoped})
    return True


def _in_scopes(entry: Any, kit: stack.Kit, names: Iterable[str]) -> dict[str, Any]:
    found = {}
    for path in _SCOPES.get(entry.__name__, ()):
        with operator.attrgetter(path)(entry)():
            found.update({name: one for name in names for one in [kit.keras.utils.get_registered_object(name)] if one})
    return found


def _own_module(value: Any, package: Package) -> Any:
    name = str(getattr(value, "__module__", ""))
    module = sys.modules.get(name) if name.partition(".")[0] == package.name.partition(".")[0] else None
    return module if str(getattr(module, "__file__", "")).endswith(".py") else None


def _registered(kit: stack.Kit, asked: set[str]) -> dict[str, Any]:
    """What Keras's registry holds under the names that are asked. One that is unambiguous needs no package."""
    found = {key: one for key, one in kit.keras.utils.get_custom_objects().items() if _bare(key) in asked}
    meanings = {key: {id(one) for other, one in found.items() if _bare(other) == _bare(key)} for key in found}
    return {**{_bare(key): one for key, one in found.items() if len(meanings[key]) == 1}, **found}


def _bare(name: str) -> str:
    return name.rpartition(">")[2]


@contextlib.contextmanager
def _leaving_no_traces() -> Iterator[None]:
    """Packages greet on stdout, and set variables such as TF_USE_LEGACY_KERAS, which child processes would inherit."""
    before = dict(os.environ)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    finally:
        for name in set(os.environ) - set(before):
            del os.environ[name]
        os.environ.update(before)
