"""The requests that TensorFlow Serving replays before it takes traffic."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Iterable, Mapping

import tensorflow as tf

from k2sm.errors import K2smError
from k2sm.export.wire import MAP_KEY, MAP_VALUE, field_bytes

PATH = "assets.extra/tf_serving_warmup_requests"
MAX_REQUESTS = 1000

# Field numbers of Serving's PredictionLog, PredictLog, PredictRequest and ModelSpec.
_PREDICT_LOG, _REQUEST, _MODEL_SPEC, _INPUTS, _SIGNATURE_NAME = 6, 1, 1, 2, 3


def write_warmup(folder: Path, requests: Iterable[tuple[str, Mapping[str, Any]]]) -> None:
    """Each request is a signature's name and its inputs by key."""
    (folder / PATH).parent.mkdir(exist_ok=True)
    try:
        with tf.io.TFRecordWriter(str(folder / PATH)) as writer:
            for signature, inputs in requests:
                writer.write(_prediction_log(signature, inputs))
    except tf.errors.OpError as error:
        raise K2smError(f"The warm-up requests cannot be written: {error.message}") from error


def _prediction_log(signature: str, inputs: Mapping[str, Any]) -> bytes:
    request = field_bytes(_MODEL_SPEC, field_bytes(_SIGNATURE_NAME, signature.encode()))
    for key, value in inputs.items():
        tensor = tf.make_tensor_proto(value).SerializeToString()
        request += field_bytes(_INPUTS, field_bytes(MAP_KEY, key.encode()) + field_bytes(MAP_VALUE, tensor))
    return field_bytes(_PREDICT_LOG, field_bytes(_REQUEST, request))
