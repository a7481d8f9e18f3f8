"""The graph comes from Keras's loader where k2sm's own build breaks, and never where it refuses."""

import sys

import pytest

import k2sm
from k2sm.build import tracer
from k2sm.jobs import fallback
from support import assert_serves_predictions, normal, saved


def model_with(keras, layer):
    inputs = keras.Input((3,))
    return keras.Model(inputs, layer(keras.layers.Dense(2)(inputs)))


def break_the_build(monkeypatch, error):
    def fail(self, model):
        with tracer.naming_failures(model.layers[-1], self.trace.plan):
            raise error

    monkeypatch.setattr(tracer.Tracer, "run_top_level", fail)


def test_the_installed_keras_stands_in(keras, tmp_path, monkeypatch, reused_children):
    model = model_with(keras, keras.layers.Activation("tanh"))
    path = saved(model, tmp_path / "model.h5")
    break_the_build(monkeypatch, ValueError("broken"))
    report = k2sm.convert(path, tmp_path / "export")
    assert_serves_predictions(report, model, [normal(2, 3)])
    assert report["notes"][0].startswith("k2sm's own build failed, so the graph comes from")
    assert "keras" in report["verification"]["references"]
    assert k2sm.verify(path, tmp_path / "export")["passed"]
    with pytest.raises(k2sm.K2smError, match="cannot be built"):
        k2sm.convert(path, tmp_path / "other", quick=True)


def test_a_refusal_stands(keras, tmp_path, monkeypatch):
    path = saved(model_with(keras, keras.layers.Activation("tanh")), tmp_path / "model.h5")
    break_the_build(monkeypatch, k2sm.K2smError("In doubt."))
    monkeypatch.delattr(fallback, "NativeKeras")
    with pytest.raises(k2sm.K2smError, match="In doubt"):
        k2sm.convert(path, tmp_path / "export")


def test_untranslatable_code_runs_under_python_alone(keras, tmp_path):
    marker = tmp_path / "ran"
    model = model_with(
        keras,
        keras.layers.Lambda(lambda x, marker: open(marker, "w").close() or x * 2, arguments={"marker": str(marker)}),
    )
    path = saved(model, tmp_path / "model.h5")
    marker.unlink()
    with pytest.raises(k2sm.K2smError, match="cannot be translated"):
        k2sm.convert(path, tmp_path / "export")
    assert not marker.exists()
    report = k2sm.convert(path, tmp_path / "export", python=sys.executable)
    assert "python" in report["verification"]["references"]
    assert_serves_predictions(report, model, [normal(2, 3)])
    verified = k2sm.verify(path, tmp_path / "export", python=sys.executable)
    assert verified["passed"]
    assert "python" in verified["references"]
