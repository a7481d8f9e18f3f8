"""Start what an export will be compared with, so that it runs beside the job. Needs no TensorFlow."""

from __future__ import annotations

from contextlib import ExitStack

from k2sm.check.references.native import NativeKeras
from k2sm.options import SharedOptions


def start_witnesses(options: SharedOptions, resources: ExitStack) -> list[NativeKeras]:
    """Each imports TensorFlow at once, and waits to be given the file when there is a plan."""
    return [NativeKeras.start(python, resources) for python in interpreters(options)]


def interpreters(options: SharedOptions) -> list[str | None]:
    """None stands for this one."""
    return [] if options.quick else [None, str(options.python)] if options.python else [None]
