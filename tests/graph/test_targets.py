"""The passes for other converters. tests/formats takes their results through those converters."""

import numpy as np
import pytest
import tensorflow as tf
from graph_support import evaluate, frozen, ops_after

from k2sm.graph.nodes import SHAPES, every_node
from k2sm.graph.targets.ops import bound_softplus, draw_without_seeds, hide_dropout, spell_out_complements
from k2sm.graph.targets.shapes import pin_reshapes


def test_erfc_and_expm1_are_spelled_out():
    ops = ops_after(frozen(lambda x, weight: [tf.math.erfc(x), tf.math.expm1(x)]), spell_out_complements)

    assert (ops["Erfc"], ops["Expm1"], ops["Erf"], ops["Exp"]) == (0, 0, 1, 1)


def test_softplus_holds_far_from_zero():
    ops = ops_after(frozen(lambda x, weight: [tf.nn.softplus(x), tf.nn.softplus(300 * x)]), bound_softplus)

    assert ops["Softplus"] == 0


def test_a_reshape_gets_the_sizes_that_only_keras_knew():
    def build(x, weight):
        y = tf.reshape(x, tf.abs(tf.shape(x)))
        y.set_shape([None, None, 6, 3])
        return [y, tf.tensordot(x, weight(3, 4), 1)]

    graph = frozen(build, (None, None, 6, 3))
    ops_after(graph, pin_reshapes)

    with tf.Graph().as_default():
        plain = pin_reshapes(graph).graph_def
        for node in every_node(plain):
            if SHAPES in node.attr:
                del node.attr[SHAPES]
        (y,) = tf.import_graph_def(plain, return_elements=["y:0"])
    assert y.shape.as_list() == [None, None, 6, 3]


@pytest.mark.parametrize(("is_drawn", "expected"), [(True, "RandomStandardNormal"), (False, "StatelessRandomNormal")])
def test_only_a_seed_that_is_itself_drawn_is_dropped(is_drawn, expected):
    def build(x, weight):
        seed = tf.random.uniform([2], 0, 1000, tf.int32) if is_drawn else tf.constant([1, 2])
        return tf.raw_ops.StatelessRandomNormal(shape=tf.shape(x), seed=seed, name="draw")

    graph = draw_without_seeds(frozen(build))

    assert graph.nodes()["draw"].op == expected
    assert abs(np.std(evaluate(graph)[0]) - 1) < 0.3


def test_hidden_draws_keep_their_shape_and_range():
    graph = hide_dropout(frozen(lambda x, weight: tf.raw_ops.RandomUniform(shape=tf.shape(x), dtype=x.dtype, name="u")))

    (drawn,) = evaluate(graph)
    assert graph.nodes()["u"].op == "Reshape"
    assert drawn.shape == (2, 6, 6, 3)
    assert 0 <= drawn.min() < 0.2 < 0.8 < drawn.max() < 1
