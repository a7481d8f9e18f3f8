"""The three jobs. Each returns the report that the command line prints with --json."""

from __future__ import annotations

import os
from dataclasses import fields
from pathlib import Path
from typing import Any, Dict, Mapping, Sequence, Union

from k2sm.errors import UsageError
from k2sm.jobs import entries, folders, project
from k2sm.jobs.guards import job_on
from k2sm.jobs.isolation import run_job
from k2sm.jobs.live import convert_model
from k2sm.jobs.many import Progress
from k2sm.options import ConvertOptions, SharedOptions, VerifyOptions

PathLike = Union[str, "os.PathLike[str]"]
Names = Union[str, Sequence[str]]
Report = Dict[str, Any]


def convert(
    model: PathLike | Any,
    output: PathLike | None = None,
    *,
    architecture: PathLike | None = None,
    ignore_unused_weights: bool = False,
    custom_objects: PathLike | Sequence[PathLike] = (),
    vocabulary: PathLike | Sequence[PathLike] = (),
    trust_code: bool = False,
    assume: Mapping[str, str] | None = None,
    batch_size: int | None = None,
    input_shape: Mapping[str, Sequence[int | None]] | None = None,
    output_layer: Names = (),
    input_key: Names = (),
    output_key: Names = (),
    signature: str | None = None,
    tags: Names = (),
    format: str | None = None,
    as_text: bool = False,
    keep_variables: bool = False,
    fuse: bool = False,
    quantize: str | None = None,
    force: bool = False,
    model_version: int | str | None = None,
    warmup: bool = False,
    image_input: str | None = None,
    image_resize: str | None = None,
    labels: PathLike | None = None,
    top_k: int | None = None,
    target: str | None = None,
    inputs: PathLike | None = None,
    expected: PathLike | None = None,
    python: PathLike | None = None,
    quick: bool = False,
    rtol: float | None = None,
    atol: float | None = None,
    seed: int | None = None,
    verify: bool = True,
    jobs: int | None = None,
    progress: Progress | None = None,
) -> Report:
    """Convert a model's file or folder, a live model, a folder of models or a project.

    MismatchError: the numbers differ. Of many models, each has its own report or error in `report["models"]`.
    """
    given = _given(ConvertOptions, locals())
    destination, show = Path(output) if output else None, _shown_by(progress)
    _require_jobs(jobs)
    if not isinstance(model, (str, os.PathLike)):
        return convert_model(model, destination, ConvertOptions(**given), show)
    if _is_project(model):
        return project.convert_project(Path(model), destination, given, jobs, show)
    options = ConvertOptions(**given)
    if folders.is_folder_of_models(Path(model)):
        return folders.convert_folder(Path(model), destination, options, jobs, show)
    return run_job(entries.convert, Path(model), destination, options, progress=show)


def inspect(path: PathLike, *, architecture: PathLike | None = None, assume: Mapping[str, str] | None = None) -> Report:
    """Describe a Keras file, a SavedModel, a GraphDef, a folder of models or a project."""
    given = _given(SharedOptions, locals())
    if _is_project(path):
        return {"path": str(path), **project.inspect_project(Path(path), given)}
    describe = folders.inspect_folder if folders.is_folder_of_models(Path(path)) else entries.inspect
    return {"path": str(path), **describe(Path(path), SharedOptions(**given))}


def verify(
    model: PathLike | None,
    export: PathLike | None = None,
    *,
    architecture: PathLike | None = None,
    ignore_unused_weights: bool = False,
    custom_objects: PathLike | Sequence[PathLike] = (),
    vocabulary: PathLike | Sequence[PathLike] = (),
    trust_code: bool = False,
    assume: Mapping[str, str] | None = None,
    batch_size: int | None = None,
    input_shape: Mapping[str, Sequence[int | None]] | None = None,
    output_layer: Names = (),
    input_key: Names = (),
    output_key: Names = (),
    signature: str | None = None,
    tags: Names = (),
    inputs: PathLike | None = None,
    expected: PathLike | None = None,
    python: PathLike | None = None,
    quick: bool = False,
    rtol: float | None = None,
    atol: float | None = None,
    seed: int | None = None,
    jobs: int | None = None,
    progress: Progress | None = None,
) -> Report:
    """Compare an export with its model or its replay record, or all those of a project. See `report["passed"]`."""
    given, show = _given(VerifyOptions, locals()), _shown_by(progress)
    _require_jobs(jobs)
    if model and _is_project(model):
        return project.verify_project(Path(model), Path(export) if export else None, given, jobs, show)
    options = VerifyOptions(**given)
    model, export = (None, model) if export is None else (model, export)
    if export is None:
        raise UsageError("verify needs an export.")
    show("Verifying", 0, 1)
    report = run_job(entries.verify, Path(model) if model else None, Path(export), options)
    return {"model": model and str(model), "export": str(export), **report}


def _is_project(path: PathLike) -> bool:
    with job_on(Path(path)):
        return project.is_project_file(Path(path))


def _shown_by(progress: Progress | None) -> Progress:
    """What the caller's function returns stays here, since it may not cross to a worker."""

    def show(step: str, done: int, total: int) -> None:
        if progress:
            progress(step, done, total)

    return show


def _require_jobs(jobs: int | None) -> None:
    if jobs is not None and jobs < 1:
        raise UsageError("--jobs must be 1 or more.")


def _given(kind: type[SharedOptions], arguments: Mapping[str, Any]) -> dict[str, Any]:
    """The options that the caller set, which alone override a project's."""
    given = {}
    for field in fields(kind):
        value = arguments.get(field.name)
        is_empty = value is None or (isinstance(value, (tuple, list, dict)) and not value)
        if not is_empty and (field.type != "bool" or value != field.default):
            given[field.name] = value
    return given
