"""Start what an export will be compared with, so that it runs beside the job. Needs no TensorFlow."""

from __future__ import annotations

from contextlib import ExitStack
from pathlib import Path

from k2sm.check.references.native import NativeKeras
from k2sm.jobs import preparing
from k2sm.options import ConvertOptions, SharedOptions


def start_witnesses(path: Path, options: SharedOptions, resources: ExitStack) -> list[NativeKeras]:
    """For `convert` they load the file at once; `verify` must first learn the cut and shapes from the export."""
    witnesses = [NativeKeras.start(python, resources) for python in interpreters(options)]
    if witnesses and isinstance(options, ConvertOptions):
        plan = preparing.prepare(preparing.read(path, options, resources), options)
        for witness in witnesses:
            witness.load(path, plan, options)
    return witnesses


def interpreters(options: SharedOptions) -> list[str | None]:
    """None stands for this one."""
    return [] if options.quick else [None, str(options.python)] if options.python else [None]
