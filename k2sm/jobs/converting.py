"""The stages of converting one file. TensorFlow is imported once nothing is left to refuse without it."""

from __future__ import annotations

import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any, Callable

from k2sm import stack
from k2sm.errors import K2smError
from k2sm.export import manifest, publishing
from k2sm.export.fingerprint import Fingerprint, source_sha256
from k2sm.export.formats import format_for
from k2sm.export.manifest import Manifest
from k2sm.jobs.fallback import KerasFile
from k2sm.jobs.guards import Watch, given_files
from k2sm.jobs.tracing import Tracing, require_fit_for_saved_model
from k2sm.options import ConvertOptions
from k2sm.report.conversion import ConversionReport
from k2sm.source import sniff

_BRACKET_NOTE = "TensorFlow takes a path with [ for a pattern, and misses variables/. Load it from another path."


def convert_file(
    path: Path, output: Path, options: ConvertOptions, progress: Callable[[str], None], tracing: Tracing | None = None
) -> ConversionReport:
    """With `tracing`, `path` is the SavedModel that a live model's Keras wrote."""
    given = given_files(path, options)
    version = None if options.model_version is None else str(options.model_version)
    destination = publishing.Destination(output, format_for(options).is_file, options.force, version, given)

    def report(export: Path, recorded: Manifest, verification: Any, up_to_date: bool) -> ConversionReport:
        notes = [_BRACKET_NOTE] if not recorded.frozen and "[" in os.path.abspath(export) else []
        return ConversionReport(path, export, up_to_date, recorded, verification, notes)

    def keep(previous: Manifest) -> ConversionReport:
        watch.require_unchanged()
        publishing.touch(destination.path)
        return report(destination.shown(destination.path), previous, previous.verification, up_to_date=True)

    with Watch(given) as watch, ExitStack() as resources:
        fingerprint = Fingerprint.of(options, is_live=bool(tracing))
        previous = fingerprint.matching_export(destination.path, path)
        if previous and fingerprint.is_conclusive:
            return keep(previous)

        keras_file = None
        if sniff.kind_of(path) != sniff.SAVED_MODEL:
            keras_file = KerasFile(path, options, resources, starts_witnesses=options.verify)
            progress("Reading")
            found = None if options.architecture else keras_file.source.architecture_path
            if found:
                watch.add(found)
                destination.protected = [*given, found]
                fingerprint = Fingerprint.of(replace(options, architecture=found))
                previous = fingerprint.matching_export(destination.path, path)
                if previous and fingerprint.is_conclusive:
                    return keep(previous)
            keras_file.prepare()
        elif not tracing:
            require_fit_for_saved_model(options)
            _require_outside(path, destination)
        if not previous:
            destination.require_free()
        staged = resources.enter_context(destination.staging())
        digest = resources.enter_context(ThreadPoolExecutor(1)).submit(source_sha256, path)
        progress("Importing TensorFlow")
        stack.import_tensorflow()
        from k2sm.jobs.exporting import built_subject, write_export
        from k2sm.jobs.freezing import frozen_subject

        progress("Building the model" if keras_file else "Freezing the graph")
        if keras_file:
            subject = keras_file.built_or_traced(
                lambda plan: built_subject(plan, options, keras_file.witnesses),
                lambda traced: frozen_subject(traced.folder, options, resources, traced),
            )
        else:
            subject = frozen_subject(path, options, resources, tracing)
        recorded, verification = write_export(subject, options, fingerprint, digest.result, staged, progress)
        if previous and manifest.load(staged) == previous == manifest.load(destination.path):
            return keep(previous)
        watch.require_unchanged()
        return report(destination.publish(staged), recorded, verification, up_to_date=False)


def _require_outside(model: Path, destination: publishing.Destination) -> None:
    folder = (model if model.is_dir() else model.parent).resolve()
    if folder in (destination.path, *destination.path.parents):
        raise K2smError(
            "The export would replace or change the SavedModel that it is made from.",
            "Choose an OUTPUT outside it.",
            str(destination.output),
        )
