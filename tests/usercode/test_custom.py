"""Loading the user's source. The fixtures named custom_layers check whole layers against their writers."""

import sys
import textwrap

import numpy as np
import pytest
import tensorflow as tf

from k2sm import stack
from k2sm.errors import K2smError
from k2sm.meaning.era import Era
from k2sm.usercode.loader import load_custom_objects, source_file
from k2sm.writers import KERAS1, KERAS3, STANDALONE, TF_KERAS, Writer
from support import IS_REFERENCE

KERAS_1 = Writer(KERAS1, (1, 2, 2), "tensorflow")
KERAS_2 = Writer(STANDALONE, (2, 2, 4), "tensorflow")
KERAS_2_3 = Writer(STANDALONE, (2, 3, 1), "tensorflow")
THEANO = Writer(STANDALONE, (2, 2, 4), "theano")
EITHER_TENSORFLOW = Writer(TF_KERAS, (2, 2, 4), "tensorflow")
TENSORFLOW_2 = Writer(TF_KERAS, (2, 4, 0), "tensorflow")
WRITERS = [KERAS_1, KERAS_2, EITHER_TENSORFLOW, TENSORFLOW_2]
WRITERS += [] if IS_REFERENCE else [Writer(KERAS3, (3, 0, 5), "tensorflow")]


def kit_of(writer):
    return stack.kit_for(writer)


@pytest.fixture
def load(tmp_path):
    def run(source, writer=KERAS_2, era=None):
        (tmp_path / "own.py").write_text(textwrap.dedent(source))
        return load_custom_objects([str(tmp_path / "own.py")], era or Era(writer))

    return run


def value_of(make):
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        return session.run(make())


@pytest.mark.parametrize("writer", WRITERS, ids=str)
def test_every_path_to_layer_gives_the_building_keras(load, writer):
    source = """
        import keras, keras.engine.topology, tensorflow as tf, tf_keras
        from keras.engine import base_layer
        from keras.layers.core import Layer as from_core
        from tensorflow.keras.layers import Layer as from_tensorflow
        from tensorflow.python.keras.layers import Layer as from_private

        def lazily():
            from keras.layers import Layer
            return Layer

        found = [keras.layers.Layer, keras.engine.topology.Layer, base_layer.Layer, tf.keras.layers.Layer]
        found += [tf_keras.layers.Layer, from_core, from_tensorflow, from_private]
    """
    objects = load(source, writer)
    assert {*objects["found"], objects["lazily"]()} == {kit_of(writer).keras.layers.Layer}


def test_the_callers_modules_and_registry_are_left_alone(load):
    keras = kit_of(KERAS_2).keras
    modules = {name: sys.modules.get(name) for name in ("keras", "tensorflow", "numpy", "own")}
    source = """
        from keras.utils.generic_utils import get_custom_objects
        from tensorflow.keras.utils import register_keras_serializable

        get_custom_objects().update(doubled=lambda x: 2 * x)

        @register_keras_serializable("mine", name="Tripled")
        def tripled(x):
            return 3 * x
    """
    objects = load(source)
    assert [objects[name](1) for name in ("doubled", "mine>Tripled", "Tripled")] == [2, 3, 3]
    assert "doubled" not in keras.utils.get_custom_objects()
    assert modules == {name: sys.modules.get(name) for name in modules}


def test_a_star_import_brings_what_it_used_to_and_no_class_of_the_users(load):
    objects = load("import tensorflow as tf\nfrom keras.layers import *\nused = K.sum, initializers.get, np.pi, tf.log")
    assert objects["used"][2] == np.pi
    assert "Dense" not in objects and "LSTM" not in objects


def test_an_import_that_is_gone_fails_only_when_used(load):
    source = """
        import theano.tensor as T
        from keras.utils.visualize_util import plot
        from tensorflow.contrib.no_such_part import Cell

        class Unused(Cell):
            pass

        def draw():
            plot()
    """
    with pytest.raises(K2smError, match=r"use keras\.utils\.visualize_util\.plot, but"):
        load(source, KERAS_1)["draw"]()


def test_a_package_and_its_neighbours_get_the_same_imports(tmp_path, monkeypatch):
    package = tmp_path / "project" / "nets"
    package.mkdir(parents=True)
    (package / "__init__.py").write_text("from .blocks import Block\n")
    (package / "blocks.py").write_text("from . import sizes\nfrom basis import Base\nclass Block(Base): n = sizes.N\n")
    (package / "sizes.py").write_text("N = len(xrange(3))\n")
    (tmp_path / "basis.py").write_text("from keras.engine.topology import Layer\nclass Base(Layer): pass\n")
    monkeypatch.chdir(tmp_path)

    block = load_custom_objects(["project.nets"], Era(KERAS_2))["Block"]

    assert block.n == 3 and isinstance(block(), kit_of(KERAS_2).keras.layers.Layer)
    assert source_file("project.nets.blocks") == package / "blocks.py"
    assert not {"project", "basis"} & set(sys.modules)


def test_dataclasses_with_postponed_annotations_load(load):
    source = "from __future__ import annotations\nimport dataclasses\n@dataclasses.dataclass\nclass Size:\n  n: int = 2"
    assert load(source, TENSORFLOW_2)["Size"]().n == 2


@pytest.mark.parametrize(
    ("source", "cause"),
    [("x = `1`", "SyntaxError"), ("raise SystemExit(1)", "SystemExit")],
)
def test_source_that_fails_is_named(load, source, cause):
    with pytest.raises(K2smError, match=rf"own\.py: The custom objects cannot be loaded.*{cause}"):
        load(source)


def test_a_name_that_is_no_file_or_module_is_refused():
    with pytest.raises(K2smError, match="neither a file nor a module"):
        source_file("no_such_file.py")


RESIZE = """
    import tensorflow as tf

    def resized():
        return tf.image.resize(tf.reshape([0.0, 4.0], [1, 1, 2, 1]), [1, 4])[0, 0, :, 0]

    def summed():
        return tf.reduce_sum(tf.log([[1.0, 1.0]]), 1, keep_dims=True)
"""


@pytest.mark.parametrize(("writer", "row"), [(KERAS_2, [0, 2, 4, 4]), (TENSORFLOW_2, [0, 1, 3, 4])], ids=str)
def test_tensorflow_has_the_writers_meaning(load, writer, row):
    assert value_of(load(RESIZE, writer)["resized"]).tolist() == row


def test_where_the_version_is_unknown_arguments_decide_or_the_call_is_refused(load):
    objects = load(RESIZE, KERAS_2_3)
    assert value_of(objects["summed"]).tolist() == [[0]]
    with pytest.raises(K2smError, match="--assume tensorflow="):
        value_of(objects["resized"])


MAKE_GRU = "import keras\ndef make(**options):\n  return keras.layers.GRU(2, **options).get_config()"


@pytest.mark.parametrize(
    ("writer", "gate", "resets_after"),
    [(KERAS_2, "hard_sigmoid", False), (KERAS_2_3, "sigmoid", False), (TENSORFLOW_2, "sigmoid", True)],
    ids=str,
)
def test_an_inner_rnn_has_the_writers_defaults(load, writer, gate, resets_after):
    config = load(MAKE_GRU, writer)["make"]()
    assert (config["recurrent_activation"], config["reset_after"]) == (gate, resets_after)


def test_an_inner_rnn_must_state_defaults_that_cannot_be_known(load):
    make = load(MAKE_GRU, EITHER_TENSORFLOW)["make"]
    assert make(recurrent_activation="sigmoid", reset_after=True)["reset_after"]
    with pytest.raises(K2smError, match=r"without recurrent_activation.*--assume tensorflow=1\|2"):
        make()


@pytest.mark.parametrize(
    ("writer", "call"),
    [
        (THEANO, "K.conv2d(None, None)"),
        (THEANO, "K.pool2d(None, (2, 2), padding='same')"),
        (THEANO, "keras.layers.Conv2D(1, 3)"),
        (KERAS_1, "keras.layers.Convolution2D(1, 3, 3)"),
    ],
)
def test_what_would_compute_something_else_is_refused(load, writer, call):
    with pytest.raises(K2smError, match="The custom objects use"):
        load(f"import keras\nfrom keras import backend as K\n{call}", writer)


@pytest.mark.parametrize(("shown", "ordering"), [((), "tf"), (["channels_first"], "th")])
def test_the_image_format_is_that_of_the_other_layers(load, shown, ordering):
    era = Era(KERAS_1, shown_data_formats=frozenset(shown))
    assert load("import keras.backend as K\nfound = K.image_dim_ordering()", era=era)["found"] == ordering
    assert "image data format" in era.assumptions.made[0].text


def test_dimensions_have_a_value_inside_the_layer_alone(load):
    source = """
        import tensorflow as tf

        class Width(tf.keras.layers.Layer):
            def compute_output_shape(self, input_shape):
                return input_shape[-1].value
    """
    dimension_type = type(tf.TensorShape([3])[0])
    assert load(source, EITHER_TENSORFLOW)["Width"]().compute_output_shape(tf.TensorShape([2, 3])) == 3
    assert type(tf.TensorShape([3])[0]) is dimension_type
