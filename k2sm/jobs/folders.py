"""Convert each Keras file in a folder. Needs no TensorFlow."""

from __future__ import annotations

import functools
import gc
import os
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Callable

from k2sm.errors import K2smError
from k2sm.export.formats import format_for
from k2sm.jobs import preparing
from k2sm.jobs.converting import convert_file
from k2sm.jobs.guards import job_on
from k2sm.options import ConvertOptions
from k2sm.report.failure import failure_report
from k2sm.source import sniff
from k2sm.source.reader import WeightsOnly

Progress = Callable[[str, int, int], None]  # the present step, models done, models in all

_MODEL_SUFFIXES = (".h5", ".hdf5", ".keras")


def convert_folder(folder: Path, output: Path, options: ConvertOptions, progress: Progress) -> dict[str, Any]:
    models, skipped = _sort_out(folder, options)
    if not models:
        raise K2smError("This folder holds no Keras file.", "Give a .h5 or .keras file, or a folder of them.")
    by_stem = defaultdict(list)
    for path in models:
        by_stem[path.stem].append(path)
    reports = []
    for done, path in enumerate(models):
        target = output / (path.stem + format_for(options).suffix_for(options))
        show = functools.partial(_step_of, progress, path, done, len(models))
        try:
            with job_on(path):
                _require_own_name(path, by_stem[path.stem], options)
                report = convert_file(path, target, options, show).to_json()
        except (Exception, SystemExit) as error:  # the user's own code may call exit()
            report = {"model": str(path), **failure_report(error)}
        reports.append(report)
        gc.collect()  # the command line runs without the collector
    return {"model": str(folder), "export": str(output), "models": reports, "skipped": skipped}


def _sort_out(folder: Path, options: ConvertOptions) -> tuple[list[Path], list[dict[str, str]]]:
    """Return the models, and the other files of their kinds. What is named as a model is one, so its fault is told."""
    models, skipped = [], []
    for path in sorted(folder.iterdir()):
        if path.name.startswith(".") or os.path.isdir(path):
            continue
        if path.suffix.lower() in _MODEL_SUFFIXES:
            models.append(path)
        elif sniff.is_keras_file(path):
            refusal = _refusal_to_read(path, options)
            if refusal is None or isinstance(refusal, WeightsOnly):
                models.append(path)
            else:
                skipped.append({"file": str(path), "cause": refusal.cause})
    return models, skipped


def _refusal_to_read(path: Path, options: ConvertOptions) -> K2smError | None:
    try:
        with job_on(path), ExitStack() as files:
            preparing.read(path, options, files)
    except K2smError as error:
        return error
    return None


def _require_own_name(path: Path, namesakes: list[Path], options: ConvertOptions) -> None:
    """A namesake that cannot be read will write nothing, and has its own error."""
    readable = [one for one in namesakes if not _refusal_to_read(one, options)] if len(namesakes) > 1 else []
    if path in readable and len(readable) > 1:
        raise K2smError(f"Another model in this folder is also named {path.stem}.", "Rename one of them.")


def _step_of(progress: Progress, path: Path, done: int, total: int, step: str) -> None:
    progress(f"{path.name}: {step}", done, total)
