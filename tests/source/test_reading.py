import numpy as np
import pytest

import k2sm
from k2sm.arrays import LazyArray, aligned_empty
from k2sm.errors import K2smError
from k2sm.source import named_weights
from k2sm.source.topology import read_model
from k2sm.source.tree_weights import numbered_names
from k2sm.source.writer import identify
from k2sm.writers import KERAS1, KERAS3, STANDALONE, TF_KERAS, Writer
from support import IS_REFERENCE, assert_serves_predictions, normal

WRITER = Writer(STANDALONE, (2, 2, 4), "tensorflow")
NORM = ["gamma", "beta", "moving_mean", "moving_variance"]


@pytest.mark.parametrize(
    ("version", "family"),
    [
        ("1.2.2", KERAS1),
        ("2.3.1", STANDALONE),
        ("2.2.4-tf", TF_KERAS),
        ("2.4.0", TF_KERAS),
        ("2.10.0", TF_KERAS),
        ("3.0.5", KERAS3),
    ],
)
def test_the_version_names_the_family(version, family):
    assert identify(version, "tensorflow", {}, [])[0].family == family


@pytest.mark.parametrize(("name", "backend"), [("dense_1_W:0", "tensorflow"), ("dense_1_W", "theano")])
def test_a_keras_1_backend_is_read_from_the_weight_names_and_reported(name, backend):
    writer, assumptions = identify("1.2.2", None, {}, [name])
    assert writer.backend == backend
    assert backend in assumptions[0]


def test_archive_paths_spell_classes_as_keras_does():
    classes = ["Conv2DTranspose", "PReLU", "ConvLSTM2D", "LSTMCell", "PReLU"]
    assert numbered_names(classes) == ["conv2d_transpose", "p_re_lu", "conv_lstm2d", "lstm_cell", "p_re_lu_1"]


def entry(class_name, name, **config):
    return {"class_name": class_name, "config": {"name": name, **config}}


def shares(frozen, stored_names):
    """Hand a nested model's list to its two BatchNorms, and return what each got."""
    inner = [entry("BatchNormalization", name, trainable=name not in frozen) for name in ("a", "b")]
    model = read_model(entry("Sequential", "outer", layers=[entry("Sequential", "inner", layers=inner)]), WRITER)
    named_weights.assign(model, {"inner": [LazyArray.of([0.0], name) for name in stored_names]})
    return [[weight.name for weight in layer.weights] for layer in model.layers[0].model.layers]


def scoped(scope, roles):
    return [f"{scope}/{role}:0" for role in roles]


@pytest.mark.parametrize("scopes", [("a", "b"), ("renamed_x", "renamed_y")], ids=["by-name", "by-order"])
def test_a_nested_models_weights_reach_their_layers(scopes):
    a, b = (scoped(scope, NORM) for scope in scopes)
    assert shares([], a[:2] + b[:2] + a[2:] + b[2:]) == [a, b]
    assert shares(["a"], b[:2] + a + b[2:]) == [a, b]
    assert shares([], a + b) == [a, b]


def test_names_overrule_a_config_that_no_longer_says_what_was_frozen():
    a, b = scoped("a", NORM), scoped("b", NORM)
    assert shares([], b[:2] + a + b[2:]) == [a, b]


def test_a_list_that_fits_no_order_is_refused():
    with pytest.raises(K2smError, match="'inner'"):
        shares([], scoped("x", NORM + NORM[:3]))


def functional(nodes, output):
    start = {**entry("InputLayer", "x", batch_input_shape=[None, 1]), "name": "x", "inbound_nodes": []}
    layer = {**entry("Activation", "f"), "name": "f", "inbound_nodes": nodes}
    return entry("Model", "m", layers=[layer, start], input_layers=[["x", 0, 0]], output_layers=[output])


@pytest.mark.parametrize("first", [0, 1, 5])
def test_a_shared_layers_calls_are_found_however_they_are_numbered(first):
    model = read_model(functional([[["x", 0, 0]], [["f", first, 0]]], ["f", first + 1, 0]), WRITER)
    assert [call.args[0].call for call in model.calls] == [model.inputs[0], model.calls[0]]
    assert model.outputs[0].call is model.calls[1]


def test_a_cycle_is_refused():
    with pytest.raises(K2smError, match="feeds itself"):
        read_model(functional([[["f", 0, 0]]], ["f", 0, 0]), WRITER)


def test_arrays_are_aligned_for_tensorflow():
    assert {aligned_empty([size, 3], np.float32).ctypes.data % 64 for size in range(1, 20)} == {0}


@pytest.mark.skipif(IS_REFERENCE, reason="needs tf.keras 2")
def test_an_adapted_normalization_in_a_nested_model_keeps_its_unscoped_weights(keras, tmp_path):
    normalization = keras.layers.Normalization(input_shape=(3,))
    normalization.adapt(normal(9, 3) * 3)
    model = keras.Sequential([keras.Sequential([normalization, keras.layers.Dense(2)])])
    model.save(tmp_path / "model.h5")
    assert_serves_predictions(k2sm.convert(tmp_path / "model.h5"), model, [normal(2, 3)])
