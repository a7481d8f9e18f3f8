"""The formats that k2sm writes and opens. A new one is a row here, and a kind in `source/sniff.py`."""

from __future__ import annotations

import importlib
from dataclasses import dataclass
from typing import Any, Callable

from k2sm.errors import UsageError
from k2sm.options import ConvertOptions, flag
from k2sm.source import sniff

# The options that a format may lack, each with what it asks of one.
_FEATURES = {
    "as_text": "text form",
    "keep_variables": "variables",
    "model_version": "versions for TensorFlow Serving",
    "warmup": "warm-up requests",
    "image_input": "signatures",
    "labels": "assets",
    "signature": "signatures",
    "tags": "tags",
}


@dataclass(frozen=True)
class Format:
    noun: str
    suffix: str  # empty for a folder
    options: tuple[str, ...]  # those of _FEATURES that it takes
    write: Callable[..., Any]  # (path, manifest, *graphs) -> the hashes of the files that it hashed on the way
    open: Callable[..., Any]  # (path) -> Export

    @property
    def is_file(self) -> bool:
        return bool(self.suffix)

    def suffix_for(self, options: ConvertOptions) -> str:
        return f"{self.suffix}txt" if self.is_file and options.as_text else self.suffix


def _on_demand(module: str, function: str) -> Callable[..., Any]:
    """A format's code imports its runtime, which takes seconds."""
    return lambda *arguments: getattr(importlib.import_module(f"k2sm.export.{module}"), function)(*arguments)


FORMATS = {
    sniff.SAVED_MODEL: Format(
        noun="SavedModel",
        suffix="",
        options=tuple(_FEATURES),
        write=_on_demand("writing", "write_saved_model"),
        open=_on_demand("reading", "read_saved_model"),
    ),
    sniff.GRAPH_DEF: Format(
        noun="GraphDef",
        suffix=".pb",
        options=("as_text",),
        write=_on_demand("writing", "write_graph_def"),
        open=_on_demand("reading", "read_graph_def"),
    ),
}


def format_for(options: ConvertOptions) -> Format:
    """Return the format that the options choose, unless they ask for something that it lacks."""
    if options.format not in FORMATS:
        raise UsageError(f"--format takes one of: {', '.join(FORMATS)}.")
    chosen = FORMATS[options.format]
    for name, feature in _FEATURES.items():
        if getattr(options, name) and name not in chosen.options:
            raise UsageError(
                f"{flag(name)} cannot be combined with --format {options.format}: a {chosen.noun} has no {feature}."
            )
    return chosen
