"""Exports of several models: signatures, MetaGraphs, and what they share."""

import shutil

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.core.protobuf import saved_model_pb2

import k2sm
from k2sm.jobs import warming
from k2sm.jobs.converting import convert_parts
from k2sm.jobs.parts import Part
from k2sm.options import ConvertOptions
from support import KERASES, contents, fresh, normal, predict, saved, served


def convert(output, *parts, **everywhere):
    given = [Part(model, ConvertOptions(**options, **everywhere)) for model, options in parts]
    return convert_parts(given, output, lambda step: None).to_json()


def proto_of(export):
    return saved_model_pb2.SavedModel.FromString((export / "saved_model.pb").read_bytes())


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """Their layers, loops and keys have the same names, and one has a layer named as the other's signature."""
    folder, made = tmp_path_factory.mktemp("models"), {}
    for seed, name in enumerate(["encoder", "decoder"]):
        keras = fresh(KERASES[0])
        inner = keras.Sequential([keras.layers.Dense(40, name="head", input_shape=(24,))], name="decode")
        x = keras.Input((None, 3))
        y = keras.layers.Dense(5, name="head")(inner(keras.layers.GRU(24, name="loop")(x)))
        model = keras.Model(x, y)
        path = saved(model, folder / f"{name}.h5", seed)
        made[name] = path, predict(model, [normal(2, 7, 3)])[0]
    return made


def assert_serves(report, expected, atol=1e-5):
    for part, want in zip(report["parts"], expected):
        (got,) = served({**part, "export": report["export"]}, [normal(2, 7, 3)])
        np.testing.assert_allclose(got, want, rtol=0, atol=atol)


@pytest.mark.parametrize("form", [{}, {"keep_variables": True}, {"as_text": True}], ids=["frozen", "variables", "text"])
def test_each_signature_and_meta_graph_gives_its_models_numbers_after_a_move(models, tmp_path, form):
    (encoder, encoded), (decoder, decoded) = models.values()
    parts = [
        (encoder, {"signature": "encode"}),
        (decoder, {"signature": "decode", "input_key": "code"}),
        (decoder, {"tags": ["serve", "small"], "quantize": "float16"}),
    ]

    report = convert(tmp_path / "made", *parts, **form)
    moved = shutil.move(str(tmp_path / "made"), str(tmp_path / "moved"))

    titles = ["encode", "decode", "serving_default [serve,small]"]
    assert report["verification"]["signatures"] == titles
    assert not [note for note in report["verification"]["notes"] if "not compared" in note or "paired" in note]
    assert_serves({**report, "export": moved, "parts": report["parts"][:2]}, [encoded, decoded])
    assert_serves({**report, "export": moved, "parts": report["parts"][2:]}, [decoded], atol=0.01)
    replayed = k2sm.verify(moved)
    assert replayed["passed"] and replayed["signatures"] == titles


def test_saved_models_take_the_names_and_tags_of_their_places(models, tmp_path):
    for name, (path, _) in models.items():
        k2sm.convert(path, tmp_path / name, keep_variables=True, verify=False)
    places = [{"signature": "encode"}, {"signature": "decode", "tags": ["serve", "late"]}]

    report = convert(tmp_path / "out", *zip((tmp_path / name for name in models), places))

    assert report["verification"]["signatures"] == ["encode", "decode [serve,late]"] and not report["notes"]
    assert_serves(report, [expected for _, expected in models.values()])
    assert k2sm.verify(tmp_path / "decoder", tmp_path / "out")["passed"]


def test_verify_finds_the_part_that_a_model_made(models, tmp_path):
    (encoder, _), (decoder, _) = models.values()
    convert(tmp_path / "out", (encoder, {"signature": "encode"}), (decoder, {"signature": "decode", "batch_size": 2}))

    report = k2sm.verify(decoder, tmp_path / "out")
    assert report["passed"] and report["signatures"] == ["decode"]
    assert "The signature encode was not compared; --signature chooses it." in report["notes"]
    crossed = k2sm.verify(decoder, tmp_path / "out", signature="encode")
    assert not crossed["passed"] and crossed["first_diverging_layer"] == "loop"
    with pytest.raises(k2sm.UsageError, match="encode under serve; decode under serve"):
        k2sm.verify(tmp_path / "out", signature="other")


@pytest.mark.parametrize("options", [{}, {"quantize": "int8"}], ids=["exact", "int8"])
def test_equal_weights_are_stored_once(models, tmp_path, options):
    path, expected = models["encoder"]
    cuts = [{}, {"signature": "pairs", "batch_size": 2}, {"signature": "code", "output_layer": "decode"}]

    report = convert(tmp_path / "out", *((path, cut) for cut in cuts), **options)

    (meta_graph,) = proto_of(tmp_path / "out").meta_graphs
    shapes = [[dim.size for dim in node.attr["value"].tensor.tensor_shape.dim] for node in meta_graph.graph_def.node]
    assert shapes.count([24, 40]) == 1
    assert not [note for note in report["verification"]["notes"] if "paired" in note]
    assert_serves(report, [expected, expected], atol=0.1 if options else 1e-5)


def test_meta_graphs_share_one_checkpoint(models, tmp_path):
    path, expected = models["encoder"]

    report = convert(tmp_path / "out", (path, {}), (path, {"tags": "pairs", "batch_size": 2}), keep_variables=True)

    stored = [shape for _, shape in tf.train.list_variables(str(tmp_path / "out/variables/variables"))]
    assert stored.count([24, 40]) == 1
    assert_serves(report, [expected, expected])


def test_weights_that_are_wrongly_taken_for_equal_are_caught_and_nothing_is_replaced(models, tmp_path, monkeypatch):
    parts = [(path, {"signature": name}) for name, (path, _) in models.items()]
    convert(tmp_path / "out", *parts)
    before = contents(tmp_path / "out")
    monkeypatch.setattr("k2sm.graph.merging.digest", lambda blocks: b"")

    with pytest.raises(k2sm.MismatchError) as raised:
        convert(tmp_path / "out", *parts, seed=1)

    assert raised.value.file.endswith("decoder.h5")
    assert contents(tmp_path / "out") == before


def test_replay_sees_a_change_in_the_last_meta_graph(models, tmp_path):
    (encoder, _), (decoder, _) = models.values()
    convert(tmp_path / "out", (encoder, {}), (decoder, {"tags": "other"}))
    proto = proto_of(tmp_path / "out")
    proto.meta_graphs[1].graph_def.CopyFrom(proto.meta_graphs[0].graph_def)
    (tmp_path / "out/saved_model.pb").write_bytes(proto.SerializeToString())

    problems = k2sm.verify(tmp_path / "out")["problems"]

    assert any(one.startswith("In the signature serving_default [other]: Against the record") for one in problems)


def test_up_to_date_covers_every_part(models, tmp_path):
    (encoder, _), (decoder, _) = models.values()
    first, second = (encoder, {"signature": "encode"}), (decoder, {"signature": "decode"})
    made = convert(tmp_path / "out", first, second)

    kept = convert(tmp_path / "out", first, second)

    assert kept["up_to_date"] and kept["parts"] == made["parts"]
    assert not convert(tmp_path / "out", first, (encoder, second[1]))["up_to_date"]
    assert not convert(tmp_path / "out", first)["up_to_date"]


def test_warm_up_holds_only_what_every_meta_graph_takes(models, tmp_path, monkeypatch):
    (encoder, _), (decoder, _) = models.values()
    requests = []
    monkeypatch.setattr(warming, "write_warmup", lambda folder, given: requests.extend(given))
    both = [(encoder, {"signature": "encode"}), (decoder, {"signature": "decode"})]

    convert(tmp_path / "one", *both, warmup=True, verify=False)
    assert {name for name, _ in requests} == {"encode", "decode"}
    requests.clear()
    pairs = (encoder, {"signature": "encode", "tags": "pairs", "batch_size": 2})
    report = convert(tmp_path / "two", *both, pairs, warmup=True, verify=False)

    assert {(name, len(inputs["inputs"])) for name, inputs in requests} == {("encode", 2)}
    assert report["notes"][0].startswith("There is no warm-up request for decode:")


def test_a_part_without_keras_makes_the_whole_verified_in_part(models, tmp_path, real_keras):
    (encoder, _), (decoder, _) = models.values()

    report = convert(tmp_path / "out", (encoder, {}), (decoder, {"signature": "decode", "quick": True}))

    assert report["verification"]["keras_gap"]["reason"] == "for the signature decode, --quick was given"
    assert report["verification"]["compared_with"]["keras"].endswith("(for serving_default)")


def test_every_part_is_compared_with_kerass_loader(models, tmp_path, real_keras):
    report = convert(tmp_path / "out", *((path, {"signature": name}) for name, (path, _) in models.items()))

    assert report["verification"]["references"] == ["k2sm", "keras"]
    assert "(for" not in report["verification"]["compared_with"]["keras"]


@pytest.mark.parametrize(
    ("first", "second", "cause"),
    [
        ({"tags": ["a", "b"]}, {"tags": ["b", "a"]}, "two signatures named serving_default"),
        ({"signature": "a", "image_input": "none"}, {"signature": "a_image"}, "two signatures named a_image"),
        ({"keep_variables": True}, {"signature": "b"}, "--keep-variables differs"),
        ({"format": "graph-def"}, {"format": "graph-def"}, "holds one model"),
    ],
)
def test_parts_that_cannot_share_an_export_are_refused(tmp_path, first, second, cause):
    with pytest.raises(k2sm.UsageError, match=cause):
        convert(tmp_path / "out", (tmp_path / "a.h5", first), (tmp_path / "b.h5", second))
