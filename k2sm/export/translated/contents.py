"""What an ONNX or TFLite file holds, in the same terms for both."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import tensorflow as tf

from k2sm.export.manifest import Manifest
from k2sm.export.reading import Export, MetaGraph
from k2sm.graph.frozen import FrozenGraph, Signature


@dataclass
class Contents:
    content: bytes
    model: Any  # as the format's own classes parse it
    ops: dict[str, int]
    weight_bytes: int
    custom_ops: list[str]  # they could do anything, so a file that has one is never run
    other_files: list[str]  # likewise
    unknown_ops: list[str] = field(default_factory=list)  # that pass for standard ones, and are not
    has_signatures: bool = False
    precision: str = "float32"
    is_quantized: bool = False
    is_calibrated: bool = False  # its activations are quantised too, to the ranges of some samples


@dataclass
class TranslatedFile(Export):
    contents: Contents
    unrounded: TranslatedFile | None = None  # the same conversion without quantising

    @classmethod
    def of(
        cls, path: Path, form: str, signatures: dict[str, Signature], recorded: Manifest | None, contents: Contents
    ) -> TranslatedFile:
        graph = FrozenGraph(tf.compat.v1.GraphDef(), {}, signatures)
        methods = dict.fromkeys(signatures if contents.has_signatures else (), "signature runner")
        return cls(path, form, [MetaGraph([], graph, methods)], recorded, contents)
