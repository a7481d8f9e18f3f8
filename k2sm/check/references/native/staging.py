"""The private copy of a model that Keras loads.

Keras locks only the copy, finds the extension that it insists on, and reads the config that is written here.
"""

from __future__ import annotations

import contextlib
import json
import shutil
import zipfile
from pathlib import Path
from typing import Any, Iterator

import h5py

from k2sm.source import sniff
from k2sm.source.architecture import read_architecture
from k2sm.source.description import Source
from k2sm.source.shared_file import SharedFile
from k2sm.source.stored import open_stored

_CONFIG = "config.json"
_PREFIX = "checkpoint"
_CHUNK_BYTES = 2**20


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[Any]:
    """Through a stream, so that HDF5 takes no lock, which a process forked meanwhile would keep."""
    with path.open("r+b") as stream, h5py.File(stream, "r+") as file:
        yield file


class GuardedModel:
    """A model's files, held from when they pass the guards, so that they give no byte of a later save."""

    def __init__(self, path: Path, source: Source, files: contextlib.ExitStack) -> None:
        self.kind, architecture = sniff.kind_of(path), source.architecture_path
        self.has_config = source.builder is None
        self.parts = {name: files.enter_context(SharedFile(one)) for name, one in _parts(path, self.kind).items()}
        self.architecture = files.enter_context(SharedFile(architecture)) if architecture else None
        has_passed = all(part.is_same_save(source.guarded) for part in self.parts.values())
        if not has_passed and self.kind != sniff.CHECKPOINT:  # which only TensorFlow's own reader opens
            with contextlib.ExitStack() as briefly:
                open_stored(path, briefly)
        if architecture:
            read_architecture(architecture)


def _parts(path: Path, kind: str) -> dict[str, Path]:
    """A model's files, under the names of their copies."""
    files = sniff.files_of(path)
    if kind == sniff.UNZIPPED:
        return {one.relative_to(path).as_posix(): one for one in files}
    if kind == sniff.CHECKPOINT:
        return {_PREFIX + one.suffix: one for one in files}
    return {one.name if kind == sniff.SHARDS else "copy": one for one in files}


def _copied(source: SharedFile, target: Path) -> Path:
    source.seek(0)
    with target.open("wb") as copy:
        shutil.copyfileobj(source, copy, _CHUNK_BYTES)
    return target


def _zip(parts: dict[str, SharedFile], target: Path) -> None:
    with zipfile.ZipFile(target, "w") as archive:
        for name, part in parts.items():
            part.seek(0)
            with archive.open(name, "w", force_zip64=True) as member:
                shutil.copyfileobj(part, member, _CHUNK_BYTES)


class StagedModel:
    """`file` and `architecture` are what Keras is given, once `write_config` has run."""

    def __init__(self, model: GuardedModel, folder: Path) -> None:
        self._copy, self._is_archive = folder / "copy", model.kind in (sniff.ARCHIVE, sniff.UNZIPPED)
        if model.kind == sniff.UNZIPPED:
            _zip(model.parts, self._copy)
        else:
            for name, part in model.parts.items():
                _copied(part, folder / name)
        self.architecture = _copied(model.architecture, folder / "architecture") if model.architecture else None
        self.was_yaml = False
        self._config = self._saved_config() if model.has_config else ""
        if self._is_archive:
            self.file, self.architecture = folder / "model.keras", None
            if not model.has_config:
                self._repack(b"{}")
            return
        if model.kind != sniff.HDF5:
            self.file = folder / (next(iter(model.parts)) if model.kind == sniff.SHARDS else _PREFIX)
            return
        with _opened(self._copy) as file:
            is_named = "model_weights" in file or any(key.startswith("layer_names") for key in file.attrs)
        self.file = folder / ("model.h5" if is_named else "model.weights.h5")
        self._copy.rename(self.file)

    def config(self) -> Any:
        """The config as Keras will parse it, in a fresh copy."""
        config = json.loads(self._config)
        return json.loads(config) if isinstance(config, str) else config

    def _saved_config(self) -> str | bytes:
        if self.architecture:
            content = self.architecture.read_bytes()
            try:
                json.loads(content)
            except ValueError:  # Keras's own reader of YAML runs code, or is gone
                self.was_yaml = True
                return json.dumps(read_architecture(self.architecture), default=repr)
            return content
        if self._is_archive:
            with zipfile.ZipFile(self._copy) as archive:
                return archive.read(_CONFIG)
        with _opened(self._copy) as file:
            return file.attrs["model_config"]

    def write_config(self, config: Any) -> None:
        text = json.dumps(config).encode()
        if self.architecture:
            self.architecture.write_bytes(text)
        elif self._is_archive:
            self._repack(text)
        else:
            with _opened(self.file) as file:
                file.attrs["model_config"] = text
                if "training_config" in file.attrs:  # the oldest Kerases have no compile=False
                    del file.attrs["training_config"]

    def _repack(self, config: bytes) -> None:
        with zipfile.ZipFile(self._copy) as old, zipfile.ZipFile(self.file, "w") as new:
            new.writestr(_CONFIG, config)
            for name in dict.fromkeys(old.namelist()):
                is_asset = name.startswith("assets/") and ".." not in name.replace("\\", "/").split("/")
                if is_asset or name in ("metadata.json", "model.weights.h5"):
                    with old.open(name) as member, new.open(name, "w", force_zip64=True) as target:
                        shutil.copyfileobj(member, target, _CHUNK_BYTES)
