"""The signature for image files gives the model the pixels that it expects."""

import numpy as np
import pytest
import tensorflow as tf

import c_loader
import k2sm
from k2sm.graph import image_files, image_input
from k2sm.graph.session import open_session
from support import IS_REFERENCE, SAMPLES, meta_graph_of, saved


def served_images(export, colour):
    """The output for a PNG and for a JPEG of one colour."""
    with tf.Graph().as_default() as graph:
        pixels = np.broadcast_to(np.uint8(colour), (32, 16, len(colour)))
        files = [tf.image.encode_png(pixels[:3]), tf.image.encode_jpeg(pixels[..., :3], quality=100)]
    with open_session(graph) as session:
        images = np.array(session.run(files), object)
    signature = meta_graph_of(export).signature_def["serving_image"]
    (output,) = signature.outputs.values()
    return c_loader.run(export, {signature.inputs["image_bytes"].name: images}, [output.name])[0]


@pytest.mark.parametrize(
    ("scaling", "expected"),
    [
        ("none", [255, 51, 0]),
        ("0to1", [1, 0.2, 0]),
        ("-1to1", [1, -0.6, -1]),
        ("caffe", [0 - 103.939, 51 - 116.779, 255 - 123.68]),
        ("torch", [(1 - 0.485) / 0.229, (0.2 - 0.456) / 0.224, (0 - 0.406) / 0.225]),
    ],
)
def test_images_of_any_size_are_decoded_resized_and_scaled(keras, tmp_path, scaling, expected):
    keras.Sequential([keras.layers.GlobalAveragePooling2D(input_shape=(6, 8, 3))]).save(str(tmp_path / "model.h5"))
    export = k2sm.convert(tmp_path / "model.h5", image_input=scaling, warmup=True, target="1.15")["export"]

    png, jpeg = served_images(export, [255, 51, 0])

    np.testing.assert_allclose(png, expected, atol=1e-4)
    np.testing.assert_allclose(jpeg, expected, atol=0.01 * np.ptp(expected))


@pytest.mark.parametrize(("resizing", "expected"), [(None, [25, 45]), ("nearest", [50, 70])])
def test_the_resizing_is_chosen_and_checked(keras, tmp_path, monkeypatch, resizing, expected):
    path = saved(keras.Sequential([keras.layers.Flatten(input_shape=(1, 2, 1))]), tmp_path / "model.h5")
    export = k2sm.convert(path, image_input="none", image_resize=resizing)["export"]
    with tf.Graph().as_default() as graph:
        file = tf.image.encode_png(np.arange(0, 80, 10, dtype="uint8").reshape(2, 4, 1))
    with open_session(graph) as session:
        images = np.array([session.run(file)], object)
    signature = meta_graph_of(export).signature_def["serving_image"]

    got = c_loader.run(export, {signature.inputs["image_bytes"].name: images}, [signature.outputs["output"].name])

    np.testing.assert_array_equal(got[0], [expected])
    assert k2sm.verify(path, export)["passed"]
    other = "bilinear" if resizing else "nearest"
    monkeypatch.setattr(image_input, "pixels_of", lambda *given: image_files.pixels_of(*given[:-1], other))
    with pytest.raises(k2sm.MismatchError):
        k2sm.convert(path, tmp_path / "wrong", image_input="none", image_resize=resizing)


def test_the_image_signature_copies_loops_and_shares_weights(keras, tmp_path):
    layers = keras.layers
    model = keras.Sequential([layers.Reshape((4, 40), input_shape=(4, 40, 1)), layers.LSTM(32)])
    path = saved(model, tmp_path / "model.h5")
    exports = [k2sm.convert(path, tmp_path / str(scaling), image_input=scaling)["export"] for scaling in (None, "0to1")]
    plain, both = (k2sm.inspect(export)["meta_graphs"][0] for export in exports)
    assert both["weight_bytes"] < 1.01 * plain["weight_bytes"]
    with pytest.raises(k2sm.UsageError, match="image"):
        k2sm.convert(SAMPLES / "sentiment.h5", tmp_path / "text", image_input="none")


def test_a_jpeg_is_opaque_to_a_model_of_four_channels(keras, tmp_path):
    keras.Sequential([keras.layers.GlobalAveragePooling2D(input_shape=(6, 8, 4))]).save(str(tmp_path / "model.h5"))
    export = k2sm.convert(tmp_path / "model.h5", image_input="none", target="1.15")["export"]
    png, jpeg = served_images(export, [255, 51, 0, 100])
    np.testing.assert_allclose(png, [255, 51, 0, 100], atol=1e-4)
    np.testing.assert_allclose(jpeg, [255, 51, 0, 255], atol=2)


@pytest.mark.parametrize("keys", [("image_bytes", "serving_image"), ("serving_image", "Image_Bytes")])
def test_keys_may_have_the_names_of_the_image_signature(keras, tmp_path, keys):
    keras.Sequential([keras.layers.GlobalAveragePooling2D(input_shape=(6, 8, 3))]).save(str(tmp_path / "model.h5"))
    export = k2sm.convert(tmp_path / "model.h5", image_input="0to1", input_key=keys[0], output_key=keys[1])["export"]
    np.testing.assert_allclose(served_images(export, [255, 51, 0])[0], [1, 0.2, 0], atol=1e-4)


def batch_norm(keras, mean, deviation, gamma=1.0):
    values = [np.full(3, value, "float32") for value in (gamma, 0.5, mean, deviation**2)]
    return keras.layers.BatchNormalization(weights=values)


def normalization(keras, mean, deviation):
    if IS_REFERENCE:
        pytest.skip("the reference stack has no Normalization")
    return keras.layers.Normalization(mean=[mean] * 3, variance=[deviation**2] * 3)


def adapted(keras, top):
    if IS_REFERENCE:
        pytest.skip("the reference stack has no Normalization")
    layer = keras.layers.Normalization()
    layer.adapt(np.random.RandomState(0).uniform(0, top, (4, 8, 8, 3)))
    return layer


FRONTS = {
    "divided": (lambda keras: keras.layers.Lambda(lambda x: x / 255.0), "0to1", True),
    "centred": (lambda keras: keras.layers.Lambda(lambda x: x / 127.5 - 1), "caffe", True),
    "means": (lambda keras: keras.layers.Lambda(lambda x: x[..., ::-1] - [103.9, 116.8, 123.7]), "-1to1", True),
    "raw-statistics": (lambda keras: normalization(keras, 120.0, 60.0), "torch", True),
    "adapted-to-raw": (lambda keras: adapted(keras, 255), "0to1", True),
    "raw-batch-norm": (lambda keras: batch_norm(keras, 120, 60), "0to1", True),
    "unit-statistics": (lambda keras: normalization(keras, 0.5, 0.25), "0to1", False),
    "adapted-to-unit": (lambda keras: adapted(keras, 1), "0to1", False),
    "batch-norm": (lambda keras: batch_norm(keras, 0.5, 0.25, gamma=0.001), "0to1", False),
    "caffe-batch-norm": (lambda keras: batch_norm(keras, 10, 60), "caffe", False),
    "unit-to-caffe": (lambda keras: keras.layers.Lambda(lambda x: x * 255 - 120), "0to1", False),
    "saturating": (lambda keras: keras.layers.Activation("tanh"), "0to1", False),
    "pooled": (lambda keras: keras.layers.AveragePooling2D(8), "0to1", False),
}


@pytest.mark.parametrize(("front", "scaling", "scales_itself"), FRONTS.values(), ids=list(FRONTS))
def test_pixels_are_not_scaled_twice(keras, tmp_path, front, scaling, scales_itself):
    layers, path = keras.layers, tmp_path / "model.h5"
    x = image = keras.Input((8, 8, 3))
    for layer in (front(keras), layers.Dropout(0.1), layers.Conv2D(2, 1), layers.Lambda(lambda x: x / 1000)):
        x = layer(x)
    keras.Model(image, x).save(str(path))
    if scales_itself:
        with pytest.raises(k2sm.UsageError, match="scale them twice"):
            k2sm.convert(path, image_input=scaling, verify=False)
    report = k2sm.convert(path, image_input="none" if scales_itself else scaling, verify=False)
    assert "serving_image" in report["signatures"]


def test_integer_pixels_cannot_be_scaled(keras, tmp_path):
    image = keras.Input((8, 8, 3), dtype="uint8")
    keras.Model(image, keras.layers.Flatten()(image)).save(str(tmp_path / "model.h5"))
    with pytest.raises(k2sm.UsageError, match="uint8 pixels"):
        k2sm.convert(tmp_path / "model.h5", image_input="0to1")
