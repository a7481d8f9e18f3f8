"""Runtimes that translate the graph into one of their own."""

import sys

import cv2
import onnxruntime
import pytest
import tensorflow as tf
import tf2onnx.convert
from consumer_models import BATCH


def test_tflite(convert, writer, kind):
    export = convert(writer, kind, **({"batch_size": BATCH} if kind == "rnn" else {}))

    flatbuffer = tf.lite.TFLiteConverter.from_saved_model(str(export.path)).convert()
    run = tf.lite.Interpreter(model_content=flatbuffer).get_signature_runner("serving_default")

    export.assert_matches(run(**export.feeds("key")))


def test_tf2onnx_and_onnxruntime(convert, writer, kind, tmp_path, monkeypatch):
    export, onnx_file = convert(writer, kind), str(tmp_path / "model.onnx")

    monkeypatch.setattr(sys, "argv", ["tf2onnx", "--saved-model", str(export.path), "--output", onnx_file])
    tf2onnx.convert.main()
    session = onnxruntime.InferenceSession(onnx_file, providers=["CPUExecutionProvider"])

    export.assert_matches(session.run(export.fetches("key"), export.feeds("key")))


@pytest.mark.parametrize("batch_size", [None, BATCH])
def test_opencv(convert, writer, batch_size):
    export = convert(writer, "cnn", format="graph-def", batch_size=batch_size)

    net = cv2.dnn.readNetFromTensorflow(str(export.path))
    net.setInput(cv2.dnn.blobFromImages(list(export.model.inputs[0])))

    export.assert_matches([net.forward()])
