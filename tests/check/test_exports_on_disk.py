"""What `verify` sees besides the numbers of one signature, and what may not excuse an export."""

import json

import numpy as np
import pytest
import tensorflow as tf

import k2sm
from k2sm.check.references import record
from k2sm.graph import image_input
from support import SAMPLES, cli, edit_export, edit_weight, normal, predict, saved


@pytest.fixture
def small(keras, tmp_path):
    model = keras.Sequential([keras.layers.Dense(2, input_shape=(3,), name="d")])
    path = saved(model, tmp_path / "model.h5")
    k2sm.convert(path, tmp_path / "export")
    return model, path, tmp_path / "export"


def test_a_changed_or_missing_file_fails_and_an_added_one_does_not(small):
    _, path, export = small
    (export / "README").write_text("mine")
    assert k2sm.verify(export)["references"] == ["record"]
    edit_export(export, lambda meta_graph: meta_graph.meta_info_def.ClearField("tensorflow_version"))
    for report in (k2sm.verify(export), k2sm.verify(path, export)):
        assert report["problems"] == ["saved_model.pb is missing or has changed since k2sm wrote it."]
    (export / record.PATH).unlink()
    assert record.PATH in k2sm.verify(export)["problems"][0]


def test_an_export_of_another_file_is_said_to_be(small, tmp_path):
    _, path, export = small
    assert k2sm.verify(path, export)["notes"] == []
    other = edit_weight(path, tmp_path / "other.h5", "d", "bias", np.negative)
    assert "made from another file" in k2sm.verify(other, export)["notes"][0]


@pytest.mark.parametrize(
    ("node", "problem"),
    [
        ({"op": "HorovodAllreduce", "input": ["output"]}, "HorovodAllreduce"),
        ({"op": "NoOp", "input": ["^gone"]}, "gone"),
        ({"op": "Relu", "input": ["output"]}, "does not load"),  # it lacks its type
    ],
)
def test_a_node_that_no_output_needs_can_keep_an_export_from_loading(small, node, problem):
    _, path, export = small
    edit_export(export, lambda meta_graph: meta_graph.graph_def.node.add(name="training", **node))
    assert problem in k2sm.verify(path, export)["problems"][0]


def test_a_second_signature_with_the_same_interface_is_compared(small):
    _, path, export = small

    def add_signatures(meta_graph):
        signatures = meta_graph.signature_def
        for name in ("without_bias", "unlike"):
            signatures[name].CopyFrom(signatures["serving_default"])
        product = next(node for node in meta_graph.graph_def.node if node.op == "MatMul")
        signatures["without_bias"].outputs["output"].name = f"{product.name}:0"
        signatures["unlike"].outputs["more"].CopyFrom(signatures["unlike"].outputs["output"])

    edit_export(export, add_signatures)
    for report in (k2sm.verify(path, export), k2sm.verify(export)):
        assert "without_bias" in report["problems"][0]
        assert "unlike was not compared" in report["notes"][-1]


def test_the_image_signature_is_checked_with_and_without_the_model(tmp_path):
    export = k2sm.convert(SAMPLES / "shapes.h5", tmp_path / "export", image_input="0to1")["export"]
    assert k2sm.verify(export)["signatures"] == ["serving_default", "serving_image"]

    def skip_scaling(meta_graph):
        values = (node.attr["value"].tensor.float_val for node in meta_graph.graph_def.node if node.op == "Const")
        next(one for one in values if list(one) == [255])[0] = 1

    edit_export(export, skip_scaling)
    for report in (k2sm.verify(SAMPLES / "shapes.h5", export), k2sm.verify(export)):
        assert "serving_image" in report["problems"][0]


def test_a_bug_in_the_image_scaling_fails_the_conversion(tmp_path, monkeypatch):
    monkeypatch.setitem(image_input._SCALINGS, "0to1", (256.0, 0.0))
    with pytest.raises(k2sm.MismatchError):
        k2sm.convert(SAMPLES / "shapes.h5", tmp_path / "export", image_input="0to1")


def test_a_record_cannot_choose_what_is_run(small, tmp_path):
    _, _, export = small
    with tf.Graph().as_default() as graph, tf.control_dependencies([tf.io.write_file(str(tmp_path / "marker"), "x")]):
        tf.identity(1.0, name="side")
    edit_export(export, lambda meta_graph: meta_graph.graph_def.node.extend(graph.as_graph_def().node))
    stored = json.loads((export / record.PATH).read_text())
    stored["tensors"].append({"key": "output", "tensor": "side:0", "is_output": False})
    for batch in stored["batches"]:
        batch["results"] *= 2
    (export / record.PATH).write_text(json.dumps(stored))
    assert not k2sm.verify(export)["passed"]
    assert not (tmp_path / "marker").exists()


def test_one_bad_sample_does_not_hide_its_batch(small, tmp_path):
    model, path, export = small
    x = normal(40, 3)
    y = predict(model, [x])[0]
    x[3, 0] = np.nan
    samples = {"inputs": tmp_path / "x.npy", "expected": tmp_path / "y.npy"}
    np.save(samples["inputs"], x)
    for source in (path, None):
        for error, passes in ((0, True), (1, False)):
            np.save(samples["expected"], y + error * np.eye(40)[:, 4:5])
            report = k2sm.verify(source, export, **samples)
            assert report["passed"] == passes
            assert report["set_aside"] == ["sample 3 of x.npy: the model itself gives NaN"]


def test_an_exports_own_chaos_does_not_excuse_it_against_recorded_outputs(keras, tmp_path):
    model = keras.Sequential([keras.layers.SimpleRNN(32, input_shape=(300, 4), name="rnn")])
    calm = saved(model, tmp_path / "calm.h5")
    np.save(tmp_path / "x.npy", normal(4, 300, 4))
    np.save(tmp_path / "y.npy", predict(model, [normal(4, 300, 4)])[0])
    wild = edit_weight(calm, tmp_path / "wild.h5", "rnn", "recurrent_kernel", lambda kernel: kernel * 6)
    samples = ["--inputs", tmp_path / "x.npy", "--expected", tmp_path / "y.npy"]

    assert cli("convert", wild, tmp_path / "export", *samples).code == 1
    k2sm.convert(wild, tmp_path / "export", verify=False)
    assert cli("verify", tmp_path / "export", *samples).code == 1


def test_recorded_outputs_of_a_random_model_settle_nothing(keras, tmp_path):
    x = keras.Input((4,))
    path = saved(keras.Model(x, keras.layers.Dropout(0.5)(x, training=True)), tmp_path / "model.h5")
    np.save(tmp_path / "x.npy", normal(2, 4))
    with pytest.raises(k2sm.K2smError, match=r"Cannot tell.*every output is random"):
        k2sm.convert(path, inputs=tmp_path / "x.npy", expected=tmp_path / "x.npy")


def test_custom_code_with_kernels_that_a_cpu_lacks_is_verified_and_said_to_be_lowered(keras, tmp_path):
    def pool(x):
        return x

    body = "tf.nn.max_pool2d(x, [1, 1, 2, 2], 1, 'SAME', data_format='NCHW')"
    (tmp_path / "mine.py").write_text(f"import tensorflow as tf\ndef pool(x): return {body}")
    keras.Sequential([keras.layers.Activation(pool, input_shape=(2, 3, 3))]).save(str(tmp_path / "model.h5"))
    result = cli("convert", tmp_path / "model.h5", "--custom-objects", tmp_path / "mine.py")
    assert result.code == 0
    assert "cannot run the model's channels-first kernels" in result.out
