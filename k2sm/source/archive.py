"""Read a `.keras` archive: a zip of a config, an HDF5 file of weights, and assets."""

from __future__ import annotations

import contextlib
import functools
import struct
import zipfile
import zlib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Iterator

from k2sm.arrays import LazyArray
from k2sm.errors import K2smError
from k2sm.source import limits
from k2sm.source.architecture import damaged_config, parse_json
from k2sm.source.hdf5 import Hdf5File
from k2sm.source.shared_file import SharedFile

_WEIGHTS = "model.weights.h5"
_CHUNK_BYTES = 2**20
_LOCAL_HEADER = struct.Struct("<26xHH")  # it ends in the lengths of the name and the extra field


@dataclass
class Archive:
    config: Any
    keras_version: str | None
    arrays: dict[str, LazyArray]
    assets: dict[str, bytes]


def read_archive(path: Path, files: contextlib.ExitStack) -> Archive:
    with _naming_damage():
        archive = files.enter_context(zipfile.ZipFile(files.enter_context(SharedFile(path))))
        sizes = {member.filename: member.file_size for member in archive.infolist()}
        if not {"config.json", "metadata.json", _WEIGHTS} <= set(sizes):
            raise K2smError(
                f"This zip archive is not a .keras file: it lacks config.json, metadata.json or {_WEIGHTS}.",
                "If it holds a model file, unpack it first.",
            )
        limits.require_plausible_size(sum(sizes.values()), path.stat().st_size)
        limits.require_within(sum(sizes.values()) - sizes[_WEIGHTS], limits.CONFIG_BYTES, "bytes of config")
        assets = {
            name[len("assets/") :].replace("\\", "/"): archive.read(name)
            for name in sizes
            if name.startswith("assets/") and not name.endswith("/")
        }
        config, metadata = (parse_json(archive.read(name)) for name in ("config.json", "metadata.json"))
        if not isinstance(metadata, dict) or not isinstance(metadata.get("keras_version"), (str, type(None))):
            raise damaged_config("metadata.json names no Keras version")
        return Archive(config, metadata.get("keras_version"), _arrays(path, archive, files), assets)


@contextlib.contextmanager
def _naming_damage() -> Iterator[None]:
    try:
        yield
    except (zipfile.BadZipFile, zlib.error, struct.error, EOFError, NotImplementedError, RuntimeError) as error:
        raise K2smError(f"This zip archive is truncated or damaged ({error}).", "Download or copy it again.") from error


def _arrays(path: Path, archive: zipfile.ZipFile, files: contextlib.ExitStack) -> dict[str, LazyArray]:
    """HDF5 jumps about, and zipfile rereads a member from its start at every jump back."""
    member, stored_bytes = archive.getinfo(_WEIGHTS), path.stat().st_size
    if member.compress_type != zipfile.ZIP_STORED:
        with archive.open(member) as packed:
            return Hdf5File(packed, stored_bytes, files).arrays

    @functools.lru_cache(maxsize=None)
    def check_crc() -> None:
        with _naming_damage(), archive.open(member) as stored:
            while stored.read(_CHUNK_BYTES):
                pass

    def checked(read: Any, *rows: slice) -> Any:
        check_crc()  # on the first read, so that listing the arrays stays instant
        return read(*rows)

    with SharedFile(path, member.header_offset) as entry:
        start = member.header_offset + _LOCAL_HEADER.size + sum(_LOCAL_HEADER.unpack(entry.read(_LOCAL_HEADER.size)))
    # Uncompressed, which is how Keras stores the weights, they are read in place.
    arrays = Hdf5File(files.enter_context(SharedFile(path, start, member.file_size)), stored_bytes, files).arrays
    return {
        name: replace(
            array, read=functools.partial(checked, array.read), read_rows=functools.partial(checked, array.read_rows)
        )
        for name, array in arrays.items()
    }
