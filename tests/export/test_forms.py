"""Every form of an export verifies, serves, and can be inspected."""

import itertools
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

import c_loader
import k2sm
from k2sm.export import wire, writing
from k2sm.export.reading import read_export
from k2sm.graph import compatibility
from k2sm.graph.session import open_session
from support import IS_REFERENCE, SAMPLES, assert_serves_predictions, meta_graph_of, saved, served

FORMS = {
    "text": {"as_text": True},
    "graph-def": {"format": "graph-def"},
    "graph-text": {"format": "graph-def", "as_text": True},
    "variables": {"keep_variables": True, "warmup": True},
    "float16": {"quantize": "float16"},
    "int8": {"quantize": "int8"},
    "int8-variables": {"quantize": "int8", "keep_variables": True},
}


@pytest.mark.parametrize(("form", "sample"), list(itertools.product(FORMS, ["shapes", "sentiment"])))
def test_each_form_verifies_and_its_snippet_runs(tmp_path, capsys, form, sample):
    model = SAMPLES / f"{sample}.h5"
    export = k2sm.convert(model, tmp_path / "it's é", target="1.15", **FORMS[form])["export"]

    assert k2sm.verify(model, export)["passed"]
    assert "graph" in form or k2sm.verify(export)["passed"]
    report = k2sm.inspect(export)
    assert report["findings"] == []
    assert report["meta_graphs"][0]["frozen"] == ("variables" not in form)
    exec(report["usage"]["python"], {})
    assert "{'output': array([[" in capsys.readouterr().out


def wide(keras):
    layers = keras.layers
    return keras.Sequential(
        [
            layers.Embedding(500, 64, input_length=5),
            layers.Conv1D(64, 3),
            layers.Flatten(),
            layers.Dense(64, activation="softmax"),
        ]
    )


def test_a_model_too_large_for_a_graph_def_keeps_variables(keras, tmp_path, monkeypatch):
    model = wide(keras)
    path = saved(model, tmp_path / "model.h5")
    monkeypatch.setattr(writing, "MAX_GRAPH_BYTES", 2**20 + 100_000)

    report = k2sm.convert(path)

    assert not report["frozen"]
    assert "variables/" in report["notes"][0]
    assert_serves_predictions(report, model, [np.float32([[1, 2, 3, 499, 0]])])
    with pytest.raises(k2sm.K2smError, match="2 GB"):
        k2sm.convert(path, format="graph-def")


@pytest.mark.parametrize(
    ("scaling", "expected"),
    [
        ("none", [255, 51, 0]),
        ("0to1", [1, 0.2, 0]),
        ("-1to1", [1, -0.6, -1]),
        ("caffe", [0 - 103.939, 51 - 116.779, 255 - 123.68]),
        ("torch", [(1 - 0.485) / 0.229, (0.2 - 0.456) / 0.224, (0 - 0.406) / 0.225]),
    ],
)
def test_images_of_any_size_are_decoded_resized_and_scaled(keras, tmp_path, scaling, expected):
    keras.Sequential([keras.layers.GlobalAveragePooling2D(input_shape=(6, 8, 3))]).save(str(tmp_path / "model.h5"))
    export = k2sm.convert(tmp_path / "model.h5", image_input=scaling, warmup=True, target="1.15")["export"]
    with tf.Graph().as_default() as graph:
        pixels = np.broadcast_to(np.uint8([255, 51, 0]), (32, 16, 3))
        files = [tf.image.encode_png(pixels[:3]), tf.image.encode_jpeg(pixels, quality=100)]
    with open_session(graph) as session:
        images = np.array(session.run(files), object)

    signature = meta_graph_of(export).signature_def["serving_image"]
    ((png, jpeg),) = c_loader.run(
        export, {signature.inputs["image_bytes"].name: images}, [signature.outputs["output"].name]
    )

    np.testing.assert_allclose(png, expected, atol=1e-4)
    np.testing.assert_allclose(jpeg, expected, atol=0.01 * np.ptp(expected))


def test_the_image_signature_copies_loops_and_shares_weights(keras, tmp_path):
    layers = keras.layers
    model = keras.Sequential([layers.Reshape((4, 40), input_shape=(4, 40, 1)), layers.LSTM(32)])
    path = saved(model, tmp_path / "model.h5")
    exports = [k2sm.convert(path, tmp_path / str(scaling), image_input=scaling)["export"] for scaling in (None, "0to1")]
    plain, both = (k2sm.inspect(export)["meta_graphs"][0] for export in exports)
    assert both["weight_bytes"] < 1.01 * plain["weight_bytes"]
    with pytest.raises(k2sm.UsageError, match="image"):
        k2sm.convert(SAMPLES / "sentiment.h5", tmp_path / "text", image_input="none")


def test_target_names_the_layer_that_1_15_cannot_run(tmp_path, monkeypatch):
    table = {op: attributes for op, attributes in compatibility._table().items() if op != "Softmax"}
    monkeypatch.setattr(compatibility, "_table", lambda: table)
    last = k2sm.inspect(SAMPLES / "shapes.h5")["outputs"][0]["name"]

    report = k2sm.convert(SAMPLES / "shapes.h5", tmp_path / "export")

    assert report["tensorflow_1_15"] == {
        "runs": False,
        "obstacles": [{"layer": last, "reason": "it lacks the op Softmax"}],
    }
    with pytest.raises(k2sm.K2smError, match=f"cannot run layer '{last}'"):
        k2sm.convert(SAMPLES / "shapes.h5", tmp_path / "export", target="1.15")


@pytest.mark.parametrize("suffix", [".h5"] if IS_REFERENCE else [".h5", ".keras"])
def test_a_large_weight_is_streamed_whole(each_keras, tmp_path, suffix):
    model = each_keras.Sequential([each_keras.layers.InputLayer((1,)), each_keras.layers.Embedding(30_001, 77)])
    report = k2sm.convert(saved(model, tmp_path / f"model{suffix}"), verify=False)
    (rows,) = served(report, [np.arange(30_001)[:, None]])
    np.testing.assert_array_equal(rows[:, 0], model.get_weights()[0])


def test_our_reader_sees_the_weights_that_protobuf_sees(tmp_path):
    export = k2sm.convert(SAMPLES / "shapes.h5", tmp_path / "export", verify=False)["export"]
    weights = read_export(Path(export)).meta_graphs[0].graph.weights
    parsed = {
        node.name: node.attr["value"].tensor for node in meta_graph_of(export).graph_def.node if node.name in weights
    }
    assert len(parsed) > 2
    for name, tensor in parsed.items():
        np.testing.assert_array_equal(weights[name].read(), tf.make_ndarray(tensor))


@given(st.lists(st.tuples(st.integers(1, 2**28), st.binary(max_size=300))))
def test_fields_read_back_as_they_were_written(entries):
    message = b"".join(wire.field_bytes(number, content) for number, content in entries)
    assert [(span.number, message[span.start : span.end]) for span in wire.fields(message, 0, len(message))] == entries


def test_a_truncated_export_is_named(tmp_path):
    file = Path(k2sm.convert(SAMPLES / "shapes.h5", tmp_path / "export")["export"], "saved_model.pb")
    file.write_bytes(file.read_bytes()[:-50])
    with pytest.raises(k2sm.K2smError, match="truncated or damaged"):
        k2sm.verify(file.parent)
