"""The three jobs. Each returns the report that the command line prints with --json."""

from __future__ import annotations

import contextlib
import functools
import gc
import os
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Callable, Dict, Iterator, Union

from k2sm import stack
from k2sm.errors import K2smError, UsageError, about
from k2sm.export import fingerprint, manifest, publishing
from k2sm.jobs import preparing
from k2sm.jobs.describing import describe_keras_file
from k2sm.jobs.witnesses import start_witnesses
from k2sm.options import ConvertOptions, VerifyOptions
from k2sm.report.conversion import as_json
from k2sm.report.failure import failure_report
from k2sm.report.usage import usage_examples
from k2sm.source import sniff
from k2sm.usercode.loader import source_file

PathLike = Union[str, "os.PathLike[str]"]
Report = Dict[str, Any]
Progress = Callable[[str, int, int], None]  # the present step, models done, models in all

_MODEL_SUFFIXES = (".h5", ".hdf5", ".keras")


def convert(
    model: PathLike, output: PathLike | None = None, *, progress: Progress | None = None, **options: Any
) -> Report:
    """Convert a Keras file, or each one in a folder. Raises MismatchError if the numbers differ."""
    chosen, path = ConvertOptions(**options), Path(model)
    show = progress or (lambda step, done, total: None)
    with _job(path):
        if sniff.kind_of(path) == sniff.FOLDER:
            return _convert_folder(path, Path(output or f"{os.path.abspath(path)}_savedmodel"), chosen, show)
        default = path.with_name(path.stem + (_graph_suffix(chosen) or "_savedmodel"))
        return _convert_file(path, Path(output or default), chosen, lambda step: show(step, 0, 1))


def inspect(path: PathLike, *, architecture: PathLike | None = None) -> Report:
    """Describe a Keras file, a SavedModel or a GraphDef."""
    with _job(Path(path)) as files:
        if sniff.kind_of(Path(path)) in sniff.KERAS_KINDS:
            described = describe_keras_file(Path(path), Path(architecture) if architecture else None, files)
            return {"path": str(path), **described}
        if architecture:
            raise UsageError("--architecture is for a Keras weights file, and this is an export.")
        sniff.require_export(Path(path))
        stack.import_tensorflow()
        from k2sm.check.lint import describe_export
        from k2sm.export.reading import read_export

        export = read_export(Path(path))
        report = {"path": str(path), **describe_export(export)}
        return {**report, "usage": usage_examples(export.path, report)}


def verify(model: PathLike | None, export: PathLike | None = None, **options: Any) -> Report:
    """Compare an export with its Keras file or, given alone, with its replay record. See `report["passed"]`."""
    chosen = VerifyOptions(**options)
    model, export = (None, model) if export is None else (model, export)
    if export is None:
        raise UsageError("verify needs an export.")
    with _job(Path(export)) as files:
        with about(model):
            witnesses = start_witnesses(Path(model), chosen, files) if model else []
            source = preparing.read(Path(model), chosen, files) if model else None
        sniff.require_export(Path(export))
        stack.import_tensorflow()
        from k2sm.check.replay import replay
        from k2sm.export.reading import read_export
        from k2sm.jobs.verifying import verify_against

        loaded = read_export(Path(export))
        report = as_json(verify_against(source, loaded, chosen, witnesses) if source else replay(loaded, chosen))
    return {"model": model and str(model), "export": str(export), **report}


def _convert_file(path: Path, output: Path, options: ConvertOptions, progress: Callable[[str], None]) -> Report:
    given = [
        path,
        *map(source_file, options.custom_objects),
        *(Path(one) for one in (options.architecture, options.inputs) if one),
    ]
    version = None if options.model_version is None else str(options.model_version)
    destination = publishing.Destination(output, options.format == "graph-def", options.force, version, given)
    settings = fingerprint.settings(options)
    previous = (
        None if options.force or options.inputs else fingerprint.unchanged_export(destination.path, path, settings)
    )
    if previous:
        publishing.touch(destination.path)
        return _conversion_report(path, destination.shown(destination.path), previous, up_to_date=True)

    progress("Reading")
    with contextlib.ExitStack() as resources:
        as_found = _identity(path)
        witnesses = start_witnesses(path, options, resources) if options.verify else []
        plan = preparing.prepare(preparing.read(path, options, resources), options)
        destination.require_free()
        staged = resources.enter_context(destination.staging())
        digest = resources.enter_context(ThreadPoolExecutor(1)).submit(manifest.sha256, path)
        progress("Importing TensorFlow")
        stack.import_tensorflow()
        from k2sm.jobs.exporting import write_export

        facts = write_export(
            plan, options, lambda: {"source_sha256": digest.result(), **settings}, staged, progress, witnesses
        )
        if _identity(path) != as_found:
            raise K2smError("The file changed during the conversion.", "Convert it again once it is written.")
        return _conversion_report(path, destination.publish(staged), facts, up_to_date=False)


def _identity(path: Path) -> tuple[int, ...]:
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns


def _conversion_report(model: Path, export: Path, facts: Report, up_to_date: bool) -> Report:
    shown = {key: value for key, value in facts.items() if key not in ("format", "files")}
    return {"model": str(model), "export": str(export), "up_to_date": up_to_date, **shown}


def _graph_suffix(options: ConvertOptions) -> str:
    return "" if options.format != "graph-def" else ".pbtxt" if options.as_text else ".pb"


def _convert_folder(folder: Path, output: Path, options: ConvertOptions, progress: Progress) -> Report:
    files = [path for path in sorted(folder.iterdir()) if not path.name.startswith(".") and not path.is_dir()]
    # A file that only looks like a model is included, so that its fault is reported.
    models = [path for path in files if path.suffix.lower() in _MODEL_SUFFIXES or sniff.is_keras_file(path)]
    if not models:
        raise K2smError("This folder holds no Keras file.", "Give a .h5 or .keras file, or a folder of them.")
    stems = Counter(path.stem for path in models)
    reports = []
    for done, path in enumerate(models):
        try:
            with _job(path):
                if stems[path.stem] > 1:
                    raise K2smError(f"Another model in this folder is also named {path.stem}.", "Rename one of them.")
                target = output / (path.stem + _graph_suffix(options))
                report = _convert_file(
                    path, target, options, functools.partial(_step_of, progress, path, done, len(models))
                )
        except Exception as error:
            report = {"model": str(path), **failure_report(error)}
        reports.append(report)
        gc.collect()
    return {"model": str(folder), "export": str(output), "models": reports}


def _step_of(progress: Progress, path: Path, done: int, total: int, step: str) -> None:
    progress(f"{path.name}: {step}", done, total)


@contextlib.contextmanager
def _job(path: Path) -> Iterator[contextlib.ExitStack]:
    """Name the file in errors, and pause the cycle collector, which would walk TensorFlow's objects over and over."""
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        with about(path), contextlib.ExitStack() as files:
            yield files
    except OSError as error:
        raise K2smError(
            f"{error.strerror or error}.",
            "Check the path, its permissions and the free space. Nothing was replaced.",
            os.fsdecode(error.filename or path),
        ) from error
    finally:
        if was_collecting:
            gc.enable()
