"""A model that its own Keras traced into a SavedModel, for k2sm to freeze. Needs no TensorFlow."""

from __future__ import annotations

import shutil
import tempfile
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Callable, Mapping, Sequence

import numpy as np

from k2sm.errors import UsageError
from k2sm.export.keys import signature_keys
from k2sm.options import SharedOptions, flag

READING_OPTIONS = (
    "architecture",
    "ignore_unused_weights",
    "custom_objects",
    "vocabulary",
    "trust_code",
    "assume",
    "python",
)

Ends = Sequence[Mapping[str, Any]]  # each with its `name`, and its dictionary `key` or None
Shape = Sequence["int | None"]


@dataclass
class Tracing:
    folder: Path
    writer: str
    keras: str  # such as "tf_keras 2.22.1"
    inputs: Ends
    outputs: Ends
    witness: str  # the name of `predict` among the report's references
    description: str
    predict: Callable[[Sequence[np.ndarray]], Any] | None = None  # gives the outputs, or the text of its error
    notes: list[str] = field(default_factory=list)
    name: str = ""  # of a live model


def require_fit_for_saved_model(options: SharedOptions) -> None:
    how_to_cut = "It holds a graph and no layers: cut the model in Keras, and save that."
    require_no_reading_options(options, "a SavedModel", how_to_cut)


def scratch_folder(resources: ExitStack) -> Path:
    folder = tempfile.mkdtemp(prefix="k2sm-")
    resources.callback(shutil.rmtree, folder, ignore_errors=True)  # on Windows TensorFlow may still hold a file open
    return Path(folder)


def keys_of(side: str, ends: Ends, chosen: Sequence[str]) -> list[str]:
    return signature_keys(side, [end["name"] for end in ends], [], chosen, [end["key"] for end in ends])


def require_no_reading_options(options: SharedOptions, what: str, how_to_cut: str) -> None:
    for name in READING_OPTIONS:
        if getattr(options, name):
            raise UsageError(f"{flag(name)} is for a Keras file, and this is {what}.", "Leave it out.")
    if options.output_layer:
        raise UsageError(f"--output-layer is for a Keras file, and this is {what}.", how_to_cut)


def asked_shapes(shapes: Mapping[str, Shape | None], options: SharedOptions) -> dict[str, Shape | None]:
    """Apply --input-shape and --batch-size to the shapes of these keys."""
    asked = dict(shapes)
    for key, saved in shapes.items():
        shape = options.input_shape.get(key, saved)
        if saved is not None and shape is not None and len(shape) != len(saved):
            raise UsageError(
                f"The input '{key}' has {len(saved)} dimensions, and --input-shape gives {len(shape)}.",
                "Include the batch dimension.",
            )
        if options.batch_size and key in options.input_shape and shape and shape[0] not in (None, options.batch_size):
            raise UsageError(f"--batch-size and --input-shape give '{key}' different batch sizes.")
        asked[key] = [options.batch_size, *shape[1:]] if options.batch_size and shape else shape
    return asked
