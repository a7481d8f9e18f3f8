"""Convert a live Keras model. Its Keras traces it in this process; the rest may run in another."""

from __future__ import annotations

import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any, Callable, Sequence

import numpy as np

from k2sm import stack
from k2sm.check.references.native.script.network import Unsupported
from k2sm.check.references.native.script.serving import failure
from k2sm.check.references.native.script.tracing import Traceable, model_class
from k2sm.errors import K2smError, UsageError
from k2sm.export.formats import format_for
from k2sm.jobs.converting import convert_file
from k2sm.jobs.guards import job_on
from k2sm.jobs.isolation import run_job
from k2sm.jobs.many import Progress
from k2sm.jobs.tracing import Tracing, asked_shapes, keys_of, require_no_reading_options, scratch_folder
from k2sm.options import ConvertOptions

_OTHER_WAYS = (
    "Save it with model.save() and convert the file. A subclassed model can also be wrapped: "
    "x = keras.Input(shape, dtype=dtype); keras.Model(x, model(x))."
)
_TYPES_NOTE = (
    "Keras 3 does not record the input types of a subclassed model, so they are {}. "
    "For others, convert keras.Model(x, model(x)), where x is a keras.Input."
)


def convert_model(model: Any, output: Path | None, options: ConvertOptions, progress: Progress) -> dict[str, Any]:
    if model_class(model) is None:
        raise UsageError(f"The model is a {type(model).__name__}, which is neither a path nor a Keras model.")
    if output is None:
        raise UsageError("A live model needs an output.", 'Call k2sm.convert(model, "export").')
    require_no_reading_options(options, "a live model", "Convert keras.Model(model.inputs, layer.output).")
    format_for(options)
    progress("Tracing the model", 0, 1)
    with job_on(output), ExitStack() as resources:
        folder, traced = scratch_folder(resources), []

        def trace() -> Tracing:
            traceable, tracing = _trace(model, folder, options)
            traced.append(traceable)
            return tracing

        def predict(inputs: Sequence[np.ndarray]) -> list[np.ndarray] | str:
            try:
                return traced[0].predict(inputs)
            except Exception as error:  # the user's own code may raise anything on synthetic inputs
                return _told(error)

        report = run_job(_convert_traced, model.name, output, options, progress=progress, trace=trace, predict=predict)
    return {**report, "model": model.name}


def _trace(model: Any, folder: Path, options: ConvertOptions) -> tuple[Traceable, Tracing]:
    try:
        traceable = Traceable(model)
        keys = keys_of("input", traceable.inputs, options.input_key)
        shapes = asked_shapes({key: end["shape"] for key, end in zip(keys, traceable.inputs)}, options)
        outputs = traceable.save(str(folder), list(shapes.values()))
    except (K2smError, MemoryError, OSError):
        raise
    except Exception as error:  # tracing runs the user's code
        reason = str(error) if isinstance(error, Unsupported) else _told(error)
        raise K2smError(f"The model cannot be traced: {reason.rstrip('.')}.", _OTHER_WAYS, model.name) from error
    keras = traceable.keras.description
    notes = [] if traceable.has_known_types else [_TYPES_NOTE.format(traceable.inputs[0]["dtype"])]
    return traceable, Tracing(
        folder, keras, keras, traceable.inputs, outputs, "keras", "the model's own predict", None, notes
    )


def _told(error: Exception) -> str:
    return "{error}: {text}".format(**failure(error))


def _convert_traced(
    name: str,
    output: Path,
    options: ConvertOptions,
    progress: Progress,
    trace: Callable[[], Tracing],
    predict: Callable[..., Any],
) -> dict[str, Any]:
    with ThreadPoolExecutor(1) as meanwhile:
        if "tensorflow" not in sys.modules:  # in a worker, which would only wait for the caller's tracing
            meanwhile.submit(stack.import_tensorflow)
        tracing = replace(trace(), predict=predict, name=name)
    with job_on(Path(name)):
        return convert_file(tracing.folder, output, options, lambda step: progress(step, 0, 1), tracing).to_json()
