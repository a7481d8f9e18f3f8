"""Find the submodule of a package that defines a class, by reading its source. Nothing is run to find it."""

from __future__ import annotations

import ast
import re
from collections import defaultdict
from pathlib import Path
from types import ModuleType
from typing import Any, Callable, Iterable, Iterator, Mapping

from k2sm.errors import K2smError
from k2sm.usercode.definitions import Collector, bound_names, definition
from k2sm.usercode.reading import parse, source_file

_CLASS = re.compile(rb"^[ \t]*class[ \t]+(\w+)", re.MULTILINE)
_IMPORTS_TF_KERAS = re.compile(rb"^[ \t]*(import|from) tf_keras\b", re.MULTILINE)
_NO_LIBRARY_CODE = re.compile(r"__main__|setup|conftest|tests?|test_.*|.*_test|modular_.*")


class Package:
    """The classes in and under a module."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.knows_tf_keras = False
        self._files: dict[str, dict[str, Path]] = defaultdict(dict)  # by class, then by module
        for module, file in _modules(name.partition(".")[0]):
            text = file.read_bytes()
            self.knows_tf_keras |= b"tf_keras" in text and bool(_IMPORTS_TF_KERAS.search(text))
            for found in _CLASS.findall(text) if f"{module}.".startswith(f"{name}.") else ():
                self._files[found.decode()][module] = file

    def recorded_in(self, texts: set[str]) -> dict[str, set[str]]:
        """The classes that a config names together with their module."""
        found = {name: texts.intersection(self._files[name]) for name in texts.intersection(self._files)}
        return {name: modules for name, modules in found.items() if modules}

    def home(self, name: str, recorded: Iterable[str], is_exported: bool) -> str | None:
        """The module to take a class from. `recorded` are those that the file gives for it."""
        files = self._files.get(name, {})
        named = {module: files[module] for module in recorded if module in files}
        if is_exported and not named:
            return None
        trees = {module: _tree(file) for module, file in sorted((named or files).items())}
        homes = [module for module, tree in trees.items() if name in bound_names(tree)]
        if len(homes) > 1 and (named or not _are_copies([trees[module] for module in homes], name)):
            raise K2smError(
                f"The model uses {name}, which {homes[0]} and {homes[1]} both define.",
                f"Pass the one that the model was made with to --custom-objects, in place of {self.name}.",
            )
        return homes[0] if homes else None


def add_classes(
    package: Package,
    entry: ModuleType,
    classes: Mapping[str, set[str]],
    load: Callable[[str], ModuleType],
    collector: Collector,
    registered: Mapping[str, Any],
) -> None:
    """Load the submodules that define these classes. What has a meaning already keeps it, unless the file differs."""
    for name, recorded in sorted(classes.items()):
        home = package.home(name, recorded, name in collector.user or name in registered)
        if home:
            collector.add_class(home, name, getattr(load(home), name, None), vars(entry).get(name))


def _are_copies(trees: list[ast.Module], name: str) -> bool:
    """Equal text can mean different things where a name in it is imported, so the imports have to be equal too."""

    def meaning(tree: ast.Module) -> list[str]:
        imports = [node for node in ast.walk(tree) if isinstance(node, (ast.Import, ast.ImportFrom))]
        relative = [str(id(node)) for node in imports if getattr(node, "level", 0)]
        return [*definition(tree, name), *map(ast.dump, imports), *relative]

    return all(meaning(tree) == meaning(trees[0]) for tree in trees[1:])


def _tree(file: Path) -> ast.Module:
    try:
        return parse(str(file))
    except SyntaxError as error:
        raise K2smError(
            f"The custom objects cannot be read at line {error.lineno} of {file}: {error.msg}.",
            "Mend that line for Python 3, or pass the submodule that defines the model's classes.",
        ) from None


def _modules(top: str) -> Iterator[tuple[str, Path]]:
    try:
        entry = source_file(top)
    except K2smError:  # a bare folder
        return
    if entry.name != "__init__.py":
        yield top, entry
        return
    for file in entry.parent.rglob("*.py"):
        parts = [part for part in file.relative_to(entry.parent).with_suffix("").parts if part != "__init__"]
        if all(part.isidentifier() and not _NO_LIBRARY_CODE.fullmatch(part) for part in parts) and file.is_file():
            yield ".".join([top, *parts]), file
