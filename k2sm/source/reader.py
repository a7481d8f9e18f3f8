"""Any Keras file to one description."""

from __future__ import annotations

from contextlib import ExitStack
from pathlib import Path
from typing import Any

from k2sm.arrays import LazyArray
from k2sm.errors import K2smError
from k2sm.source import named_weights, sniff, tree_weights
from k2sm.source.architecture import parse_json, read_architecture
from k2sm.source.description import ConfigError, Source
from k2sm.source.hdf5 import Hdf5File, text
from k2sm.source.topology import read_model
from k2sm.source.writer import identify


class WeightsOnly(K2smError):
    """A file from `save_weights`, with what can be said of it alone."""

    def __init__(self, parameters: dict[str, int], version: str | None) -> None:
        super().__init__(
            "The file holds weights but no architecture.",
            "Pass the output of model.to_json() or to_yaml() with --architecture, "
            "or save the whole model with model.save().",
        )
        self.parameters = parameters
        self.writer = version and f"keras {version}"


def read_source(path: Path, architecture: Path | None = None, files: ExitStack | None = None) -> Source:
    """Read a model file, or a weights file with its architecture. Weights stay on disk until `files` closes."""
    files = ExitStack() if files is None else files
    kind = sniff.kind_of(path)
    if kind not in sniff.KERAS_KINDS:
        what = {sniff.SAVED_MODEL: "a SavedModel", sniff.GRAPH_DEF: "a GraphDef", sniff.FOLDER: "a folder"}[kind]
        raise K2smError(
            f"This is {what}, not a Keras file.",
            "Give the .h5 or .keras file that model.save() wrote; `k2sm inspect` reads exports.",
        )
    config = read_architecture(architecture) if architecture else None
    if kind not in (sniff.HDF5, sniff.ARCHIVE):
        raise K2smError(f"k2sm cannot read this kind of model ({kind}).", "Give the file that model.save() wrote.")
    source = (_read_hdf5 if kind == sniff.HDF5 else _read_archive)(path, config, files)
    source.architecture_path = architecture
    if config and isinstance(config.get("keras_version"), str):
        source.architecture_writer, _ = identify(config["keras_version"], source.writer.backend, config, [])
    return source


def _read_archive(path: Path, config: Any, files: ExitStack) -> Source:
    from k2sm.source.archive import read_archive  # zipfile is slow to import

    archive = read_archive(path, files)
    config = config or archive.config
    writer, guesses = identify(archive.keras_version, None, config, [])
    model = read_model(config, writer)
    tree_weights.assign(model, archive.arrays, archive.assets)
    return Source(path, writer, model, config, guesses)


def _read_hdf5(path: Path, config: Any, files: ExitStack) -> Source:
    file = Hdf5File(path, path.stat().st_size, files)
    attributes = file.root.attrs
    root = file.root.get("model_weights", file.root)
    is_named = "layer_names" in root.attrs or "layer_names0" in root.attrs
    is_tree = any("vars/" in name for name in file.arrays)
    if not is_named and not is_tree:
        if "model_config" in attributes:
            raise K2smError("The file has an architecture but no weights.", "Save the model again.")
        raise K2smError("This HDF5 file was not written by Keras 1 or later.", "Give a file from model.save().")

    def recorded(key: str) -> str | None:
        value = attributes.get(key, root.attrs.get(key, config.get(key) if isinstance(config, dict) else None))
        return None if value is None else text(value)

    groups = named_weights.read_groups(file, root) if is_named else {}
    if config is None:
        if "model_config" not in attributes:
            raise WeightsOnly(_parameters(file, groups), recorded("keras_version"))
        saved = attributes["model_config"]
        config = parse_json(saved if isinstance(saved, (str, bytes)) else str(saved))
    if not isinstance(config, dict):
        raise ConfigError("it is not a Keras architecture")
    names = [weight.name for weights in groups.values() for weight in weights]
    writer, guesses = identify(recorded("keras_version"), recorded("backend"), config, names)
    model = read_model(config, writer)
    if is_named:
        named_weights.assign(model, groups)
    else:
        tree_weights.assign(model, file.arrays, {})
    return Source(path, writer, model, config, guesses)


def _parameters(file: Hdf5File, groups: dict[str, list[LazyArray]]) -> dict[str, int]:
    counts = {name: sum(weight.size for weight in weights) for name, weights in groups.items()}
    for path, array in file.arrays.items() if not groups else []:
        owner = path.rpartition("/vars/")[0]
        counts[owner] = counts.get(owner, 0) + array.size
    return counts
