"""Folders, shards, bfloat16, and weights whose architecture lies beside them."""

import json

import numpy as np
import pytest

import k2sm
import support
from k2sm.source import sniff
from k2sm.source.pairing import Owner, pair
from k2sm.source.reader import WeightsOnly, read_source

needs_keras_3 = pytest.mark.skipif(not support.HAS_KERAS_3, reason="needs Keras 3")


def small(keras, width=3, **options):
    row = keras.Input((4,))
    return keras.Model(row, keras.layers.Dense(2, **options)(keras.layers.Dense(width, **options)(row)))


def assert_has_weights_of(source, model):
    arrays = [weight.read() for layer in source.model.layers for weight in layer.weights]
    assert len(arrays) == len(model.weights)
    for got, want in zip(arrays, model.get_weights()):
        np.testing.assert_array_equal(got, want.astype("float32"))


@needs_keras_3
def test_an_unzipped_archive_is_one_model(tmp_path):
    model = small(support.fresh("keras"))
    model.save(tmp_path / "saved", zipped=False)

    assert [path.name for path in sniff.files_of(tmp_path / "saved")] == [
        "config.json",
        "metadata.json",
        "model.weights.h5",
    ]
    assert_has_weights_of(read_source(tmp_path / "saved"), model)


@needs_keras_3
def test_bfloat16_weights_are_read_exactly(tmp_path):
    model = small(support.fresh("keras"), dtype="bfloat16")
    model.save(tmp_path / "model.keras")

    assert_has_weights_of(read_source(tmp_path / "model.keras"), model)


@needs_keras_3
def test_shards_are_joined_and_must_all_be_there(tmp_path):
    model, index = small(support.fresh("keras")), tmp_path / "net.weights.json"
    model.save_weights(str(index), max_shard_size=50 / 2**30)
    (tmp_path / "net.json").write_text(model.to_json())
    _, first, *others = sniff.files_of(index)

    assert others
    assert_has_weights_of(read_source(index), model)
    first.unlink()
    with pytest.raises(k2sm.K2smError, match=f"{first.name} is missing"):
        read_source(index)


@pytest.mark.parametrize("name", ["../other.h5", "/other.h5", "C:other.h5", 3])
def test_an_index_names_only_files_beside_it(name, tmp_path):
    (tmp_path / "net.weights.json").write_text(json.dumps({"weight_map": {"/layers/dense/vars": [name]}}))

    with pytest.raises(k2sm.K2smError, match="other than files beside it"):
        read_source(tmp_path / "net.weights.json")


def test_a_checkpoint_is_given_by_its_prefix(tmp_path):
    names = ["cp.1.data-00000-of-00001", "cp.1.index"]
    for name in (*names, "cp.10.index"):
        (tmp_path / name).write_bytes(b"\0")

    assert [path.name for path in sniff.files_of(tmp_path / "cp.1")] == names
    with pytest.raises(k2sm.K2smError, match=r"Give its prefix: .*cp\.1$"):
        sniff.kind_of(tmp_path / "cp.1.index")


def test_the_one_architecture_beside_the_weights_that_fits_is_used(keras, tmp_path, real_keras):
    model, weights = small(keras), tmp_path / "weights.h5"
    model.save_weights(str(weights))
    (tmp_path / "wider.json").write_text(small(keras, width=5).to_json())
    with pytest.raises(WeightsOnly, match=r"do not fit: wider\.json.*net\.py:build"):
        read_source(weights)
    (tmp_path / "right.json").write_text(model.to_json())

    report = k2sm.convert(weights, tmp_path / "export")

    support.assert_serves_predictions(report, model, [support.normal(2, 4)])
    assert any("right.json" in note for note in report["notes"])
    (tmp_path / "relu.json").write_text(small(keras, activation="relu").to_json())
    with pytest.raises(WeightsOnly, match=r"Several beside it fit: relu\.json, right\.json"):
        read_source(weights)


def dense(*names, width=2):
    return [Owner(name, [(2, width), (width,)], "Dense") for name in names]


def test_chosen_names_decide_against_the_order():
    assert pair(dense("left", "right"), dense("right", "left"), False) == ({0: 1, 1: 0}, None)


def test_automatic_numbers_against_the_order_leave_a_doubt_unless_shapes_settle_it():
    swapped = {0: 1, 1: 0}
    assert pair(dense("dense_1", "dense"), dense("dense_7", "dense_8"), False) == (swapped, {0: 0, 1: 1})
    ours, saved = dense("dense_1") + dense("dense", width=3), dense("dense_7", width=3) + dense("dense_8")
    assert pair(ours, saved, False) == (swapped, None)
