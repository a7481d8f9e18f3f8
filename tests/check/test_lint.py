import json
import subprocess

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.core.protobuf import saved_model_pb2

import k2sm
from support import SAMPLES, cli

tf1 = tf.compat.v1


def pinned(x):
    with tf.device("/device:GPU:0"):
        return tf.tanh(x)


def compiled(x):
    y = tf.function(tf.tanh, autograph=False)(x)
    y.op._set_attr("_XlaMustCompile", tf1.AttrValue(b=True))
    return y


def looked_up(x):
    table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(tf.constant([1], tf.int64), [2.0]), 0.0)
    return table.lookup(tf.cast(x, tf.int64))


def from_the_future(x):
    y = tf.tanh(x)
    y.op._set_attr("novelty", tf1.AttrValue(b=True))
    return y


FAULTS = {
    "learning_phase": lambda x: x * tf.cast(tf1.placeholder_with_default(False, [], "keras_learning_phase"), x.dtype),
    "dangling_placeholder": lambda x: x * tf1.placeholder(tf.float32),
    "training_op": lambda x: tf.nn.dropout(x, rate=0.5),
    "device_pin": pinned,
    "nchw": lambda x: tf.nn.max_pool2d(x, 1, 1, "SAME", data_format="NCHW"),
    "xla_only": compiled,
    "uninitialised_table": looked_up,
    "not_in_1_15": from_the_future,
    "python_op": lambda x: tf1.py_func(abs, [x], tf.float32),
}


def save(folder, build, *tag_sets, signature="serving_default"):
    with tf1.Session(graph=tf.Graph()) as session:
        x = tf1.placeholder(tf.float32, [None, 2, 2, 2])
        signatures = {signature: tf1.saved_model.predict_signature_def({"x": x}, {"y": build(x)})}
        session.run(tf1.global_variables_initializer()) if tf1.global_variables() else None
        builder = tf1.saved_model.Builder(str(folder / "export"))
        builder.add_meta_graph_and_variables(session, tag_sets[0], signatures, strip_default_attrs=True)
        for tags in tag_sets[1:]:
            builder.add_meta_graph(tags, signatures, strip_default_attrs=True)
        builder.save()
    return folder / "export"


@pytest.mark.parametrize("code", FAULTS)
def test_each_obstacle_is_found_and_nothing_else(tmp_path, code):
    (finding,) = k2sm.inspect(save(tmp_path, FAULTS[code], ["serve"]))["findings"]
    assert finding["code"] == code
    assert finding["remedy"]


@pytest.mark.parametrize(
    ("node", "code"),
    [
        ({"op": "HorovodAllreduce"}, "unknown_op"),
        ({"op": "NoOp", "input": ["^gone"]}, "missing_tensor"),
        ({"op": "PartitionedCall", "attr": {"f": tf1.AttrValue(func={"name": "gone"})}}, "missing_tensor"),
    ],
)
def test_what_the_loader_refuses_is_found_off_the_path_to_the_outputs(tmp_path, node, code):
    file = save(tmp_path, tf.tanh, ["serve"]) / "saved_model.pb"
    saved = saved_model_pb2.SavedModel.FromString(file.read_bytes())
    saved.meta_graphs[0].graph_def.node.add(name="aside", **node)
    file.write_bytes(saved.SerializeToString())

    assert k2sm.inspect(file.parent)["findings"][0]["code"] == code


def test_lost_variables_are_found(tmp_path):
    export = save(tmp_path, lambda x: x * tf.Variable(2.0), ["serve"])
    next(export.glob("variables/*.data-*")).unlink()

    assert "missing_variables" in [finding["code"] for finding in k2sm.inspect(export)["findings"]]


def test_a_changed_file_is_found(tmp_path):
    k2sm.convert(SAMPLES / "housing.h5", tmp_path / "export", verify=False)
    with (tmp_path / "export/saved_model.pb").open("ab") as file:
        file.write(b"\x08\x01")  # the schema version once more, so that it still parses

    (finding,) = k2sm.inspect(tmp_path / "export")["findings"]
    assert finding["code"] == "changed_files"
    assert "saved_model.pb" in finding["problem"]


def test_every_meta_graph_is_shown(tmp_path):
    export = save(
        tmp_path, lambda x: x * tf.Variable(tf.ones([250, 1, 1, 1])), ["train"], ["serve", "gpu"], signature="other"
    )

    report = k2sm.inspect(export)

    assert [one["tags"] for one in report["meta_graphs"]] == [["train"], ["serve", "gpu"]]
    assert {"no_serve_tag", "no_default_signature"} <= {finding["code"] for finding in report["findings"]}
    assert not report["meta_graphs"][0]["frozen"]
    assert report["meta_graphs"][0]["weight_bytes"] >= 1000
    assert cli("inspect", export).out.count("Signature: other (tensorflow/serving/predict)") == 2


@pytest.mark.parametrize("sample", ["shapes", "housing"])
def test_the_rest_request_fits_the_signature(tmp_path, sample):
    keys = [f'it\'s "{end["name"]}" $HOME' for end in k2sm.inspect(SAMPLES / f"{sample}.h5")["inputs"]]
    report = k2sm.convert(SAMPLES / f"{sample}.h5", tmp_path / "cats", model_version=3, input_key=keys, verify=False)
    request = k2sm.inspect(report["export"])["usage"]["rest"]
    stand_in = 'curl() { echo "$1"; if [ "$3" = @- ]; then cat; else printf %s "$3"; fi; }\n'

    url, body = subprocess.check_output(["sh", "-c", stand_in + request], text=True).split("\n", 1)

    assert url.endswith("/v1/models/cats:predict")
    inputs = json.loads(body)["inputs"]
    for end in report["inputs"]:
        assert tf.TensorShape(end["shape"]).is_compatible_with(np.shape(inputs[end["key"]]))
