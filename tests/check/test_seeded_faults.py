"""Exports with one known fault each must fail verification, and name the layer that holds it."""

import h5py
import numpy as np
import pytest
import tensorflow as tf

import k2sm
import support
from support import edit_config, edit_export, edit_weight, layer_entry


def scaled(array):
    return array * np.float32(1.01)


def weight(layer, role, change):
    return layer, lambda source, target: edit_weight(source, target, layer, role, change)


def setting(layer, **values):
    return layer, lambda *paths: edit_config(*paths, lambda config: layer_entry(config, layer)["config"].update(values))


def left_on(layer):
    def change(config):
        node = layer_entry(config, layer)["inbound_nodes"][0]
        (node["kwargs"] if isinstance(node, dict) else node[0][3]).update(training=True)

    return layer, lambda *paths: edit_config(*paths, change)


def convnet(keras):
    layers = keras.layers
    x = image = keras.Input((12, 12, 4))
    x = layers.BatchNormalization(name="norm")(layers.Conv2D(4, 3, padding="same", name="conv")(x))
    x = layers.Activation("relu", name="relu")(x)
    x = layers.Add()([x, layers.Conv2D(4, 3, padding="same", activation="tanh", name="branch")(x)])
    x = layers.Dropout(0.1, name="dropout")(layers.GlobalAveragePooling2D()(x))
    x = layers.BatchNormalization(name="late_norm")(layers.Dense(4, name="square")(x))
    return keras.Model(image, layers.Dense(5, activation="softmax", name="classes")(x))


def recurrent(keras):
    layers = keras.layers
    tokens = keras.Input((None,))
    x = layers.LSTM(6, return_sequences=True, name="lstm")(
        layers.Embedding(30, 6, mask_zero=True, name="words")(tokens)
    )
    return keras.Model(tokens, layers.Dense(1, activation="sigmoid", name="score")(layers.GRU(6, name="gru")(x)))


def mobilenet(keras):
    return keras.applications.MobileNetV2((32, 32, 3), alpha=0.35, weights=None)


def with_initial_kernels(model, path):
    """Keras's own random kernels let almost nothing of the input through; only the statistics are drawn here."""
    model.save(str(path))
    random = np.random.RandomState(0)

    def draw(name, item):
        if isinstance(item, h5py.Dataset) and item.ndim == 1:
            is_scale = "gamma" in name or "variance" in name
            item[...] = random.uniform(0.5, 1.5, item.shape) if is_scale else random.normal(0, 0.1, item.shape)

    with h5py.File(path, "r+") as file:
        file["model_weights"].visititems(draw)
    return path


def saturate(path):
    """The first class then wins with probability 1 for any input."""
    unsaturated = path.with_name("unsaturated.h5")
    path.rename(unsaturated)
    edit_weight(unsaturated, path, "classes", "bias", lambda bias: bias + np.float32([200, 0, 0, 0, 0]))


DEPTHWISE = "depthwise_kernel"
CONVNET_FAULTS = {
    "kernel-scaled": weight("conv", "kernel", scaled),
    "kernel-transposed": weight("conv", "kernel", lambda kernel: kernel.transpose(1, 0, 2, 3)),
    "kernel-flipped": weight("conv", "kernel", lambda kernel: kernel[::-1, ::-1]),
    "bias-scaled": weight("conv", "bias", scaled),
    "bias-dropped": weight("conv", "bias", np.zeros_like),
    "padding": setting("conv", padding="valid"),
    "gamma-scaled": weight("norm", "gamma", scaled),
    "beta-dropped": weight("norm", "beta", np.zeros_like),
    "mean-scaled": weight("norm", "moving_mean", scaled),
    "epsilon": setting("norm", epsilon=0.01),
    "activation": setting("relu", activation="elu"),
    "fused-activation": setting("branch", activation="softsign"),
    "branch-scaled": weight("branch", "kernel", scaled),
    "dropout-on": left_on("dropout"),
    "dense-transposed": weight("square", "kernel", np.transpose),
    "variance-scaled": weight("late_norm", "moving_variance", scaled),
    "last-scaled": weight("classes", "kernel", scaled),
}
SUITES = {
    "convnet": (convnet, CONVNET_FAULTS),
    "saturated": (convnet, CONVNET_FAULTS),
    "recurrent": (
        recurrent,
        {
            "embedding-scaled": weight("words", "embeddings", scaled),
            "recurrent-scaled": weight("lstm", "recurrent_kernel", scaled),
            "gate": setting("lstm", recurrent_activation="softsign"),
            "backwards": setting("gru", go_backwards=True),
            "bias-dropped": weight("score", "bias", np.zeros_like),
        },
    ),
    "mobilenet": (
        mobilenet,
        {
            "kernel-scaled": weight("Conv1", "kernel", scaled),
            "kernel-flipped": weight("block_3_depthwise", DEPTHWISE, lambda kernel: kernel[::-1, ::-1]),
            "epsilon": setting("block_8_expand_BN", epsilon=0.01),
            "beta-dropped": weight("block_12_project_BN", "beta", np.zeros_like),
            "activation": setting("block_15_expand_relu", negative_slope=0.01),
            "late-scaled": weight("Conv_1", "kernel", scaled),
        },
    ),
}


@pytest.fixture(scope="module")
def model_file(tmp_path_factory):
    paths = {}

    def model_file(suite):
        if suite not in paths:
            model = SUITES[suite][0](support.fresh(support.KERASES[0]))
            save = with_initial_kernels if suite == "mobilenet" else support.saved
            paths[suite] = save(model, tmp_path_factory.mktemp(suite) / "model.h5")
            if suite == "saturated":
                saturate(paths[suite])
        return paths[suite]

    return model_file


@pytest.mark.parametrize("suite", SUITES)
def test_a_faithful_export_passes(model_file, suite, tmp_path):
    report = k2sm.convert(model_file(suite), tmp_path / "export")["verification"]
    assert report["passed"]
    if suite in ("saturated", "mobilenet"):
        assert "barely responds" in report["notes"][0]


@pytest.mark.parametrize(("suite", "fault"), [(suite, fault) for suite in SUITES for fault in SUITES[suite][1]])
def test_a_fault_inside_a_layer_is_caught_and_named(model_file, suite, fault, tmp_path):
    layer, damage = SUITES[suite][1][fault]
    export = k2sm.convert(damage(model_file(suite), tmp_path / "faulty.h5"), verify=False)["export"]

    report = k2sm.verify(model_file(suite), export)

    assert not report["passed"]
    assert report["first_diverging_layer"] == layer
    assert [row["passed"] for row in report["layers"]].count(False) >= 1


def twins(keras):
    x = keras.Input((3,))
    return keras.Model(x, [keras.layers.Dense(2, name=name)(x) for name in ("first", "second")])


def node_named(meta_graph, name):
    return next(node for node in meta_graph.graph_def.node if node.name == name)


def swap_outputs(meta_graph):
    outputs = meta_graph.signature_def["serving_default"].outputs
    outputs["first"].name, outputs["second"].name = outputs["second"].name, outputs["first"].name


def fix_batch(meta_graph):
    node_named(meta_graph, "inputs").attr["shape"].shape.dim[0].size = 1


def drop_output(meta_graph):
    del meta_graph.signature_def["serving_default"].outputs["second"]


def with_kernel(change):
    def damage(meta_graph):
        tensor = node_named(meta_graph, "second/kernel").attr["value"].tensor
        tensor.tensor_content = change(tf.make_ndarray(tensor)).tobytes()

    return damage


def as_float64(meta_graph):
    node = node_named(meta_graph, "first")
    node.op = "Cast"
    node.attr["SrcT"].type, node.attr["DstT"].type = node.attr["T"].type, tf.float64.as_datatype_enum
    del node.attr["T"]
    meta_graph.signature_def["serving_default"].outputs["first"].dtype = tf.float64.as_datatype_enum


@pytest.mark.parametrize(
    ("damage", "problem", "layer"),
    [
        (swap_outputs, "is off by", "first"),
        (fix_batch, "fails on inputs", None),
        (drop_output, "1 outputs", None),
        (with_kernel(scaled), "is off by", "second"),
        (with_kernel(lambda kernel: kernel * np.float32("nan")), "NaN", "second"),
        (as_float64, "float64", None),
    ],
    ids=["swapped", "fixed-batch", "missing-output", "scaled", "nan", "dtype"],
)
def test_a_fault_in_the_file_is_caught_with_and_without_the_model(keras, tmp_path, damage, problem, layer):
    path = support.saved(twins(keras), tmp_path / "model.h5")
    export = k2sm.convert(path)["export"]
    edit_export(export, damage)

    report = k2sm.verify(path, export)

    assert problem in report["problems"][0]
    assert layer is None or report["first_diverging_layer"] == layer
    assert "saved_model.pb" not in k2sm.verify(export)["problems"][0], "only the hash showed it"


def test_tiny_outputs_are_judged_by_their_own_scale(keras, tmp_path):
    ordinary = support.saved(
        keras.Sequential([keras.layers.Dense(3, input_shape=(3,), use_bias=False, name="d")]), tmp_path / "a.h5"
    )
    tiny = edit_weight(ordinary, tmp_path / "tiny.h5", "d", "kernel", lambda kernel: kernel * np.float32(1e-12))
    faulty = edit_weight(tiny, tmp_path / "faulty.h5", "d", "kernel", lambda kernel: kernel * np.float32(1.001))
    assert not k2sm.verify(tiny, k2sm.convert(faulty)["export"])["passed"]


@pytest.mark.parametrize("form", ["float16", "int8"])
def test_quantisation_does_not_excuse_a_real_fault(model_file, tmp_path, form):
    faulty = CONVNET_FAULTS["dense-transposed"][1](model_file("convnet"), tmp_path / "faulty.h5")
    assert not k2sm.verify(model_file("convnet"), k2sm.convert(faulty, quantize=form)["export"])["passed"]
