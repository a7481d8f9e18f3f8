"""Each name that a Lambda may use gives, through bytecode and evaluation, what the real function gives."""

import base64
import functools
import json
import marshal
import math
import runpy

import name_rows as rows
import numpy as np
import pytest
import tensorflow as tf

from k2sm import stack
from k2sm.code import Untranslatable, allowed, read_lambda
from k2sm.code.evaluate import build_code_layer, tensorflow_names
from k2sm.code.evaluate.dialect import Dialect
from k2sm.code.evaluate.evaluation import as_function, resolve
from k2sm.errors import K2smError
from k2sm.meaning.assumptions import Assumptions
from k2sm.meaning.era import Era
from k2sm.source.architecture import parse_json
from k2sm.source.description import Layer, map_leaves
from k2sm.writers import KERAS3, STANDALONE, TF_KERAS, Writer
from support import IS_REFERENCE, ROOT

CHANCE = np.random.RandomState(0)
VALUES = {
    **{name: CHANCE.randn(*shape).astype("float32") for name, shape in {"x": (3, 4), "y": (3, 4)}.items()},
    "p": CHANCE.uniform(0.1, 0.9, (3, 4)).astype("float32"),
    "t": CHANCE.randn(3, 4, 2).astype("float32"),
    "image": CHANCE.randn(2, 4, 4, 3).astype("float32"),
    "i": np.int32([2, 0, 1]),
    "b": CHANCE.randn(3, 4) > 0,
}
TF_2 = Writer(TF_KERAS, (2, 15, 0), "tensorflow")
KERAS_3 = Writer(KERAS3, (3, 0, 0), "tensorflow")
# The writers whose own Keras is installed.
INSTALLED = (
    [Writer(STANDALONE, (2, 3, 1), "tensorflow"), Writer(TF_KERAS, (2, 2, 4), "tensorflow")] if IS_REFERENCE else [TF_2]
)
LATER = [] if IS_REFERENCE else [KERAS_3]
TABLES = {
    "python": (rows.PYTHON, "{}", [TF_2]),
    "numpy": (rows.NUMPY, "{}", [TF_2]),
    "backend": (rows.BACKEND, "K.{}", INSTALLED),
    "random backend": (rows.RANDOM_BACKEND, "K.{}", INSTALLED),
    "activations": (rows.ACTIVATIONS, "keras.activations.{}", INSTALLED + LATER),
    "applications": (rows.APPLICATIONS, "keras.applications.{}.preprocess_input", LATER),
    "ops": (rows.OPS, "keras.ops.{}", LATER),
    "random keras 3": (rows.RANDOM_KERAS_3, "keras.random.{}", LATER),
    "tensorflow": (rows.TENSORFLOW, "tf.{}", [TF_2]),
}


def cases(table):
    """Yield each name with a source that uses it, and the source to compare with."""
    text, pattern, _ = TABLES[table]
    for line in text.strip().splitlines():
        names, forms = line.split(" | ")
        for name in map(pattern.format, names.split()):
            for form in forms.split(" ; "):
                sources = (form if "$" in form else f"$({form})").replace("$", name).split(" => ")
                yield name, sources[0], sources[-1]


def dialect_of(writer, major=None):
    major = major or ("1" if IS_REFERENCE else "2")
    return Dialect(stack.kit_for(writer), Era(writer, Assumptions({"tensorflow": major})))


def translated(source, dialect, tensors):
    items = ", ".join(f"values[{index}]" for index in range(len(VALUES)))
    function = eval(f"lambda values: (lambda {', '.join(VALUES)}: {source})({items})")
    code = base64.b64encode(marshal.dumps(function.__code__)).decode()
    read = read_lambda({"function": [code, None, None], "function_type": "lambda"}).function
    return as_function(read.function, dialect, {})(list(tensors.values()))


def is_alike(got, expected, is_random):
    got, expected = np.asarray(got), np.asarray(expected)
    if got.shape != expected.shape:
        return False
    if is_random:
        return np.allclose([got.mean(), got.std()], [expected.mean(), expected.std()], rtol=0.08, atol=0.04)
    if got.dtype.kind in "OSU":
        return np.array_equal(got, expected)
    return np.allclose(got, expected, rtol=1e-5, atol=1e-6, equal_nan=True)


@pytest.mark.parametrize(
    ("table", "writer"), [(table, writer) for table, (*_, writers) in TABLES.items() for writer in writers], ids=str
)
def test_each_name_computes_what_the_real_one_does(table, writer):
    dialect = dialect_of(writer)
    keras, pairs, faults = dialect.kit.keras, {}, []
    names = {"K": keras.backend, "keras": keras, "ops": getattr(keras, "ops", None), "math": math, "np": np}
    with dialect.kit.building("float32"), tf.Graph().as_default(), tf.compat.v1.Session() as session:
        tensors = {name: tf.constant(value) for name, value in VALUES.items()}
        for _, source, real in cases(table):
            try:
                expected = tf.nest.flatten(eval(real, {**names, "tf": tf, "v1": tf.compat.v1, **tensors}))
                pairs[source] = tf.nest.flatten(translated(source, dialect, tensors)), expected
            except Exception as error:  # so that one run lists them all
                faults.append(f"{source}: {error!r}")
        computed = [one for pair in pairs.values() for side in pair for one in side if tf.is_tensor(one)]
        values = dict(zip(map(id, computed), session.run(computed)))
    for source, (got, expected) in pairs.items():
        dtypes = [[one.dtype for one in side if tf.is_tensor(one)] for side in (got, expected)]
        got, expected = ([values.get(id(one), one) for one in side] for side in (got, expected))
        are_alike = [is_alike(*pair, table.startswith("random")) for pair in zip(got, expected)]
        if len(got) != len(expected) or not all(are_alike) or dtypes[0] != dtypes[1]:
            faults.append(f"{source}: differs")
    assert not faults, "\n".join(faults)


@pytest.mark.skipif(IS_REFERENCE, reason="Keras 3 needs TensorFlow 2")
def test_each_keras_3_op_node_computes_what_keras_does():
    dialect, pairs = dialect_of(KERAS_3), {}
    keras = dialect.kit.keras
    inputs = {name: keras.Input(batch_shape=one.shape, dtype=str(one.dtype), name=name) for name, one in VALUES.items()}
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        given = {id(inputs[name]): tf.constant(value) for name, value in VALUES.items()}
        for _, source, _ in cases("ops"):
            try:
                result = eval(source, {"keras": keras, "ops": keras.ops, **inputs})
            except (IndexError, TypeError, ValueError):
                continue  # Keras cannot make a node of every call that it can compute
            history = getattr(tf.nest.flatten(result)[0], "_keras_history", None)
            node = history and history.operation._inbound_nodes[0]
            if not node or "lambda" in source or not all(id(one) in given for one in node.input_tensors):
                continue  # no node, or more than one
            entry = parse_json(json.dumps(keras.saving.serialize_keras_object(node.operation)))
            layer = Layer("op", entry["class_name"], entry["config"], is_operation=True)
            built = build_code_layer(layer, dialect.kit, dialect.era, {}, False, [])
            arguments = [node.arguments.args, node.arguments.kwargs]
            args, kwargs = map_leaves(lambda one: given.get(id(one), one), arguments)
            pairs[source] = [tf.nest.flatten(call(*args, **kwargs)) for call in (built, node.operation.call)]
        results = session.run(pairs)
    assert len(results) > 250
    assert not [source for source, pair in results.items() if not all(is_alike(*one, False) for one in zip(*pair))]


def test_every_name_has_a_row_or_is_tensorflows_own():
    tried = {allowed.split_api(name)[0] for table in TABLES for name, *_ in cases(table)}
    assert not allowed.LISTED - tried
    # The rest reach TensorFlow's function of that name, with the arguments that they were given.
    dialect, passed = dialect_of(TF_2), 0
    for name in sorted(allowed.DERIVED - tried):
        for major in (1, 2):
            path = name.replace("tf", f"compat.v{major}", 1)
            real = functools.reduce(lambda owner, part: getattr(owner, part, None), path.split("."), tf)
            if real is not None:
                assert resolve(f"tf.{path}", dialect).__wrapped__ is real, name
                passed += 1
    assert passed > 1500


def test_a_derived_function_gets_its_arguments_and_adds_only_pure_ops():
    def call(function, *args, **kwargs):
        return tensorflow_names._checked("tf.f", function, dialect_of(TF_2))(*args, **kwargs)

    with tf.Graph().as_default():
        x = tf.compat.v1.placeholder("float32", [2])
        assert call(lambda a, k=0, *more, **rest: (k, more, rest), x, 1, 2, e=3) == (1, (2,), {"e": 3})
        with pytest.raises(Untranslatable, match="op ReadFile"):
            call(lambda value: value + tf.strings.to_number(tf.io.read_file("a")), x)
        with pytest.raises(Untranslatable, match="limit"):
            resolve("tf.dynamic_partition", dialect_of(TF_2))(x, [0, 1], 10**8)


def test_arguments_that_tensorflow_2_reordered_follow_the_writer():
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        scores, targets = tf.constant(VALUES["x"]), tf.constant(VALUES["i"])
        old = resolve("tf.nn.in_top_k", dialect_of(Writer(STANDALONE, (2, 3, 1), "tensorflow"), "1"))(
            scores, targets, 2
        )
        new = resolve("tf.nn.in_top_k", dialect_of(TF_2))(targets, scores, 2)
        np.testing.assert_array_equal(*session.run([old, new]))
        undecided = Dialect(stack.kit_for(TF_2), Era(Writer(STANDALONE, (2, 3, 1), "tensorflow")))
        with pytest.raises(K2smError, match="--assume tensorflow"):
            resolve("tf.nn.in_top_k", undecided)(scores, targets, 2)


@pytest.mark.skipif(not tf.__version__.startswith("2.22."), reason="the list is derived from this release")
def test_the_stored_list_is_the_derived_one():
    assert runpy.run_path(str(ROOT / "tools/list_tensorflow_functions.py"))["derive"]() == allowed.TENSORFLOW


def test_nothing_that_reaches_outside_the_graph_is_allowed():
    names = "io.read_file io.write_file py_function numpy_function print Print Variable function load_op_library "
    names += "placeholder raw_ops.ReadFile raw_ops.PyFunc raw_ops.ImmutableConst raw_ops.While io.decode_proto"
    assert not [name for name in names.split() if allowed.is_name(f"tf.{name}")]
