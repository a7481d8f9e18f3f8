"""A live Keras model as the model."""

import numpy as np
import pytest

import k2sm
from k2sm.jobs import isolation
from support import IS_REFERENCE, assert_serves_predictions, normal, served


def small(keras):
    inputs = keras.Input((3,))
    hidden = keras.layers.BatchNormalization()(keras.layers.Dense(4)(inputs))
    return keras.Model(inputs, keras.layers.Dense(2)(keras.layers.Dropout(0.5)(hidden)))


def test_a_model_is_left_as_it_was(each_keras, tmp_path):
    model = small(each_keras)
    phase = getattr(each_keras.backend, "learning_phase", lambda: None)
    before, phase_before = model.get_weights(), phase()
    for _ in range(2):
        report = k2sm.convert(model, tmp_path / "export")
    assert (report["model"], report["verification"]["references"]) == (model.name, ["k2sm", "keras"])
    assert [end["key"] for end in report["inputs"] + report["outputs"]] == ["inputs", "output"]
    assert_serves_predictions(report, model, [normal(2, 3)])
    assert phase() is phase_before
    assert all(map(np.array_equal, before, model.get_weights()))


def test_a_sequential_does_not_keep_the_size_of_its_first_batch(each_keras, tmp_path):
    model = each_keras.Sequential([each_keras.layers.Dense(2)])
    model.predict_on_batch(normal(4, 3))
    assert_serves_predictions(k2sm.convert(model, tmp_path / "export"), model, [normal(2, 3)])


def test_a_subclass_with_a_masked_loop(each_keras, tmp_path):
    class Tagger(each_keras.Model):
        def __init__(self):
            super().__init__()
            self.embedding = each_keras.layers.Embedding(9, 3, mask_zero=True)
            self.recurrent = each_keras.layers.SimpleRNN(2)

        def call(self, tokens):
            return self.recurrent(self.embedding(tokens))

    model, tokens = Tagger(), np.array([[1, 8, 0], [2, 0, 0]], "float32")
    model.predict(tokens, verbose=0)
    assert_serves_predictions(k2sm.convert(model, tmp_path / "export"), model, [tokens])


@pytest.mark.skipif(IS_REFERENCE, reason="its Kerases have no StringLookup")
def test_dictionaries_and_a_vocabulary(each_keras, tmp_path):
    words, offset = each_keras.Input((1,), dtype="string"), each_keras.Input((1,), dtype="int64")
    ids = each_keras.layers.StringLookup(vocabulary=["cat", "dog"])(words)
    model = each_keras.Model({"words": words, "offset": offset}, {"ids": ids + offset})
    report = k2sm.convert(model, tmp_path / "export")
    assert [end["key"] for end in report["inputs"] + report["outputs"]] == ["offset", "words", "ids"]
    assert served(report, [[[10], [20]], [[b"dog"], [b"eel"]]])[0].tolist() == [[12], [20]]


def test_a_random_output_does_not_hide_the_others_from_predict(keras, tmp_path):
    inputs = keras.Input((3,))
    mean = keras.layers.Dense(2)(inputs)
    sample = keras.layers.Lambda(lambda x: x + keras.backend.random_normal(keras.backend.shape(x)))(mean)
    report = k2sm.convert(keras.Model(inputs, [mean, sample]), tmp_path / "export")
    assert report["random"]
    assert report["verification"]["references"] == ["k2sm", "keras"]


def test_predict_has_the_last_word_from_a_child_process(keras, tmp_path, monkeypatch):
    model = small(keras)
    predict = model.predict_on_batch
    model.predict_on_batch = lambda inputs: predict(inputs) + 0.01
    monkeypatch.setattr(isolation, "may_use_onednn", lambda: True)
    with pytest.raises(k2sm.MismatchError) as raised:
        k2sm.convert(model, tmp_path / "export", progress=lambda *step: step)
    assert "the model's own predict" in raised.value.verification["problems"][0]
    assert not (tmp_path / "export").exists()


def test_refusals(keras, tmp_path):
    inputs = keras.Input(batch_shape=(1, 2, 3))
    stateful = keras.Model(inputs, keras.layers.SimpleRNN(2, stateful=True)(inputs))
    with pytest.raises(k2sm.K2smError, match="it is stateful"):
        k2sm.convert(stateful, tmp_path / "export")
    with pytest.raises(k2sm.K2smError, match="not been built"):
        k2sm.convert(keras.Sequential([keras.layers.Dense(1)]), tmp_path / "export")
    with pytest.raises(k2sm.UsageError, match="needs an output"):
        k2sm.convert(stateful)
    with pytest.raises(k2sm.UsageError, match="--output-layer"):
        k2sm.convert(stateful, tmp_path / "export", output_layer="rnn")
    with pytest.raises(k2sm.UsageError, match="neither a path nor a Keras model"):
        k2sm.convert(3, tmp_path / "export")
