"""From a project file to its exports. Whatever is wrong with the file is found here, with its line."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Iterator, Mapping

from k2sm.errors import K2smError, UsageError
from k2sm.export.formats import format_for
from k2sm.jobs.folders import is_folder_of_models
from k2sm.jobs.many import unfit_options
from k2sm.jobs.parts import Part, require_one_export
from k2sm.jobs.project.document import Value, at_line, read_document
from k2sm.jobs.project.settings import (
    Setting,
    Settings,
    entries_of,
    files_named,
    naming_files,
    path_from,
    placed,
    read_settings,
    read_value,
    whole_number,
)
from k2sm.options import VERIFYING_OPTIONS, ConvertOptions, flag, split_tags
from k2sm.stack import system

MAX_PARTS = 5000

_ANCHOR_KEYS = ("x-", ".")
_PLACES = {"meta-graphs": "tags", "signatures": "signature"}  # from the outside in
# What an option on the command line puts aside in the file, since the two cannot go together.
_DISPLACES = {"verify": (*VERIFYING_OPTIONS, "expected"), "quick": ("python",), "python": ("quick",)}


@dataclass
class Export:
    name: str  # as written
    path: Path
    line: int
    parts: list[Part]
    files: dict[Path, int]  # what it is made from, with the lines that say so


@dataclass
class Project:
    folder: Path
    exports: list[Export]
    jobs: int | None


def read_project(path: Path, given: Mapping[str, Any], only: Path | None = None) -> Project:
    """`given` holds the command line's options, and `only` names an export or a folder of some. Paths are absolute."""
    for name in _PLACES.values():
        if name in given:
            raise UsageError(f"{flag(name)} cannot be given for a whole project.", "Set it in the file.")
    base, cwd = system.real_path(path.parent), Path.cwd()
    entries = entries_of(read_document(path), "a project, with `exports` and options")
    entries = {key: value for key, value in entries.items() if not key.startswith(_ANCHOR_KEYS)}
    top, rest = read_settings(entries, ("exports", "jobs"), base)
    if "exports" not in rest:
        raise UsageError("A project file needs `exports`.", "Under it, give each export's path and its `model`.")
    jobs = read_value("jobs", rest["jobs"], whole_number) if "jobs" in rest else None
    if jobs is not None and jobs < 1:
        raise at_line(rest["jobs"].line, "jobs must be 1 or more.")
    reader = _Reader(base, {name: placed(name, value, cwd) for name, value in given.items()})
    exports = [reader.export(*entry, top) for entry in entries_of(rest["exports"], "the exports' paths").items()]
    _require_apart(exports)
    exports = _chosen(exports, only, base) if only else exports
    for export in exports:
        _require_files(export)
    return Project(base, exports, jobs)


class _Reader:
    def __init__(self, base: Path, given: Mapping[str, Any]) -> None:
        self._base, self._given, self._count = base, given, 0

    def export(self, name: str, value: Value, top: Settings) -> Export:
        if not name.strip() or not name.isprintable():
            raise at_line(value.line, f"{name!r} is no path for an export.")
        with naming_files(value.line):
            export = Export(name, path_from(self._base, name), value.line, [], {})
        for settings, line in self._models(value, top, list(_PLACES)):
            self._count += 1
            if self._count > MAX_PARTS:
                raise at_line(line, f"A project may have {MAX_PARTS:,} models, and this has more.", "Split it.")
            export.parts.append(self._part(settings, line, export))
        try:
            require_one_export(export.parts)
        except UsageError as error:
            raise _in_the_files_words(error, value.line) from None
        return export

    def _models(
        self, value: Value, outer: Settings, levels: list[str], place: Settings | None = None
    ) -> Iterator[tuple[Settings, int]]:
        """Yield the settings and the line of each model at or below an entry."""
        if isinstance(value.content, str) and value.content:
            entries = {"model": value}
        else:
            entries = entries_of(value, "a model and its options") if value.content else {}
        own, rest = read_settings(entries, levels, self._base)
        place = place or {}
        for name in own.keys() & place.keys():
            raise at_line(own[name].line, f"{name} is already given by the name at line {place[name].line}.")
        if len(rest) > 1:
            cause = "An export takes meta-graphs or signatures, not both."
            raise at_line(rest["signatures"].line, cause, "Put the signatures inside their MetaGraph.")
        model = {**outer, **own}.get("model")
        unfit = unfit_options(Path(model.value)) if model and model.value and not rest else ()
        settings = {**{name: one for name, one in outer.items() if name not in unfit}, **place, **own}
        if not rest:
            yield settings, value.line
        for level, group in rest.items():
            for name, inner in entries_of(group, level).items():
                named = {_PLACES[level]: Setting(split_tags([name]) if level == "meta-graphs" else name, inner.line)}
                yield from self._models(inner, settings, levels[levels.index(level) + 1 :], {**place, **named})

    def _part(self, settings: Settings, line: int, export: Export) -> Part:
        model = settings.pop("model", None)
        if not model or not model.value:
            raise at_line(line, "This names no model.", "Add `model: FILE`, indented under it.")
        written = {name: one.value for name, one in settings.items()}
        refusal = _refusal(written)
        if refusal:
            to_blame = [
                one.line
                for name, one in settings.items()
                if str(_refusal({key: value for key, value in written.items() if key != name})) != str(refusal)
            ]
            raise _in_the_files_words(refusal, max(to_blame, default=line))
        unfit = unfit_options(Path(model.value))
        values = _overridden(written, {name: value for name, value in self._given.items() if name not in unfit})
        refusal = _refusal(values)
        if refusal:
            raise UsageError(f"The command line does not fit line {line}: {refusal.cause}", refusal.remedy)
        for name, one in {"model": model, **settings}.items():
            if name == "model" or values.get(name) is one.value:
                export.files.update(dict.fromkeys(files_named(name, one.value), one.line))
        return Part(Path(model.value), ConvertOptions(**values))


def _overridden(written: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    displaced = {other for name in given for other in _DISPLACES.get(name, ()) if name != "verify" or not given[name]}
    if "model_version" in given:
        displaced.add("force")
    return {**{name: value for name, value in written.items() if name not in displaced}, **given}


def _refusal(values: Mapping[str, Any]) -> UsageError | None:
    try:
        format_for(ConvertOptions(**values))
    except UsageError as error:
        return error
    return None


def _in_the_files_words(error: UsageError, line: int) -> UsageError:
    return at_line(line, re.sub(r"(?<!\S)--(?=\w)", "", error.cause), error.remedy)


def _place(path: Path) -> Path:
    """Case is ignored on every system, so that a project that works on one works on all."""
    return Path(str(system.real_path(path)).lower())


def _require_apart(exports: list[Export]) -> None:
    """Exports are built side by side, and each replaces all that is at its path."""
    places: dict[Path, Export] = {}
    for export in exports:
        other = places.setdefault(_place(export.path), export)
        if other is not export:
            raise at_line(export.line, f"The export at line {other.line} has the same path.", "Give each its own.")
    for place, export in places.items():
        for outer in (places[parent] for parent in place.parents if parent in places):
            cause = f"This export lies inside {outer.name}, the export at line {outer.line}."
            raise at_line(export.line, cause, "Put them side by side.")
    for file, line in {file: line for export in exports for file, line in export.files.items()}.items():
        place = _place(file)
        for export in (places[one] for one in (place, *place.parents) if one in places):
            if not export.parts[0].options.model_version:
                cause = f"{file.name} would be replaced by {export.name}, the export at line {export.line}."
                raise at_line(line, cause, "Keep the exports apart from what they are made from.")
    models = {_place(part.model): export.files[part.model] for export in exports for part in export.parts}
    for place, export in places.items():
        for line in (models[parent] for parent in place.parents if parent in models):
            raise at_line(export.line, f"This export lies inside the model at line {line}.", "Put it outside.")


def _chosen(exports: list[Export], only: Path, base: Path) -> list[Export]:
    for wanted in (_place(base / only), _place(only)):
        chosen = [export for export in exports if wanted in (_place(export.path), *_place(export.path).parents)]
        if chosen:
            return chosen
    names = ", ".join(export.name for export in exports[:10]) + (" and more" if exports[10:] else "")
    raise UsageError(f"The project has no export at {only}.", f"Name one of its own, or none for all: {names}.")


def _require_files(export: Export) -> None:
    for file, line in export.files.items():
        if not os.path.exists(file) and not os.path.exists(f"{file}.index"):
            raise K2smError(f"Line {line}: There is no file {file}.", "Paths are relative to the project file.")
    for part in export.parts:
        if is_folder_of_models(part.model):
            raise at_line(export.files[part.model], "This folder is no model.", "Give each model in it an export.")
