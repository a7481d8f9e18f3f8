"""Translated code, computed. The meanings of old releases are tested by the cases in tests/fixtures/lambdas."""

import base64
import gzip
import json
import marshal
import runpy

import numpy as np
import pytest
import tensorflow as tf

import k2sm
from k2sm import stack
from k2sm.code import Untranslatable, read_lambda
from k2sm.code.evaluate import build_code_layer, operators
from k2sm.code.evaluate.dialect import Dialect
from k2sm.code.evaluate.evaluation import as_function, resolve
from k2sm.errors import InternalError, K2smError
from k2sm.meaning.assumptions import Assumptions, Unsettled
from k2sm.meaning.era import Era
from k2sm.source.description import Layer
from k2sm.writers import KERAS1, STANDALONE, TF_KERAS, Writer
from support import IS_REFERENCE, ROOT, assert_serves_predictions, fresh, normal, saved, served

FIXTURES = ROOT / "tests/fixtures/lambdas"
BYTECODE = json.loads(gzip.decompress((FIXTURES / "bytecode.json.gz").read_bytes()))
KERAS_2_2 = Writer(STANDALONE, (2, 2, 4), "tensorflow")
TF_1_OR_2 = Writer(TF_KERAS, (2, 2, 4), "tensorflow")
TF_2 = Writer(TF_KERAS, (2, 15, 0), "tensorflow")
X = normal(3, 4)


def dialect_of(writer, pythons=(), **assumed):
    return Dialect(stack.kit_for(writer), Era(writer, Assumptions(assumed)), pythons)


def config_of(source, closure=None, **more):
    function = eval(source)
    code = base64.b64encode(marshal.dumps(function.__code__)).decode()
    return {"function": [code, function.__defaults__, closure], "function_type": "lambda", **more}


def computed(config, writer=KERAS_2_2, custom_objects=None, trust_code=False, class_name="Lambda", x=X, imported=None):
    """Call a layer on `x`, and return its result with the static shape."""
    kit = dialect_of(writer).kit
    with kit.building("float32"), tf.Graph().as_default(), tf.compat.v1.Session() as session:
        placeholder = tf.compat.v1.placeholder(x.dtype, (None, *x.shape[1:]))
        built = build_code_layer(
            Layer("code", class_name, config), kit, Era(writer), custom_objects or {}, trust_code, [], imported
        )
        result = built(kit.keras.Input(tensor=placeholder))
        values = session.run(result, {placeholder: x})
    return values, result.shape.as_list()


@pytest.mark.parametrize("version", BYTECODE)
def test_each_pythons_bytecode_computes_what_its_source_does(version):
    source = runpy.run_path(str(FIXTURES / "functions.py"))
    for group, value in (("of_number", source["X"]), ("of_list", source["XS"])):
        for name, function in source[group]().items():
            read = read_lambda({"function": [BYTECODE[version][name], None, None], "function_type": "lambda"}).function
            assert as_function(read.function, dialect_of(KERAS_2_2, read.pythons), {})(value) == function(value), name


def test_python_2_divides_and_rounds_in_its_own_way():
    read = read_lambda({"function": [BYTECODE["2.7"]["division"], None, None], "function_type": "lambda"}).function
    function = as_function(read.function, dialect_of(KERAS_2_2, read.pythons), {})
    assert function(7) == (3, 3.5, 3.0, 1.5)
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        assert session.run(function(tf.constant(-7))[0]) == -4


@pytest.mark.parametrize(
    "source",
    [
        "lambda n: n ** n ** n",
        "lambda n: 1 << n ** 5",
        "lambda n: [0] * n ** 5",
        "lambda n: 'a' * n ** 5",
        "lambda n: range(n ** 5)",
        "lambda n: round(n, -n ** 5)",
        "lambda n: np.zeros((n ** 3, n ** 3))",
        "lambda n: np.arange(n ** 5)",
        "lambda n: np.ones((n * n, 1)) + np.ones(n * n)",
        "lambda n: [a + b + c for a in range(n) for b in range(n) for c in range(n)]",
        "lambda n: [[[[[0] * n] * n] * n] * n] * n",
        "lambda n: tf.split(tf.zeros(4), n ** 4)",
        "lambda n: tf.unstack(tf.zeros(n ** 4))",
        "lambda n: K.zeros((n ** 3, n ** 3))",
    ],
)
def test_evaluation_stops_at_its_limits(source):
    function = as_function(read_lambda(config_of(source)).function.function, dialect_of(KERAS_2_2), {})
    with tf.Graph().as_default(), pytest.raises(Untranslatable, match="limit"):
        function(100)


def test_a_shared_draw_is_one_draw_and_a_loop_draws_anew():
    once = "lambda x: (lambda noise: K.stack([noise + x for _ in range(2)]))(K.random_normal((4,)))"
    anew = "lambda x: K.stack([K.random_normal((4,)) + x for _ in range(2)])"
    assert np.array_equal(*computed(config_of(once))[0])
    assert not np.array_equal(*computed(config_of(anew))[0])


def test_a_saved_list_is_an_array_only_where_no_list_would_do():
    np.testing.assert_allclose(computed(config_of("(lambda m: lambda x: x - m / 2)(0)", [[2.0] * 4]))[0], X - 1)
    assert computed(config_of("(lambda s: lambda x: K.reshape(x, (-1,) + s))(0)", [[2, 2]]))[1] == [None, 2, 2]
    with pytest.raises(K2smError, match="a list or an array"):
        computed(config_of("(lambda m: lambda x: x - m * 2)(0)", [[2.0, 1.0]]))


def test_the_user_or_the_python_settles_which_tensorflow_it_was():
    def has_half_pixel_centres(dialect):
        with tf.Graph().as_default():
            return resolve("tf.image.resize", dialect)(tf.zeros((1, 2, 2, 1)), (4, 4)).op.get_attr("half_pixel_centers")

    with pytest.raises(Unsettled, match="--assume tensorflow="):
        has_half_pixel_centres(dialect_of(TF_1_OR_2, ((3, 7),)))
    assert has_half_pixel_centres(dialect_of(TF_1_OR_2, ((3, 7),), tensorflow="2"))
    assert not has_half_pixel_centres(dialect_of(TF_1_OR_2, ((3, 8),), tensorflow="1"))
    for python, assumed in (((3, 8), ["tensorflow"]), ((3, 9), [])):
        dialect = dialect_of(TF_1_OR_2, (python,))
        assert has_half_pixel_centres(dialect)
        assert [one.name for one in dialect.era.assumptions.made] == assumed


def test_a_meaning_that_nothing_can_settle_is_refused():
    with tf.Graph().as_default(), pytest.raises(Untranslatable, match="changed between releases"):
        resolve("tf.mod", dialect_of(Writer(KERAS1, (1, 2, 2), "tensorflow")))(tf.zeros(2), 2)


def test_only_tf_keras_passes_training():
    config = config_of("lambda x, training=True: x * 2 if training else x")
    np.testing.assert_allclose(computed(config, KERAS_2_2)[0], X * 2)
    np.testing.assert_allclose(computed(config, TF_2)[0], X)


def test_a_declared_shape_fills_in_only_what_is_unknown():
    opaque = "lambda x: tf.boolean_mask(x, x[0] > -9, axis=1)"
    function = config_of("lambda shape: (shape[0], shape[1])")["function"]
    assert computed(config_of(opaque))[1] == [None, None]
    assert computed(config_of(opaque, output_shape=[4]))[1] == [None, 4]
    assert computed(config_of(opaque, output_shape=function, output_shape_type="lambda"))[1] == [None, 4]
    assert computed(config_of("lambda x: x + 1", output_shape=[9]))[1] == [None, 4]


def test_the_users_function_wins_and_gets_the_arguments():
    config = config_of("lambda x, by: x + by", arguments={"by": 3.0})
    np.testing.assert_allclose(computed(config, custom_objects={"code": lambda x, by: x * by})[0], X * 3)
    np.testing.assert_allclose(computed(config, custom_objects={"code": lambda x: -x})[0], -X)


def test_the_users_file_supplies_globals_but_not_all_that_it_imports():
    from math import sqrt
    from os import getenv

    objects = {"custom_objects": {"size": 4}, "imported": {"sqrt": sqrt, "getenv": getenv}}
    np.testing.assert_allclose(computed(config_of("lambda x: x / sqrt(size)"), **objects)[0], X / 2)
    for config in (config_of("lambda x: getenv('A', x)"), {"function": "getenv", "function_type": "function"}):
        with pytest.raises(K2smError, match="not in the file: 'getenv'"):
            computed(config, **objects)


def test_untranslatable_code_runs_only_if_trusted_and_from_this_python():
    config = config_of("lambda x: x * len(repr(10))")
    with pytest.raises(K2smError, match=r"'code'.*repr.*--custom-objects.*--trust-code"):
        computed(config)
    np.testing.assert_allclose(computed(config, trust_code=True)[0], X * 2)
    with pytest.raises(K2smError, match=r"\(2\.7\)"):
        computed({**config, "function": [BYTECODE["2.7"]["loops"], None, None]}, trust_code=True)


def test_so_does_code_that_fails_only_on_its_values():
    config = config_of("lambda x: x * len(('%d' + 'a' * len(x.shape)) % 1)")
    with pytest.raises(K2smError, match=r"(?s)'code'.*formatted string.*--custom-objects.*--trust-code"):
        computed(config)
    np.testing.assert_allclose(computed(config, trust_code=True)[0], X * 3)


def test_a_raw_ops_constants_get_the_dtype_that_it_needs():
    node = {"op": "Sub", "attr": {"T": {"type": "DT_DOUBLE"}}}
    layer = {"writer": TF_1_OR_2, "class_name": "TensorFlowOpLayer", "x": X.astype("float64")}
    np.testing.assert_array_equal(computed({"node_def": node, "constants": {"0": 0.1}}, **layer)[0], 0.1 - layer["x"])
    serialised = tf.compat.v1.NodeDef(op="ReadFile").SerializeToString().decode()
    with pytest.raises(K2smError, match="ReadFile"):
        computed({"node_def": serialised}, **layer)


def test_code_inside_time_distributed_and_masks(tmp_path):
    keras = dialect_of(TF_2).kit.keras
    layers = keras.layers
    step = layers.Input((4,))
    hidden = layers.Dense(4)(layers.Lambda(lambda x: x * 2)(step))
    # tf.keras 1.15 cannot itself run an op layer there.
    inner = keras.Model(step, hidden if IS_REFERENCE else tf.tanh(hidden[:, 1:] + 1.0))
    sequences = layers.Input((5, 4))
    mapped = layers.TimeDistributed(layers.Lambda(lambda x: -x))(layers.TimeDistributed(inner)(sequences))
    masked = layers.Masking()(sequences)
    # Nor can it save a function that takes the mask.
    shift = (lambda x: x + 1) if IS_REFERENCE else (lambda x, mask: x + tf.cast(mask, "float32")[..., None])
    kept = layers.Lambda(shift, mask=lambda x, mask: mask)(masked)
    dropped = layers.Lambda(lambda x: x + 1)(masked)
    model = keras.Model(sequences, [mapped, layers.SimpleRNN(2)(kept), layers.SimpleRNN(2)(dropped)])
    inputs = normal(3, 5, 4)
    inputs[:, 3:] = 0
    report = k2sm.convert(saved(model, tmp_path / "model.h5"), tmp_path / "export")
    assert_serves_predictions(report, model, [inputs])


@pytest.mark.skipif(IS_REFERENCE, reason="Keras 3 needs TensorFlow 2")
@pytest.mark.parametrize("file", ["model.h5", "model.keras"])
def test_keras_3_ops_whose_arguments_are_split_between_config_and_call(file, tmp_path):
    keras = fresh("keras")
    ops, step = keras.ops, keras.Input((4,))
    padded = ops.pad(keras.layers.Lambda(lambda x: x * 2)(step)[..., None, 1:], [[0, 0], [0, 1], [1, 0]], "constant", 2)
    inner = keras.Model(step, ops.einsum("bij,bj->bi", ops.hard_sigmoid(padded), step))
    sequences = keras.Input((5, 4))
    mapped = keras.layers.TimeDistributed(inner)(sequences)
    model = keras.Model(sequences, ops.average(mapped, axis=1, weights=ops.exp(mapped)))
    report = k2sm.convert(saved(model, tmp_path / file), tmp_path / "export")
    assert_serves_predictions(report, model, [normal(3, 5, 4)])


def test_sampling_stays_random_and_its_export_repeatable(keras, tmp_path):
    source = "lambda x: x + K.random_normal(K.shape(x))"
    model = keras.Sequential([keras.layers.Lambda(eval(source, {"K": keras.backend}), input_shape=(4,))])
    path = saved(model, tmp_path / "model.h5")
    report, _ = (k2sm.convert(path, tmp_path / name) for name in "ab")
    assert report["random"]
    assert not np.array_equal(served(report, [X]), served(report, [X]))
    assert (tmp_path / "a/saved_model.pb").read_bytes() == (tmp_path / "b/saved_model.pb").read_bytes()


@pytest.mark.parametrize("trust_code", [False, True])
def test_a_bug_in_evaluating_is_reported_as_ours(monkeypatch, trust_code):
    monkeypatch.delattr(operators, "like_tensors")
    with pytest.raises(InternalError, match=r"layer 'code'.*NameError"):
        computed(config_of("lambda x: x + 1"), trust_code=trust_code)


def test_code_that_fails_is_not_run_in_the_hope_that_it_will_not():
    with pytest.raises(K2smError, match=r"'code'.*fails with ValueError"):
        computed(config_of("lambda x: K.reshape(x[1], (5,))"), trust_code=True)
