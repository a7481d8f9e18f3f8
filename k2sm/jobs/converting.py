"""The stages of converting one file. TensorFlow is imported once nothing is left to refuse without it."""

from __future__ import annotations

import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any, Callable

from k2sm import stack
from k2sm.export import manifest, publishing
from k2sm.export.fingerprint import Fingerprint, source_sha256
from k2sm.export.formats import format_for
from k2sm.export.manifest import Manifest
from k2sm.jobs import preparing
from k2sm.jobs.guards import Watch, given_files
from k2sm.jobs.witnesses import start_witnesses
from k2sm.options import ConvertOptions
from k2sm.report.conversion import ConversionReport

_BRACKET_NOTE = "TensorFlow takes a path with [ for a pattern, and misses variables/. Load it from another path."


def convert_file(
    path: Path, output: Path, options: ConvertOptions, progress: Callable[[str], None]
) -> ConversionReport:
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
        fingerprint = Fingerprint.of(options)
        previous = fingerprint.matching_export(destination.path, path)
        if previous and fingerprint.is_conclusive:
            return keep(previous)

        witnesses = start_witnesses(path, options, resources) if options.verify else []
        progress("Reading")
        source = preparing.read(path, options, resources)
        if source.architecture_path and not options.architecture:  # it was found beside the weights
            watch.add(source.architecture_path)
            destination.protected = [*given, source.architecture_path]
            fingerprint = Fingerprint.of(replace(options, architecture=source.architecture_path))
            previous = fingerprint.matching_export(destination.path, path)
            if previous and fingerprint.is_conclusive:
                return keep(previous)
        plan = preparing.prepare(source, options)
        if not previous:
            destination.require_free()
        staged = resources.enter_context(destination.staging())
        digest = resources.enter_context(ThreadPoolExecutor(1)).submit(source_sha256, path)
        progress("Importing TensorFlow")
        stack.import_tensorflow()
        from k2sm.jobs.exporting import built_subject, write_export

        progress("Building the model")
        subject = built_subject(plan, options, witnesses)
        recorded, verification = write_export(subject, options, fingerprint, digest.result, staged, progress)
        if previous and manifest.load(staged) == previous == manifest.load(destination.path):
            return keep(previous)
        watch.require_unchanged()
        return report(destination.publish(staged), recorded, verification, up_to_date=False)
