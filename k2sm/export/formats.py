"""The formats that k2sm writes and opens. A new one is a row here, and a kind in `source/sniff.py`."""

from __future__ import annotations

import importlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Callable

from k2sm.errors import UsageError
from k2sm.options import ConvertOptions, flag
from k2sm.source import sniff
from k2sm.stack.extras import require_extra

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
    "fuse": "fused kernels of TensorFlow's",
    "target": "need of TensorFlow",
    "quantize": "quantised form in k2sm",
}


@dataclass(frozen=True)
class Format:
    noun: str
    suffix: str  # empty for a folder
    options: tuple[str, ...]  # those of _FEATURES that it takes
    write: Callable[..., Any]  # (path, manifest, *graphs) -> the hashes of the files that it hashed on the way
    open: Callable[..., Any]  # (path) -> Export
    extra: str = ""  # set where another converter writes it and another runtime runs it: k2sm's extra that has them

    @property
    def is_file(self) -> bool:
        return bool(self.suffix)

    def suffix_for(self, options: ConvertOptions) -> str:
        return f"{self.suffix}txt" if self.is_file and options.as_text else self.suffix


def _on_demand(module: str, function: str, extra: str = "") -> Callable[..., Any]:
    """A format's code imports its runtime, which takes seconds."""

    def call(*arguments: Any) -> Any:
        if extra:
            require_extra(extra)
        return getattr(importlib.import_module(f"k2sm.export.{module}"), function)(*arguments)

    return call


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
        options=("as_text", "fuse", "target", "quantize"),
        write=_on_demand("writing", "write_graph_def"),
        open=_on_demand("reading", "read_graph_def"),
    ),
    sniff.ONNX: Format(
        noun="ONNX file",
        suffix=".onnx",
        options=(),
        write=_on_demand("translated.onnx_writing", "write_onnx"),
        open=_on_demand("translated.onnx_reading", "read_onnx", extra="onnx"),
        extra="onnx",
    ),
    sniff.TFLITE: Format(
        noun="TFLite file",
        suffix=".tflite",
        options=("signature", "quantize"),
        write=_on_demand("translated.tflite_writing", "write_tflite"),
        open=_on_demand("translated.tflite_reading", "read_tflite", extra="tflite"),
        extra="tflite",
    ),
}


def format_for(options: ConvertOptions) -> Format:
    """Return the format that the options choose, unless they ask for something that it lacks."""
    if options.format not in FORMATS:
        raise UsageError(f"--format takes one of: {', '.join(FORMATS)}.")
    chosen = FORMATS[options.format]
    for name, feature in _FEATURES.items():
        if getattr(options, name) and name not in chosen.options:
            what = f"{'an' if chosen.noun[0] in 'AEIOU' else 'a'} {chosen.noun}"
            raise UsageError(
                f"{flag(name)} cannot be combined with --format {options.format}: {what} has no {feature}."
            )
    return chosen


def require_writable(output: Path, options: ConvertOptions) -> None:
    """Raise unless the format goes with the name of `output`, and its packages are installed."""
    chosen = format_for(options)
    for name, named in FORMATS.items():
        if named.extra and named is not chosen and output.suffix.lower() == named.suffix:
            raise UsageError(
                f"{output.name} ends in {named.suffix}, and the format is {options.format}.",
                f"Pass --format {name}, or choose another OUTPUT.",
            )
    if chosen.extra:
        require_extra(chosen.extra)
