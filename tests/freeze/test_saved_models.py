"""A SavedModel as the model: what is kept, what is refused, and that a wrong freezing is caught."""

import contextlib
import shutil

import numpy as np
import pytest
import tensorflow
from tensorflow.python.ops import lookup_ops

import c_loader
import k2sm
from k2sm.freeze import variables
from support import ROOT, contents, edit_export, meta_graph_of, served

tf = tensorflow.compat.v1
KERNEL = np.arange(6, dtype="float32").reshape(3, 2) / 4 - 0.5
X = np.array([[1, -2, 3], [0.5, 0, 1]], "float32")


@contextlib.contextmanager
def saving(folder, tags=("serve",)):
    """Yield a dictionary to fill with the inputs and outputs of each signature."""
    signatures = {}
    with tf.Graph().as_default(), tf.Session() as session:
        yield signatures
        session.run(tf.global_variables_initializer())
        session.run(tf.get_collection("before_saving"))
        builder = tf.saved_model.Builder(str(folder))
        builder.add_meta_graph_and_variables(
            session,
            list(tags),
            {name: tf.saved_model.predict_signature_def(*ends) for name, ends in signatures.items()},
            assets_collection=tf.get_collection(tf.GraphKeys.ASSET_FILEPATHS),
            main_op=tf.tables_initializer(),
            strip_default_attrs=True,
        )
        builder.save()


def linear(folder, kernel=KERNEL, names=("serving_default",), tags=("serve",), **variable):
    with saving(folder, tags) as signatures:
        x = tf.placeholder("float32", (None, 3))

        def initial(shape, dtype, partition_info):
            return kernel[partition_info.var_offset[0] if partition_info else 0 :][: shape[0]]

        weight = tf.get_variable("kernel", (3, 2), initializer=initial, **variable)
        for number, name in enumerate(names):
            signatures[name] = {"x": x}, {"y": tf.matmul(x, weight) + number}
    return folder


def run(export, feeds, signature="serving_default"):
    meta_graph = meta_graph_of(export)
    ends = meta_graph.signature_def[signature]
    named = {ends.inputs[key].name: value for key, value in feeds.items()}
    return c_loader.run(export, named, [ends.outputs["y"].name], list(meta_graph.meta_info_def.tags))[0]


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return linear(tmp_path_factory.mktemp("source") / "saved.v1", names=("serving_default", "plus_one"))


def test_what_tf_keras_1_15_saved(tmp_path):
    case = ROOT / "tests" / "fixtures" / "saved_models" / "tfkeras-1.15"
    report = k2sm.convert(case / "saved", tmp_path / "export")
    assert [end["key"] for end in report["inputs"] + report["outputs"]] == ["tokens", "scores"]
    assert report["verification"]["references"] == ["source"]
    (scores,) = served(report, [np.load(case / "inputs.npy")])
    np.testing.assert_allclose(scores, np.load(case / "expected.npy"), atol=1e-6)
    assert not any("Var" in node.op for node in meta_graph_of(report["export"]).graph_def.node)


def test_every_signature_is_kept_and_verified(source):
    report = k2sm.convert(source)
    export = source.with_name("saved.v1_savedmodel")
    assert report["signatures"] == report["verification"]["signatures"] == ["serving_default", "plus_one"]
    assert report["verification"]["notes"] == []
    np.testing.assert_allclose(run(export, {"x": X}, "plus_one"), X @ KERNEL + 1)
    assert k2sm.verify(export)["passed"]
    assert k2sm.convert(source / "saved_model.pb")["up_to_date"]


@pytest.mark.parametrize(
    "variable",
    [{"use_resource": False}, {"use_resource": True, "partitioner": tf.fixed_size_partitioner(2)}],
    ids=["reference", "partitioned"],
)
def test_kinds_of_variable_and_tags(tmp_path, variable):
    report = k2sm.convert(linear(tmp_path / "saved", tags=("serve", "gpu"), **variable), tmp_path / "export")
    assert sorted(report["tags"]) == ["gpu", "serve"]
    np.testing.assert_allclose(run(tmp_path / "export", {"x": X}), X @ KERNEL)


def test_variables_inside_loops_and_branches(tmp_path):
    with saving(tmp_path / "saved") as signatures:
        ids = tf.placeholder("int32", (None,))
        table = tf.Variable(KERNEL, use_resource=True)

        def step(at, total):
            return at + 1, total + tf.cond(ids[at] > 0, lambda: tf.gather(table, ids[at] % 3), lambda: -table[0])

        total = tf.while_loop(lambda at, _: at < tf.size(ids), step, (0, tf.zeros(2)))[1]
        signatures["serving_default"] = {"ids": ids}, {"y": total[None]}
    k2sm.convert(tmp_path / "saved", tmp_path / "export")
    got = run(tmp_path / "export", {"ids": np.array([2, 0, 1], "int32")})
    np.testing.assert_allclose(got, [KERNEL[2] - KERNEL[0] + KERNEL[1]])


def test_signatures_share_what_they_have_in_common(tmp_path):
    with saving(tmp_path / "saved") as signatures:
        kernel = tf.Variable(KERNEL, use_resource=True)
        for name, scale in (("serving_default", 1.0), ("doubled", 2.0)):
            x = tf.placeholder("float32", (None, 3))
            signatures[name] = {"x": x}, {"y": tf.tanh(tf.matmul(x, kernel)) * scale}
    k2sm.convert(tmp_path / "saved", tmp_path / "export")
    assert [node.op for node in meta_graph_of(tmp_path / "export").graph_def.node].count("MatMul") == 1
    np.testing.assert_allclose(run(tmp_path / "export", {"x": X}, "doubled"), 2 * np.tanh(X @ KERNEL), rtol=1e-6)


def test_a_vocabulary_file_and_a_mutable_table_go_into_the_graph(tmp_path):
    (tmp_path / "words.txt").write_text("cat\ndog\n")
    with saving(tmp_path / "saved") as signatures:
        words = tf.placeholder("string", (None,))
        index = lookup_ops.TextFileIndex
        lines = (str(tmp_path / "words.txt"), tf.string, index.WHOLE_LINE, tf.int64, index.LINE_NUMBER)
        listed = tf.lookup.StaticHashTable(tf.lookup.TextFileInitializer(*lines), -1)
        learnt = lookup_ops.MutableHashTable(tf.string, tf.int64, 0)
        tf.add_to_collection("before_saving", learnt.insert(tf.constant(["dog"]), tf.constant([10], tf.int64)))
        signatures["serving_default"] = {"words": words}, {"y": listed.lookup(words) + learnt.lookup(words)}
    (tmp_path / "words.txt").unlink()
    k2sm.convert(tmp_path / "saved", tmp_path / "export")
    assert k2sm.verify(tmp_path / "export", tmp_path / "saved")["passed"]
    shutil.rmtree(tmp_path / "saved")
    assert run(tmp_path / "export", {"words": np.array([b"dog", b"eel", b"cat"], object)}).tolist() == [11, -1, 0]


def test_a_vocabulary_outside_the_saved_model_is_not_read(tmp_path):
    (tmp_path / "words.txt").write_text("cat\ndog\n")
    with saving(tmp_path / "saved") as signatures:
        words = tf.placeholder("string", (None,))
        table = lookup_ops.index_table_from_file(str(tmp_path / "words.txt"))
        signatures["serving_default"] = {"words": words}, {"y": table.lookup(words)}

    def point_outside(meta_graph):
        (packed,) = meta_graph.collection_def["saved_model_assets"].any_list.value
        asset = meta_graph.asset_file_def.add()
        packed.Unpack(asset)
        asset.filename = "../../words.txt"

    edit_export(tmp_path / "saved", point_outside)
    with pytest.raises(k2sm.K2smError, match="could read a file from outside"):
        k2sm.convert(tmp_path / "saved", tmp_path / "export")


def test_one_signature_with_other_keys_and_a_fixed_batch(source, tmp_path):
    options = {"signature": "plus_one", "input_key": "x=features", "batch_size": 2, "quantize": "float16"}
    report = k2sm.convert(source, tmp_path / "export", warmup=True, **options)
    assert [(end["key"], end["shape"]) for end in report["inputs"]] == [("features", [2, 3])]
    np.testing.assert_allclose(run(tmp_path / "export", {"features": X}, "plus_one"), X @ KERNEL + 1)
    assert k2sm.verify(source, tmp_path / "export")["passed"]


def test_two_exports_are_compared(source, tmp_path):
    other = linear(tmp_path / "other", KERNEL + 0.01, names=("serving_default", "plus_one"))
    assert len(k2sm.verify(source, other)["problems"]) >= 2
    fewer = k2sm.verify(source, linear(tmp_path / "fewer"))
    assert fewer["problems"] == ["The export lacks the signature plus_one."]


def test_a_wrong_freezing_is_not_published(source, tmp_path, monkeypatch):
    saved = variables._saved
    monkeypatch.setattr(variables, "_saved", lambda *arguments: saved(*arguments).map(lambda array: array * 1.01))
    with pytest.raises(k2sm.MismatchError):
        k2sm.convert(source, tmp_path / "export")
    assert not (tmp_path / "export").exists()


def test_other_variables_make_an_export_out_of_date(tmp_path):
    k2sm.convert(linear(tmp_path / "saved"), tmp_path / "export")
    linear(tmp_path / "retrained", KERNEL * 2)
    shutil.rmtree(tmp_path / "saved" / "variables")
    with pytest.raises(k2sm.K2smError, match="has no value in variables/"):
        k2sm.convert(tmp_path / "saved", tmp_path / "export")
    (tmp_path / "retrained" / "variables").rename(tmp_path / "saved" / "variables")
    assert not k2sm.convert(tmp_path / "saved", tmp_path / "export")["up_to_date"]
    np.testing.assert_allclose(run(tmp_path / "export", {"x": X}), X @ KERNEL * 2)


def test_truncated_variables_are_named(tmp_path):
    data = linear(tmp_path / "saved") / "variables" / "variables.data-00000-of-00001"
    data.write_bytes(data.read_bytes()[:5])
    with pytest.raises(k2sm.K2smError, match="checkpoint in variables/ cannot be read"):
        k2sm.convert(tmp_path / "saved", tmp_path / "export", verify=False)


@pytest.mark.parametrize("inside", ["", "variables", "new"])
def test_the_source_is_never_replaced(source, inside):
    before = contents(source)
    with pytest.raises(k2sm.K2smError, match="that it is made from"):
        k2sm.convert(source, source / inside, force=True)
    assert contents(source) == before


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"output_layer": "dense"}, "--output-layer is for a Keras file"),
        ({"trust_code": True}, "--trust-code is for a Keras file"),
        ({"signature": "absent"}, "no signature absent.*serving_default, plus_one"),
        ({"input_key": "other"}, "renamed in one signature"),
        ({"input_shape": {"x": [None, 4]}}, "cannot become"),
    ],
)
def test_options_that_cannot_apply(source, tmp_path, options, cause):
    with pytest.raises(k2sm.UsageError, match=cause):
        k2sm.convert(source, tmp_path / "export", **options)


@pytest.mark.parametrize("fault", ["WriteFile", "changes during inference", "has no signature"])
def test_what_is_not_frozen(tmp_path, fault):
    with saving(tmp_path / "saved") as signatures:
        x, count = tf.placeholder("float32", (None, 3)), tf.Variable(1.0, use_resource=True)
        effect = tf.write_file(str(tmp_path / "written"), "text") if fault == "WriteFile" else count.assign_add(1.0)
        with tf.control_dependencies([effect]):
            signatures.update({} if "signature" in fault else {"serving_default": ({"x": x}, {"y": x * count})})
    with pytest.raises(k2sm.K2smError, match=fault):
        k2sm.convert(tmp_path / "saved", tmp_path / "export")
    assert [path.name for path in tmp_path.iterdir()] == ["saved"]
