"""The three jobs on a project. The whole file is checked first; after that, one export's failure costs only itself."""

from __future__ import annotations

import contextlib
from dataclasses import fields, replace
from pathlib import Path
from typing import Any, Callable, Mapping, Sequence

from k2sm.errors import K2smError
from k2sm.export.publishing import Destination, VersionExists
from k2sm.jobs import entries
from k2sm.jobs.converting import convert_parts
from k2sm.jobs.describing import summary_of
from k2sm.jobs.guards import job_on
from k2sm.jobs.many import Item, Progress, Report, run_all
from k2sm.jobs.parts import Part
from k2sm.jobs.project.reading import Export, Project, read_project
from k2sm.options import DEFAULT_SIGNATURE, DEFAULT_TAG, VerifyOptions

Given = Mapping[str, Any]  # the options that the caller set


def convert_project(path: Path, only: Path | None, given: Given, jobs: int | None, progress: Progress) -> Report:
    is_forced = bool(given.get("force"))
    with job_on(path):
        project = read_project(path, {name: value for name, value in given.items() if name != "force"}, only)
        items = [
            Item(
                export.name,
                export.parts[0].model,
                _about(export.parts[0], export.path),
                _convert,
                (export.parts, export.path, is_forced),
                [(part.model, part.options) for part in export.parts],
                project.folder,
            )
            for export in project.exports
        ]
        reports = run_all(items, jobs or project.jobs, progress)
    return {"model": str(path), "export": None, "models": reports, "skipped": []}


def _convert(parts: Sequence[Part], output: Path, is_forced: bool, progress: Callable[[str], None]) -> Report:
    """In a project, `next` publishes a version only if the newest is out of date. No version is ever overwritten."""
    version = parts[0].options.model_version
    newest = _newest_version(output) if version == "next" and not is_forced else None
    if newest:
        with contextlib.suppress(VersionExists):
            return convert_parts(_with(parts, model_version=newest), output, progress).to_json()
    return convert_parts(_with(parts, force=True) if is_forced and not version else parts, output, progress).to_json()


def _with(parts: Sequence[Part], **changes: Any) -> list[Part]:
    return [replace(part, options=replace(part.options, **changes)) for part in parts]


def _newest_version(output: Path) -> str | None:
    newest = str(int(Destination(output, False, False, "next", []).path.name) - 1)
    return newest if (output / newest).is_dir() else None


def verify_project(path: Path, only: Path | None, given: Given, jobs: int | None, progress: Progress) -> Report:
    with job_on(path):
        project = read_project(path, {**given, "verify": True}, only)
        items = [_verifying(project, export, part) for export in project.exports for part in export.parts]
        reports = run_all(items, jobs or project.jobs, progress)
    passed = all(report.get("passed", False) for report in reports)
    return {"model": str(path), "export": None, "passed": passed, "models": reports, "skipped": []}


def _verifying(project: Project, export: Export, part: Part) -> Item:
    version = part.options.model_version
    path = export.path / str(_newest_version(export.path) or 1 if version == "next" else version or "")
    options = VerifyOptions(**{field.name: getattr(part.options, field.name) for field in fields(VerifyOptions)})
    if len(export.parts) > 1:
        options = replace(options, tags=options.tags or [DEFAULT_TAG])
    about = _about(part, path, export)
    return Item(
        export.name, part.model, about, _verify, (part.model, path, options), [(part.model, options)], project.folder
    )


def _verify(model: Path, export: Path, options: VerifyOptions, progress: Callable[[str], None]) -> Report:
    if not export.exists():
        raise K2smError("This export is not there.", "Run `k2sm convert` on the project.", str(export))
    progress("Verifying")
    return entries.verify(model, export, options)


def inspect_project(path: Path, given: Given) -> Report:
    with job_on(path):
        exports = read_project(path, given).exports
    models = [
        {**_about(part, export.path, export), **summary_of(part.model, part.options)}
        for export in exports
        for part in export.parts
    ]
    return {"kind": "project", "models": models, "skipped": []}


def _about(part: Part, path: Path, among: Export | None = None) -> Report:
    about: Report = {"model": str(part.model), "export": str(path)}
    if among:
        place = {"tags": part.options.tags or [DEFAULT_TAG], "signature": part.options.signature or DEFAULT_SIGNATURE}
        about["place"] = place if len(among.parts) > 1 else None
    return about
