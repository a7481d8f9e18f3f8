"""What surrounds every job, so that its errors give the true cause. Needs no TensorFlow."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path
from typing import Iterable, Iterator

from k2sm.errors import K2smError, about
from k2sm.export.fingerprint import architecture_file
from k2sm.options import ConvertOptions, SharedOptions
from k2sm.source import sniff
from k2sm.source.shared_file import FileChanged
from k2sm.usercode.loader import source_file


@contextlib.contextmanager
def job_on(path: Path) -> Iterator[None]:
    """Name the file in errors, and give the system's errors a remedy."""
    try:
        with about(path):
            yield
    except OSError as error:
        raise K2smError(
            f"{error.strerror or error}.",
            "Check the path, its permissions and the free space. Nothing was replaced.",
            os.fsdecode(error.filename or path),
        ) from error


def given_files(model: Path | None, options: SharedOptions) -> list[Path]:
    """The files that a job is told to read."""
    with about(model):
        parts = sniff.files_of(model) if model else []
    labels = options.labels if isinstance(options, ConvertOptions) else None
    named = (*parts, architecture_file(options), options.inputs, options.expected, labels, *options.vocabulary)
    return [*(Path(one) for one in named if one), *map(source_file, options.custom_objects)]


class Watch:
    """A context in which any error yields to the news that a file changed, since that may have caused it."""

    def __init__(self, paths: Iterable[Path]) -> None:
        self._as_found = {path: _identity(path) for path in paths}

    def add(self, path: Path) -> None:
        self._as_found.setdefault(path, _identity(path))

    def __enter__(self) -> Watch:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, (Exception, SystemExit)):  # a signal stays a signal
            self.require_unchanged()

    def require_unchanged(self) -> None:
        for path, identity in self._as_found.items():
            if _identity(path) != identity:
                with about(path):
                    raise FileChanged


def _identity(path: Path) -> tuple[int, ...] | None:
    try:
        status = path.stat()
    except OSError:  # reading it will say why
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns
