"""Write a graph in a format that has a converter of its own, and word what that refuses. Needs TensorFlow."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Iterator

import numpy as np

from k2sm.check.inputs.user_samples import UserSamples
from k2sm.errors import K2smError
from k2sm.export.formats import format_for
from k2sm.export.keys import Keys
from k2sm.export.manifest import Manifest
from k2sm.export.translated.contents import TranslatedFile
from k2sm.export.translated.refusals import Inexpressible
from k2sm.graph.frozen import FrozenGraph, Signature
from k2sm.jobs.subjects import Subject
from k2sm.options import ConvertOptions

_CALIBRATED_NOTE = (
    "The ranges of int8 come from --inputs, so synthetic inputs judge only the conversion without quantising. "
    "Try the file on other samples too, with `k2sm verify`."
)


def translate(
    staged: Path, recorded: Manifest, graph: FrozenGraph, subject: Subject, options: ConvertOptions
) -> TranslatedFile:
    """A quantised file comes with the same conversion in float32, which is held to the full tolerance."""
    form = format_for(options)

    def written(path: Path, manifest: Manifest, *calibration: object) -> TranslatedFile:
        try:
            form.write(path, manifest, graph, *calibration)
        except Inexpressible as error:
            raise _worded(error, form.noun, graph.signature, subject) from error
        return form.open(path)

    unrounded = None
    if options.quantize and options.verify:
        unrounded = written(staged, replace(recorded, options=replace(recorded.options, quantize=None)))
    calibration = [lambda: _batches(graph.signature, subject, options)] if _is_calibrated(options) else []
    file = replace(written(staged, recorded, *calibration), unrounded=unrounded)
    recorded.bytes["after"] = len(file.contents.content)
    recorded.nodes["after"] = sum(file.contents.ops.values())
    left_out = [name for name in subject.graph.signatures if name not in graph.signatures]
    if left_out:
        recorded.notes.append(f"These signatures were left out: {', '.join(left_out)}.")
    if calibration:
        recorded.notes.append(_CALIBRATED_NOTE)
    if options.quantize and not file.contents.is_quantized:
        recorded.notes.append("The converter found no weight large enough to quantise.")
    return file


def _is_calibrated(options: ConvertOptions) -> bool:
    return options.quantize == "int8" and bool(options.inputs)


def _batches(signature: Signature, subject: Subject, options: ConvertOptions) -> Iterator[dict[str, np.ndarray]]:
    keys = Keys(*([end.key for end in ends] for ends in (signature.inputs, signature.outputs)))
    names = keys._replace(inputs=list(subject.input_names) or keys.inputs)
    samples = UserSamples(options.inputs, None, signature, names, subject.state_count)
    for trial, _ in samples.batches():
        if not all(array.dtype.kind != "f" or np.isfinite(array).all() for array in trial.inputs):
            raise K2smError(
                "Some samples are NaN or infinite, and would spoil the ranges of int8.",
                "Leave them out.",
                str(options.inputs),
            )
        yield dict(zip(keys.inputs, trial.inputs))


def _worded(error: Inexpressible, noun: str, signature: Signature, subject: Subject) -> K2smError:
    what = f"Layer '{subject.layer_of(error.node)}'" if error.node else "The model"
    remedy = "Cut it off with --output-layer, or write a SavedModel." if error.node else "Write a SavedModel."
    shapes = [end.shape or [None] for end in signature.inputs]
    if error.needs_fixed_shapes and any(None in shape[1:] for shape in shapes):
        end = next(end for end in signature.inputs if None in (end.shape or [None])[1:])
        example = ",".join(str(size or (32 if axis else 1)) for axis, size in enumerate(end.shape or []))
        remedy = f"It needs fixed sizes: give them as in --input-shape {end.key}={example}."
    elif error.needs_fixed_shapes and any(shape[0] is None for shape in shapes):
        remedy = "It needs a fixed batch: give one as in --batch-size 1."
    return K2smError(f"{what} cannot be written to this {noun}: {error.cause}.", remedy)
