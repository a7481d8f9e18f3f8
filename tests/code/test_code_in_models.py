"""Whole models whose code needs more than translating: library functions, doubts, replacements and refusals."""

import base64
import marshal
import re
from contextlib import ExitStack

import numpy as np
import pytest
import tensorflow as tf

import k2sm
from k2sm import stack
from k2sm.code import check_code_layers, read_lambda, translation
from k2sm.errors import K2smError
from k2sm.source.description import Layer
from k2sm.source.reader import read_source
from k2sm.writers import TF_KERAS, Writer
from support import IS_REFERENCE, assert_serves_predictions, normal, saved, served

X = normal(3, 4)


@pytest.fixture
def keras():
    keras = stack.kit_for(Writer(TF_KERAS, (), "tensorflow")).keras
    keras.backend.clear_session()
    return keras


@pytest.fixture
def convert(tmp_path):
    def run(model, source=None, **options):
        if source:
            (tmp_path / "own.py").write_text(source)
            options["custom_objects"] = tmp_path / "own.py"
        if not (tmp_path / "model.h5").exists():
            saved(model, tmp_path / "model.h5")
        return k2sm.convert(tmp_path / "model.h5", tmp_path / "export", quick=True, **options)

    return run


def lambda_of(source, **names):
    return eval(source, names)


def test_a_lambda_of_a_librarys_own_function(keras, convert):
    x = keras.Input((2, 2, 3))
    functions = [tf.nn.relu]
    if IS_REFERENCE:
        functions += [tf.abs, tf.compat.v2.nn.softmax, keras.backend.ones_like, keras.activations.softplus]
    else:
        functions += [keras.applications.resnet50.preprocess_input, keras.applications.xception.preprocess_input]
    outputs = [keras.layers.Lambda(function)(x) for function in functions]
    model = keras.Model(x, outputs)
    assert_serves_predictions(convert(model), model, [normal(3, 2, 2, 3)], atol=1e-4)


def test_a_decorated_function_is_read_by_the_name_that_its_decorator_holds():
    def config(module, held):
        source = "(lambda fn: lambda *args, **kwargs: fn(*args, **kwargs))(0)"
        code = eval(compile(source, "/site-packages/tensorflow/python/util/traceback_utils.py", "eval")).__code__
        function = [base64.b64encode(marshal.dumps(code)).decode(), None, [held]]
        return {"function": function, "function_type": "lambda", "module": module}

    assert read_lambda(config("tensorflow.python.ops.nn_ops", "softmax_v2")).source == "tf.compat.v2.math.softmax"
    assert (
        read_lambda({**config("keras.backend", "mean"), "arguments": {"axis": 1}}).source
        == "lambda x: K.mean(x, axis=1)"
    )
    for held, cause in (("op_dispatch_handler", "only TensorFlow's decorator"), ("read_file", "function read_file")):
        with pytest.raises(K2smError, match=cause):
            read_lambda(config("tensorflow.python.ops.io_ops", held))


def test_functions_and_ops_beyond_the_common_ones(keras, convert):
    x = keras.Input((6, 4))
    source = "lambda t: tf.image.combined_non_max_suppression(t[:, :, None], t, 2, 3).nmsed_scores"
    outputs = [keras.layers.Lambda(lambda_of(source, tf=tf))(x), tf.quantization.fake_quant_with_min_max_args(x, -1, 1)]
    if not IS_REFERENCE:
        outputs += tf.image.combined_non_max_suppression(tf.expand_dims(x, 2), x, 2, 3)[:2]
        outputs.append(tf.maximum(tf.constant(0.1, "float64"), tf.cast(x, "float64")))
    model = keras.Model(x, outputs)
    assert_serves_predictions(convert(model), model, [normal(3, 6, 4)])


def test_a_cast_to_half_precision_rounds_in_lambdas_and_op_layers_alike(keras, convert):
    x = keras.Input((4,))
    rounded = lambda_of("lambda t: tf.cast(tf.cast(t, tf.float16), 'float32')", tf=tf)
    report = convert(keras.Model(x, [rounded(x), keras.layers.Lambda(rounded)(x)]))
    np.testing.assert_array_equal(served(report, [X]), [X.astype("float16")] * 2)


def test_the_default_data_format_is_that_of_the_models_layers(keras, convert):
    x = keras.Input((2, 4, 4))
    pool = lambda_of("lambda t: K.pool2d(t, (2, 2), (2, 2))", K=keras.backend)
    model = keras.Model(x, keras.layers.Lambda(pool)(keras.layers.ZeroPadding2D(0, "channels_first")(x)))
    images = normal(3, 2, 4, 4)
    expected = images.reshape(3, 2, 2, 2, 2, 2).max((3, 5))
    np.testing.assert_array_equal(served(convert(model), [images])[0], expected)


@pytest.mark.parametrize(("choice", "expected"), [("list", X * 2), ("tensor", X[0] * 2)])
def test_a_list_of_one_is_a_doubt_that_the_user_settles(keras, convert, choice, expected):
    x = keras.Input((4,))
    model = keras.Model(x, keras.layers.Lambda(lambda parts: parts[0] * 2)([x]))
    with pytest.raises(K2smError, match=r"--assume single-input=list\|tensor"):
        convert(model)
    np.testing.assert_array_equal(served(convert(model, assume={"single-input": choice}), [X])[0], expected)


def test_a_helper_that_shares_the_layers_name_does_not_replace_it(keras, convert):
    x = keras.Input((4,))
    scaled = keras.layers.Lambda(lambda_of("lambda t: scale(t, 3)", scale=lambda t, by: t * by), name="scale")(x)
    model = keras.Model(x, keras.layers.Lambda(lambda t: t, name="shift")(scaled))
    report = convert(model, "def scale(t, by=1): return t * by\ndef shift(t): return t + 1")
    np.testing.assert_allclose(served(report, [X])[0], X * 3 + 1, atol=1e-6)
    assert re.findall(r"The function (\w+) of the custom objects replaces", str(report["notes"])) == ["shift"]


def test_identical_lambdas_get_one_refusal_and_one_replacement(keras, convert):
    layers = [keras.layers.Lambda(lambda_of("\n" * line + "lambda t: t * len(repr(10))")) for line in range(7)]
    model = keras.Sequential([keras.layers.InputLayer((4,)), *layers])
    (error,) = check_code_layers([Layer(one.name, "Lambda", one.get_config()) for one in layers])
    assert "and 2 more" in error.cause
    (name,) = re.findall(r"named (\w+), which replaces them all", error.remedy)
    assert_serves_predictions(convert(model, f"def {name}(t): return t * 2"), model, [X])


def test_a_model_that_ends_in_its_loss_is_told_which_layer_to_export(keras, convert, tmp_path):
    x, labels = keras.Input((4,)), keras.Input((4,))
    loss = keras.layers.Lambda(lambda pair: (pair[0] - pair[1]) * len(repr(1)))
    model = keras.Model([x, labels], loss([keras.layers.Dense(4, name="scores")(x), labels]))
    with ExitStack() as files:
        described = read_source(saved(model, tmp_path / "model.h5"), None, files).model
        (error,) = check_code_layers(described.walk(), described.outputs)
    assert "--output-layer scores." in error.remedy
    assert_serves_predictions(
        convert(model, output_layer=["scores"]), keras.Model(x, model.get_layer("scores").output), [X]
    )


def test_a_bound_method_is_named_and_can_be_supplied(keras, convert):
    source = "class Net:\n    gain = 4.0\n    def amplify(self, x): return x * self.gain\n"
    names = {}
    exec(source, names)
    model = keras.Sequential([keras.layers.Lambda(names["Net"]().amplify, input_shape=(4,))])
    with pytest.raises(K2smError, match=r"method Net\.amplify.*`amplify = Net\(\)\.amplify`"):
        convert(model, source)
    assert_serves_predictions(convert(model, source + "amplify = Net().amplify"), model, [X])


@pytest.mark.parametrize("rest", ["", "def applied(t): return inner(t)"], ids=["translated", "replaced"])
def test_a_model_inside_a_lambda_is_refused_for_its_unsaved_weights(keras, convert, rest):
    function = lambda_of("lambda t: inner(t)", inner=lambda t: t)
    model = keras.Sequential([keras.layers.Lambda(function, name="applied", input_shape=(4,))])
    source = "from tensorflow import keras\ninner = keras.Sequential([keras.layers.Dense(4, input_shape=(4,))])\n"
    with pytest.raises(K2smError, match=r"Sequential inner.*saves no weights"):
        convert(model, source + rest)


def test_a_lambda_is_translated_once_unless_its_config_changes(keras, convert, monkeypatch):
    calls, real = [], translation.translate
    monkeypatch.setattr(translation, "translate", lambda *args: calls.append(args) or real(*args))
    layer = keras.layers.Lambda(lambda t, by=1: t * 0.3125 * by, input_shape=(4,))
    convert(keras.Sequential([layer]))
    assert len(calls) == 1
    assert read_lambda({**layer.get_config(), "arguments": {"by": 7}}).source == "lambda t: t * 0.3125 * 7"
