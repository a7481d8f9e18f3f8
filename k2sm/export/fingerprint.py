"""All that decides an export's bytes, in a form that holds no path and needs no TensorFlow."""

from __future__ import annotations

import ast
import dataclasses
import hashlib
import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Iterator, Sequence

from k2sm import stack
from k2sm.export import manifest
from k2sm.export.manifest import sha256
from k2sm.options import ConvertOptions
from k2sm.usercode.loader import source_file
from k2sm.version import __version__

_NO_EFFECT_ON_BYTES = ("force", "model_version", "inputs", "expected", "python")


def settings(options: ConvertOptions) -> dict[str, Any]:
    """The manifest's `options` and `versions`. Files among the options are given by their hashes."""
    recorded = {key: value for key, value in dataclasses.asdict(options).items() if key not in _NO_EFFECT_ON_BYTES}
    recorded["architecture"] = options.architecture and sha256(Path(options.architecture))
    recorded["custom_objects"] = list(dict.fromkeys(_code_hash(source_file(name)) for name in options.custom_objects))
    return {"options": recorded, "versions": {"k2sm": __version__, **stack.versions()}}


def unchanged_export(folder: Path, source: Path, wanted: dict[str, Any]) -> dict[str, Any] | None:
    """Return the manifest of the export in `folder` if converting again would give the same bytes."""
    record = manifest.read(folder)
    if record is None or any(record[key] != value for key, value in wanted.items()):
        return None
    if wanted["options"]["verify"] and not record.get("verification"):  # only the user's samples verified it
        return None
    with ThreadPoolExecutor(1) as background:
        is_intact = background.submit(manifest.is_intact, folder, record)
        return record if sha256(source) == record["source_sha256"] and is_intact.result() else None


def _code_hash(entry: Path) -> str:
    """Hash a file with the user's own modules that it imports, and the top file of each installed one."""
    installed = [Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib", "platlib")]
    files = [entry.resolve()]
    for file in files:
        if file is files[0] or not any(folder in file.parents for folder in installed):
            files += [one for one in dict.fromkeys(_imported_files(file, files[0].parent)) if one not in files]
    return hashlib.sha256("".join(map(sha256, files)).encode()).hexdigest()


def _imported_files(file: Path, home: Path) -> Iterator[Path]:
    try:
        tree = ast.parse(file.read_bytes())
    except (SyntaxError, ValueError):  # loading the file will say so
        return
    for node in ast.walk(tree):
        if isinstance(node, (ast.Import, ast.ImportFrom)):
            level, package = getattr(node, "level", 0), getattr(node, "module", None)
            folders = (
                [str(parent) for parent in list(file.parents)[level - 1 : level]]
                if level
                else [str(home), ".", *sys.path]
            )
            for alias in node.names:
                yield from _files_along(f"{package}.{alias.name}" if package else alias.name, folders)


def _files_along(module: str, folders: Sequence[str]) -> Iterator[Path]:
    """The files that importing `a.b.c` may run, found without running any."""
    parts = module.split(".")
    for folder in folders:
        for end in range(1, len(parts) + 1):
            stem = Path(folder, *parts[:end])
            yield from (file.resolve() for file in (stem / "__init__.py", Path(f"{stem}.py")) if file.is_file())
