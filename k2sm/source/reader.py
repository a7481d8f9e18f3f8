"""Any Keras file to one description."""

from __future__ import annotations

import shlex
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Sequence

from k2sm.errors import K2smError
from k2sm.source import checkpoint_weights, named_weights, pairing, tree_weights
from k2sm.source.architecture import architectures_beside, read_architecture
from k2sm.source.description import ConfigError, Source
from k2sm.source.stored import Stored, open_stored
from k2sm.source.topology import read_model
from k2sm.source.writer import identify

_CODE_REMEDY = "name the function or class that makes the model, as in --architecture net.py:build"


class WeightsOnly(K2smError):
    """A file from `save_weights`, with what can be said of it alone."""

    def __init__(self, stored: Stored, fitting: Sequence[Path], others: Sequence[Path]) -> None:
        cause = "The file holds weights but no architecture."
        remedy = f"Pass the output of model.to_json() or to_yaml() with --architecture, or {_CODE_REMEDY}."
        if fitting:
            cause += f" Several beside it fit: {_listed(fitting)}."
            remedy = f"Choose one, as in --architecture {shlex.quote(str(fitting[0]))}, or {_CODE_REMEDY}."
        elif others:
            cause += f" Those beside it do not fit: {_listed(others)}."
        super().__init__(cause, remedy)
        self.parameters = {name: sum(one.size for one in weights) for name, weights in stored.by_owner().items()}
        self.writer = stored.version and f"keras {stored.version}"


def _listed(paths: Sequence[Path]) -> str:
    return ", ".join(path.name for path in paths[:10]) + (" and more" if paths[10:] else "")


def read_source(path: Path, architecture: Path | None = None, files: ExitStack | None = None) -> Source:
    """Read a model file, or a weights file with its architecture. Weights stay on disk until `files` closes."""
    return describe(open_stored(path, ExitStack() if files is None else files), architecture)


def describe(stored: Stored, architecture: Path | None, ignores_unused: bool = False) -> Source:
    if architecture is None and stored.saved_config is None:
        return _with_architecture_beside(stored)
    config = read_architecture(architecture) if architecture else stored.config()
    if not isinstance(config, dict):
        raise ConfigError("it is not a Keras architecture")
    if is_subclass(config):
        raise K2smError(
            f"The model is a subclass ({config['class_name']}), so its layers are in its code and not in the file.",
            f"Pass that code with --custom-objects, or {_CODE_REMEDY}.",
        )
    stated = {key: config[key] for key in ("keras_version", "backend") if isinstance(config.get(key), str)}
    names = [weight.name for weights in (stored.groups or {}).values() for weight in weights]
    version, backend = stored.version or stated.get("keras_version"), stored.backend or stated.get("backend")
    writer, guesses = identify(version, backend, config, names)
    source = Source(stored.path, writer, read_model(config, writer), config, guesses, architecture_path=architecture)
    source.guarded = stored.guarded
    hand_out(stored, source, ignores_unused)
    if architecture and "keras_version" in stated:
        source.architecture_writer, _ = identify(stated["keras_version"], writer.backend, config, [])
    return source


def is_subclass(config: Any) -> bool:
    """Whether a model's config holds the arguments of the user's class, and no layers."""
    if not isinstance(config, dict) or not isinstance(config.get("config"), dict):
        return False
    name = config.get("class_name")
    is_users = isinstance(name, str) and name not in ("Model", "Functional", "Sequential", "Pipeline")
    return is_users and "input_layers" not in config["config"]


def hand_out(stored: Stored, source: Source, ignores_unused: bool) -> None:
    """Give each layer its weights, and note those that are left over."""
    model = source.model
    if stored.objects:
        unused = checkpoint_weights.assign(model, stored.objects, ignores_unused)
    elif stored.groups is not None:
        unused = named_weights.assign(model, stored.groups, ignores_unused)
    else:
        tree, unused = stored.tree, []
        if ignores_unused:
            tree, unused = tree_weights.without_unused(model, tree, stored.names)
        tree_weights.assign(model, tree, stored.assets)
    source.notes += pairing.unused_note(unused)
    source.has_unused_weights = bool(unused)


def _with_architecture_beside(stored: Stored) -> Source:
    candidates, fitting = architectures_beside(stored.path), {}
    for path in candidates:
        try:
            source = describe(stored, path)
        except K2smError:
            continue
        if all(map(pairing.has_plausible_weights, source.model.walk())):
            fitting[path] = source
    if len(fitting) != 1:
        raise WeightsOnly(stored, list(fitting), candidates)
    ((path, source),) = fitting.items()
    source.notes.append(f"The architecture is {path.name}, the only one beside the weights that fits them.")
    return source
