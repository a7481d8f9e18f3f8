"""What every export must be, on models that this stack's own Kerases write."""

import json

import numpy as np
import pytest
import tensorflow as tf

import k2sm
from support import (
    IS_REFERENCE,
    SAMPLES,
    assert_serves_predictions,
    contents,
    edit_config,
    fresh,
    meta_graph_of,
    normal,
    predict,
    saved,
    served,
)

PHASE_LAYER = """
from keras import backend as K
from keras.layers import Layer

class Shaky(Layer):
    def call(self, x):
        return K.in_train_phase(lambda: x + K.random_normal(K.shape(x)), lambda: x * 2)
"""


def convnet(keras):
    layers = keras.layers
    x = image = keras.Input((None, None, 3), name="image")
    x = layers.BatchNormalization(name="norm")(layers.Conv2D(4, 3, name="conv")(x))
    x = layers.Dropout(0.5)(layers.Activation("relu")(x))
    x = layers.BatchNormalization()(layers.GlobalAveragePooling2D(name="pool")(x))
    return keras.Model(image, layers.Dense(3, activation="softmax", name="classes")(x))


def two_towers(keras):
    layers = keras.layers
    left, right = keras.Input((4,), name="left"), keras.Input((4,), name="a_right")
    tower = keras.Sequential(
        [layers.Dense(5, input_shape=(4,), name="hidden"), layers.BatchNormalization()], name="tower"
    )
    joined = layers.Concatenate(name="joined")([tower(left), tower(right)])
    return keras.Model([left, right], [layers.Dense(1, name="score")(joined), joined])


def recurrent(keras):
    layers = keras.layers
    tokens = keras.Input((None,), dtype="int32")
    x = layers.Bidirectional(layers.LSTM(4, return_sequences=True, dropout=0.5))(
        layers.Embedding(9, 3, mask_zero=True)(tokens)
    )
    return keras.Model(tokens, layers.GRU(3, recurrent_dropout=0.5)(x))


def test_batch_norm_matches_predict_and_the_learning_phase_is_never_set(each_keras, tmp_path, monkeypatch):
    model = convnet(each_keras)
    path = saved(model, tmp_path / "model.h5")
    for name in ("set_learning_phase", "learning_phase_scope"):
        monkeypatch.setattr(each_keras.backend, name, lambda *_: pytest.fail("the phase was set"), raising=False)
    phase = getattr(each_keras.backend, "learning_phase", lambda: None)
    before = phase()

    report = k2sm.convert(path)

    assert phase() is before
    assert report["export"] == str(tmp_path / "model_savedmodel")
    assert_serves_predictions(report, model, [normal(2, 9, 7, 3)])


def test_export_is_one_frozen_serve_graph(each_keras, tmp_path):
    report = k2sm.convert(saved(convnet(each_keras), tmp_path / "model.h5"))

    meta_graph = meta_graph_of(report["export"])
    assert list(meta_graph.meta_info_def.tags) == ["serve"]
    ((name, signature),) = meta_graph.signature_def.items()
    assert (name, signature.method_name) == ("serving_default", "tensorflow/serving/predict")
    assert (signature.inputs["inputs"].name, signature.outputs["output"].name) == ("inputs:0", "output:0")
    assert report["inputs"] == [
        {"key": "inputs", "tensor": "inputs:0", "dtype": "float32", "shape": [None, None, None, 3]}
    ]
    nodes = meta_graph.graph_def.node
    assert [node.name for node in nodes if node.op.startswith("Placeholder")] == ["inputs"]
    assert not [node for node in nodes if node.device or node.op.startswith(("Var", "Switch", "Random", "If"))]
    assert report["nodes"]["after"] == len(nodes) < report["nodes"]["before"]


def test_plain_python_clients_get_the_numbers(keras, tmp_path):
    model, x = recurrent(keras), np.int32([[1, 5, 8, 0], [2, 0, 0, 0]])
    export = k2sm.convert(saved(model, tmp_path / "model.h5"))["export"]
    (expected,) = predict(model, [x])

    with tf.compat.v1.Session(graph=tf.Graph()) as session:
        signature = tf.compat.v1.saved_model.loader.load(session, ["serve"], export).signature_def["serving_default"]
        got = session.run(signature.outputs["output"].name, {signature.inputs["inputs"].name: x})
    np.testing.assert_allclose(got, expected, atol=1e-6)
    if not IS_REFERENCE:
        loaded = tf.saved_model.load(export)
        np.testing.assert_allclose(
            loaded.signatures["serving_default"](inputs=tf.constant(x))["output"], expected, atol=1e-6
        )


def test_masked_recurrent_layers_match_predict(each_keras, tmp_path):
    model = recurrent(each_keras)
    report = k2sm.convert(saved(model, tmp_path / "model.h5"))
    assert not report["random"]
    assert_serves_predictions(report, model, [np.int32([[1, 5, 8, 0, 0], [0, 2, 3, 4, 7]])])


@pytest.mark.skipif(IS_REFERENCE, reason="only Keras 3 picks its ops by the devices that it sees")
def test_a_gpu_in_the_callers_process_changes_nothing(tmp_path, monkeypatch):
    keras = fresh("keras")
    path = saved(keras.Sequential([keras.Input((4, 3)), keras.layers.LSTM(2)]), tmp_path / "model.h5")
    k2sm.convert(path, tmp_path / "without")
    monkeypatch.setattr(tf.config, "list_logical_devices", lambda device_type=None: ["GPU"])
    k2sm.convert(path, tmp_path / "with")
    assert contents(tmp_path / "with") == contents(tmp_path / "without")


def test_several_inputs_and_outputs_keep_their_names_and_order(each_keras, tmp_path):
    model = two_towers(each_keras)
    report = k2sm.convert(saved(model, tmp_path / "model.h5"))
    assert [end["key"] for end in report["inputs"] + report["outputs"]] == ["left", "a_right", "score", "joined"]
    assert_serves_predictions(report, model, [normal(3, 4), -normal(3, 4)])


def test_a_custom_layers_training_branch_is_removed(keras, tmp_path):
    source = tmp_path / "shaky.py"
    source.write_text(PHASE_LAYER)
    shaky = type("Shaky", (keras.layers.Layer,), {})
    keras.Sequential([keras.layers.Activation("tanh", input_shape=(3,)), shaky()]).save(str(tmp_path / "model.h5"))

    report = k2sm.convert(tmp_path / "model.h5", custom_objects=source)

    graph = meta_graph_of(report["export"]).graph_def
    assert sorted(node.op for node in graph.node) == ["Const", "Identity", "Mul", "Placeholder", "Tanh"]
    assert not graph.library.function
    np.testing.assert_allclose(served(report, [normal(2, 3)])[0], 2 * np.tanh(normal(2, 3)), atol=1e-6)


def test_the_caller_carries_a_stateful_models_state(keras, tmp_path):
    model = keras.Sequential([keras.layers.LSTM(3, stateful=True, batch_input_shape=(2, 4, 5), name="memory")])
    report = k2sm.convert(saved(model, tmp_path / "model.h5"))
    assert [end["key"] for end in report["inputs"]] == ["inputs", "memory_state_0", "memory_state_1"]

    state = [np.zeros((2, 3))] * 2
    for x in (normal(2, 4, 5), -normal(2, 4, 5)):
        output, *state = served(report, [x, *state])
        np.testing.assert_allclose(output, predict(model, [x])[0], atol=1e-6)


def flattened(keras):
    return keras.Sequential([keras.layers.Flatten(input_shape=(2, 3)), keras.layers.Dense(2)])


@pytest.mark.parametrize("build", [convnet, recurrent, flattened])
def test_the_same_file_gives_the_same_bytes_and_no_path(each_keras, tmp_path, build):
    path = saved(build(each_keras), tmp_path / "model.h5")
    k2sm.convert(path, tmp_path / "first")
    path.rename(tmp_path / "renamed.h5")
    k2sm.convert(tmp_path / "renamed.h5", tmp_path / "second")

    files = contents(tmp_path / "first")
    assert files == contents(tmp_path / "second")
    assert not any(tmp_path.name.encode() in content for content in files.values())
    manifest = json.loads(files["assets.extra/k2sm.json"])
    assert manifest["verification"]["passed"]
    assert len(manifest["source_sha256"]) == 64


def test_names_and_tags_are_the_users_choice(keras, tmp_path):
    model = two_towers(keras)
    path = saved(model, tmp_path / "model.h5")
    names = {"input_key": ["b", "a b"], "output_key": ["y", "b"], "signature": "pairs", "tags": ["serve", "cpu"]}

    report = k2sm.convert(path, **names)

    signature = meta_graph_of(report["export"]).signature_def["pairs"]
    assert (set(signature.inputs), set(signature.outputs)) == ({"b", "a b"}, {"y", "b"})
    assert_serves_predictions(report, model, [normal(3, 4), -normal(3, 4)])
    assert k2sm.verify(path, report["export"])["passed"]
    assert k2sm.verify(report["export"])["passed"]
    with pytest.raises(k2sm.UsageError, match="left, a_right"):
        k2sm.convert(path, input_key="one")


def test_shapes_can_be_fixed(keras, tmp_path):
    model = convnet(keras)
    path = saved(model, tmp_path / "model.h5")
    report = k2sm.convert(path, input_shape={"image": [None, 8, 6, 3]}, batch_size=2)
    assert (report["inputs"][0]["shape"], report["outputs"][0]["shape"]) == ([2, 8, 6, 3], [2, 3])
    assert_serves_predictions(report, model, [normal(2, 8, 6, 3)])
    assert k2sm.verify(path, report["export"])["passed"]
    with pytest.raises(k2sm.UsageError, match="batch dimension"):
        k2sm.convert(path, input_shape={"inputs": [8, 6, 3]})


def test_a_model_is_cut_before_a_layer_that_cannot_be_built(keras, tmp_path):
    loss = type("UnknownLoss", (keras.layers.Add,), {})
    x, label = keras.Input((4,)), keras.Input((2,))
    encoder = keras.Sequential(
        [keras.layers.Dense(3, input_shape=(4,), name="code"), keras.layers.Dense(2)], name="encoder"
    )
    path = saved(keras.Model([x, label], loss()([encoder(x), label])), tmp_path / "model.h5")
    with pytest.raises(k2sm.K2smError, match="UnknownLoss"):
        k2sm.convert(path)

    report = k2sm.convert(path, output_layer=["encoder/code", "encoder"])

    kernel, bias = encoder.get_layer("code").get_weights()
    code, encoded = served(report, [normal(2, 4)])
    assert len(report["inputs"]) == 1
    np.testing.assert_allclose(code, normal(2, 4) @ kernel + bias, atol=1e-6)
    np.testing.assert_allclose(encoded, predict(encoder, [normal(2, 4)])[0], atol=1e-6)
    with pytest.raises(k2sm.UsageError, match="Did you mean encoder"):
        k2sm.convert(path, output_layer="encodr")


def test_thousands_of_layers_need_no_recursion(tmp_path):
    def deepen(config):
        layers = config["config"]["layers"]
        previous = config["config"]["output_layers"][0][0]
        for index in range(1500):
            name = f"step_{index}"
            entry = {"class_name": "Activation", "config": {"name": name, "activation": "relu"}}
            layers.insert(0, {**entry, "name": name, "inbound_nodes": [[[previous, 0, 0, {}]]]})
            previous = name
        config["config"]["output_layers"] = [[previous, 0, 0]]

    report = k2sm.convert(edit_config(SAMPLES / "housing.h5", tmp_path / "deep.h5", deepen))
    assert report["nodes"]["after"] > 1500
    assert report["verification"]["passed"]
