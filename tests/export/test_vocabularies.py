"""A vocabulary that a layer names by path."""

import shutil

import numpy as np
import pytest
import tensorflow as tf

import k2sm
from k2sm.meaning.vocabularies import file_for, point_at
from support import HAS_KERAS_3, IS_REFERENCE, KERASES, fresh, served

WORDS = ["[UNK]x", "cat", "größe", "dog"]
ASKED = np.array([["dog", "bird"], ["größe", "cat"]], object)

needs_lookups = pytest.mark.skipif(IS_REFERENCE, reason="TensorFlow 1.15 has no lookup layers")


def written(path, tokens):
    path.parent.mkdir(exist_ok=True)
    path.write_bytes("".join(f"{token}\r\n" for token in tokens).encode())
    return str(path)


def saved_without_its_file(model, inputs, tmp_path):
    """Return Keras's outputs, and where the vocabulary is now."""
    expected = model.predict(tf.constant(inputs), verbose=0)
    model.save(str(tmp_path / "model.h5"))
    return expected, shutil.move(str(tmp_path / "training"), str(tmp_path / "elsewhere")) + "/words.txt"


@needs_lookups
@pytest.mark.parametrize(
    ("kind", "settings", "tokens", "inputs"),
    [
        ("StringLookup", {"num_oov_indices": 2, "mask_token": "cat2"}, WORDS, ASKED),
        ("StringLookup", {}, ["[UNK]", "dog"], ASKED),
        ("IntegerLookup", {}, [7, -3, 12], np.array([[12, 5], [-3, 7]])),
        ("TextVectorization", {"output_sequence_length": 3}, WORDS, np.array([["dog, größe bird"], ["cat"]], object)),
    ],
)
def test_it_becomes_an_asset_only_when_passed(keras, tmp_path, real_keras, kind, settings, tokens, inputs):
    x = keras.Input(inputs.shape[1:], dtype="string" if inputs.dtype == object else "int64")
    indices = getattr(keras.layers, kind)(vocabulary=written(tmp_path / "training/words.txt", tokens), **settings)(x)
    expected, file = saved_without_its_file(keras.Model(x, keras.layers.Embedding(9, 2)(indices)), inputs, tmp_path)
    with pytest.raises(k2sm.K2smError, match="with --vocabulary"):
        k2sm.convert(tmp_path / "model.h5")

    report = k2sm.convert(tmp_path / "model.h5", tmp_path / "made", vocabulary=file)
    moved = shutil.move(str(tmp_path / "made"), str(tmp_path / "moved"))

    assert (tmp_path / "moved/assets/words.txt").read_bytes() == (tmp_path / "elsewhere/words.txt").read_bytes()
    assert "keras" in report["verification"]["references"]
    shutil.rmtree(tmp_path / "elsewhere")
    np.testing.assert_allclose(served({**report, "export": moved}, [inputs])[0], expected, atol=1e-6)
    assert k2sm.verify(moved)["passed"]
    assert str(tmp_path).encode() not in (tmp_path / "moved/saved_model.pb").read_bytes()


@needs_lookups
def test_a_file_of_another_size_is_refused(keras, tmp_path):
    x = keras.Input((2,), dtype="string")
    lookup = keras.layers.StringLookup(vocabulary=written(tmp_path / "training/words.txt", WORDS))
    saved_without_its_file(keras.Model(x, lookup(x)), ASKED, tmp_path)

    with pytest.raises(k2sm.K2smError, match="wrong number of tokens"):
        k2sm.convert(tmp_path / "model.h5", vocabulary=written(tmp_path / "words.txt", WORDS[1:]))


@needs_lookups
@pytest.mark.parametrize("invert", [False, True])
def test_a_saved_model_keeps_its_vocabulary_file(keras, tmp_path, invert):
    inputs = np.array([[0, 4], [2, 9]]) if invert else ASKED
    x = keras.Input((2,), dtype="int64" if invert else "string")
    lookup = keras.layers.StringLookup(vocabulary=written(tmp_path / "training/words.txt", WORDS), invert=invert)
    model = keras.Model(x, lookup(x))
    expected = model(tf.constant(inputs)).numpy()
    model.save(str(tmp_path / "saved"))

    report = k2sm.convert(tmp_path / "saved", tmp_path / "out")

    assert (tmp_path / "out/assets/words.txt").is_file() and report["tensorflow_1_15"]["runs"]
    assert served(report, [inputs])[0].tolist() == expected.tolist()


@pytest.mark.skipif(not IS_REFERENCE and not HAS_KERAS_3, reason="one TensorFlow of each line is enough")
def test_a_feature_column_takes_it_too(tmp_path):
    keras = fresh(KERASES[-1 if IS_REFERENCE else 0])
    file = written(tmp_path / "training/words.txt", WORDS)
    words = tf.feature_column.categorical_column_with_vocabulary_file("word", file, num_oov_buckets=1)
    x = {"word": keras.Input((2,), dtype="string", name="word")}
    model = keras.Model(x, keras.layers.DenseFeatures([tf.feature_column.indicator_column(words)])(x))
    model.save(str(tmp_path / "model.h5"))

    report = k2sm.convert(tmp_path / "model.h5", tmp_path / "out", vocabulary=file)

    assert (tmp_path / "out/assets/words.txt").is_file()
    assert served(report, [ASKED])[0].tolist() == [[0, 0, 0, 1, 1], [0, 1, 1, 0, 0]]


def test_files_go_by_name_and_then_by_folder():
    files = ["/now/en/words.txt", "/now/de/words.txt", "/now/tags.txt"]
    lookups = [{"class_name": "StringLookup", "config": {"vocabulary": f"{one}/words.txt"}} for one in ("en", "fr")]

    assert file_for(r"C:\data\de\words.txt", files) == files[1]
    assert file_for("tags.txt", files) == files[2]
    assert file_for("/now/other.txt", files) is None
    with pytest.raises(k2sm.UsageError, match="could be the model's"):
        file_for("fr/words.txt", files)
    with pytest.raises(k2sm.UsageError, match="could be either"):
        point_at(files[:1], lookups)
