"""Class names as an asset, and the outputs that give them."""

import json
import shutil

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

import c_loader
import k2sm
from k2sm.graph.nodes import make_node
from k2sm.jobs.converting import convert_parts
from k2sm.jobs.parts import Part
from k2sm.options import ConvertOptions
from k2sm.source.labels import read_labels
from support import IS_REFERENCE, meta_graph_of, normal, predict, saved, served

NAMES = ["cat", "собака", "猫", "a\tb", "crane", "crane", "[none]"]


def names_file(folder, names=NAMES, name="names.txt"):
    (folder / name).write_bytes("\n".join(names).encode())
    return folder / name


def classifier(keras, path, units=7, activation="softmax", seed=0):
    model = keras.Sequential([keras.layers.Dense(units, activation=activation, input_shape=(4,))])
    return model, saved(model, path, seed)


def texts(array):
    return np.char.decode(array.astype(bytes)).tolist()


@pytest.mark.parametrize("form", [{}, {"keep_variables": True, "warmup": True}], ids=["frozen", "variables"])
def test_the_best_classes_come_by_name_after_a_move(keras, tmp_path, form):
    model, path = classifier(keras, tmp_path / "model.h5")
    report = k2sm.convert(path, tmp_path / "made", labels=names_file(tmp_path), **form)
    moved = shutil.move(str(tmp_path / "made"), str(tmp_path / "moved"))
    (tmp_path / "names.txt").unlink()

    _, labels, scores = served({**report, "export": moved}, [normal(6, 4)])

    (expected,) = predict(model, [normal(6, 4)])
    best = np.argsort(-expected)[:, :5]
    assert texts(labels) == np.array(NAMES)[best].tolist()
    np.testing.assert_allclose(scores, np.take_along_axis(expected, best, 1), atol=1e-6)
    assert [(end["key"], end["shape"]) for end in report["outputs"][1:]] == [
        ("labels", [None, 5]),
        ("scores", [None, 5]),
    ]
    assert k2sm.verify(moved)["passed"] and k2sm.verify(path, moved)["passed"]
    assert not k2sm.inspect(moved)["findings"]
    if not IS_REFERENCE:
        results = tf.saved_model.load(moved).signatures["serving_default"](inputs=tf.constant(normal(6, 4)))
        assert texts(results["labels"].numpy()) == texts(labels)


def test_a_single_sigmoid_unit_means_two_classes(keras, tmp_path):
    model, path = classifier(keras, tmp_path / "model.h5", 1, "sigmoid")
    (tmp_path / "classes.json").write_text(json.dumps({"dog": 1, "cat": 0}))

    _, labels, scores = served(k2sm.convert(path, labels=tmp_path / "classes.json"), [normal(20, 4)])

    dog = predict(model, [normal(20, 4)])[0][:, 0]
    assert texts(labels) == [["dog", "cat"] if one > 0.5 else ["cat", "dog"] for one in dog]
    assert 0 < (dog > 0.5).sum() < 20
    np.testing.assert_allclose(scores[:, 0], np.maximum(dog, 1 - dog), atol=1e-6)


def test_an_image_gets_names_and_each_signature_its_own(keras, tmp_path):
    layers = keras.layers
    model = keras.Sequential([layers.Flatten(input_shape=(4, 4, 3)), layers.Dense(3, activation="softmax")])
    path = saved(model, tmp_path / "model.h5")
    languages = {"serving_default": ["cat", "dog", "fox"], "french": ["chat", "chien", "renard"]}
    parts = [
        Part(
            path, ConvertOptions(signature=name, image_input="0to1", top_k=1, labels=names_file(tmp_path, names, name))
        )
        for name, names in languages.items()
    ]
    pixels = np.random.RandomState(0).randint(0, 256, (4, 4, 3)).astype(np.uint8)
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        png = np.array([session.run(tf.image.encode_png(pixels))], object)

    report = convert_parts(parts, tmp_path / "out", lambda step: None).to_json()

    assert report["verification"]["signatures"] == ["serving_default", "serving_image", "french", "french_image"]
    best = predict(model, [pixels[None] / 255])[0].argmax()
    for name, names in zip(["serving_image", "french_image"], languages.values()):
        signature = meta_graph_of(tmp_path / "out").signature_def[name]
        feeds = {signature.inputs["image_bytes"].name: png}
        assert texts(c_loader.run(tmp_path / "out", feeds, [signature.outputs["labels"].name])[0]) == [[names[best]]]
    assert k2sm.verify(tmp_path / "out")["passed"]


def test_wrong_labels_are_not_verified(keras, tmp_path, monkeypatch):
    _, path = classifier(keras, tmp_path / "model.h5")
    monkeypatch.setattr("k2sm.graph.labels.make_node", with_negated_scores(make_node))

    with pytest.raises(k2sm.MismatchError) as raised:
        k2sm.convert(path, labels=names_file(tmp_path))

    assert raised.value.verification["problems"] == [
        "The labels of the signature serving_default are not its best classes, in order."
    ]


def with_negated_scores(make_node):
    def make(name, op, inputs, **attributes):
        return make_node(name, "Neg" if name == "scores" else op, inputs, **attributes)

    return make


def test_other_names_make_an_export_out_of_date_and_an_edited_asset_fails(keras, tmp_path):
    _, path = classifier(keras, tmp_path / "model.h5")
    k2sm.convert(path, tmp_path / "out", labels=names_file(tmp_path))

    assert k2sm.convert(path, tmp_path / "out", labels=names_file(tmp_path))["up_to_date"]
    assert not k2sm.convert(path, tmp_path / "out", labels=names_file(tmp_path, NAMES[::-1]))["up_to_date"]
    assert str(tmp_path).encode() not in (tmp_path / "out/assets.extra/k2sm.json").read_bytes()
    names_file(tmp_path / "out/assets", NAMES, "labels.txt")
    assert (
        "assets/labels.txt is missing or has changed since k2sm wrote it." in k2sm.verify(tmp_path / "out")["problems"]
    )


@pytest.mark.parametrize(
    ("units", "activation", "options", "cause"),
    [
        (6, "softmax", {}, "gives 7 names, and the model has 6 classes"),
        (1, "sigmoid", {}, "a single sigmoid unit, which means two classes"),
        (1, None, {}, "only if it is a sigmoid"),
        (7, None, {"top_k": 8}, "--top-k is 8"),
        (7, None, {"output_key": "scores"}, "the model has one of that name"),
        (7, None, {"format": "graph-def"}, "has no assets"),
    ],
)
def test_labels_that_do_not_fit_are_refused(keras, tmp_path, units, activation, options, cause):
    _, path = classifier(keras, tmp_path / "model.h5", units, activation)

    with pytest.raises(k2sm.UsageError, match=cause):
        k2sm.convert(path, labels=names_file(tmp_path), **options)


WORDS = st.text(st.characters(whitelist_categories=["L", "N"]), min_size=1)


@given(
    st.lists(WORDS, min_size=1, unique=True),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.sampled_from(["\n", "\r\n", "\r", " \n"]),
)
def test_every_way_to_save_names_gives_the_same(tmp_path_factory, names, encoding, newline):
    path = tmp_path_factory.getbasetemp() / "saved_names"
    indices = {name: index for index, name in reversed(list(enumerate(names)))}
    forms = (names, indices, {index: name for name, index in indices.items()})
    for text in (newline.join(names), newline.join([*names, "", ""]), *map(json.dumps, forms)):
        path.write_bytes(text.encode(encoding))
        assert read_labels(path) == names


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "holds no label"),
        (b"cat\n\ndog", "Line 2 is empty"),
        (b"caf\xe9\ndog", "not UTF-8 text"),
        (b"{'cat': 0,\n 'dog': 1}", "not valid JSON"),
        (b"['cat',\n 'dog']", "not valid JSON"),
        (b'{"cat": 1, "dog": 2}', "No name has the index 0"),
        (b'{"0": "cat", "0": "dog"}', "No name has the index 1"),
        (b'{"0": ["n01", "tench"]}', "neither a list of names"),
        (b'["cat", "two\\nlines"]', "class 1 is empty, or is not one line"),
        (b"[" * 100000, "not valid JSON"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unclear_files_are_refused(tmp_path, content, cause):
    (tmp_path / "names.txt").write_bytes(content)

    with pytest.raises(k2sm.K2smError, match=cause):
        read_labels(tmp_path / "names.txt")
