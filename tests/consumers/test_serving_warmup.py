"""The warm-up file, read with TensorFlow Serving's own classes and replayed through the loader that it uses."""

import numpy as np
import tensorflow as tf
from loaders import through_c_loader
from tensorflow_serving.apis import prediction_log_pb2

from support import predict

MAX_RECORDS = 1000  # Serving refuses a longer file


def warmup_requests(export):
    """Each request's signature and its inputs by key."""
    records = list(tf.data.TFRecordDataset(str(export.path / "assets.extra/tf_serving_warmup_requests")))
    assert 1 <= len(records) <= MAX_RECORDS
    for record in records:
        log = prediction_log_pb2.PredictionLog.FromString(record.numpy())
        assert log.WhichOneof("log_type") == "predict_log"
        request = log.predict_log.request
        yield request.model_spec.signature_name, {key: tf.make_ndarray(value) for key, value in request.inputs.items()}


def test_requests_replay_with_the_numbers_of_keras(convert, writer, kind):
    export = convert(writer, kind, warmup=True, signature="predict")

    for signature, feeds in warmup_requests(export):
        results = through_c_loader(export.path, signature, feeds)

        assert signature == "predict"
        expected = predict(export.model.keras_model, [feeds[key] for key in export.feeds("key")])
        for key, value in zip(export.fetches("key"), expected):
            np.testing.assert_allclose(results[key], value, rtol=1e-4, atol=1e-5, equal_nan=False)


def test_image_signature_is_warmed_up_too(convert):
    export = convert("sample", "cnn", warmup=True, image_input="0to1")

    sums = {
        signature: through_c_loader(export.path, signature, feeds)["output"].sum(-1).mean()
        for signature, feeds in warmup_requests(export)
    }

    assert sums.keys() == {"serving_default", "serving_image"}
    np.testing.assert_allclose(list(sums.values()), 1, rtol=1e-5)
