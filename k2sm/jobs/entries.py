"""Where each job starts: paths and options in, a report out. Each imports TensorFlow only if it comes to need it."""

from __future__ import annotations

import os
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from k2sm import stack
from k2sm.errors import UsageError, about
from k2sm.export.formats import format_for
from k2sm.jobs import preparing
from k2sm.jobs.converting import convert_file
from k2sm.jobs.describing import describe_keras_file
from k2sm.jobs.finding import export_name
from k2sm.jobs.guards import Watch, given_files, job_on
from k2sm.jobs.many import Progress
from k2sm.jobs.tracing import require_fit_for_saved_model
from k2sm.jobs.witnesses import start_witnesses
from k2sm.options import ConvertOptions, SharedOptions, VerifyOptions
from k2sm.report.usage import usage_examples
from k2sm.source import sniff


def convert(path: Path, output: Path | None, options: ConvertOptions, progress: Progress) -> dict[str, Any]:
    suffix = format_for(options).suffix_for(options) or "_savedmodel"
    with job_on(path):
        path = _whole(path)
        output = output or _beside(path, suffix)
        return convert_file(path, output, options, lambda step: progress(step, 0, 1)).to_json()


def _whole(model: Path) -> Path:
    """saved_model.pb stands for its folder."""
    return model.parent if model.is_file() and sniff.kind_of(model) == sniff.SAVED_MODEL else model


def _beside(model: Path, suffix: str) -> Path:
    if model.name in ("", ".."):
        model = Path(os.path.abspath(model))
    return model.parent / (export_name(model) + suffix)


def inspect(path: Path, options: SharedOptions) -> dict[str, Any]:
    with job_on(path), Watch(given_files(path, options)) as watch, ExitStack() as files:
        if sniff.kind_of(path) in sniff.KERAS_KINDS:
            architecture = Path(options.architecture) if options.architecture else None
            report = describe_keras_file(path, architecture, files, options.assume)
        elif options.architecture or options.assume:
            raise UsageError(
                f"--{'assume' if options.assume else 'architecture'} is for a Keras file, and this is an export."
            )
        else:
            report = _describe_export(path)
        watch.require_unchanged()
    return report


def _describe_export(path: Path) -> dict[str, Any]:
    sniff.require_export(path)
    stack.import_tensorflow()
    from k2sm.check.lint import describe_export
    from k2sm.export.reading import read_export

    export = read_export(path)
    report = describe_export(export)
    return {**report, "usage": usage_examples(export.path, report)}


def verify(model: Path | None, path: Path, options: VerifyOptions) -> dict[str, Any]:
    with job_on(path), Watch(given_files(model, options)) as watch, ExitStack() as resources:
        source, witnesses = None, []
        is_saved_model = model is not None and sniff.kind_of(model) == sniff.SAVED_MODEL
        if is_saved_model:
            require_fit_for_saved_model(options)
        elif model:
            with about(model):
                witnesses = start_witnesses(options, resources)
                source = preparing.read(model, options, resources)
        sniff.require_export(path)
        stack.import_tensorflow()
        from k2sm.check.replay import replay
        from k2sm.export.reading import read_export
        from k2sm.export.variables import restorable
        from k2sm.jobs.freezing import verify_against_original
        from k2sm.jobs.verifying import verify_against

        export = read_export(path)
        export = replace(export, path=resources.enter_context(restorable(export.path)))
        if source:
            report = verify_against(source, export, options, witnesses, resources)
        elif model:
            report = verify_against_original(model, export, options, resources)
        else:
            report = replay(export, options).to_json()
        watch.require_unchanged()
    return report
