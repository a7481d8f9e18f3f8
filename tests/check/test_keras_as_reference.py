"""Keras's own loader catches what both the export and k2sm's build get wrong, and raises no false alarm."""

import json
import sys

import numpy as np
import pytest

import k2sm
from k2sm.build import binding, trace, tracer
from k2sm.build.stand_ins.wrappers import WrappedModel
from k2sm.meaning import rules
from k2sm.meaning.rules.rule import Departs, rule
from k2sm.source import wiring
from k2sm.stack.behaviours import BEHAVIOURS
from k2sm.stack.patching import patch
from support import IS_REFERENCE, KERASES, ROOT, cli, contents, fresh, normal, saved

pytestmark = pytest.mark.usefixtures("real_keras")


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    keras = fresh(KERASES[0])
    layers, x = keras.layers, keras.Input((3, 4))
    step = keras.Sequential([layers.Dense(4, input_shape=(4,))])
    y = layers.TimeDistributed(step, name="steps")(layers.Dense(4, activation="tanh", name="first")(x))
    y = layers.ReLU(name="relu")(layers.Subtract(name="difference")([x, y]))
    y = layers.Dense(2, name="last")(layers.BatchNormalization(name="norm")(y))
    return saved(keras.Model(x, y), tmp_path_factory.mktemp("model") / "model.h5")


def plant_in_wiring(monkeypatch):
    keep_needed = wiring.keep_needed

    def swapping(model):
        keep_needed(model)
        for call in model.calls:
            if call.layer.name == "difference":
                call.args[0].reverse()

    monkeypatch.setattr(wiring, "keep_needed", swapping)


def plant_in_binding(monkeypatch):
    def swapping(layer, built):
        binding.bind(layer, built)
        if layer.name == "norm":
            gamma, beta = binding._weights(built)[:2]
            gamma.array, beta.array = beta.array, gamma.array

    monkeypatch.setattr(trace, "bind", swapping)


def plant_rule(monkeypatch, departs=Departs.NEVER):
    @rule("Dense", departs=departs)
    def softer_tanh(layer, context):
        if layer.config["activation"] != "tanh":
            return False
        layer.config["activation"] = "softsign"
        context.assume("upsampling", "nearest", "A guess.")
        return True

    monkeypatch.setattr(rules, "RULES", (*rules.RULES, softer_tanh))


def plant_in_stand_in(monkeypatch):
    call = WrappedModel.call

    def scaled(layer, inputs, mask=None, training=None):
        return call(layer, inputs, mask=mask, training=training) * 1.01

    monkeypatch.setattr(WrappedModel, "call", scaled)


def plant_in_patch(monkeypatch):
    @rule("ReLU", departs=Departs.NEVER)
    def patched_relu(layer, context):
        context.behaviours["patched_relu"] = "leak"
        return True

    def leak(kit, undo):
        patch(undo, kit.keras.layers.ReLU, "call", lambda layer, x: 0.505 * x + 0.495 * abs(x))

    monkeypatch.setitem(BEHAVIOURS, "leak", leak)
    monkeypatch.setattr(rules, "RULES", (*rules.RULES, patched_relu))


@pytest.mark.parametrize(
    ("plant", "layer"),
    [
        (plant_in_wiring, "difference"),
        (plant_in_binding, "norm"),
        (plant_rule, "first"),
        (plant_in_stand_in, "steps"),
        (plant_in_patch, "relu"),
    ],
)
def test_a_bug_in_a_shared_part_fails_the_conversion(model, tmp_path, monkeypatch, plant, layer):
    plant(monkeypatch)
    with pytest.raises(k2sm.MismatchError) as failure:
        k2sm.convert(model, tmp_path / "export")
    assert failure.value.verification["first_diverging_layer"] == layer
    assert not (tmp_path / "export").exists()
    assert k2sm.convert(model, tmp_path / "export", quick=True)["verification"]["references"] == ["k2sm"]


def test_the_first_line_says_what_was_compared_and_the_manifest_is_reproducible(model, tmp_path):
    np.save(tmp_path / "x.npy", normal(3, 3, 4))
    k2sm.convert(model, tmp_path / "a", inputs=tmp_path / "x.npy")
    k2sm.convert(model, tmp_path / "b")
    assert contents(tmp_path / "a") == contents(tmp_path / "b")
    stored = json.loads((tmp_path / "a/assets.extra/k2sm.json").read_text())
    assert stored["verification"]["references"] == ["k2sm", "keras"]
    assert "with its own loader" in cli("verify", model, tmp_path / "a").out.splitlines()[0]
    assert "--quick was given" in cli("verify", model, tmp_path / "a", "--quick").out.splitlines()[0]


def test_a_departure_excuses_its_own_layer_alone_and_nothing_against_python(model, tmp_path, monkeypatch):
    plant_rule(monkeypatch, Departs.ALWAYS)
    assert k2sm.convert(model, tmp_path / "a")["verification"]["excused"] == {"first": ["softer_tanh"]}

    with pytest.raises(k2sm.MismatchError, match="--assume upsampling=bilinear") as failure:
        k2sm.convert(model, tmp_path / "b", python=sys.executable)
    assert failure.value.verification["references"] == ["k2sm", "keras", "python"]
    assert failure.value.verification["first_diverging_layer"] == "first"

    plant_in_binding(monkeypatch)
    with pytest.raises(k2sm.MismatchError) as failure:
        k2sm.convert(model, tmp_path / "c")
    assert failure.value.verification["first_diverging_layer"] == "norm"


def test_a_keras_that_cannot_load_the_file_is_a_gap_and_a_python_that_cannot_is_an_error(model, tmp_path):
    path = ROOT / "tests/fixtures/keras-1.0.7-tf-0.12/merges/model.h5"  # no later Keras has its Merge layer
    k2sm.convert(path, tmp_path / "export", verify=False)
    line = cli("verify", path, tmp_path / "export").out.splitlines()[0]
    assert "Not compared with Keras's own loader" in line
    assert "cannot load the file" in line
    assert "--python" in line
    with pytest.raises(k2sm.K2smError, match="--python cannot judge"):
        k2sm.convert(model, tmp_path / "other", python=tmp_path / "no-python")


def noisy(keras, tmp_path, training):
    layers, x = keras.layers, keras.Input((8,))
    y = layers.Dropout(0.5, name="dropout")(layers.Dense(8, name="first")(x), training=training)
    y = layers.Dense(2, name="last")(layers.BatchNormalization(name="norm")(y))
    return saved(keras.Model(x, y), tmp_path / "model.h5")


def test_a_random_model_is_compared_before_and_after_its_draws(keras, tmp_path, monkeypatch):
    path = noisy(keras, tmp_path, training=True)
    assert "keras" in k2sm.convert(path, tmp_path / "export")["verification"]["references"]
    plant_in_binding(monkeypatch)
    with pytest.raises(k2sm.MismatchError) as failure:
        k2sm.convert(path, tmp_path / "other")
    assert failure.value.verification["first_diverging_layer"] == "norm"


def test_draws_that_keras_does_not_make_are_not_excused(keras, tmp_path, monkeypatch):
    monkeypatch.setattr(tracer.Tracer, "_training", lambda self, kwargs: kwargs.get("training") is False)
    path = noisy(keras, tmp_path, training=False)
    with pytest.raises(k2sm.MismatchError) as failure:
        k2sm.convert(path)
    assert failure.value.verification["first_diverging_layer"] == "dropout"


def test_a_stateful_models_states_are_compared(keras, tmp_path):
    model = keras.Sequential([keras.layers.SimpleRNN(2, stateful=True, batch_input_shape=(2, 3, 2))])
    report = k2sm.convert(saved(model, tmp_path / "model.h5"))["verification"]
    assert "keras" in report["references"]
    assert [output["passed"] for output in report["outputs"]] == [True, True]


def test_steps_of_any_number_are_no_false_alarm(tmp_path):
    keras = fresh(KERASES[1])
    x = keras.Input((None, 2))
    path = saved(keras.Model(x, keras.layers.TimeDistributed(keras.layers.Dense(2))(x)), tmp_path / "model.h5")
    report = k2sm.convert(path)["verification"]
    assert (report["references"], report["excused"]) == (["k2sm", "keras"], {})


@pytest.mark.skipif(IS_REFERENCE, reason="Keras 2.3 has no mixed precision")
@pytest.mark.parametrize("policy", ["mixed_float16", "mixed_bfloat16"])
def test_half_precision_is_no_false_alarm_and_no_excuse(keras, tmp_path, monkeypatch, policy):
    layers = keras.layers
    model = keras.Sequential(
        [layers.Dense(16, activation="tanh", dtype=policy, input_shape=(16,)), layers.Dense(4, dtype="float32")]
    )
    path = saved(model, tmp_path / "model.h5")
    report = k2sm.convert(path, tmp_path / "export")["verification"]
    assert (report["references"], report["excused"]) == (["k2sm", "keras"], {})
    plant_rule(monkeypatch)
    with pytest.raises(k2sm.MismatchError):
        k2sm.convert(path, tmp_path / "other")
