"""The three jobs. Each returns the report that the command line prints with --json."""

from __future__ import annotations

import os
from dataclasses import fields
from pathlib import Path
from typing import Any, Dict, Mapping, Sequence, TypeVar, Union

from k2sm.errors import UsageError
from k2sm.jobs import entries, folders
from k2sm.jobs.isolation import run_job
from k2sm.jobs.live import convert_model
from k2sm.jobs.many import Progress
from k2sm.options import ConvertOptions, SharedOptions, VerifyOptions

PathLike = Union[str, "os.PathLike[str]"]
Names = Union[str, Sequence[str]]
Report = Dict[str, Any]
_Options = TypeVar("_Options", bound=SharedOptions)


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
    format: str = "saved-model",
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
    seed: int = 0,
    verify: bool = True,
    jobs: int | None = None,
    progress: Progress | None = None,
) -> Report:
    """Convert a Keras file or a folder of them, a SavedModel, or a live model. MismatchError: the numbers differ."""
    options = _options(ConvertOptions, locals())
    destination = Path(output) if output else None
    _require_jobs(jobs)

    def show(step: str, done: int, total: int) -> None:
        if progress:
            progress(step, done, total)

    if not isinstance(model, (str, os.PathLike)):
        return convert_model(model, destination, options, show)
    if folders.is_folder_of_models(Path(model)):
        return folders.convert_folder(Path(model), destination, options, jobs, show)
    return run_job(entries.convert, Path(model), destination, options, progress=show)


def inspect(path: PathLike, *, architecture: PathLike | None = None, assume: Mapping[str, str] | None = None) -> Report:
    """Describe a Keras file, a SavedModel, a GraphDef, or a folder of models."""
    options = _options(SharedOptions, locals())
    describe = folders.inspect_folder if folders.is_folder_of_models(Path(path)) else entries.inspect
    return {"path": str(path), **describe(Path(path), options)}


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
    seed: int = 0,
) -> Report:
    """Compare an export with its model or, given alone, with its replay record. See `report["passed"]`."""
    options = _options(VerifyOptions, locals())
    model, export = (None, model) if export is None else (model, export)
    if export is None:
        raise UsageError("verify needs an export.")
    report = run_job(entries.verify, Path(model) if model else None, Path(export), options)
    return {"model": model and str(model), "export": str(export), **report}


def _require_jobs(jobs: int | None) -> None:
    if jobs is not None and jobs < 1:
        raise UsageError("--jobs must be 1 or more.")


def _options(kind: type[_Options], arguments: Mapping[str, Any]) -> _Options:
    return kind(**{field.name: arguments[field.name] for field in fields(kind) if field.name in arguments})
