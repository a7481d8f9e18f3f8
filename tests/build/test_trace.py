"""Building a model's layers: what is refused, and what is left as it was."""

import contextlib
import shutil

import h5py
import numpy as np
import pytest

import k2sm
from k2sm.meaning.rules import RULES
from k2sm.stack import kits
from k2sm.stack.behaviours import BEHAVIOURS
from support import IS_REFERENCE, ROOT, assert_serves_predictions, edit_config, edit_weight, layer_entry, normal, saved

FIXTURES = ROOT / "tests" / "fixtures"
LAYERS = FIXTURES / "tfkeras-2.15" / "later_layers" / "model.h5"
HOLDER = """
from tensorflow import keras

class Holder(keras.layers.Layer):
    def __init__(self, held=None, **kwargs):
        super().__init__(**kwargs)
        self.held = held and keras.layers.deserialize(held)

    def call(self, inputs):
        return inputs
"""
COUNTER = """
import tensorflow as tf
from tensorflow import keras

class Holder(keras.layers.Layer):
    def call(self, inputs):
        return inputs + tf.Variable(0.0).assign_add(1.0)
"""


def with_setting(tmp_path, name, class_name=None, **values):
    def change(config):
        entry = layer_entry(config, name)
        entry["config"].update(values)
        entry["class_name"] = class_name or entry["class_name"]

    return edit_config(LAYERS, tmp_path / "model.h5", change)


def refusal(model, tmp_path, source=None):
    if source:
        (tmp_path / "layers.py").write_text(source)
    with pytest.raises(k2sm.K2smError) as raised:
        k2sm.convert(model, tmp_path / "export", custom_objects=[tmp_path / "layers.py"] if source else [])
    return raised.value.cause


@pytest.mark.parametrize("name", ["activation", "group_normalization", "rescaling"])
def test_a_key_that_nothing_understands_is_refused(tmp_path, name):
    cause = refusal(with_setting(tmp_path, name, twist=1), tmp_path)
    assert f"'{name}'" in cause
    assert "twist" in cause


def test_a_file_cannot_name_a_stand_in(tmp_path):
    assert "not in the file: Unchanged" in refusal(with_setting(tmp_path, "identity", "Unchanged"), tmp_path)


def test_a_misshapen_weight_names_its_layer(tmp_path):
    model = edit_weight(LAYERS, tmp_path / "model.h5", "einsum_dense", "kernel", np.transpose)
    assert "of layer 'einsum_dense' is float32 (2, 4) in the file" in refusal(model, tmp_path)


def test_a_weight_too_many_names_its_layer(tmp_path):
    model = with_setting(tmp_path, "group_normalization", center=False)
    assert "'group_normalization' needs 1 weights, but the file has 2" in refusal(model, tmp_path)


def test_weights_of_equal_shape_go_by_name(tmp_path):
    model = shutil.copyfile(LAYERS, tmp_path / "model.h5")
    with h5py.File(model, "r+") as file:
        names = file["model_weights/group_normalization"].attrs
        names["weight_names"] = names["weight_names"][::-1]
    moved, plain = (k2sm.convert(one, tmp_path / name) for one, name in ((model, "moved"), (LAYERS, "plain")))
    assert (tmp_path / "moved" / "saved_model.pb").read_bytes() == (tmp_path / "plain" / "saved_model.pb").read_bytes()
    assert moved["source_sha256"] != plain["source_sha256"]


def test_a_vocabulary_file_inside_a_custom_layers_config_is_not_read(tmp_path):
    held = {"class_name": "StringLookup", "config": {"vocabulary": __file__}}
    cause = refusal(with_setting(tmp_path, "identity", "Holder", held=held), tmp_path, HOLDER)
    assert "lets no model read a file" in cause


def test_a_variable_that_changes_at_inference_is_refused(tmp_path):
    assert "changes during inference" in refusal(with_setting(tmp_path, "identity", "Holder"), tmp_path, COUNTER)


def test_a_stateful_layer_with_an_initial_state_is_refused(keras, tmp_path):
    x, state = keras.Input(batch_shape=(2, 3, 2)), keras.Input(batch_shape=(2, 4))
    model = keras.Model([x, state], keras.layers.SimpleRNN(4, stateful=True)(x, initial_state=state))
    assert "its state is ambiguous" in refusal(saved(model, tmp_path / "model.h5"), tmp_path)


@pytest.mark.skipif(IS_REFERENCE, reason="Keras runs no channels_first convolution on TensorFlow 1.15's CPU")
def test_channels_first_directions_are_joined_along_the_last_axis(tmp_path):
    keras = kits.Keras3().keras
    x = keras.Input((2, 3, 4, 4))
    model = keras.Model(x, keras.layers.Bidirectional(keras.layers.ConvLSTM2D(2, 2, data_format="channels_first"))(x))
    report = k2sm.convert(saved(model, tmp_path / "model.keras"), target="1.15")
    assert_serves_predictions(report, model, [normal(2, 2, 3, 4, 4)])


@pytest.mark.skipif(IS_REFERENCE, reason="needs Keras 3")
def test_a_bias_that_keras_3_10_may_have_misplaced_is_refused(tmp_path):
    keras = kits.Keras3().keras

    def written_by_3_10(filters):
        model = keras.Sequential([keras.Input((2, 4)), keras.layers.Conv1D(filters, 1, data_format="channels_first")])
        with h5py.File(saved(model, tmp_path / f"{filters}.h5"), "r+") as file:
            file.attrs["keras_version"] = "3.10.0"
        return model

    written_by_3_10(4)
    assert "as wide as it has channels" in refusal(tmp_path / "4.h5", tmp_path)
    model = written_by_3_10(3)
    assert_serves_predictions(k2sm.convert(tmp_path / "3.h5"), model, [normal(2, 2, 4)])


def test_each_behaviour_has_its_rule():
    assert set(BEHAVIOURS) <= {rule.name for rule in RULES}


@pytest.mark.parametrize("name", ["relu_drops_mask", "softmax_takes_no_mask"])
def test_a_behaviour_ends_with_the_build(name):
    kit = kits.TfKeras1() if IS_REFERENCE else kits.TfKeras2()

    def members():
        return [dict(vars(cls)) for cls in (kit.keras.layers.ReLU, kit.keras.layers.Softmax)]

    before = members()
    with contextlib.ExitStack() as undo:
        BEHAVIOURS[name](kit, undo)
        assert members() != before
    assert members() == before
