"""--format onnx and --format tflite. This file also runs on the reference stack, for ONNX."""

import numpy as np
import pytest
import tensorflow as tf
from format_support import chain, each_form, run_file

import k2sm
from support import IS_REFERENCE, SAMPLES, cli, normal, predict, saved

current_only = pytest.mark.skipif(IS_REFERENCE, reason="needs TensorFlow 2")


def converted(model, tmp_path, form, **options):
    path = saved(model, tmp_path / ("m.h5" if IS_REFERENCE else "m.keras"))
    return k2sm.convert(path, tmp_path / f"m.{form}", format=form, **options)


def assert_predicts(report, model, *inputs):
    assert report["verification"]["passed"]
    for got, want in zip(run_file(report, inputs), predict(model, list(inputs))):
        np.testing.assert_allclose(got, want, rtol=1e-5, atol=1e-5)


@each_form
@pytest.mark.parametrize("name", ["shapes", "sentiment", "housing"])
def test_the_samples_convert_and_verify_against_keras_itself(real_keras, tmp_path, form, name):
    model, file = SAMPLES / f"{name}.h5", tmp_path / f"m.{form}"

    result = cli("convert", model, file, "--format", form)

    assert (result.code, "Verified:" in result.out, "TensorFlow 1.15:" in result.out) == (0, True, False)
    assert [path.name for path in tmp_path.iterdir()] == [file.name]


@each_form
def test_a_masked_bilstm_takes_any_batch_and_length(each_keras, tmp_path, form):
    layers = each_keras.layers
    lstm = layers.Bidirectional(layers.LSTM(4, return_sequences=True))
    model = chain(each_keras, (None,), layers.Embedding(9, 3, mask_zero=True), lstm, layers.GRU(3), dtype="int32")

    report = converted(model, tmp_path, form)

    assert_predicts(report, model, np.int32([[3, 1, 8, 0, 0], [2, 0, 0, 0, 0], [1, 2, 3, 4, 5]]))
    assert_predicts(report, model, np.int32([[7, 7]]))


@current_only
@each_form
def test_a_transformer_with_gelu(each_keras, tmp_path, form):
    layers, x = each_keras.layers, each_keras.Input((None, 8))
    attended = layers.LayerNormalization()(x + layers.MultiHeadAttention(2, 4)(x, x))
    model = each_keras.Model(x, layers.Dense(8)(layers.Dense(16, activation="gelu")(attended)))

    assert_predicts(converted(model, tmp_path, form), model, normal(3, 5, 8))


@each_form
def test_what_the_converters_would_get_wrong(each_keras, tmp_path, form):
    layers = each_keras.layers
    convolutions = [layers.Conv2D(4, 1, activation="softplus"), layers.UpSampling2D(), layers.Conv2D(3, 1)]
    model = chain(each_keras, (None, None, 2), *convolutions)

    report = converted(model, tmp_path, form)

    got, want = run_file(report, [300 * normal(2, 3, 5, 2)])[0], predict(model, [300 * normal(2, 3, 5, 2)])[0]
    np.testing.assert_allclose(got, want, rtol=0, atol=1e-5 * np.ptp(want))


@each_form
def test_a_dense_layer_on_the_mean_of_a_convolution(keras, tmp_path, form):
    layers = keras.layers
    mean = layers.Lambda(lambda x: x[:, 1:-1, :, :3] * 2), layers.Lambda(lambda x: tf.reduce_mean(x, 1))
    model = chain(keras, (6, 6, 3), layers.Conv2D(5, 1, activation="tanh"), *mean, layers.Dense(4))

    report = k2sm.convert(saved(model, tmp_path / "m.h5"), tmp_path / "file", format=form)

    assert_predicts(report, model, normal(2, 6, 6, 3))


@each_form
def test_dropout_at_inference_stays_random_and_each_layer_draws_its_own(each_keras, tmp_path, form):
    layers, x = each_keras.layers, each_keras.Input((200,))
    model = each_keras.Model(x, [layers.Dropout(0.5)(x, training=True) for _ in range(2)])

    report = converted(model, tmp_path, form)

    first, second = run_file(report, [np.ones((1, 200), "float32")])
    assert [output["compared"] for output in report["verification"]["outputs"]] == [True, True]
    assert set(first.flat) == set(second.flat) == {0, 2}
    assert 0.25 < np.mean(first != second) < 0.75


@current_only
@each_form
def test_a_vocabulary_is_kept(keras, tmp_path, form):
    lookup = keras.layers.StringLookup(vocabulary=["a", "b"])
    model = chain(keras, (1,), lookup, dtype="string")
    model.save(str(tmp_path / "m.keras"))

    report = k2sm.convert(tmp_path / "m.keras", tmp_path / "file", format=form)

    assert run_file(report, [np.array([["b"], ["?"], ["a"]], object)])[0].tolist() == [[2], [0], [1]]


@each_form
def test_the_file_keeps_the_keys_their_order_and_the_options(tmp_path, form):
    model, file = SAMPLES / "housing.h5", tmp_path / f"m.{form}"
    report = k2sm.convert(model, file, format=form, batch_size=2, input_key=["z", "a b"])

    described = k2sm.inspect(file)

    (signature,) = described["meta_graphs"][0]["signatures"].values()
    assert [(end["key"], end["shape"][0]) for end in signature["inputs"]] == [("z", 2), ("a b", 2)]
    assert [end["key"] for end in signature["outputs"]] == [end["key"] for end in report["outputs"]]
    assert (described["k2sm"]["source_sha256"], described["findings"]) == (report["source_sha256"], [])
    assert k2sm.verify(model, file)["passed"]
    exec(described["usage"]["python"], {})


@each_form
def test_a_saved_model_converts_too(tmp_path, form):
    k2sm.convert(SAMPLES / "housing.h5", tmp_path / "saved", verify=False)

    report = k2sm.convert(tmp_path / "saved", tmp_path / "file", format=form)

    assert (report["verification"]["passed"], report["verification"]["references"]) == (True, ["source"])


@each_form
def test_only_k2sms_own_file_is_replaced_without_force(tmp_path, form):
    file = tmp_path / f"m.{form}"
    command = ["convert", SAMPLES / "housing.h5", file, "--format", form, "--no-verify"]
    assert [cli(*command).code for _ in range(2)] == [0, 0]
    foreign = file.read_bytes().replace(b"k2sm.manifest", b"some.manifest")
    file.write_bytes(foreign)

    result = cli(*command)

    assert (result.code, "written by another tool" in result.err, file.read_bytes()) == (3, True, foreign)
    assert cli(*command, "--force").code == 0


@current_only
@each_form
def test_a_layer_that_the_format_lacks_is_named(keras, tmp_path, form):
    words = keras.layers.TextVectorization(vocabulary=["a"], output_sequence_length=2, name="words")
    chain(keras, (1,), words, dtype="string").save(str(tmp_path / "m.keras"))

    result = cli("convert", tmp_path / "m.keras", "--format", form, "--no-verify")

    assert (result.code, "Layer 'words' cannot be written" in result.err) == (3, True)
    assert [path.name for path in tmp_path.iterdir()] == ["m.keras"]


def test_onnx_has_one_name_for_each_tensor(tmp_path):
    result = cli("convert", SAMPLES / "shapes.h5", tmp_path / "m.onnx", "--format", "onnx", "--output-key", "inputs")

    assert (result.code, "--output-key" in result.err) == (2, True)


@current_only
@pytest.mark.parametrize(
    ("steps", "option", "fixed"),
    [
        (3, "--batch-size 1", {"batch_size": 2}),
        (None, "--input-shape inputs=", {"input_shape": {"inputs": [2, 3, 4, 4, 1]}}),
    ],
)
def test_tflite_names_the_option_that_a_convlstm_needs(keras, tmp_path, steps, option, fixed):
    model = chain(keras, (steps, 4, 4, 1), keras.layers.ConvLSTM2D(2, 2, return_sequences=True))

    with pytest.raises(k2sm.K2smError, match=option):
        converted(model, tmp_path, "tflite")
    assert_predicts(converted(model, tmp_path, "tflite", **fixed), model, normal(2, 3, 4, 4, 1))
