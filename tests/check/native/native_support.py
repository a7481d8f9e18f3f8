"""Start the native reference on a file, as a job does."""

import contextlib

from k2sm.check.references.native import NativeKeras
from k2sm.jobs import preparing
from k2sm.options import ConvertOptions


def plan_of(path, options, resources):
    return preparing.prepare(preparing.read(path, options, resources), options)


@contextlib.contextmanager
def native(path, python=None, **given):
    options = ConvertOptions(**given)
    with contextlib.ExitStack() as resources:
        reference = NativeKeras.start(python, resources)
        reference.load(path, plan_of(path, options, resources), options)
        yield reference
