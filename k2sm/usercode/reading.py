"""Find and parse the user's files: modules, scripts and notebooks."""

from __future__ import annotations

import ast
import json
import re
import sys
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path

from k2sm.errors import K2smError

_MAGIC = re.compile(r"^([ \t]*)(?:\w+\s*=\s*)?[%!].*$", re.MULTILINE)


def source_file(name: str) -> Path:
    """Find the file behind a --custom-objects value, which is a path or a module's name. Nothing is run."""
    return Path(str(spec_of(name).origin))


def spec_of(name: str) -> ModuleSpec:
    if Path(name).is_file():
        return ModuleSpec(Path(name).stem, None, origin=name)
    spec, folders = None, [str(Path.cwd()), *sys.path]
    for part in name.split("."):
        spec = PathFinder.find_spec(part, folders)
        folders = list(getattr(spec, "submodule_search_locations", None) or [])
    if spec is None or not is_source(spec):
        raise K2smError("This is neither a file nor a module written in Python.", "Check --custom-objects.", name)
    return spec


def is_source(spec: ModuleSpec) -> bool:
    return str(spec.origin).endswith(".py")


def is_installed(file: str) -> bool:
    return not {"site-packages", "dist-packages"}.isdisjoint(Path(file).parts)


def parse(file: str) -> ast.Module:
    content = Path(file).read_bytes()
    if not file.endswith(".ipynb"):
        return ast.parse(content, file)
    tree, lines = ast.parse(""), 0
    for cell in (cell for cell in json.loads(content)["cells"] if cell["cell_type"] == "code"):
        text = "".join(cell["source"])
        part = _cell(text) or _cell(_MAGIC.sub(r"\1pass", text))
        tree.body += ast.increment_lineno(part, lines).body if part else []
        lines += text.count("\n") + 1
    return tree


def _cell(text: str) -> ast.Module | None:
    """A cell that is not Python never ran as such."""
    try:
        return ast.parse(text)
    except SyntaxError:
        return None
