"""The usual routes from a Keras model to an export.

Each takes a model, and returns a function that reloads the export and gives its function of a batch.
"""

import argparse
import importlib
import json
import runpy
import time
from pathlib import Path

import numpy as np
import tensorflow as tf

IS_REFERENCE = tf.__version__.startswith("1.")


def keras_2_for(path):
    if not IS_REFERENCE:
        return importlib.import_module("tf_keras")
    import h5py

    with h5py.File(path, "r") as file:
        is_tf_keras = str(file.attrs["keras_version"]).rstrip("'").endswith("tf")
    return tf.keras if is_tf_keras else importlib.import_module("keras")


def load(path):
    """A model's file, a SavedModel, or weights that have a net.py beside them."""
    if Path(path).name == "weights.h5":
        model = runpy.run_path(str(Path(path).with_name("net.py")))["build"]()
        model.load_weights(path)
        return model
    if IS_REFERENCE and Path(path).is_dir():
        return SessionModel(path)
    return keras_2_for(path).models.load_model(path, compile=False)


class SessionModel:
    """A SavedModel of TensorFlow 1, which no Keras loads."""

    def __init__(self, path):
        self.session = tf.compat.v1.Session(graph=tf.Graph())
        signature = tf.compat.v1.saved_model.load(self.session, ["serve"], path).signature_def["serving_default"]
        names = (one.name for ends in (signature.inputs, signature.outputs) for one in ends.values())
        self.input, self.output = map(self.session.graph.get_tensor_by_name, names)

    def predict_on_batch(self, batch):
        return self.session.run(self.output, {self.input: batch})


def recipe(model, output):
    session = getattr(model, "session", None) or tf.keras.backend.get_session()
    frozen = tf.graph_util.convert_variables_to_constants(session, session.graph.as_graph_def(), [model.output.op.name])
    return _saved(frozen, model.input.name, model.output.name, output)


def freeze_v2(model, output):
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

    frozen = convert_variables_to_constants_v2(tf.function(model).get_concrete_function(_spec(model)))
    return _saved(frozen.graph.as_graph_def(), frozen.inputs[0].name, frozen.outputs[0].name, output)


def _saved(frozen, input_name, output_name, output):
    v1 = tf.compat.v1
    with v1.Session(graph=tf.Graph()) as exporting:
        x, y = tf.import_graph_def(frozen, name="", return_elements=[input_name, output_name])
        signature = v1.saved_model.predict_signature_def({"inputs": x}, {"output": y})
        builder = v1.saved_model.Builder(output)
        builder.add_meta_graph_and_variables(exporting, ["serve"], {"serving_default": signature})
        builder.save()
    return lambda: SessionModel(output).predict_on_batch


def keras3(model, output):
    model.export(output, verbose=False)
    return lambda: _signature(output)


def tf_keras(model, output):
    tf.saved_model.save(model, output)
    return lambda: _signature(output)


def _signature(output):
    loaded = tf.saved_model.load(output)
    return lambda batch: next(iter(loaded.signatures["serving_default"](tf.constant(batch)).values()))


def onnx(model, output):
    import tf2onnx

    if IS_REFERENCE:
        tf2onnx.convert.from_keras(model, output_path=output)
    else:
        tf2onnx.convert.from_function(tf.function(model), [_spec(model)], output_path=output)

    def reload():
        import onnxruntime

        session = onnxruntime.InferenceSession(output)
        return lambda batch: session.run(None, {session.get_inputs()[0].name: batch})[0]

    return reload


def tflite(model, output):
    function = tf.function(model).get_concrete_function(_spec(model))
    Path(output).write_bytes(tf.lite.TFLiteConverter.from_concrete_functions([function], model).convert())

    def reload():
        from ai_edge_litert.interpreter import Interpreter

        run = Interpreter(output).get_signature_runner()
        return lambda batch: next(iter(run(inputs=batch).values()))

    return reload


def _spec(model):
    return tf.TensorSpec(model.input.shape, model.input.dtype, "inputs")


def check(model, exported, shapes):
    dtype = tf.as_dtype((model.input if IS_REFERENCE else model.inputs[0]).dtype)
    predict = model.predict_on_batch if IS_REFERENCE else model  # the faster for a few batches
    for shape in shapes:
        batch = np.random.uniform(0, 1 if dtype.is_floating else 1000, shape).astype(dtype.as_numpy_dtype)
        np.testing.assert_allclose(exported(batch), predict(batch), atol=1e-3)


def main():
    routes = {route.__name__: route for route in (recipe, freeze_v2, keras3, tf_keras, onnx, tflite)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("route", choices=list(routes))
    parser.add_argument("path")
    parser.add_argument("output")
    parser.add_argument("--shapes", type=json.loads, help="reload the export, and compare it on such batches")
    parser.add_argument("--live", action="store_true", help="print the time that follows loading the model")
    arguments = parser.parse_args()
    if arguments.route == "keras3":
        model = importlib.import_module("keras").models.load_model(arguments.path, compile=False)
    else:
        model = load(arguments.path)
    start = time.perf_counter()
    reload = routes[arguments.route](model, arguments.output)
    if arguments.shapes:
        check(model, reload(), arguments.shapes)
    if arguments.live:
        print(json.dumps({"seconds": time.perf_counter() - start}))


if __name__ == "__main__":
    main()
