"""Weights with an architecture that is code."""

import json
import runpy
import shutil
import sys
import textwrap
from pathlib import Path

import h5py
import numpy as np
import pytest
import tensorflow as tf

import k2sm
import support
from support import IS_REFERENCE, ROOT, normal, served

OLD = ROOT / "tests" / "fixtures" / "builders"
TF_KERAS = "tensorflow.keras" if IS_REFERENCE else support.KERASES[0]
ASSUME = {"tensorflow": "1"} if IS_REFERENCE else {}

FUNCTIONAL = """
class Scale(L.Layer):
    def __init__(self, power):
        super().__init__()
        self.power = power

    def build(self, shape):
        self.shift = self.add_weight(name="shift", shape=(4,), trainable=False)
        self.gain = self.add_weight(name="gain", shape=(4,))

    def call(self, x):
        return x**self.power * self.gain + self.shift

def build(heads=("left", "right")):
    row = keras.Input((4,), name="row")
    inner = keras.Sequential([keras.Input((4,)), L.BatchNormalization(), L.Dense(4, activation=lambda x: x / 2)])
    x = Scale(2)(L.Lambda(lambda x: x + len("abc"))(inner(L.Dense(4, name="trunk")(row))))
    outputs = [L.Dense(2, name=name)(x) for name in heads]
    return keras.Model(row, outputs if outputs[1:] else outputs[0])
"""
SUBCLASS = """
class Net(keras.Model):
    def __init__(self, depth=2):
        super().__init__()
        self.a_last = L.Dense(4)
        self.blocks = [L.Dense(4, activation="tanh") for _ in range(depth)]
        self.norm = L.BatchNormalization()
        self.z_first = L.Dense(4)

    def call(self, x, training=False):
        x = self.z_first(x)
        for block in self.blocks:
            x = block(x)
        return self.a_last(self.norm(x, training=training))
"""


def code(folder, body, package=TF_KERAS):
    path = folder / "net.py"
    path.write_text(f"import {package} as keras\nL = keras.layers\n{textwrap.dedent(body)}")
    support.fresh(package)
    return runpy.run_path(str(path))


def trained(model, path):
    """Save random weights, and return the predictions for `normal(3, 4)`."""
    model.predict(normal(3, 4), verbose=0)
    random = np.random.RandomState(0)
    model.set_weights([random.uniform(0.1, 0.6, one.shape) for one in model.get_weights()])
    model.save_weights(str(path))
    return support.predict(model, [normal(3, 4)])


def convert(weights, call, **options):
    architecture = f"{weights.parent / 'net.py'}:{call}"
    return k2sm.convert(weights, weights.parent / "export", architecture=architecture, assume=ASSUME, **options)


def assert_serves(report, expected):
    results = served(report, [normal(3, 4)])
    assert len(results) == len(expected)
    for got, want in zip(results, expected):
        np.testing.assert_allclose(got, want, rtol=1e-5, atol=1e-5)


FORMS = [(TF_KERAS, "weights.h5"), (TF_KERAS, "ckpt")]
FORMS += [] if IS_REFERENCE else [(TF_KERAS, "net.weights.h5")]
FORMS += [("keras", "net.weights.h5")] if support.HAS_KERAS_3 else []


@pytest.mark.parametrize("name", ["recurrent", "old_arguments", "looped"])
def test_code_means_what_it_did_to_the_keras_that_wrote_the_weights(name, tmp_path):
    report = k2sm.convert(OLD / f"{name}.h5", tmp_path / "export", architecture=f"{OLD / 'nets.py'}:{name}")

    with np.load(OLD / f"{name}.npz") as recorded:
        np.testing.assert_allclose(served(report, [recorded["inputs"]])[0], recorded["outputs"], rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(("package", "file"), FORMS)
def test_a_function_with_layers_that_no_config_describes(package, file, tmp_path):
    expected = trained(code(tmp_path, FUNCTIONAL, package)["build"](), tmp_path / file)

    assert_serves(convert(tmp_path / file, "build"), expected)


@pytest.mark.parametrize(("package", "file"), FORMS)
def test_a_subclass_with_literal_arguments(package, file, tmp_path):
    expected = trained(code(tmp_path, SUBCLASS, package)["Net"](3), tmp_path / file)

    assert_serves(convert(tmp_path / file, "Net(depth=3)", input_shape={"inputs": [None, 4]}), expected)
    with pytest.raises(k2sm.K2smError, match=r"which the model lacks|no place for"):
        convert(tmp_path / file, "Net", input_shape={"inputs": [None, 4]}, force=True)


@pytest.mark.parametrize(("package", "file"), [FORMS[0], FORMS[1], FORMS[-1]])
def test_a_dropped_head_needs_the_option_and_shifts_no_weights(package, file, tmp_path):
    expected = trained(code(tmp_path, FUNCTIONAL, package)["build"](), tmp_path / file)

    with pytest.raises(k2sm.K2smError, match="--ignore-unused-weights"):
        convert(tmp_path / file, "build(['right'])")
    report = convert(tmp_path / file, "build(['right'])", ignore_unused_weights=True)

    assert_serves(report, expected[1:])
    assert "The weights of 'left' are not used." in report["notes"]


def test_a_dropped_head_among_automatic_names_is_not_guessed(tmp_path):
    trained(code(tmp_path, FUNCTIONAL)["build"]([None, None]), tmp_path / "weights.h5")

    with pytest.raises(k2sm.K2smError, match="both fit"):
        convert(tmp_path / "weights.h5", "build([None])", ignore_unused_weights=True)


def test_missing_weights_stay_an_error(tmp_path):
    trained(code(tmp_path, FUNCTIONAL)["build"](["left"]), tmp_path / "weights.h5")

    with pytest.raises(k2sm.K2smError, match="no weights for layer 'right'"):
        convert(tmp_path / "weights.h5", "build", ignore_unused_weights=True)


def test_a_builder_that_trains_loads_and_saves_does_none_of_it(tmp_path, real_keras, capfd):
    wrapper = f"""
class Project:
    def make(self):
        self.model = build()
        self.model.compile(keras.optimizers.Adam(lr=0.1, decay=0.1), "mse")
        self.model.load_weights(keras.utils.get_file("absent.h5", "file:///absent.h5"))
        self.model.fit(None, None)
        self.model.save_weights({str(tmp_path / "weights.h5")!r})
        print("summary:", self.model.summary())
"""
    expected = trained(code(tmp_path, FUNCTIONAL + wrapper)["build"](), tmp_path / "weights.h5")
    before = (tmp_path / "weights.h5").read_bytes()

    report = convert(tmp_path / "weights.h5", "Project().make()")

    assert_serves(report, expected)
    assert "keras" in report["verification"]["references"]
    assert (tmp_path / "weights.h5").read_bytes() == before
    assert "summary:" not in capfd.readouterr().out


def test_a_builders_layers_can_be_listed_and_cut(tmp_path):
    model = code(tmp_path, FUNCTIONAL)["build"]()
    trained(model, tmp_path / "weights.h5")
    kernel, bias = model.get_layer("trunk").get_weights()

    described = k2sm.inspect(tmp_path / "weights.h5", architecture=f"{tmp_path / 'net.py'}:build")

    assert [layer["name"] for layer in described["layers"]][:2] == ["row", "trunk"]
    assert_serves(convert(tmp_path / "weights.h5", "build", output_layer="trunk"), [normal(3, 4) @ kernel + bias])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("absent", "defines no absent"),
        ("build(open('x'))", "must be literals"),
        ("build(heads=3)", r"fails at net.py:\d+: TypeError"),
        ("Scale(2)", "not one Keras model"),
    ],
)
def test_a_wrong_call_is_named(call, message, tmp_path):
    code(tmp_path, FUNCTIONAL)
    (tmp_path / "weights.h5").write_bytes((OLD / "looped.h5").read_bytes())

    with pytest.raises(k2sm.K2smError, match=message):
        convert(tmp_path / "weights.h5", call)


def test_a_checkpoint_may_hold_the_model_beside_a_counter(tmp_path):
    model = code(tmp_path, SUBCLASS)["Net"]()
    expected = trained(model, tmp_path / "weights.h5")
    prefix = tf.train.Checkpoint(net=model).save(str(tmp_path / "ckpt"))

    assert_serves(convert(Path(prefix), "Net", input_shape={"inputs": [None, 4]}), expected)


def test_a_damaged_checkpoint_is_refused(tmp_path):
    trained(code(tmp_path, FUNCTIONAL)["build"](), tmp_path / "ckpt")
    data = max(tmp_path.glob("ckpt.data-*"), key=lambda path: path.stat().st_size)
    data.write_bytes(b"\xff" * 8 + data.read_bytes()[8:])

    with pytest.raises(k2sm.K2smError, match="incomplete or damaged"):
        convert(tmp_path / "ckpt", "build")


@pytest.mark.skipif(not support.HAS_KERAS_3, reason="needs Keras 3")
def test_a_subclassed_archive_needs_its_source(tmp_path):
    config = "\n    def get_config(self):\n        return {'depth': len(self.blocks)}\n"
    model = code(tmp_path, SUBCLASS + config, "keras")["Net"](1)
    expected = trained(model, tmp_path / "net.weights.h5")
    model.save(tmp_path / "net.keras")

    with pytest.raises(k2sm.K2smError, match="--custom-objects"):
        k2sm.convert(tmp_path / "net.keras", tmp_path / "export")
    assert_serves(
        k2sm.convert(tmp_path / "net.keras", tmp_path / "export", custom_objects=tmp_path / "net.py"), expected
    )


def test_theanos_kernels_are_flipped_as_in_a_saved_model(tmp_path):
    weights = Path(shutil.copy(OLD / "old_arguments.h5", tmp_path))
    with h5py.File(weights, "r+") as file:
        file.attrs["backend"] = b"theano"
        for name in ("conv2d_1", "conv2d_2"):
            kernel = file[f"{name}/{name}/kernel:0"]
            kernel[...] = kernel[()][::-1, ::-1]

    report = k2sm.convert(weights, tmp_path / "export", architecture=f"{OLD / 'nets.py'}:old_arguments")

    with np.load(OLD / "old_arguments.npz") as recorded:
        np.testing.assert_allclose(served(report, [recorded["inputs"]])[0], recorded["outputs"], rtol=1e-4, atol=1e-5)


SEVERAL = """
def pair():
    row = keras.Input((4,))
    return keras.Model(row, L.Dense(2)(row)), keras.Model(row, L.Dense(2, activation="hard_sigmoid")(row))

def keyed():
    return dict(zip(("plain", "gated"), pair()))

def with_extras():
    return "name", pair()[1]
"""


@pytest.mark.parametrize("call", ["pair()[1]", "keyed()['gated']", "with_extras"])
def test_one_of_several_results(call, tmp_path, real_keras):
    expected = trained(code(tmp_path, SEVERAL)["pair"]()[1], tmp_path / "weights.h5")

    report = convert(tmp_path / "weights.h5", call)

    assert_serves(report, expected)
    assert "keras" in report["verification"]["references"]


def test_several_models_are_listed(tmp_path):
    trained(code(tmp_path, SEVERAL)["pair"]()[1], tmp_path / "weights.h5")

    with pytest.raises(k2sm.K2smError, match=r"pair\(\)\[0\], pair\(\)\[1\]"):
        convert(tmp_path / "weights.h5", "pair")


@pytest.mark.skipif(not support.HAS_KERAS_3, reason="there is one reading")
def test_the_writer_of_weights_without_names_can_be_chosen(tmp_path):
    weights = tmp_path / "net.weights.h5"
    expected = trained(code(tmp_path, SEVERAL)["pair"]()[1], weights)
    (tmp_path / "net.py").write_text(f"from tensorflow import keras\nL = keras.layers\n{SEVERAL}")
    options = {"architecture": f"{tmp_path / 'net.py'}:with_extras", "quick": True}

    guessed = k2sm.convert(weights, tmp_path / "guessed", **options)
    told = k2sm.convert(weights, tmp_path / "told", assume={"weights-writer": "tf.keras"}, **options)

    assert "--assume weights-writer=tf.keras" in guessed["assumptions"][0]
    assert np.abs(served(guessed, [normal(3, 4)])[0] - expected[0]).max() > 0.01
    assert_serves(told, expected)


TRAINING_SCRIPT = """
import os, not_installed

class Scaler:
    def fit(self, values):
        self.top = max(values)

scaler = Scaler()
{scaling}
model = keras.Sequential([keras.Input((4,)), L.Lambda(lambda x: x / getattr(scaler, "top", 1))])
model.add(L.Dense(len(os.pardir)))
model.compile(not_installed.optimizer(), "mse")
for epoch in range(3):
    model.fit(*not_installed.data())
    model.save_weights(not_installed.path())
"""


def test_a_model_that_its_notebook_goes_on_to_train(tmp_path):
    definitions = TRAINING_SCRIPT.format(scaling="").partition("model.compile")[0].replace(", not_installed", "")
    expected = trained(code(tmp_path, definitions)["model"], tmp_path / "weights.h5")
    sources = [f"!pip install keras\nimport {TF_KERAS} as keras\nL = keras.layers", TRAINING_SCRIPT.format(scaling="")]
    cells = [{"cell_type": "code", "source": source} for source in sources]
    (tmp_path / "train.ipynb").write_text(json.dumps({"cells": cells}))

    report = k2sm.convert(
        tmp_path / "weights.h5", architecture=f"{tmp_path / 'train.ipynb'}:model", python=sys.executable
    )

    assert_serves(report, expected)
    assert "python" in report["verification"]["references"]

    (tmp_path / "net.py").write_text(sources[0].partition("\n")[2] + TRAINING_SCRIPT.format(scaling="scaler.fit([2])"))
    with pytest.raises(k2sm.K2smError, match="that trains or saves"):
        convert(tmp_path / "weights.h5", "model")
