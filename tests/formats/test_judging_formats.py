"""Faults that are planted in ONNX and TFLite files, other tools' files, and quantising."""

from dataclasses import replace

import numpy as np
import onnx
import pytest
import tensorflow as tf
import tf2onnx
from ai_edge_litert import schema_py_generated as schema
from format_support import chain, each_form, run_file
from onnx import numpy_helper

import k2sm
from k2sm.export.translated import tflite_reading
from k2sm.graph.targets import passes
from support import SAMPLES, cli, edit_weight, normal, predict, saved


def classifier(keras, tmp_path, activation="softmax"):
    layers = keras.layers
    hidden = [layers.Conv2D(16, 3, activation="relu"), layers.Flatten(), layers.Dense(32, "tanh", name="hidden")]
    model = chain(keras, (5, 5, 8), *hidden, layers.Dense(3, activation, name="last"))
    return model, saved(model, tmp_path / "m.h5")


def file_of_altered(path, form, layer, role, change, **options):
    """The file of a model that differs from the one at `path` in one weight."""
    edit_weight(path, path.with_name("altered.h5"), layer, role, change)
    k2sm.convert(path.with_name("altered.h5"), path.with_name("file"), format=form, verify=False, **options)
    return path.with_name("file")


def plain_file(model, form, path, **settings):
    """What the converter writes without k2sm."""
    specs = [tf.TensorSpec(x.shape, x.dtype) for x in model.inputs]
    if form == "onnx":
        function = tf.function(model.call)
        tf2onnx.convert.from_function(function, specs, output_path=str(path))
    else:
        converter = tf.lite.TFLiteConverter.from_keras_model(model)
        vars(converter).update(settings)
        path.write_bytes(converter.convert())
    return path


def edit_tflite(path, change):
    model = tflite_reading.unpacked(path.read_bytes())
    change(model)
    path.write_bytes(tflite_reading.packed(model))


@each_form
def test_a_weight_that_is_off_by_a_hundredth_fails_and_its_layer_is_named(keras, tmp_path, form):
    _, path = classifier(keras, tmp_path)

    report = k2sm.verify(path, file_of_altered(path, form, "hidden", "kernel", lambda kernel: kernel * 1.01))

    assert (report["passed"], report["first_diverging_layer"]) == (False, "hidden")


@each_form
@pytest.mark.parametrize("activation", ["softmax", "sigmoid"])
def test_a_fault_behind_a_saturated_output_fails(keras, tmp_path, form, activation):
    model, path = classifier(keras, tmp_path, activation)
    kernel, _ = model.layers[-1].get_weights()
    model.layers[-1].set_weights([kernel, np.float32([60, -60, -60])])
    model.save(str(path))

    report = k2sm.verify(path, file_of_altered(path, form, "last", "kernel", lambda kernel: -kernel))

    assert "the tensor before the last op" in report["problems"][0]


@each_form
def test_a_fault_that_fades_before_the_output_fails(keras, tmp_path, form):
    model = chain(keras, (6,), *(keras.layers.Dense(8, "tanh", name=f"d{number}") for number in range(8)))
    path = saved(model, tmp_path / "m.h5")
    for layer in model.layers[2:]:
        kernel, bias = layer.get_weights()
        layer.set_weights([kernel / 20, bias])
    model.save(str(path))
    assert k2sm.convert(path, tmp_path / "right", format=form)["verification"]["passed"]

    report = k2sm.verify(path, file_of_altered(path, form, "d0", "kernel", lambda kernel: kernel * 2))

    assert [output["passed"] for output in report["outputs"]] == [True]
    assert (report["passed"], report["first_diverging_layer"]) == (False, "d0")


@each_form
def test_a_fault_after_a_random_layer_fails(keras, tmp_path, form):
    layers = keras.layers
    model = chain(keras, (6,), lambda x: layers.Dropout(0.3)(x, training=True), layers.Dense(3, name="last"))
    path = saved(model, tmp_path / "m.h5")

    assert not k2sm.verify(path, file_of_altered(path, form, "last", "bias", lambda bias: bias + 0.01))["passed"]


@pytest.mark.parametrize(
    ("form", "options"),
    [("onnx", {}), ("tflite", {}), ("tflite", {"quantize": "int8"})],
    ids=["onnx", "tflite", "int8"],
)
def test_a_fault_of_a_preparing_pass_publishes_nothing(keras, tmp_path, monkeypatch, form, options):
    def faulty(graph):
        name = next(name for name, array in graph.weights.items() if array.shape == (144, 32))
        return replace(graph, weights={**graph.weights, name: graph.weights[name].map(lambda kernel: kernel * 1.01)})

    monkeypatch.setitem(passes.PREPARATIONS, form, [faulty])
    _, path = classifier(keras, tmp_path)

    with pytest.raises(k2sm.MismatchError):
        k2sm.convert(path, tmp_path / "file", format=form, **options)
    assert not (tmp_path / "file").exists()


def test_two_random_ops_that_were_merged_fail(keras, tmp_path):
    x, file = keras.Input((6,)), tmp_path / "m.onnx"
    path = saved(keras.Model(x, [keras.layers.Dropout(0.5)(x, training=True) for _ in "ab"]), tmp_path / "m.h5")
    k2sm.convert(path, file, format="onnx", verify=False)
    proto = onnx.load(file)
    first, second = (node for node in proto.graph.node if node.op_type.startswith("Random"))
    second.CopyFrom(onnx.helper.make_node("Identity", first.output, second.output))
    onnx.save(proto, file)

    assert k2sm.verify(path, file)["problems"] == ["The export has 1 random ops, and the model has 2."]


def test_outputs_under_each_others_keys_fail(keras, tmp_path):
    x = keras.Input((4,))
    path = saved(keras.Model(x, [keras.layers.Dense(2, name=name)(x) for name in "ab"]), tmp_path / "m.h5")
    k2sm.convert(path, tmp_path / "m.tflite", format="tflite")

    def swap(model):
        first, second = model.signatureDefs[0].outputs
        first.name, second.name = second.name, first.name

    edit_tflite(tmp_path / "m.tflite", swap)
    assert not k2sm.verify(path, tmp_path / "m.tflite")["passed"]


@each_form
def test_another_tools_file_is_judged(keras, tmp_path, form):
    model, path = classifier(keras, tmp_path)
    file = plain_file(model, form, tmp_path / "plain")
    edit_weight(path, tmp_path / "other.h5", "last", "bias", lambda bias: bias + np.float32([0.01, 0, 0]))
    np.save(tmp_path / "x.npy", normal(3, 5, 5, 8))
    np.save(tmp_path / "y.npy", predict(model, [normal(3, 5, 5, 8)])[0])

    assert (k2sm.inspect(file)["kind"], k2sm.inspect(file)["k2sm"]) == (form, None)
    assert [cli("verify", one, file).code for one in (path, tmp_path / "other.h5")] == [0, 1]
    assert cli("verify", file, "--inputs", tmp_path / "x.npy", "--expected", tmp_path / "y.npy").code == 0
    assert cli("inspect", file).code == 0


def test_tf2onnxs_file_without_the_dropout_fails(keras, tmp_path):
    layers = keras.layers
    model = chain(keras, (6,), layers.Dense(3), lambda x: layers.Dropout(0.5)(x, training=True))
    path = saved(model, tmp_path / "m.h5")
    file = plain_file(keras.Model(model.input, model.layers[1].output), "onnx", tmp_path / "plain")

    assert "is random in the model, and not in the export" in k2sm.verify(path, file)["problems"][0]


def test_tf2onnxs_broken_gelu_is_found(keras, tmp_path):
    model = chain(keras, (6,), keras.layers.Dense(3, "gelu"))
    path = saved(model, tmp_path / "m.h5")
    file = plain_file(model, "onnx", tmp_path / "plain")

    assert ["'Erfc'" in finding["problem"] for finding in k2sm.inspect(file)["findings"]] == [True]
    assert "does not load" in k2sm.verify(path, file)["problems"][0]


def test_a_tflite_file_without_signatures(keras, tmp_path):
    model, path = classifier(keras, tmp_path)
    file = plain_file(model, "tflite", tmp_path / "plain")
    edit_tflite(file, lambda model: setattr(model, "signatureDefs", None))

    assert k2sm.verify(path, file)["passed"]


def assert_is_not_run(model, file, code, name):
    assert [finding["code"] for finding in k2sm.inspect(file)["findings"]] == [code]
    with pytest.raises(k2sm.K2smError, match=name):
        k2sm.verify(model, file)


@pytest.mark.parametrize("place", ["weight", "constant in a loop"])
def test_onnx_reads_no_external_data(tmp_path, monkeypatch, place):
    model, file = SAMPLES / "sentiment.h5", tmp_path / "m.onnx"
    k2sm.convert(model, file, format="onnx", verify=False)
    proto = onnx.load(file)
    tensor = max(proto.graph.initializer, key=lambda one: len(one.raw_data))
    if place != "weight":
        loop = next(node for node in proto.graph.node if node.op_type == "Loop")
        constant = onnx.helper.make_node("Constant", [], ["c"], value=numpy_helper.from_array(np.float32([1])))
        loop.attribute[0].g.node.append(constant)
        tensor = loop.attribute[0].g.node[-1].attribute[0].t
    (tmp_path / "weights.bin").write_bytes(tensor.raw_data)
    onnx.external_data_helper.set_external_data(tensor, "weights.bin")
    tensor.ClearField("raw_data")
    file.write_bytes(proto.SerializeToString())
    monkeypatch.chdir(tmp_path)

    assert_is_not_run(model, file, "other_files", r"weights\.bin")


def test_onnx_runs_no_custom_op(tmp_path):
    model, file = SAMPLES / "housing.h5", tmp_path / "m.onnx"
    k2sm.convert(model, file, format="onnx", verify=False)
    proto = onnx.load(file)
    proto.graph.node.append(onnx.helper.make_node("EPContext", [], ["c"], domain="com.microsoft"))
    onnx.save(proto, file)

    assert_is_not_run(model, file, "custom_op", "EPContext")


@pytest.mark.parametrize(("code", "name"), [("custom_op", "FlexReadFile"), ("other_files", "weights.bin")])
def test_tflite_runs_no_custom_op_and_reads_no_other_file(tmp_path, code, name):
    def change(model):
        if code == "custom_op":
            first = model.operatorCodes[0]
            first.builtinCode = first.deprecatedBuiltinCode = schema.BuiltinOperator.CUSTOM
            first.customCode = name
        else:
            model.externalBufferGroups = [schema.ExternalBufferGroupT(name)]

    model, file = SAMPLES / "housing.h5", tmp_path / "m.tflite"
    k2sm.convert(model, file, format="tflite", verify=False)
    edit_tflite(file, change)

    assert_is_not_run(model, file, code, name)


@each_form
def test_a_damaged_file_is_refused(tmp_path, form):
    file = tmp_path / "file"
    k2sm.convert(SAMPLES / "housing.h5", file, format=form, verify=False)
    content = file.read_bytes()

    for size in (12, 200, len(content) // 2):
        file.write_bytes(content[:size])
        result = cli("verify", SAMPLES / "housing.h5", file)
        assert (result.code, "truncated or damaged" in result.err) == (3, True)


@pytest.mark.parametrize(("quantize", "share", "error"), [("float16", 0.6, 2e-3), ("int8", 0.4, 0.05)])
def test_quantised_weights(keras, tmp_path, quantize, share, error):
    model, path = classifier(keras, tmp_path)

    report = k2sm.convert(path, tmp_path / "file", format="tflite", quantize=quantize)

    assert (report["verification"]["passed"], report["verification"]["quantized"]) == (True, True)
    assert k2sm.inspect(tmp_path / "file")["meta_graphs"][0]["weight_bytes"] < share * 4 * model.count_params()
    x = [normal(4, 5, 5, 8)]
    np.testing.assert_allclose(run_file(report, x)[0], predict(model, x)[0], atol=error)
    assert k2sm.verify(path, tmp_path / "file")["passed"]
    wrong = file_of_altered(path, "tflite", "hidden", "kernel", lambda kernel: -kernel, quantize=quantize)
    assert not k2sm.verify(path, wrong)["passed"]


def test_full_int8_is_calibrated_and_judged_on_the_users_samples(keras, tmp_path):
    model, path = classifier(keras, tmp_path)
    file, samples, larger = tmp_path / "file", tmp_path / "x.npy", tmp_path / "larger.npy"
    np.save(samples, normal(64, 5, 5, 8) / 4)
    np.save(larger, normal(64, 5, 5, 8) * 8)

    report = k2sm.convert(path, file, format="tflite", quantize="int8", inputs=samples)

    assert report["verification"]["passed"]
    assert not [note for note in report["verification"]["notes"] if "float32" in note]
    assert {"QUANTIZE", "DEQUANTIZE"} <= set(k2sm.inspect(file)["meta_graphs"][0]["ops"])
    x = [np.load(samples)]
    np.testing.assert_allclose(run_file(report, x)[0], predict(model, x)[0], atol=0.03)
    assert [k2sm.verify(path, file, inputs=one)["passed"] for one in (samples, larger)] == [True, False]
    with pytest.raises(k2sm.K2smError, match=r"Cannot tell.*--inputs"):
        k2sm.verify(path, file)


def test_a_quantised_files_last_op_is_checked(keras, tmp_path):
    _, path = classifier(keras, tmp_path)
    k2sm.convert(path, tmp_path / "file", format="tflite", quantize="float16", verify=False)
    edit_tflite(tmp_path / "file", lambda model: setattr(model.subgraphs[0].operators[-1].builtinOptions, "beta", 2.0))

    assert "last Softmax" in k2sm.verify(path, tmp_path / "file")["problems"][0]


def test_another_tools_file_with_integer_inputs_and_outputs(keras, tmp_path):
    model, path = classifier(keras, tmp_path)
    x = normal(64, 5, 5, 8) / 4
    np.save(tmp_path / "x.npy", x)
    settings = {"optimizations": [tf.lite.Optimize.DEFAULT], "representative_dataset": lambda: [[x]]}
    types = {"inference_input_type": tf.int8, "inference_output_type": tf.uint8}
    file = plain_file(model, "tflite", tmp_path / "plain", **settings, **types)

    assert k2sm.verify(path, file, inputs=tmp_path / "x.npy")["passed"]
