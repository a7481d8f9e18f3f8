"""Find and parse the user's files: modules, scripts and notebooks."""

from __future__ import annotations

import ast
import contextlib
import json
import re
import sys
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path

from k2sm.errors import K2smError
from k2sm.usercode.python2 import parse_python_2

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
    if file.endswith(".ipynb"):
        code, is_python_2 = _notebook(file)
        return (parse_python_2 if is_python_2 else ast.parse)(code, file)
    content = Path(file).read_bytes()
    try:
        return ast.parse(content, file)
    except SyntaxError:
        with contextlib.suppress(SyntaxError):
            return parse_python_2(content.decode("utf-8-sig", "replace"), file)
        raise


def notebook_code(file: str) -> str:
    """A notebook as a script, in which its lines of code keep their numbers."""
    return _notebook(file)[0]


def _notebook(file: str) -> tuple[str, bool]:
    notebook = json.loads(Path(file).read_bytes())
    is_python_2 = str(notebook.get("metadata", {}).get("language_info", {}).get("version")).startswith("2.")
    cells = ["".join(cell["source"]) for cell in notebook["cells"] if cell["cell_type"] == "code"]
    return "".join(_as_python(cell, is_python_2) + "\n" for cell in cells), is_python_2


def _as_python(cell: str, is_python_2: bool) -> str:
    """A cell that is not Python never ran as such."""
    for text in (cell, _MAGIC.sub(r"\1pass", cell)):
        with contextlib.suppress(SyntaxError):
            (parse_python_2 if is_python_2 else ast.parse)(text, "")
            return text
    return "\n" * cell.count("\n")
