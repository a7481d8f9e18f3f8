"""Hand a prepared graph to TensorFlow's converter, which may use TFLite's built-in ops only."""

from __future__ import annotations

import re
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any, Callable, Iterable, Mapping

import numpy as np
import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema

from k2sm.export.manifest import Manifest
from k2sm.export.translated import embedded
from k2sm.export.translated.refusals import Inexpressible, RuntimeRefusal, require_small_enough
from k2sm.export.translated.tflite_reading import packed, text, unpacked
from k2sm.export.translated.tflite_session import TfliteSession
from k2sm.export.writing import write_saved_model
from k2sm.graph.frozen import FrozenGraph
from k2sm.options import DEFAULT_TAG

Calibration = Callable[[], Iterable[Mapping[str, np.ndarray]]]  # batches, by input key

_FIRST_ERROR = re.compile(r"error: (?:loc\(.*?\): )?(?P<what>.*)")
_LACKED_OP = re.compile(r"'tf\.(\w+)' op is neither a custom op nor a flex op")


def write_tflite(
    path: Path, recorded: Manifest, graph: FrozenGraph, calibration: Calibration | None = None
) -> dict[str, str]:
    require_small_enough(graph)
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        source = Path(folder, "source")  # only from a SavedModel does the converter keep the keys
        write_saved_model(source, replace(recorded, tags=[DEFAULT_TAG]), graph)
        model = unpacked(_converted(source, graph, recorded.options.quantize, calibration))
    _put_in_order(model, graph)
    entry, buffer = schema.MetadataT(), schema.BufferT()
    entry.name, entry.buffer = embedded.KEY, len(model.buffers)
    buffer.data = np.frombuffer(embedded.encoded(recorded).encode(), np.uint8)
    model.buffers.append(buffer)
    model.metadata = [*(model.metadata or []), entry]
    content = packed(model)
    try:
        TfliteSession(content, next(iter(graph.signatures)))
    except RuntimeRefusal as error:
        raise Inexpressible(graph, f"LiteRT refuses it ({error})") from error
    path.write_bytes(content)
    return {}


def _converted(source: Path, graph: FrozenGraph, quantize: str | None, calibration: Calibration | None) -> bytes:
    converter = tf.lite.TFLiteConverter.from_saved_model(str(source), signature_keys=list(graph.signatures))
    if quantize:
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
        converter.target_spec.supported_types = [tf.float16] if quantize == "float16" else []
        converter.representative_dataset = calibration
    try:
        return converter.convert()
    except Exception as error:
        if type(error).__name__ not in ("ConverterError", "RuntimeError"):  # the first is not public
            raise
        raise _refusal(graph, str(error)) from error


def _refusal(graph: FrozenGraph, message: str) -> Inexpressible:
    lacked, first = _LACKED_OP.search(message), _FIRST_ERROR.search(message)
    reason = f"its converter says: {first['what'] if first else message}"
    if lacked:
        details = re.search(rf"\stf\.{lacked[1]}\(.*", message)
        in_float64 = " in float64" if details and "f64" in details[0] else ""
        reason = f"TFLite has no built-in op for this {lacked[1]}{in_float64}"
    return Inexpressible(graph, reason, message, needs_fixed_shapes="TensorList" in message)


def _put_in_order(model: Any, graph: FrozenGraph) -> None:
    """The converter shuffles the inputs and outputs, and many callers go by their places."""
    (definition,) = model.signatureDefs
    main = model.subgraphs[definition.subgraphIndex]
    for side in ("inputs", "outputs"):
        indices = {text(entry.name): entry.tensorIndex for entry in getattr(definition, side)}
        setattr(main, side, [indices[end.key] for end in getattr(graph.signature, side)])
