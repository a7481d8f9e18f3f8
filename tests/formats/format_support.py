"""Run an ONNX or TFLite file as its user would, with none of k2sm's code."""

import importlib.util

import numpy as np
import pytest

FORMS = ["onnx", "tflite"] if importlib.util.find_spec("ai_edge_litert") else ["onnx"]  # Python 3.7 has no LiteRT
each_form = pytest.mark.parametrize("form", FORMS)


def run_file(report, inputs):
    feeds = {end["key"]: np.asarray(value) for end, value in zip(report["inputs"], inputs)}
    keys = [end["key"] for end in report["outputs"]]
    if report["form"] == "onnx":
        import onnxruntime

        return onnxruntime.InferenceSession(report["export"], providers=["CPUExecutionProvider"]).run(keys, feeds)
    from ai_edge_litert.interpreter import Interpreter

    results = Interpreter(report["export"]).get_signature_runner()(**feeds)
    return [results[key] for key in keys]


def chain(keras, shape, *layers, dtype="float32"):
    x = start = keras.Input(shape, dtype=dtype)
    for layer in layers:
        x = layer(x)
    return keras.Model(start, x)
