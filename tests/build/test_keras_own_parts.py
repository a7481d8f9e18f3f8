"""What Keras itself brings needs no option, and keeps the meaning that it had for its writer."""

import h5py
import numpy as np
import pytest
import tensorflow as tf

import k2sm
import support

BLOCK = """
from keras.layers import Conv2D, Layer

class Block(Layer):
    def build(self, input_shape):
        self.inner = Conv2D(2, {arguments})
        self.inner.build(input_shape)
        self.built = True

    def call(self, inputs):
        return self.inner(inputs)

    def compute_output_shape(self, input_shape):
        return self.inner.compute_output_shape(input_shape)
"""


@pytest.mark.usefixtures("real_keras")
@pytest.mark.parametrize("arguments", ["3, 3", "3, 3, border_mode='valid'"])
def test_a_custom_layer_of_standalone_keras_may_use_keras_1_arguments(keras, tmp_path, arguments):
    names = {"Conv2D": keras.layers.Conv2D, "Layer": keras.layers.Layer}
    exec(BLOCK.format(arguments="(3, 3)").split("\n", 2)[2], names)
    model = keras.Sequential([names["Block"](input_shape=(7, 7, 1))])
    path = support.saved(model, tmp_path / "model.h5")
    with h5py.File(path, "r+") as file:
        file.attrs["keras_version"] = file["model_weights"].attrs["keras_version"] = b"2.3.1"
    (tmp_path / "block.py").write_text(BLOCK.format(arguments=arguments))

    report = k2sm.convert(path, custom_objects=tmp_path / "block.py")

    support.assert_serves_predictions(report, model, [support.normal(2, 7, 7, 1)])
    assert "keras" in report["verification"]["references"]


@pytest.mark.skipif(not support.HAS_KERAS_3, reason="FeatureSpace has layers of its own in Keras 3")
@pytest.mark.usefixtures("real_keras")
def test_a_feature_space(tmp_path):
    keras = support.fresh("keras")
    rows = {"age": np.linspace(0, 9, 12, dtype="float32"), "size": np.arange(12) % 4, "word": np.array(["x", "y"] * 6)}
    kinds = {"age": "float_normalized", "size": "integer_categorical", "word": "string_categorical"}
    space = keras.utils.FeatureSpace(kinds, crosses=[("size", "word")], crossing_dim=8)
    space.adapt(tf.data.Dataset.from_tensor_slices(rows).batch(4))
    model = keras.Model(space.get_inputs(), keras.layers.Dense(2)(space.get_encoded_features()))
    model.save(tmp_path / "model.keras")

    report = k2sm.convert(tmp_path / "model.keras")

    assert [end["key"] for end in report["inputs"]] == list(rows)
    expected = model({key: tf.constant(values[:, None]) for key, values in rows.items()})
    np.testing.assert_allclose(support.served(report, [one[:, None] for one in rows.values()])[0], expected, atol=1e-5)
