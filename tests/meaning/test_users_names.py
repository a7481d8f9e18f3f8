"""A name, key or default of the user's stays the user's, whatever Keras or a rule means by it."""

import ast

import numpy as np
import pytest
from meaning_support import converted, write_chain

import k2sm
from k2sm.meaning import catalogue
from k2sm.source.description import INPUT_KEYS
from support import IS_REFERENCE, KERASES, ROOT, assert_serves_predictions, fresh, normal, saved, served

WRITERS = [("1.2.2", "tensorflow"), ("2.2.4", "theano"), ("2.3.1", "tensorflow"), ("2.2.4-tf", "tensorflow")]
WRITERS += [("2.15.0", "tensorflow")] + ([] if IS_REFERENCE else [("3.0.5", "tensorflow"), ("3.16.0", "tensorflow")])
X = normal(2, 3)
OWN_LAYERS = """
import keras

class Own(keras.layers.Layer):
    def __init__(self, name, **settings):
        super().__init__(name=name)
        assert settings == SETTINGS, set(settings.items()) ^ set(SETTINGS.items())

    def build(self, shape):
        self.kernel = self.add_weight(name="kernel", shape=(2, 3))

    def call(self, x):
        return x * self.kernel[0] + self.kernel[1]
"""


def keys_that_rules_read():
    """Every word in quotes in the code that looks at configs, but for those that Keras's base class owns."""
    sources = [*(ROOT / "k2sm" / "meaning").rglob("*.py"), *(ROOT / "k2sm" / "build").glob("*.py")]
    nodes = [node for path in sources for node in ast.walk(ast.parse(path.read_bytes()))]
    words = {getattr(node, "value", getattr(node, "s", None)) for node in nodes if not hasattr(node, "ctx")}
    keys = {word for word in words if isinstance(word, str) and word.isidentifier() and word[0] != "_"}
    return sorted(keys - {"name", "self", "dtype"} | {"kernel_initializer", *INPUT_KEYS})


@pytest.mark.parametrize("writer", WRITERS, ids=" on ".join)
def test_a_layer_under_each_of_keras_names_with_every_key_gives_the_users_numbers(writer, tmp_path):
    names = [*catalogue.LAYERS, *catalogue.APPLICATION_LAYERS, *catalogue.FOREIGN_LAYERS, "StackedBidirectional"]
    names.remove("InputLayer")
    settings = dict.fromkeys(keys_that_rules_read(), 3)
    assert {"stateful", "epsilon", "data_format", "batch_shape", "layer"} < set(settings)
    kernels = np.random.RandomState(0).uniform([[0.9], [-0.1]], [[1.1], [0.1]], (len(names), 2, 3)).astype("float32")
    layers = [(name, settings, {"kernel:0": kernel}) for name, kernel in zip(names, kernels)]
    source = f"{OWN_LAYERS}\nSETTINGS = {settings}\n" + "".join(f"class {name}(Own): pass\n" for name in names)

    report = converted(write_chain(tmp_path / "model.h5", writer, layers), source, verify=False)

    expected = X
    for scale, shift in kernels:
        expected = expected * scale + shift
    np.testing.assert_allclose(served(report, [X])[0], expected, atol=1e-4)
    assert report["rules"] == []


@pytest.mark.parametrize("writer", WRITERS, ids=" on ".join)
def test_an_activation_under_each_of_keras_names_gives_the_users_numbers(writer, tmp_path):
    names = list(catalogue.ACTIVATIONS)
    source = "".join(f"def {name}(x): return {number} - x\n" for number, name in enumerate(names))
    model = write_chain(tmp_path / "model.h5", writer, [("Activation", {"activation": name}, {}) for name in names])

    expected = X
    for number in range(len(names)):
        expected = number - expected
    np.testing.assert_allclose(served(converted(model, source), [X])[0], expected, atol=1e-5)


def test_keras_own_can_be_chosen_over_a_namesake(tmp_path):
    model = write_chain(tmp_path / "model.h5", WRITERS[2], [("Activation", {"activation": "relu"}, {})])
    assert "namesakes=user" in converted(model, "def relu(x): return x")["assumptions"][0]
    report = converted(model, "def relu(x): return x", assume={"namesakes": "keras"})
    np.testing.assert_array_equal(served(report, [X])[0], np.maximum(X, 0))
    assert report["assumptions"] == []


@pytest.mark.skipif(IS_REFERENCE, reason="needs Keras 3")
def test_a_recorded_module_tells_two_layers_of_one_name_apart(tmp_path):
    source = "import keras\nclass Softmax(keras.layers.Layer):\n    def call(self, x): return 3 * x\n"
    keras, names = fresh("keras"), {"__name__": "own"}
    exec(source, names)
    model = keras.Sequential([keras.Input((3,)), names["Softmax"](), keras.layers.Softmax()])
    report = converted(saved(model, tmp_path / "model.keras"), source)
    assert_serves_predictions(report, model, [X])
    assert report["assumptions"] == []


OWN_HABITS = """
import {keras} as keras
L = keras.layers

class Pair(L.Layer):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.first, self.second = L.Dense(3, activation="tanh"), L.Dense(3, activation="softmax")

    def call(self, x):
        return self.second(self.first(x))

class Doubled(L.Layer):
    def __init__(self, wrapped, **kwargs):
        super().__init__(**kwargs)
        self.wrapped = wrapped

    def call(self, x):
        return 2 * self.wrapped(x)

    def get_config(self):
        held = {{"class_name": type(self.wrapped).__name__, "config": self.wrapped.get_config()}}
        return dict(super().get_config(), layer=held)

    @classmethod
    def from_config(cls, config):
        return cls(L.deserialize(config.pop("layer")), **config)

class Steady(L.SimpleRNN):
    pass

def softmax(x):
    return x
"""


@pytest.fixture(params=KERASES)
def own(request):
    """A Keras, the user's source written for it, and what that defines."""
    keras, source, names = fresh(request.param), OWN_HABITS.format(keras=request.param), {}
    exec(source, names)
    return keras, source, names


def test_a_frozen_sublayer_keeps_its_weights_and_keras_own_activation(own, tmp_path):
    keras, source, names = own
    pair = names["Pair"]()
    x = keras.Input((3,))
    model = keras.Model(x, pair(x))
    pair.first.trainable = False
    assert_serves_predictions(converted(saved(model, tmp_path / "model.h5"), source), model, [X])


def test_a_wrappers_own_from_config_gets_a_translated_lambda(own, tmp_path):
    keras, source, names = own
    x = keras.Input((3,))
    model = keras.Model(x, names["Doubled"](keras.layers.Lambda(lambda x: x + 1))(x))
    assert_serves_predictions(converted(saved(model, tmp_path / "model.h5"), source), model, [X])


def test_a_stateful_subclass_hands_its_state_to_the_caller(keras, tmp_path):
    source, names = OWN_HABITS.format(keras=KERASES[0]), {}
    exec(source, names)
    model = keras.Sequential([names["Steady"](2, stateful=True, batch_input_shape=(2, 4, 3))])
    report, steps = converted(saved(model, tmp_path / "model.h5"), source), normal(2, 4, 3)
    state = np.zeros((2, 2))
    for _ in range(2):
        output, state = served(report, [steps, state])
        np.testing.assert_allclose(output, model.predict(steps, verbose=0), atol=1e-5)


@pytest.mark.parametrize(("writer", "is_random"), [(WRITERS[2], True), (WRITERS[4], False)])
def test_a_default_of_training_holds_where_the_writer_passed_none(writer, is_random, tmp_path):
    source = "import keras\nclass Always(keras.layers.Dropout):\n  def call(self, x, training=True):\n"
    model = write_chain(tmp_path / "model.h5", writer, [("Always", {"rate": 0.5}, {})])
    assert converted(model, source + "    return super().call(x, training=training)")["random"] == is_random


@pytest.mark.skipif(IS_REFERENCE, reason="needs Keras 3")
def test_steps_become_one_batch_only_for_keras_own_layers(tmp_path):
    keras = fresh("keras")
    by_peak = keras.layers.Lambda(eval("lambda x: x / keras.ops.max(keras.ops.abs(x))", {"keras": keras}))
    model = keras.Sequential([keras.Input((4, 3)), keras.layers.TimeDistributed(by_peak)])
    report = k2sm.convert(saved(model, tmp_path / "model.keras"))
    assert_serves_predictions(report, model, [normal(1, 4, 3)])
    assert "steps_as_batch" not in report["rules"]
