"""Tell what the user's modules define from what they merely import."""

from __future__ import annotations

import ast
import re
from types import ModuleType
from typing import Any, Callable, Iterator, Mapping

from k2sm.meaning.catalogue import FOREIGN_LAYERS
from k2sm.meaning.gate import UserCode

_KERAS_MODULE = re.compile(r"(keras|tf_keras|tensorflow(_core)?)\.")
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


def bound_names(node: ast.AST) -> Iterator[str]:
    """The names that a statement defines or assigns in its own scope. An import does neither."""
    if isinstance(node, _DEFINITIONS):
        yield node.name
    elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
        yield node.id
    else:
        for child in ast.iter_child_nodes(node):
            yield from bound_names(child)


def definition(tree: ast.Module, name: str) -> list[str]:
    """The statements that define a name, and those that define what they use."""
    wanted, statements = [name], []
    for one in wanted:
        for statement in (statement for statement in tree.body if one in bound_names(statement)):
            statements.append(ast.dump(statement))
            used = [node.id for node in ast.walk(statement) if isinstance(node, ast.Name)]
            wanted += [other for other in dict.fromkeys(used) if other not in wanted]
    return statements


class Collector:
    """Gathers the names of several sources. `is_keras_class` knows a class of Keras's under its own name."""

    def __init__(self, is_keras_class: Callable[[str, Any], bool]) -> None:
        self._is_keras_class = is_keras_class
        self.user = UserCode()
        self._first: dict[str, tuple[str, ast.Module | None]] = {}

    def add(self, source: str, entry: ModuleType, own: Mapping[ModuleType, ast.Module]) -> None:
        defined = {name: tree for module, tree in own.items() for name in bound_names(tree) if module is entry}
        own_values = {id(vars(module).get(name)) for module, tree in own.items() for name in bound_names(tree)}
        for name, value in vars(entry).items():
            if name.startswith("__") or isinstance(value, ModuleType) or self._is_keras_class(name, value):
                continue
            if isinstance(value, type) and value.__name__ == name and _KERAS_MODULE.match(value.__module__):
                continue
            is_layer = isinstance(value, type) and hasattr(value, "add_weight") and name not in FOREIGN_LAYERS
            if id(value) in own_values or is_layer:
                self._define(name, value, source, defined.get(name))
            else:
                self.user.imported[name] = value

    def add_class(self, source: str, name: str, value: Any, replaces: Any) -> None:
        """Offer a class of a submodule, if Keras could have saved it. What its package exports may be another."""
        if not (isinstance(value, type) and hasattr(value, "get_config")):
            return
        if name in self.user.objects and self.user.objects[name] is replaces:
            self.user.objects[name] = value
        self._define(name, value, source, None)

    def _define(self, name: str, value: Any, source: str, tree: ast.Module | None) -> None:
        first_source, first_tree = self._first.setdefault(name, (source, tree))
        if self.user.objects.setdefault(name, value) is value:
            return
        if tree is None or first_tree is None or definition(tree, name) != definition(first_tree, name):
            self.user.clashes[name] = (first_source, source)

    def with_registered(self, registered: Mapping[str, Any]) -> UserCode:
        self.user.objects.update(registered)
        self.user.registered.update(registered)
        return self.user
