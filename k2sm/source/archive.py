"""Read a `.keras` archive: a zip or folder of a config, weights in HDF5, and assets."""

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
from k2sm.errors import K2smError, about
from k2sm.source import limits, sniff
from k2sm.source.architecture import parse_json
from k2sm.source.description import ConfigError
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
    names: dict[str, str]
    assets: dict[str, bytes]
    file: SharedFile | None = None


def read_archive(path: Path, files: contextlib.ExitStack) -> Archive:
    with _naming_damage():
        file = files.enter_context(SharedFile(path))
        archive = files.enter_context(zipfile.ZipFile(file))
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
        return Archive(config, _version(metadata), *_arrays(path, archive, files), assets, file)


def read_folder(folder: Path, files: contextlib.ExitStack) -> Archive:
    """What `model.save(folder, zipped=False)` wrote."""
    config, metadata, weights, *rest = sniff.files_of(folder)
    assets = [one for one in rest if one.parent != folder]
    for one in (one for one in assets if folder.resolve() not in one.resolve().parents):
        raise K2smError(f"The asset {one.name} is a link that leads out of the folder.", "Put the file in its place.")
    config_bytes = sum(one.stat().st_size for one in (config, metadata, *assets))
    limits.require_within(config_bytes, limits.CONFIG_BYTES, "bytes of config")
    held = _joined(sniff.shards_of(weights) if weights.suffix == ".json" else [weights], files)
    contents = {one.relative_to(folder / "assets").as_posix(): _content(one) for one in assets}
    return Archive(parse_json(_content(config)), _version(parse_json(_content(metadata))), *held, contents)


def read_shards(index: Path, files: contextlib.ExitStack) -> Archive:
    return Archive(None, None, *_joined(sniff.shards_of(index), files), {})


def _joined(shards: list[Path], files: contextlib.ExitStack) -> tuple[dict[str, LazyArray], dict[str, str]]:
    arrays: dict[str, LazyArray] = {}
    names: dict[str, str] = {}
    for shard in shards:
        with about(shard):
            file = Hdf5File(shard, shard.stat().st_size, files)
            for path in (path for path in file.arrays if path in arrays):
                raise K2smError(f"An earlier shard holds '{path}' too.", "Save the weights again, in an empty folder.")
            arrays.update(file.arrays)
            names.update(file.layer_names())
    return arrays, names


def _content(path: Path) -> bytes:
    with SharedFile(path) as file:
        return file.read()


def _version(metadata: Any) -> str | None:
    if not isinstance(metadata, dict) or not isinstance(metadata.get("keras_version"), (str, type(None))):
        raise ConfigError("metadata.json names no Keras version")
    return metadata.get("keras_version")


@contextlib.contextmanager
def _naming_damage() -> Iterator[None]:
    try:
        yield
    except (zipfile.BadZipFile, zlib.error, struct.error, EOFError, NotImplementedError, RuntimeError) as error:
        raise K2smError(f"This zip archive is truncated or damaged ({error}).", "Download or copy it again.") from error


def _arrays(
    path: Path, archive: zipfile.ZipFile, files: contextlib.ExitStack
) -> tuple[dict[str, LazyArray], dict[str, str]]:
    """HDF5 jumps about, and zipfile rereads a member from its start at every jump back."""
    member, stored_bytes = archive.getinfo(_WEIGHTS), path.stat().st_size
    if member.compress_type != zipfile.ZIP_STORED:
        with archive.open(member) as packed:
            file = Hdf5File(packed, stored_bytes, files)
        return file.arrays, file.layer_names()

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
    file = Hdf5File(files.enter_context(SharedFile(path, start, member.file_size)), stored_bytes, files)
    arrays = {
        name: replace(
            array, read=functools.partial(checked, array.read), read_rows=functools.partial(checked, array.read_rows)
        )
        for name, array in file.arrays.items()
    }
    return arrays, file.layer_names()
