"""The usual routes from a Keras file to a SavedModel: peers.py ROUTE MODEL OUTPUT [SHAPES_AS_JSON]

With shapes, a route then reloads its export and compares it with Keras on batches of those shapes.
"""

import json
import sys

import numpy as np
import tensorflow as tf


def recipe(path, output):
    """load_model, convert_variables_to_constants, import_graph_def, SavedModelBuilder."""
    import h5py

    with h5py.File(path, "r") as file:
        is_tf_keras = str(file.attrs["keras_version"]).rstrip("'").endswith("tf")
    if is_tf_keras:
        keras = tf.keras
    else:
        import keras
    model = keras.models.load_model(path, compile=False)
    session = keras.backend.get_session()
    frozen = tf.graph_util.convert_variables_to_constants(session, session.graph.as_graph_def(), [model.output.op.name])
    with tf.Session(graph=tf.Graph()) as exporting:
        x, y = tf.import_graph_def(frozen, name="", return_elements=[model.input.name, model.output.name])
        signature = tf.saved_model.predict_signature_def({"inputs": x}, {"output": y})
        builder = tf.saved_model.Builder(output)
        builder.add_meta_graph_and_variables(exporting, ["serve"], {"serving_default": signature})
        builder.save()

    def reload():
        loaded = tf.Session(graph=tf.Graph())
        tf.saved_model.loader.load(loaded, ["serve"], output)
        return lambda batch: loaded.run(y.name, {x.name: batch})

    return model, model.predict_on_batch, reload


def keras3(path, output):
    import keras

    model = keras.models.load_model(path, compile=False)
    model.export(output, verbose=False)
    return model, model, lambda: _signature(output)


def tf_keras(path, output):
    import tf_keras

    model = tf_keras.models.load_model(path, compile=False)
    tf.saved_model.save(model, output)
    return model, model, lambda: _signature(output)


def _signature(output):
    loaded = tf.saved_model.load(output)
    return lambda batch: next(iter(loaded.signatures["serving_default"](tf.constant(batch)).values()))


if __name__ == "__main__":
    route, path, output, *shapes = sys.argv[1:]
    model, predict, reload = {"recipe": recipe, "keras3": keras3, "tf_keras": tf_keras}[route](path, output)
    if shapes:
        exported = reload()
        for shape in json.loads(shapes[0]):
            dtype = tf.as_dtype(model.inputs[0].dtype)
            batch = np.random.uniform(0, 1 if dtype.is_floating else 1000, shape).astype(dtype.as_numpy_dtype)
            np.testing.assert_allclose(exported(batch), predict(batch), atol=1e-3)
