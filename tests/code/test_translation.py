"""Bytecode from the real interpreters, 2.7 and 3.4 to 3.15, read as source or refused."""

import base64
import gzip
import json
import marshal
import random
import struct

import pytest

from k2sm.code import Untranslatable, check_code_layer, read_lambda, replacement_names
from k2sm.code.bytecode.decoding import opcodes
from k2sm.source.architecture import parse_json
from k2sm.source.description import Layer
from support import ROOT, python

BYTECODE = json.loads(gzip.decompress((ROOT / "tests/fixtures/lambdas/bytecode.json.gz").read_bytes()))
SOURCES = {
    "identity": "lambda x: x",
    "scale": "lambda x: x / 127.5 - 1",
    "crop": "lambda x: x[:, 1:-1, ::2, ..., None]",
    "mean": "lambda x: K.mean(x, axis=1, keepdims=True)",
    "each": "lambda xs: K.concatenate([K.abs(x) for x in xs])",
    "static": "lambda x: x.get_shape().as_list()[1]",
    "size": "lambda x: K.reshape(x, (-1, latent_dim))",
    "shared": "lambda x: tf.nn.relu((_1 := K.random_normal(tf.shape(x)))) * _1",
    "comprehension": "lambda xs: [v * 2 for v in xs if v > 1]",
    "guards": "lambda x: x + 1",
}
CAUSES = {
    "imports_os": "uses os,",
    "evaluates": "uses eval,",
    "reads_file": "uses tf.io.read_file,",
    "reaches_inside": "__class__",
    "loops": "while loop",
    "catches": "try or with",
    "changes_alias": "in place",
    "changes_held": "in place",
    "recurses": "recursive",
}


def config_of(data, defaults=None, closure=None, **more):
    text = data if isinstance(data, str) else base64.encodebytes(data).decode()
    return {"function": [text, defaults, closure], "function_type": "lambda", **more}


def compiled(source):
    namespace = {}
    exec(source, namespace)
    return marshal.dumps(namespace["f"].__code__)


def test_the_fixture_holds_every_version():
    assert set(BYTECODE) == {f"{major}.{minor}" for major, minor in opcodes()}


@pytest.mark.parametrize("version", BYTECODE)
def test_each_python_gives_the_same_source(version):
    specs = {name: read_lambda(config_of(BYTECODE[version][name])) for name in SOURCES}
    assert {name: spec.source for name, spec in specs.items()} == SOURCES
    assert all(tuple(map(int, version.split("."))) in spec.function.pythons for spec in specs.values())
    assert {name: spec.missing_names for name, spec in specs.items() if spec.missing_names} == {"size": ["latent_dim"]}


@pytest.mark.parametrize("version", BYTECODE)
def test_a_refusal_names_the_construct_the_layer_and_both_remedies(version):
    for name, cause in CAUSES.items():
        with pytest.raises(Untranslatable, match=cause) as refused:
            check_code_layer(Layer("lambda", "Lambda", config_of(BYTECODE[version][name])))
        assert "'lambda'" in refused.value.cause
        assert all(part in refused.value.remedy for part in ("lambda_ ", "--custom-objects", "--trust-code", version))


def test_every_way_of_saving_code():
    text = BYTECODE["3.6"]["scale"]
    raw = base64.b64decode(text).decode("raw_unicode_escape")
    configs = [
        {"function": raw, "function_type": "lambda"},
        config_of(raw),
        {"function": {"class_name": "__tuple__", "items": [text, None, None]}, "function_type": "lambda"},
        {"function": {"class_name": "__tuple__", "config": {"value": [text, None, None]}}, "function_type": "lambda"},
        {"function": {"class_name": "__lambda__", "config": {"code": text, "defaults": None, "closure": None}}},
        {"function": {"class_name": "__lambda__", "config": {"value": [text, None, None]}}},
    ]
    assert {read_lambda(parse_json(json.dumps(config))).source for config in configs} == {SOURCES["scale"]}


def test_defaults_arguments_and_closures_become_values():
    code = compiled("f = (lambda c: lambda x, a=0, b=0, mask=None: x * a + b - c if mask is None else x)(0)")
    spec = read_lambda(config_of(code, [2, 3, None], [[1, 2]], arguments={"b": 0.5}))
    assert spec.source == "lambda x, mask: x * 2 + 0.5 - [1, 2] if mask is None else x"
    with pytest.raises(Untranslatable, match="function around it"):
        read_lambda(config_of(code, [2, 3, None]))
    with pytest.raises(Untranslatable, match="parameter 'a'"):
        read_lambda(config_of(code, None, [1]))


def test_a_function_saved_by_name_is_missing_unless_it_is_kerass_own():
    def by_name(module, name):
        return {"function": {"class_name": "function", "module": module, "config": name}}

    assert read_lambda({"function": "clip", "function_type": "function"}).missing_names == ["clip"]
    assert read_lambda(by_name("os", "system")).missing_names == ["system"]
    assert replacement_names(Layer("a.b", "Lambda", by_name("builtins", "Custom>f")))[:3] == ["a_b", "a.b", "f"]
    own = read_lambda(by_name("keras.ops", "tanh"))
    assert (own.source, own.missing_names) == ("keras.ops.tanh", [])


def test_code_that_means_two_things_is_refused():
    # This jump counts bytes up to 3.9 and words in 3.10, and the line table fits both.
    body = bytes([124, 0, 114, 4, 100, 0, 83, 0, 100, 1, 83, 0])
    pieces = [b"c", struct.pack("<6i", 1, 0, 0, 1, 1, 67), marshal.dumps(body, 2), marshal.dumps((1, 2), 2)]
    pieces += [marshal.dumps(part, 2) for part in ((), ("x",), (), (), "a.py", "f")]
    pieces += [struct.pack("<i", 1), marshal.dumps(bytes([0, 1, len(body), 0]), 2)]
    with pytest.raises(Untranslatable, match="several Python versions"):
        read_lambda(config_of(b"".join(pieces)))


def test_what_windows_altered_is_restored_or_refused():
    def on_windows(source):
        return config_of(marshal.dumps(eval(compile(source, "C:\\a.py", "eval")).__code__).replace(b"\\", b"/"))

    assert read_lambda(on_windows("lambda x: x * 0.17")).source == "lambda x: x * 0.17"
    with pytest.raises(Untranslatable, match="Windows"):
        read_lambda(on_windows("lambda x: x * 92"))
    unpacking = base64.b64decode(BYTECODE["3.7"]["unpacking"])
    assert b"\\" in unpacking
    assert read_lambda(config_of(unpacking.replace(b"\\", b"/"))).source == read_lambda(config_of(unpacking)).source


def test_sharing_keeps_the_source_short():
    doubling = compiled("def f(x):\n" + "    x = x * x\n" * 100 + "    return x")
    branching = compiled("def f(x):\n" + "    x = x + 1 if x.ndim else x\n" * 40 + "    return x")
    assert all(len(read_lambda(config_of(code)).source) < 3000 for code in (doubling, branching))


@pytest.mark.parametrize(
    "body",
    [
        "x = -x\n" * 200,
        "x = [x]\n" + "x = [*x, *x]\n" * 40,
        "f0 = lambda v: v\n" + "".join(f"f{i + 1} = lambda v: f{i}(v) + f{i}(v)\n" for i in range(30)) + "x = f30(x)\n",
    ],
    ids=["deep", "wide", "many calls"],
)
def test_growth_is_refused_at_a_limit(body):
    source = "def f(x):\n" + "".join(f"    {line}\n" for line in body.splitlines()) + "    return x"
    with pytest.raises(Untranslatable, match="more than"):
        read_lambda(config_of(compiled(source)))


def mutated(data, chance):
    data = bytearray(data)
    for _ in range(chance.choice([1, 1, 2, 6])):
        at = chance.randrange(min(len(data), chance.choice([120, len(data)])))
        change = [chance.choice([0, 1, 2, 3, 255, chance.randrange(256), chance.choice(data)])]
        data[at : at + chance.choice([1] * 8 + [0, 3])] = change
    return bytes(data)


def test_any_bytes_give_plain_source_or_a_refusal():
    chance = random.Random(0)
    samples = [base64.b64decode(text) for functions in BYTECODE.values() for text in functions.values()]
    translated = 0
    for _ in range(4000):
        try:
            text = read_lambda(config_of(mutated(chance.choice(samples), chance))).source
            translated += 1
        except Untranslatable as error:
            text = error.cause
        assert text.isprintable()
    assert 200 < translated < 3800


@pytest.mark.parametrize(
    "function", [None, 3, [], ["é", None, None], ["", 1, 2], {"class_name": "__lambda__"}, {"class_name": "function"}]
)
@pytest.mark.parametrize("kind", ["lambda", None])
def test_a_damaged_config_is_refused(function, kind):
    with pytest.raises(Untranslatable):
        read_lambda({"function": function, "function_type": kind})


@pytest.mark.parametrize(
    ("class_name", "config", "is_operation", "named"),
    [
        ("TensorFlowOpLayer", {"node_def": {"op": "ReadFile"}}, False, "ReadFile"),
        ("TensorFlowOpLayer", {"node_def": {"op": "EagerPyFunc"}}, False, "EagerPyFunc"),
        ("TFOpLambda", {"function": "io.write_file"}, False, "tf.io.write_file"),
        ("TFOpLambda", {"function": "einsum"}, False, "leaves out"),
        ("SlicingOpLambda", {"function": "numpy_function"}, False, "tf.numpy_function"),
        ("InstanceMethod", {"attr_name": "to_tensor"}, False, "to_tensor"),
        ("WhileLoop", {}, True, "WhileLoop"),
    ],
)
def test_an_op_outside_the_allow_list_is_refused(class_name, config, is_operation, named):
    with pytest.raises(Untranslatable, match=f"'op'.*{named}"):
        check_code_layer(Layer("op", class_name, config, is_operation=is_operation))


def test_importing_it_brings_in_no_heavy_library():
    loaded = python("-c", "import sys, k2sm.code; print(*sys.modules)").stdout.split()
    assert "k2sm.code" in loaded
    assert not {"tensorflow", "keras", "tf_keras"} & set(loaded)
