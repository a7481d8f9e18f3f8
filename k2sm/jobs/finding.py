"""Find the models in a folder and its subfolders. Needs no TensorFlow, and runs no code."""

from __future__ import annotations

import contextlib
import os
from dataclasses import dataclass, field
from pathlib import Path

from k2sm.errors import K2smError
from k2sm.export import manifest
from k2sm.source import sniff
from k2sm.source.hdf5 import Hdf5File
from k2sm.source.stored import open_stored
from k2sm.stack import system

_MODEL_SUFFIXES = (".h5", ".hdf5", ".keras")
_OTHER_MODEL_SUFFIXES = (".pb", ".pbtxt", ".onnx", ".tflite", ".pt", ".pth")
_SIGNS_OF_AN_ENVIRONMENT = ("pyvenv.cfg", "conda-meta")
_LIBRARY_FOLDERS = ("site-packages", "node_modules")
_OWN_EXPORT = "This is an export of k2sm's."


@dataclass
class Found:
    candidates: list[Path] = field(default_factory=list)
    skipped: dict[Path, str] = field(default_factory=dict)  # what might be taken for a model, and why it is not

    @property
    def models(self) -> list[Path]:
        return sorted(path for path in self.candidates if path not in self.skipped)

    def skipped_as_json(self) -> list[dict[str, str]]:
        return [{"file": str(path), "cause": cause} for path, cause in sorted(self.skipped.items())]

    def require_models(self) -> None:
        if self.models:
            return
        example = next((f" {path} was skipped: {cause}" for path, cause in sorted(self.skipped.items())), "")
        raise K2smError(
            f"This folder holds no Keras file or other model to convert.{example}",
            "Give a model or an export itself, or a folder of models.",
        )


def find_models(top: Path, output: Path | None = None) -> Found:
    """What is named as a model is one, so that its fault is told. Hidden files and folders are passed over."""
    found, folders = Found(), [top]
    while folders:
        folder = folders.pop()
        try:
            entries = sorted(path for path in folder.iterdir() if not path.name.startswith("."))
        except OSError as error:
            if folder == top:
                raise
            found.skipped[folder] = f"{error.strerror}."
            continue
        subfolders = {path for path in entries if os.path.isdir(path)}
        _add_files(found, [path for path in entries if path not in subfolders], is_top=folder == top)
        for path in subfolders:
            try:
                is_model = sniff.kind_of(path) != sniff.FOLDER
                cause = _reason_to_leave(path, is_model, output)
            except OSError as error:
                cause = f"{error.strerror}."
            if cause:
                found.skipped[path] = cause
            else:
                (found.candidates if is_model else folders).append(path)
    return found


def _reason_to_leave(folder: Path, is_model: bool, output: Path | None) -> str | None:
    if (folder / manifest.PATH).exists():
        return _OWN_EXPORT
    if output and system.real_path(folder) == system.real_path(output):
        return "This is OUTPUT."
    if folder.name in _LIBRARY_FOLDERS or any((folder / name).exists() for name in _SIGNS_OF_AN_ENVIRONMENT):
        return "This folder holds installed packages."
    # A junction on Windows is a link too, though not to `is_symlink`.
    if not is_model and system.real_path(folder) != system.real_path(folder.parent) / folder.name:
        return "This is a link to a folder."
    return None


def _add_files(found: Found, files: list[Path], is_top: bool) -> None:
    kinds = {path: _kind_of(path) for path in files}
    shards: set[Path] = set()
    for index in (path for path in files if kinds[path] == sniff.SHARDS):
        with contextlib.suppress(K2smError, OSError):  # converting it will say why
            shards.update(sniff.shards_of(index))
    prefixes = {path.stem for path in files if path.suffix.startswith(".data-")}
    for path in (path for path in files if path not in shards):
        suffix = path.suffix.lower()
        if suffix == ".index" and path.stem in prefixes and path.with_suffix("") not in kinds:
            found.candidates.append(path.with_suffix(""))
        elif kinds[path] == sniff.SHARDS or (suffix in _MODEL_SUFFIXES and is_top):
            found.candidates.append(path)
        elif suffix in _MODEL_SUFFIXES or kinds[path] in sniff.KERAS_KINDS:
            refusal = refusal_to_open(path)
            if refusal and (suffix not in _MODEL_SUFFIXES or _is_sound_hdf5(path)):
                found.skipped[path] = refusal
            else:
                found.candidates.append(path)
        elif suffix in _OTHER_MODEL_SUFFIXES:
            found.skipped[path] = "This is neither a Keras file nor a SavedModel."


def _kind_of(path: Path) -> str | None:
    with contextlib.suppress(K2smError, OSError):
        return sniff.kind_of(path)
    return None


def refusal_to_open(path: Path) -> str | None:
    """Why this cannot be a model, as far as that shows without TensorFlow."""
    try:
        with contextlib.ExitStack() as files:
            if sniff.kind_of(path) not in (sniff.SAVED_MODEL, sniff.CHECKPOINT):
                open_stored(path, files)
    except K2smError as error:
        return error.cause
    except OSError as error:
        return f"{error.strerror or error}."
    return None


def _is_sound_hdf5(path: Path) -> bool:
    """Data sets are named .h5 too. A file that is damaged may well have been a model."""
    with contextlib.suppress(K2smError, OSError), contextlib.ExitStack() as files:
        return sniff.kind_of(path) == sniff.HDF5 and bool(Hdf5File(path, path.stat().st_size, files))
    return False


def export_name(model: Path) -> str:
    """A dot in the name of a folder or of a checkpoint starts no extension."""
    has_extension = os.path.isfile(model)
    return model.stem if has_extension or model.suffix == ".keras" else model.name
