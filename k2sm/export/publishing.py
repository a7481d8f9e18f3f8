"""Put a finished export in place in one step, and never at the cost of the user's own files."""

from __future__ import annotations

import contextlib
import errno
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Sequence

from k2sm.errors import K2smError, UsageError, about
from k2sm.export import manifest, staging
from k2sm.export.formats import FORMATS
from k2sm.export.translated import embedded
from k2sm.source import sniff
from k2sm.stack import signals, system

_LAST_VERSION = 2**63 - 1
_VERSION_NAME = re.compile(r"\s*\+?[0-9]+\s*", re.ASCII)
_PATH_ROOM = 70  # for the staging folder and the longest name in an export
_ELSEWHERE = "Choose another OUTPUT."
_OCCUPIED = (errno.EEXIST, errno.ENOTEMPTY)


class VersionExists(K2smError):
    """The number that was asked for is taken."""


@dataclass
class Destination:
    """Where an export goes: `output` itself, or with `version` a numbered folder inside it."""

    output: Path
    is_file: bool
    force: bool
    version: str | None
    protected: Sequence[Path]  # the files that the export is made from

    def __post_init__(self) -> None:
        if self.version and self.version != "next" and int(self.version) > _LAST_VERSION:
            raise UsageError(f"TensorFlow Serving ignores a version above {_LAST_VERSION}.", "Choose a lower one.")
        with about(self.output):
            system.require_usable_path(self.output, _PATH_ROOM)

    @property
    def path(self) -> Path:
        """Symbolic links are followed, so that a link stays a link."""
        base = system.real_path(self.output)
        if self.version == "next":
            return base / str(max(_versions_in(base), default=0) + 1)
        return base / self.version if self.version else base

    def shown(self, path: Path) -> Path:
        return self.output / path.name if self.version else self.output

    def require_free(self) -> None:
        """Raise unless what is there now may be replaced."""
        with about(self.output):
            if self.version:
                self._require_free_version()
            elif self.path.exists():
                self._require_replaceable(self.path)

    def _require_free_version(self) -> None:
        if self.output.exists() and (not self.output.is_dir() or sniff.kind_of(self.output) != sniff.FOLDER):
            raise K2smError("This is not a folder of versions.", _ELSEWHERE)
        taken = _versions_in(self.output)
        if self.version == "next":
            if _LAST_VERSION in taken:
                raise K2smError(f"Version {_LAST_VERSION} is the last that TensorFlow Serving reads.", _ELSEWHERE)
            return
        name = taken.get(int(str(self.version)))
        if name:
            spelling = "" if name == self.version else f" as {name}"
            raise VersionExists(
                f"Version {self.version} exists{spelling}, and a version is never overwritten.",
                "Use --model-version next.",
            )

    def _require_replaceable(self, path: Path) -> None:
        for file in self.protected:
            for place in (file.resolve(), file.parent.resolve() / file.name):
                if path == place or path in place.parents:
                    raise K2smError(
                        f"Replacing this would delete {file.name}, which the export is made from.", _ELSEWHERE
                    )
        if path.is_dir() == self.is_file:
            raise K2smError(
                f"This is a {'folder' if self.is_file else 'file'}, and k2sm does not replace it.", _ELSEWHERE
            )
        if path.is_dir() and (os.path.ismount(path) or path in (Path.cwd(), *Path.cwd().parents)):
            raise K2smError(
                "The working folder or a mount point cannot be replaced in one step.", "Name a folder inside it."
            )
        doubt = _doubt_about_file(path) if self.is_file else _doubt_about_folder(path)
        if doubt and not self.force:
            raise K2smError(doubt, "Pass --force to replace it, or choose another OUTPUT.")

    def staging(self) -> contextlib.AbstractContextManager[Path]:
        """Give a path to write to, beside the target, and clear it away whatever happens."""
        return staging.place_in(self.path.parent)

    def publish(self, staged: Path) -> Path:
        while True:
            # Checked again, since a conversion takes a while and another may be racing this one.
            self.require_free()
            path = self.path
            if not self.version and path.exists():
                _keep_permissions(path, staged)
            try:
                with signals.clearing_up:
                    if self._move(staged, path):
                        return self.shown(path)
            except PermissionError as error:
                raise K2smError(
                    "This cannot be replaced: it is read-only, or another program has it open.",
                    "Make it writable or close that program, or choose another OUTPUT. Nothing was replaced.",
                    str(self.output),
                ) from error

    def _move(self, staged: Path, path: Path) -> bool:
        """Return False if another conversion took the version first."""
        try:
            (os.replace if self.is_file else os.rename)(staged, path)
        except OSError as error:
            if error.errno not in _OCCUPIED:
                raise
            if self.version:
                return False
            staging.swap_in(staged, path)
        return True


def _versions_in(folder: Path) -> dict[int, str]:
    """The names that TensorFlow Serving reads as versions, by their numbers."""
    names = [path.name for path in folder.glob("*") if _VERSION_NAME.fullmatch(path.name)]
    return {int(name): name for name in names if int(name) <= _LAST_VERSION}


def _keep_permissions(previous: Path, staged: Path) -> None:
    """Each part takes after its namesake. A new folder takes after the export, and a new file after its graph."""
    graph = next((previous / name for name in sniff.SAVED_MODEL_FILES if (previous / name).is_file()), None)
    for path in [*sorted(staged.rglob("*"), reverse=True), staged]:
        namesake = previous / path.relative_to(staged)
        is_alike = namesake.is_dir() if path.is_dir() else namesake.is_file()
        example = namesake if is_alike else previous if path.is_dir() else graph
        if example:
            system.copy_permissions(example, path)


def _doubt_about_file(path: Path) -> str | None:
    if not path.is_file():
        raise K2smError("This is not a regular file.", _ELSEWHERE)
    if not path.stat().st_size or manifest.is_own_graph_def(path):
        return None
    with contextlib.suppress(K2smError):
        form = FORMATS[sniff.require_export(path)]
        if form.is_file:
            return None if form.extra and embedded.is_in(path) else f"This {form.noun} was written by another tool."
    raise K2smError(
        "This file exists and is not a GraphDef, ONNX or TFLite file, so k2sm does not replace it.", _ELSEWHERE
    )


def _doubt_about_folder(path: Path) -> str | None:
    if not any(path.iterdir()):
        return None
    record = manifest.read(path)
    if record is not None:
        added = [name for name in manifest.files_in(path) if name not in record.get("files", {})]
        return f"This export holds files that k2sm did not write, such as {added[0]}." if added else None
    if sniff.kind_of(path) == sniff.SAVED_MODEL:
        return "This SavedModel was written by another tool."
    raise K2smError("This folder is not empty and is not a SavedModel, so k2sm does not replace it.", _ELSEWHERE)


def touch(folder: Path) -> None:
    """Make an unchanged export newer than its sources, whichever of its files a Makefile names."""
    for path in (*folder.rglob("*"), folder):
        os.utime(path)
    staging.sweep(folder.parent)
