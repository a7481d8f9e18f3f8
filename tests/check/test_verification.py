"""No false alarms, the user's own samples, and exports from other tools."""

import json

import numpy as np
import pytest
import tensorflow as tf

import k2sm
from k2sm.check.references import record as replay
from support import IS_REFERENCE, ROOT, SAMPLES, cli, contents, edit_export, edit_weight, normal, predict, saved

tf1 = tf.compat.v1


def test_a_chaotic_model_is_no_false_alarm(keras, tmp_path):
    layers = keras.layers
    model = keras.Sequential(
        [layers.Dense(8, input_shape=(500, 4)), layers.BatchNormalization(), layers.SimpleRNN(32, name="rnn")]
    )
    calm = saved(model, tmp_path / "calm.h5")
    chaotic = edit_weight(calm, tmp_path / "chaotic.h5", "rnn", "recurrent_kernel", lambda kernel: kernel * 6)

    report = k2sm.convert(chaotic)["verification"]

    assert report["outputs"][0]["max_rel_error"] > 0.01
    assert "amplifies float32 rounding" in report["notes"][0]


def test_an_export_that_a_fault_made_chaotic_cannot_excuse_itself(keras, tmp_path):
    model = keras.Sequential([keras.layers.SimpleRNN(32, input_shape=(500, 4), name="rnn")])
    path = edit_weight(
        saved(model, tmp_path / "a.h5"), tmp_path / "calm.h5", "rnn", "recurrent_kernel", lambda k: k / 2
    )
    export = k2sm.convert(path)["export"]

    def amplify(meta_graph):
        (node,) = [node for node in meta_graph.graph_def.node if node.name.endswith("/recurrent_kernel")]
        node.attr["value"].tensor.tensor_content = (tf.make_ndarray(node.attr["value"].tensor) * 12).tobytes()

    edit_export(export, amplify)
    assert "is off by" in k2sm.verify(export)["problems"][0]


def test_sizes_suit_a_u_net_and_vary(keras, tmp_path):
    layers, image = keras.layers, keras.Input((None, None, 1))
    model = keras.Model(image, layers.Concatenate()([image, layers.UpSampling2D(16)(layers.MaxPooling2D(16)(image))]))
    report = k2sm.convert(saved(model, tmp_path / "model.h5"))["verification"]
    shapes = np.array([batch["shapes"][0] for batch in report["batches"]])
    assert all(len(set(sizes)) > 1 for sizes in shapes.T[:3])
    assert {batch["inputs"] for batch in report["batches"]} == {"unit", "normal", "pixel"}


def with_activation(keras, tmp_path, body):
    """A model whose one activation comes from custom objects."""

    def mine(x):
        return x

    (tmp_path / "mine.py").write_text(f"import tensorflow as tf\ndef mine(x): return {body}")
    keras.Sequential([keras.layers.Activation(mine, input_shape=(6,))]).save(str(tmp_path / "model.h5"))
    return {"model": tmp_path / "model.h5", "custom_objects": tmp_path / "mine.py"}


def test_inputs_that_give_nan_are_set_aside(keras, tmp_path):
    report = k2sm.convert(**with_activation(keras, tmp_path, "tf.sqrt(x)"))["verification"]
    assert report["set_aside"] == ["normal: the model itself gives NaN"]
    assert {batch["inputs"] for batch in report["batches"]} == {"unit", "pixel"}


def test_nothing_usable_is_not_a_pass_until_the_user_gives_samples(keras, tmp_path):
    model = with_activation(keras, tmp_path, "tf.sqrt(x - 1000)")
    with pytest.raises(k2sm.K2smError, match="nothing was verified"):
        k2sm.convert(**model)
    np.save(tmp_path / "x.npy", 2000 + normal(3, 6))
    assert k2sm.convert(**model, inputs=tmp_path / "x.npy")["verification"]["passed"]


def test_what_follows_a_random_draw_is_still_compared(keras, tmp_path):
    x = keras.Input((4,))
    model = keras.Model(x, keras.layers.Dense(3, name="decoder")(keras.layers.Dropout(0.5)(x, training=True)))
    path = saved(model, tmp_path / "model.h5")
    report = k2sm.convert(path)
    assert report["random"]
    assert "not compared" in report["verification"]["notes"][0]
    assert k2sm.verify(report["export"])["passed"]

    faulty = edit_weight(path, tmp_path / "faulty.h5", "decoder", "kernel", lambda kernel: kernel * 1.01)
    assert k2sm.verify(faulty, report["export"])["first_diverging_layer"] == "decoder"


def test_the_users_samples_are_compared_and_never_stored(keras, tmp_path):
    model = keras.Sequential([keras.layers.Dense(2, input_shape=(3,))])
    path, x = saved(model, tmp_path / "model.h5"), normal(70, 3)
    np.savez(tmp_path / "x.npz", inputs=x)
    y = predict(model, [x])[0].astype("float64")
    np.save(tmp_path / "y.npy", y)
    y[-1, 0] += 0.01
    np.save(tmp_path / "wrong.npy", y)

    report = k2sm.convert(path, tmp_path / "with", inputs=tmp_path / "x.npz")
    k2sm.convert(path, tmp_path / "without")

    assert sum(batch["shapes"][0][0] for batch in report["verification"]["batches"] if batch["inputs"] == "x.npz") == 70
    assert contents(tmp_path / "with") == contents(tmp_path / "without")
    for source in ([path], []):
        check = ["verify", *source, tmp_path / "with", "--inputs", tmp_path / "x.npz", "--expected"]
        assert [cli(*check, tmp_path / name).code for name in ("y.npy", "wrong.npy")] == [0, 1]
    np.save(tmp_path / "x.npy", normal(2, 5))
    assert "the model takes float32 [None, 3]" in cli("convert", path, "--inputs", tmp_path / "x.npy").err


def test_the_reported_tolerance_would_have_passed(tmp_path):
    layer = k2sm.inspect(SAMPLES / "shapes.h5")["outputs"][0]["name"]
    faulty = edit_weight(SAMPLES / "shapes.h5", tmp_path / "faulty.h5", layer, "kernel", lambda kernel: kernel * 1.01)
    export = k2sm.convert(faulty)["export"]
    (output,) = k2sm.verify(SAMPLES / "shapes.h5", export)["outputs"]
    for name in ("atol", "rtol"):
        assert k2sm.verify(SAMPLES / "shapes.h5", export, **{name: output[f"passing_{name}"]})["passed"]
        assert not k2sm.verify(SAMPLES / "shapes.h5", export, **{name: output[f"passing_{name}"] * 0.8})["passed"]


def test_the_replay_record_is_bounded_and_still_sees_a_fault(keras, tmp_path):
    model = keras.Sequential([keras.layers.Conv2D(32, 1, input_shape=(128, 128, 1), name="conv")])
    export = tmp_path / "export"
    k2sm.convert(saved(model, tmp_path / "model.h5"), export)
    assert (export / replay.PATH).stat().st_size < 200_000
    assert k2sm.verify(export)["passed"]

    def shift_one_channel(meta_graph):
        bias = next(node for node in meta_graph.graph_def.node if node.name == "conv/bias").attr["value"].tensor
        bias.tensor_content = (tf.make_ndarray(bias) + np.eye(32, dtype="float32")[17] / 100).tobytes()

    edit_export(export, shift_one_channel)
    assert "is off by" in k2sm.verify(export)["problems"][0]


@pytest.mark.parametrize(
    "export", sorted((ROOT / "tests" / "fixtures" / "exports").glob("*/*")), ids=lambda path: path.name
)
def test_stored_exports_of_either_stack_replay(export):
    report = k2sm.verify(export)
    assert report["passed"]
    assert len(report["batches"]) >= 3
    assert k2sm.inspect(export)["k2sm"]["writer"]


def test_a_later_format_is_refused_by_name(tmp_path):
    k2sm.convert(SAMPLES / "housing.h5", tmp_path / "export")
    record = tmp_path / "export" / replay.PATH
    record.write_text(json.dumps({**json.loads(record.read_text()), "format": replay.FORMAT + 1}))
    with pytest.raises(k2sm.K2smError, match="later k2sm"):
        k2sm.verify(tmp_path / "export")


def two_headed(keras):
    layers = keras.layers
    left, right = keras.Input((4,), name="left"), keras.Input((4,), name="right")
    x = layers.Dense(5, activation="relu", name="hidden")(layers.Concatenate()([left, right]))
    x = layers.Dropout(0.5)(layers.BatchNormalization()(x))
    return keras.Model(
        [left, right], [layers.Dense(2, activation="softmax", name=name)(x) for name in ("zebra", "ant")]
    )


def export_as_others_do(keras, model, folder):
    """Yield this Keras's usual exports."""
    if not IS_REFERENCE:
        tf.saved_model.save(model, str(folder / "saved")) if keras.__name__ == "tf_keras" else model.export(
            folder / "saved"
        )
        yield folder / "saved"
        return
    session = keras.backend.get_session()
    ends = [
        {f"{tensor.op.name.partition('/')[0]}": tensor for tensor in side} for side in (model.inputs, model.outputs)
    ]
    tf.saved_model.simple_save(session, str(folder / "saved"), *ends)
    yield folder / "saved"
    frozen = tf.graph_util.convert_variables_to_constants(
        session, session.graph_def, [y.op.name for y in model.outputs]
    )
    for name in ("frozen.pb", "frozen.pbtxt"):
        tf.io.write_graph(frozen, str(folder), name, as_text=name.endswith("txt"))
        yield folder / name


def test_other_tools_exports_are_verified_and_their_faults_located(each_keras, tmp_path):
    model = two_headed(each_keras)
    path = saved(model, tmp_path / "model.h5")
    faulty = edit_weight(path, tmp_path / "faulty.h5", "hidden", "kernel", lambda kernel: kernel * 1.01)
    for export in export_as_others_do(each_keras, model, tmp_path):
        assert k2sm.verify(path, export)["passed"]
        assert k2sm.verify(faulty, export)["first_diverging_layer"] == "hidden"


def test_another_tools_export_that_hides_its_state_is_refused_and_not_failed(keras, tmp_path):
    model = keras.Sequential([keras.layers.SimpleRNN(2, stateful=True, batch_input_shape=(1, 3, 2))])
    graph = write_graph_def(tmp_path / "graph.pb", lambda: tf.tanh(tf1.placeholder(tf.float32, [1, 3, 2])))
    with pytest.raises(k2sm.K2smError, match="stateful"):
        k2sm.verify(saved(model, tmp_path / "model.h5"), graph)


def write_graph_def(path, build):
    with tf.Graph().as_default() as graph:
        build()
    path.write_bytes(graph.as_graph_def().SerializeToString())
    return path


def test_an_ambiguous_graph_asks_for_names(keras, tmp_path):
    inputs = [keras.Input((2,), name=name) for name in ("first", "second")]
    path = saved(keras.Model(inputs, keras.layers.Subtract()(inputs)), tmp_path / "model.h5")
    graph = write_graph_def(
        tmp_path / "graph.pb", lambda: tf.subtract(*(tf1.placeholder(tf.float32, [None, 2], name) for name in "ba"))
    )
    with pytest.raises(k2sm.UsageError, match="--input-key"):
        k2sm.verify(path, graph)
    assert k2sm.verify(path, graph, input_key=["b", "a"])["passed"]
    assert not k2sm.verify(path, graph, input_key=["a", "b"])["passed"]


@pytest.mark.parametrize("op", ["WriteFile", "ReadFile", "PyFunc", "SaveV2"])
def test_a_graph_that_reaches_outside_is_not_run(keras, tmp_path, op):
    marker = str(tmp_path / "marker")
    effects = {
        "WriteFile": lambda: tf.io.write_file(marker, "written"),
        "ReadFile": lambda: tf.function(lambda: tf.io.read_file(marker), autograph=False)(),
        "PyFunc": lambda: tf1.py_func(lambda: open(marker, "w").close(), [], tf.float32, stateful=False),
        "SaveV2": lambda: tf.raw_ops.SaveV2(prefix=marker, tensor_names=["a"], shape_and_slices=[""], tensors=[1]),
    }

    def build():
        x = tf1.placeholder(tf.float32, [None, 2])
        with tf.control_dependencies([effects[op]()]):
            tf.tanh(x)

    keras.Sequential([keras.layers.Activation("tanh", input_shape=(2,))]).save(str(tmp_path / "model.h5"))
    with pytest.raises(k2sm.K2smError, match=f"{op}.*does not run"):
        k2sm.verify(tmp_path / "model.h5", write_graph_def(tmp_path / "graph.pb", build))
    assert not list(tmp_path.glob("marker*"))
