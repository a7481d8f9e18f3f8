"""Refusals and assumptions of the rules for Keras 1, standalone Keras 2 and Theano.

Their numbers are checked by test_fixtures.py, against the predictions of the old releases.
"""

import json

import h5py
import pytest

import k2sm
from support import ROOT, edit_config

FIXTURES = ROOT / "tests" / "fixtures"


def edited(tmp_path, case, class_name, change):
    """A fixture's model, in which `change` has altered the first layer of a class."""

    def edit(config):
        layers = config["config"] if isinstance(config["config"], list) else config["config"]["layers"]
        change(next(layer for layer in layers if layer["class_name"] == class_name))

    return edit_config(FIXTURES / case / "model.h5", tmp_path / "model.h5", edit)


def setting(**values):
    return lambda layer: layer["config"].update(values)


@pytest.mark.parametrize(
    ("case", "assumption"),
    [
        ("keras-1.2.2-theano/images_th", "it is taken as channels_first, as in the model's other layers"),
        ("keras-1.2.2-tf-1.1/images_tf", "it is taken as channels_last, as in the model's other layers"),
        ("keras-1.2.2-theano/conv_lstm", "does not save the strides of ConvLSTM2D"),
    ],
)
def test_what_the_file_cannot_say_is_reported(case, assumption):
    assumptions = k2sm.inspect(FIXTURES / case / "model.h5")["assumptions"]
    assert any(assumption in text for text in assumptions)


def test_a_config_without_a_version_is_taken_as_the_last_release_that_saved_none():
    case = FIXTURES / "keras-1.0.3-theano" / "batch_norm"
    report = k2sm.inspect(case / "weights.h5", architecture=case / "architecture.json")
    assert any("as in Keras 1.0.3" in text for text in report["assumptions"])


@pytest.mark.parametrize(
    ("case", "class_name", "change", "cause"),
    [
        ("keras-1.2.2-tf-1.1/images_tf", "MaxPooling2D", setting(dim_ordering="th"), "the model uses both"),
        ("keras-1.2.2-theano/merges", "Merge", setting(output_mask="last"), "a Merge with an output_mask"),
        (
            "keras-2.2.4-theano/images_last",
            "Conv2DTranspose",
            setting(kernel_size=[2, 2], padding="same"),
            "an even kernel and `same` padding",
        ),
        (
            "keras-2.2.2-tf-1.12/stacked_cells",
            "RNN",
            lambda layer: layer["config"]["cell"]["config"]["cells"][0]["config"].pop("units"),
            "did not save the size or the activations of the cell",
        ),
        ("keras-1.2.2-theano/recurrent", "SimpleRNN", setting(peepholes=True), "'simplernn_1'.*peepholes"),
    ],
)
def test_what_cannot_be_reproduced_is_refused(tmp_path, case, class_name, change, cause):
    with pytest.raises(k2sm.K2smError, match=cause):
        k2sm.convert(edited(tmp_path, case, class_name, change), tmp_path / "export")
    assert not (tmp_path / "export").exists()


def test_a_product_of_vectors_across_the_batch_is_refused(tmp_path):
    def multiply_vectors(config):
        merge = next(layer for layer in config["config"] if layer["class_name"] == "Merge")
        merge["config"].update(mode="dot", dot_axes=[1, 1])

    source = FIXTURES / "keras-1.2.2-tf-1.1" / "merged_sequentials" / "model.h5"
    model = edit_config(source, tmp_path / "model.h5", multiply_vectors)
    with h5py.File(model, "r+") as file:
        file.attrs["keras_version"] = b"1.2.0"
    with pytest.raises(k2sm.K2smError, match="across the rows of a batch"):
        k2sm.convert(model, tmp_path / "export")


def test_names_that_later_releases_took_are_asked_of_the_user(tmp_path):
    with pytest.raises(k2sm.K2smError, match=r"not in the file: Attention, Blend, .*Resize, swish\."):
        k2sm.convert(FIXTURES / "keras-2.2.4-tf-1.12" / "custom_layers" / "model.h5", tmp_path / "export")


def test_slices_in_another_order_are_not_taken_for_multi_gpu_model(tmp_path):
    model = edited(
        tmp_path, "keras-2.2.4-tf-1.12/multi_gpu", "Lambda", lambda layer: layer["config"]["arguments"].update(i=1)
    )
    assert "multi_gpu_wrapper" not in k2sm.inspect(model)["rules"]


@pytest.mark.parametrize(("version", "size"), [("1.1.0", [4 + 2, 4 + 4]), ("1.1.1", [4 + 3, 4 + 3])])
def test_zero_padding_takes_four_numbers_from_keras_1_1_1(tmp_path, version, size):
    padding = {"name": "pad", "padding": [1, 2, 0, 3], "batch_input_shape": [None, 4, 4, 1], "dim_ordering": "tf"}
    config = {"class_name": "Sequential", "config": [{"class_name": "ZeroPadding2D", "config": padding}]}
    with h5py.File(tmp_path / "model.h5", "w") as file:
        file.attrs.update(keras_version=version, model_config=json.dumps(config), layer_names=[b"pad"])
        file.create_group("pad")
    assert k2sm.convert(tmp_path / "model.h5")["outputs"][0]["shape"][1:3] == size
