"""What a file holds, before any architecture says whose each weight is."""

from __future__ import annotations

from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from k2sm.arrays import LazyArray
from k2sm.errors import K2smError
from k2sm.source import named_weights, sniff
from k2sm.source.architecture import parse_json
from k2sm.source.checkpoint_weights import SavedObject
from k2sm.source.hdf5 import Hdf5File
from k2sm.source.hdf5_survey import text
from k2sm.source.shared_file import SharedFile


@dataclass
class Stored:
    """The weights lie in one of three layouts: `groups`, `tree` or `objects`."""

    path: Path
    version: str | None = None
    backend: str | None = None
    saved_config: Any = None  # parsed, or else the text of an .h5 file
    groups: dict[str, list[LazyArray]] | None = None  # an .h5 file's, by top-level layer
    own: list[LazyArray] = field(default_factory=list)  # an .h5 file's that belong to the model itself
    tree: dict[str, LazyArray] = field(default_factory=dict)  # a .keras or .weights.h5 file's, by path
    names: dict[str, str] = field(default_factory=dict)  # of the layers in the tree, where Keras 3 records them
    assets: dict[str, bytes] = field(default_factory=dict)
    objects: SavedObject | None = None  # a checkpoint's
    is_recent: bool = False  # whether the checkpoint has the form of TensorFlow 2.15, and not that of 2.4
    guarded: SharedFile | None = None  # the file as it passed the guards, where the model has only one

    def config(self) -> Any:
        is_text = isinstance(self.saved_config, (str, bytes))
        return parse_json(self.saved_config) if is_text else self.saved_config

    def by_owner(self) -> dict[str, list[LazyArray]]:
        if self.groups is not None:
            return self.groups
        owners: dict[str, list[LazyArray]] = {}
        for path, array in (self.objects.variables() if self.objects else self.tree).items():
            owners.setdefault(path.rpartition("/" if self.objects else "/vars/")[0], []).append(array)
        return owners


def open_stored(path: Path, files: ExitStack) -> Stored:
    """Open anything but a checkpoint, which TensorFlow reads. Weights stay on disk until `files` closes."""
    kind = sniff.kind_of(path)
    if kind == sniff.HDF5:
        return _open_hdf5(path, files)
    if kind not in (sniff.ARCHIVE, sniff.UNZIPPED, sniff.SHARDS):
        names = {sniff.SAVED_MODEL: "a SavedModel", sniff.GRAPH_DEF: "a GraphDef"}
        raise K2smError(
            f"This is {names.get(kind, f'a {kind}')}, not a Keras file.",
            "Give the .h5 or .keras file that model.save() wrote; `k2sm inspect` reads exports.",
        )
    from k2sm.source import archive  # zipfile is slow to import

    read = {sniff.ARCHIVE: archive.read_archive, sniff.UNZIPPED: archive.read_folder, sniff.SHARDS: archive.read_shards}
    held = read[kind](path, files)
    stored = Stored(path, held.keras_version, None, held.config, tree=held.arrays, names=held.names, assets=held.assets)
    stored.guarded = held.file
    return stored


def _open_hdf5(path: Path, files: ExitStack) -> Stored:
    file = Hdf5File(path, path.stat().st_size, files)
    attributes = file.root.attrs
    root = "model_weights" if "model_weights" in file.lists else ""
    is_named = "layer_names" in file.lists[root]
    if not is_named and not any("vars/" in name for name in file.arrays):
        if "model_config" in attributes:
            raise K2smError("The file has an architecture but no weights.", "Save the model again.")
        raise K2smError("This HDF5 file was not written by Keras 1 or later.", "Give a file from model.save().")

    def recorded(key: str) -> str | None:
        value = attributes.get(key, file.root[f"/{root}"].attrs.get(key))
        return None if value is None else text(value)

    saved = attributes.get("model_config")
    config = saved if saved is None or isinstance(saved, (str, bytes)) else str(saved)
    stored = Stored(path, recorded("keras_version"), recorded("backend"), config, guarded=file.source)
    if is_named:
        stored.groups, stored.own = named_weights.read_groups(file, root), named_weights.read_own(file, root)
    else:
        stored.tree, stored.names = file.arrays, file.layer_names()
    return stored
