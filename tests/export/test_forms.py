"""Every form of an export verifies, serves, and can be inspected."""

import itertools
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

import k2sm
from k2sm.export import wire, writing
from k2sm.export.reading import read_export
from k2sm.graph import compatibility
from k2sm.jobs import warming
from support import IS_REFERENCE, ROOT, SAMPLES, assert_serves_predictions, cli, meta_graph_of, saved, served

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


def test_weights_that_1_15_cannot_read_frozen_move_to_variables(keras, tmp_path, monkeypatch):
    model = wide(keras)
    path = saved(model, tmp_path / "model.h5")
    monkeypatch.setattr(compatibility, "MAX_BYTES_ON_1_15", 100_000)

    report = k2sm.convert(path, target="1.15")

    assert not report["frozen"]
    assert "variables/" in report["notes"][0]
    assert_serves_predictions(report, model, [np.float32([[1, 2, 3, 499, 0]])])
    bare = k2sm.convert(path, format="graph-def", verify=False)
    obstacle = {"layer": model.layers[0].name, "reason": "its loader reads no graph over 1 GiB"}
    assert bare["tensorflow_1_15"] == {"runs": False, "obstacles": [obstacle]}
    assert [finding["code"] for finding in k2sm.inspect(bare["export"])["findings"]] == ["not_in_1_15"]
    monkeypatch.setattr(writing, "MAX_GRAPH_BYTES", 2**20 + 100_000)
    with pytest.raises(k2sm.K2smError, match="2 GB"):
        k2sm.convert(path, format="graph-def")


def test_variables_verify_in_a_folder_that_looks_like_a_pattern(tmp_path):
    report = k2sm.convert(SAMPLES / "housing.h5", tmp_path / "run[1]" / "export", keep_variables=True)
    assert report["verification"]["passed"]
    assert "another path" in report["notes"][-1]
    assert k2sm.verify(report["export"])["passed"]


@pytest.mark.parametrize(("batch_size", "batch"), [(None, 1), (3, 3)])
def test_warm_up_requests_are_single_unless_the_batch_is_fixed(tmp_path, monkeypatch, batch_size, batch):
    requests = []
    monkeypatch.setattr(warming, "write_warmup", lambda folder, given: requests.extend(given))
    options = {"warmup": True, "image_input": "0to1", "batch_size": batch_size, "verify": False}
    k2sm.convert(SAMPLES / "shapes.h5", tmp_path / "export", **options)
    sizes = {(signature, len(value)) for signature, inputs in requests for value in inputs.values()}
    assert sizes == {("serving_default", batch), ("serving_image", batch)}


@pytest.mark.parametrize("verify", [True, False])
@pytest.mark.parametrize(
    ("result", "reason"),
    [
        ("x + tf.compat.v1.placeholder(tf.float32, [])", "needs a placeholder"),
        ("x + tf.numpy_function(lambda x: 1 / 0, [x], tf.float32)", "calls Python"),
        ("x + tf.map_fn(lambda row: tf.numpy_function(abs, [row], tf.float32), x)", "calls Python"),
    ],
)
def test_what_no_server_can_run_is_never_published(keras, tmp_path, result, reason, verify):
    source = tmp_path / "odd.py"
    source.write_text(
        f"import keras, tensorflow as tf\nclass Odd(keras.layers.Layer):\n  def call(_, x): return {result}"
    )
    odd = type("Odd", (keras.layers.Layer,), {})
    keras.Sequential([keras.layers.Activation("tanh", input_shape=(3,)), odd(name="odd")]).save(str(tmp_path / "m.h5"))

    with pytest.raises(k2sm.K2smError, match=f"Layer 'odd' cannot be exported: it {reason}"):
        k2sm.convert(tmp_path / "m.h5", tmp_path / "export", custom_objects=source, verify=verify, quick=True)
    assert not (tmp_path / "export").exists()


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


def test_a_bug_in_our_reader_is_not_called_damage(tmp_path, monkeypatch):
    monkeypatch.setattr(wire, "field_bytes", lambda number, content: int("bug"))
    assert "Internal error" in cli("inspect", ROOT / "tests/fixtures/exports/format-1/current-rnn").err


def test_a_large_frozen_export_says_that_it_starts_slowly(tmp_path, monkeypatch):
    def notes(name, **options):
        return k2sm.convert(SAMPLES / "shapes.h5", tmp_path / name, verify=False, **options)["notes"]

    assert not notes("small")
    monkeypatch.setattr("k2sm.jobs.exporting.SLOW_START_BYTES", 20_000)
    assert "--keep-variables avoids that" in notes("large")[0]
    assert not notes("variables", keep_variables=True) and not notes("int8", quantize="int8")
