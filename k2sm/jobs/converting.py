"""The stages of making one export. TensorFlow is imported once nothing is left to refuse without it."""

from __future__ import annotations

import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Callable, Sequence

from k2sm import stack
from k2sm.errors import K2smError, about
from k2sm.export import manifest, publishing
from k2sm.export.fingerprint import Fingerprint, matching_export, source_sha256
from k2sm.export.formats import format_for, require_writable
from k2sm.export.manifest import Manifest
from k2sm.jobs.fallback import KerasFile
from k2sm.jobs.guards import Watch, given_files
from k2sm.jobs.parts import Part, require_one_export
from k2sm.jobs.tracing import Tracing, require_fit_for_saved_model
from k2sm.options import ConvertOptions
from k2sm.report.conversion import ConversionReport
from k2sm.source import sniff
from k2sm.source.labels import read_labels

if TYPE_CHECKING:
    from k2sm.jobs.shaping import Order

_BRACKET_NOTE = "TensorFlow takes a path with [ for a pattern, and misses variables/. Load it from another path."


def convert_file(
    path: Path, output: Path, options: ConvertOptions, progress: Callable[[str], None], tracing: Tracing | None = None
) -> ConversionReport:
    return convert_parts([Part(path, options)], output, progress, tracing)


def convert_parts(
    parts: Sequence[Part], output: Path, progress: Callable[[str], None], tracing: Tracing | None = None
) -> ConversionReport:
    """With `tracing`, the one part is the SavedModel that a live model's Keras wrote."""
    require_one_export(parts)
    options, models = parts[0].options, [part.model for part in parts]
    given = [file for part in parts for file in given_files(part.model, part.options)]
    version = None if options.model_version is None else str(options.model_version)
    require_writable(output, options)
    destination = publishing.Destination(output, format_for(options).is_file, options.force, version, given)

    def report(export: Path, recorded: Manifest, verification: Any, up_to_date: bool) -> ConversionReport:
        notes = [_BRACKET_NOTE] if not recorded.frozen and "[" in os.path.abspath(export) else []
        return ConversionReport(models, export, up_to_date, recorded, verification, notes)

    def keep(previous: Manifest) -> ConversionReport:
        watch.require_unchanged()
        publishing.touch(destination.path)
        return report(destination.shown(destination.path), previous, previous.verification, up_to_date=True)

    with Watch(given) as watch, ExitStack() as resources:
        inputs = [_Input(part, tracing, resources) for part in parts]
        previous = matching_export(destination.path, [one.fingerprint for one in inputs], models)
        is_conclusive = all(one.fingerprint.is_conclusive for one in inputs)
        if previous and is_conclusive:
            return keep(previous)

        progress("Reading")
        # Each witness holds a TensorFlow, so only the first part's start early.
        found = [file for one in inputs for file in one.read(destination, options.verify and one is inputs[0])]
        for file in found:
            watch.add(file)
        destination.protected = [*given, *found]
        if found:
            previous = matching_export(destination.path, [one.fingerprint for one in inputs], models)
            if previous and is_conclusive:
                return keep(previous)
        for one in inputs:
            one.prepare()
        if not previous:
            destination.require_free()
        staged = resources.enter_context(destination.staging())
        hasher = resources.enter_context(ThreadPoolExecutor(1))
        digests = [hasher.submit(source_sha256, model) for model in models]
        progress("Importing TensorFlow")
        stack.import_tensorflow()
        from k2sm.jobs.exporting import write_export

        orders = [one.order(digest.result, progress) for one, digest in zip(inputs, digests)]
        recorded, verification = write_export(orders, staged, progress)
        if previous and manifest.load(staged) == previous == manifest.load(destination.path):
            return keep(previous)
        watch.require_unchanged()
        return report(destination.publish(staged), recorded, verification, up_to_date=False)


class _Input:
    """One part on its way in, as a Keras file or as a SavedModel."""

    def __init__(self, part: Part, tracing: Tracing | None, resources: ExitStack) -> None:
        self._path, self._options, self._tracing, self._resources = part.model, part.options, tracing, resources
        self._name = tracing.name if tracing else str(part.model)
        self.fingerprint = Fingerprint.of(part.options, is_live=bool(tracing))
        self._labels: list[str] = []
        self._keras_file: KerasFile | None = None

    def read(self, destination: publishing.Destination, starts_witnesses: bool) -> list[Path]:
        """Return the architecture, if one was found beside the weights."""
        options = self._options
        self._labels = read_labels(Path(options.labels)) if options.labels else []
        with about(self._name):
            if sniff.kind_of(self._path) == sniff.SAVED_MODEL:
                if not self._tracing:
                    require_fit_for_saved_model(options)
                    _require_outside(self._path, destination)
                return []
            self._keras_file = KerasFile(self._path, options, self._resources, starts_witnesses)
        found = None if options.architecture else self._keras_file.source.architecture_path
        if found:
            self.fingerprint = Fingerprint.of(replace(options, architecture=found))
        return [found] if found else []

    def prepare(self) -> None:
        with about(self._name):
            if self._keras_file:
                self._keras_file.prepare()

    def order(self, source_sha256: Callable[[], str], progress: Callable[[str], None]) -> Order:
        from k2sm.jobs.freezing import frozen_subject
        from k2sm.jobs.shaping import Order
        from k2sm.jobs.subjects import built_subject

        options, resources, keras_file = self._options, self._resources, self._keras_file
        progress("Building the model" if keras_file else "Freezing the graph")
        with about(self._name):
            if keras_file:
                subject = keras_file.built_or_traced(
                    lambda plan: built_subject(plan, options, keras_file.witnesses),
                    lambda traced: frozen_subject(traced.folder, options, resources, traced),
                )
            else:
                subject = frozen_subject(self._path, options, resources, self._tracing)
        return Order(self._name, options, subject, self._labels, self.fingerprint, source_sha256)


def _require_outside(model: Path, destination: publishing.Destination) -> None:
    folder = (model if model.is_dir() else model.parent).resolve()
    if folder in (destination.path, *destination.path.parents):
        raise K2smError(
            "The export would replace or change the SavedModel that it is made from.",
            "Choose an OUTPUT outside it.",
            str(destination.output),
        )
