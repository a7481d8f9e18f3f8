"""Read a `.keras` archive: a zip of a config, an HDF5 file of weights, and assets."""

from __future__ import annotations

import shutil
import tempfile
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from k2sm.errors import K2smError
from k2sm.source import limits
from k2sm.source.architecture import parse_json
from k2sm.source.hdf5 import Hdf5File

_WEIGHTS = "model.weights.h5"


@dataclass
class Archive:
    config: Any
    keras_version: str | None
    weights: Hdf5File
    assets: dict[str, bytes]


def read_archive(path: Path) -> Archive:
    try:
        with zipfile.ZipFile(path) as archive:
            return _read(archive, path.stat().st_size)
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError) as error:
        raise K2smError(f"This zip archive is truncated or damaged ({error}).", "Download or copy it again.") from error


def _read(archive: zipfile.ZipFile, stored_bytes: int) -> Archive:
    sizes = {member.filename: member.file_size for member in archive.infolist()}
    if not {"config.json", "metadata.json", _WEIGHTS} <= set(sizes):
        raise K2smError(
            f"This zip archive is not a .keras file: it lacks config.json, metadata.json or {_WEIGHTS}.",
            "If it holds a model file, unpack it first.",
        )
    limits.require_plausible_size(sum(sizes.values()), stored_bytes)
    limits.require_within(sum(sizes.values()) - sizes[_WEIGHTS], limits.CONFIG_BYTES, "bytes of config")
    assets = {
        name[len("assets/") :].replace("\\", "/"): archive.read(name)
        for name in sizes
        if name.startswith("assets/") and not name.endswith("/")
    }
    return Archive(
        config=parse_json(archive.read("config.json")),
        keras_version=parse_json(archive.read("metadata.json")).get("keras_version"),
        weights=Hdf5File(_seekable_weights(archive), stored_bytes),
        assets=assets,
    )


def _seekable_weights(archive: zipfile.ZipFile) -> IO[bytes]:
    """HDF5 jumps about, and a zip member rereads from its start at every jump back."""
    unpacked = tempfile.TemporaryFile()  # noqa: SIM115 - it lives as long as the weights do
    with archive.open(_WEIGHTS) as member:
        shutil.copyfileobj(member, unpacked, 2**22)
    return unpacked
