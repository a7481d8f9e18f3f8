"""Convert or describe each model in a folder. Needs no TensorFlow: workers do the converting."""

from __future__ import annotations

import contextlib
import os
from collections import defaultdict
from pathlib import Path
from typing import Callable

from k2sm.errors import K2smError
from k2sm.export.formats import format_for
from k2sm.jobs.converting import convert_file
from k2sm.jobs.describing import summary_of
from k2sm.jobs.finding import Found, export_name, find_models, refusal_to_open
from k2sm.jobs.guards import job_on
from k2sm.jobs.many import Item, Progress, Report, fitted_to, run_all
from k2sm.options import ConvertOptions, SharedOptions
from k2sm.report.failure import failure_report
from k2sm.source import sniff
from k2sm.source.reader import WeightsOnly, read_source
from k2sm.stack import system


def is_folder_of_models(path: Path) -> bool:
    with job_on(path):
        return path.is_dir() and sniff.kind_of(path) == sniff.FOLDER


def inspect_folder(folder: Path, options: SharedOptions) -> Report:
    with job_on(folder):
        found = find_models(folder)
        found.require_models()
    models = [summary_of(model, fitted_to(model, options)) for model in found.models]
    return {"kind": "folder", "models": models, "skipped": found.skipped_as_json()}


def convert_folder(
    folder: Path, output: Path | None, options: ConvertOptions, jobs: int | None, progress: Progress
) -> Report:
    suffix = format_for(options).suffix_for(options)
    output = output or Path(f"{os.path.abspath(folder)}_savedmodel")
    with job_on(folder):
        progress("Looking for models", 0, 1)
        found = find_models(folder, output)
        # The files directly in the folder are what the user pointed at: they fail, where the rest is skipped.
        extras = {model for model in found.models if model.parent != folder or not _is_file(model)}
        for model in extras:
            cause = _lack_of_architecture(model, options)
            if cause:
                found.skipped[model] = cause
        targets = {one: output / one.parent.relative_to(folder) / (export_name(one) + suffix) for one in found.models}
        reports = _settle_clashes(found, targets, extras, options)
        found.require_models()
        items = [
            _item(folder, model, targets[model], fitted_to(model, options))
            for model in found.models
            if model not in reports
        ]
        reports.update(zip((item.model for item in items), run_all(items, jobs, progress)))
    models = [reports[model] for model in found.models]
    return {"model": str(folder), "export": str(output), "models": models, "skipped": found.skipped_as_json()}


def _item(folder: Path, model: Path, target: Path, options: ConvertOptions) -> Item:
    name = str(model.relative_to(folder))
    return Item(name, model, {"model": str(model)}, _convert, (model, target, options), [(model, options)])


def _convert(model: Path, target: Path, options: ConvertOptions, progress: Callable[[str], None]) -> Report:
    return convert_file(model, target, options, progress).to_json()


def _is_file(model: Path) -> bool:
    return os.path.lexists(model) and not os.path.isdir(model)


def _lack_of_architecture(model: Path, options: SharedOptions) -> str | None:
    """Training leaves many weights behind that nobody means to convert."""
    if options.architecture:
        return None
    with contextlib.suppress(K2smError, OSError), contextlib.ExitStack() as files:  # converting it will say why
        if sniff.kind_of(model) == sniff.CHECKPOINT:
            return "A checkpoint holds no architecture, which --architecture gives."
        try:
            read_source(model, None, files)
        except WeightsOnly as error:
            return error.cause
    return None


def _is_readable(model: Path, options: SharedOptions) -> bool:
    return not refusal_to_open(model) and not _lack_of_architecture(model, options)


def _settle_clashes(
    found: Found, targets: dict[Path, Path], extras: set[Path], options: SharedOptions
) -> dict[Path, Report]:
    """Leave no two exports at one path or one inside another. Return the reports of the models that fail for it."""
    claims = defaultdict(list)
    for model, target in targets.items():
        claims[system.comparable(target)].append(model)
    sources = {system.comparable(model) for model in extras}
    failures = {}
    for place, models in claims.items():
        outer = next((claims[parent][0] for parent in place.parents if parent in claims), None)
        # A namesake that cannot be read will write nothing, and has its own error.
        readable = [model for model in models if len(models) == 1 or _is_readable(model, options)]
        rivals = [model for model in readable if model not in extras] or readable
        for model in readable:
            if outer:
                found.skipped[model] = f"Its export would lie inside that of {outer}. Rename one of them."
            elif model not in rivals:
                found.skipped[model] = f"Its export would replace that of {rivals[0]}. Rename one of them."
            elif model in extras and place in sources:
                found.skipped[model] = "Its export would replace a model. Choose another OUTPUT."
            elif len(rivals) > 1:
                cause = f"Another model in this folder is also named {export_name(model)}."
                error = K2smError(cause, "Rename one of them.", str(model))
                failures[model] = {"model": str(model), **failure_report(error)}
    return failures
