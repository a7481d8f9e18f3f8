"""Quantised weights: what is stored, what stays in float, and how the result is judged."""

from pathlib import Path

import numpy as np
import pytest

import k2sm
from k2sm.graph import quantizing
from support import SAMPLES, assert_serves_predictions, cli, normal, predict, saved, served


def dense(keras, tmp_path, kernel, **settings):
    model = keras.Sequential(
        [keras.layers.Dense(kernel.shape[1], input_shape=kernel.shape[:1], use_bias=False, name="d", **settings)]
    )
    model.set_weights([kernel])
    model.save(str(tmp_path / "model.h5"))
    return tmp_path / "model.h5"


@pytest.mark.parametrize(("form", "share", "atol"), [("float16", 0.5, 1e-4), ("int8", 0.25, 1e-3)])
def test_quantized_weights_take_their_share(keras, tmp_path, form, share, atol):
    layers = keras.layers
    model = keras.Sequential(
        [
            layers.Embedding(500, 64, input_length=5),
            layers.Conv1D(64, 3),
            layers.Flatten(),
            layers.Dense(64, activation="softmax"),
        ]
    )
    path = saved(model, tmp_path / "model.h5")
    plain, report = k2sm.convert(path, tmp_path / "plain"), k2sm.convert(path, tmp_path / form, quantize=form)

    sizes = [Path(one["export"], "saved_model.pb").stat().st_size for one in (report, plain)]
    assert sizes[0] / sizes[1] == pytest.approx(share, abs=0.03)
    assert_serves_predictions(report, model, [np.float32([[1, 2, 3, 499, 0]])], atol)
    verification = report["verification"]
    assert 0 < verification["outputs"][0]["max_abs_error"] < atol
    assert (verification["quantized"], verification["kept_in_float"], verification["notes"]) == (True, [], [])


def test_int8_has_a_scale_for_each_channel(keras, tmp_path):
    kernel = normal(8, 2) * [1e4, 1e-4]
    report = k2sm.convert(dense(keras, tmp_path, kernel), quantize="int8")
    (got,) = served(report, [np.eye(8)])
    errors = np.abs(got - kernel).max(0)
    assert ((errors > [1, 1e-8]) & (errors < [1e2, 1e-6])).all()


@pytest.mark.parametrize(
    ("form", "factors"), [("int8", [[1], [1], [1], [1e-4]]), ("float16", 1e6), ("float16", 1e-9)], ids=str
)
def test_a_weight_that_rounding_would_destroy_stays_in_float(keras, tmp_path, form, factors):
    kernel = np.float32(normal(4, 8) * factors)
    path = dense(keras, tmp_path, kernel)
    assert "Kept in float32: d/kernel" in cli("convert", path, "--quantize", form).out
    np.testing.assert_array_equal(served(k2sm.convert(path, quantize=form), [np.eye(4)])[0], kernel)


def test_a_few_dead_units_do_not_keep_a_hidden_layer_in_float(keras, tmp_path):
    layers = keras.layers
    model = keras.Sequential([layers.Dense(8, input_shape=(4,), use_bias=False), layers.Dense(8, use_bias=False)])
    model.set_weights([normal(4, 8), normal(8, 8) * np.float32([[1]] * 7 + [[1e-6]])])
    model.save(str(tmp_path / "model.h5"))
    assert k2sm.convert(tmp_path / "model.h5", quantize="int8")["verification"]["kept_in_float"] == []


def test_rounding_that_ruins_the_users_samples_fails_and_is_reported_apart(keras, tmp_path):
    """The two features nearly cancel in the real data, and what is left of them is below one step."""
    kernel = np.float32([[1, 1], [-0.5005, -0.4995], [0.5, -0.5]])
    path = dense(keras, tmp_path, kernel, activation="softmax")
    x = normal(64, 1) * np.float32([5e3, 1e4, 0])
    np.save(tmp_path / "x.npy", x)

    with pytest.raises(k2sm.MismatchError, match="--quantize float16") as failure:
        k2sm.convert(path, quantize="int8", inputs=tmp_path / "x.npy")

    apart = failure.value.verification["outputs_by_inputs"]
    assert [apart[kind][0]["passed"] for kind in ("synthetic", "user")] == [True, False]
    assert k2sm.convert(path, quantize="float16", inputs=tmp_path / "x.npy", atol=1)["verification"]["passed"]


@pytest.mark.parametrize("form", ["float16", "int8"])
def test_recorded_outputs_allow_for_quantisation_and_no_more(keras, tmp_path, form):
    model = keras.Sequential([keras.layers.Dense(16, input_shape=(16,))])
    path = saved(model, tmp_path / "model.h5")
    export = k2sm.convert(path, quantize=form)["export"]
    np.save(tmp_path / "x.npy", normal(9, 16))
    # With the model at hand the rounding is taken out, so that a far smaller error shows.
    for source, factor, passes in ((None, 1, True), (None, 1.5, False), (path, 1, True), (path, 1.002, False)):
        np.save(tmp_path / "y.npy", factor * predict(model, [normal(9, 16)])[0])
        assert k2sm.verify(source, export, inputs=tmp_path / "x.npy", expected=tmp_path / "y.npy")["passed"] == passes


@pytest.mark.parametrize(
    "bug",
    [lambda scale, values: -np.rint(values / scale), lambda scale, values: np.trunc(values / scale)],
    ids=["flips-signs", "truncates"],
)
def test_a_bug_in_the_quantiser_fails_the_conversion(tmp_path, monkeypatch, bug):
    monkeypatch.setattr(quantizing, "_to_int8", lambda scale, values: bug(scale, values).astype(np.int8))
    with pytest.raises(k2sm.MismatchError) as failure:
        k2sm.convert(SAMPLES / "housing.h5", tmp_path / "export", quantize="int8")
    assert "is not the nearest int8" in failure.value.verification["problems"][0]
