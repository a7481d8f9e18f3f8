import math

import pytest
import tensorflow as tf
from graph_support import evaluate, frozen, ops_after, tf1
from hypothesis import example, given
from hypothesis import strategies as st

from k2sm.graph.branches import pin_learning_phase, take_constant_branches
from k2sm.graph.cleanup import (
    cancel_transposes,
    remove_custom_gradients,
    remove_dead_nodes,
    remove_identities,
    sort_nodes,
)
from k2sm.graph.compatibility import obstacles_on_1_15
from k2sm.graph.constants import fold_constants, fold_static_shapes
from k2sm.graph.inlining import inline_calls
from k2sm.graph.nodes import every_node
from k2sm.graph.padding import fold_padding
from k2sm.graph.portable import make_portable


def loop(x, step):
    return tf1.while_loop(lambda i, _: i < 3, lambda i, y: (i + 1, step(y)), (0, x))[1]


def test_dead_nodes_go_with_their_weights():
    graph = frozen(lambda x, weight: (tf.exp(x * weight(3)), tf.tanh(x))[1])
    assert ops_after(graph) == {"Placeholder": 1, "Tanh": 1, "Identity": 1}
    assert not remove_dead_nodes(graph).weights


def test_identities_go_and_a_layers_name_moves_to_their_source():
    graph = frozen(lambda x, weight: tf.exp(tf.identity(tf.stop_gradient(tf.tanh(x)), name="a/layer_output")))
    assert ops_after(graph, remove_identities) == {"Placeholder": 1, "Tanh": 1, "Exp": 1, "Identity": 1}
    assert remove_identities(graph).nodes()["a/layer_output"].op == "Tanh"


@pytest.mark.parametrize(("results", "hooks_left"), [(1, 0), (2, 1)])
def test_custom_gradient_goes_unless_it_has_several_results(results, hooks_left):
    hooked = tf.custom_gradient(lambda x: ([tf.tanh(x), tf.exp(x)][:results], lambda *gradients: gradients[0]))
    graph = frozen(lambda x, weight: hooked(x))
    assert ops_after(graph)["IdentityN"] == 1
    assert ops_after(graph, remove_custom_gradients)["IdentityN"] == hooks_left


def test_loops_survive_the_removal_of_identities():
    graph = frozen(lambda x, weight: loop(x, lambda y: tf.identity(y) * 2 + 1))
    assert ops_after(graph, sort_nodes, remove_identities, fold_static_shapes, fold_constants)["Identity"] < 4


def test_only_transposes_that_undo_each_other_cancel():
    def transposed(second):
        return frozen(lambda x, weight: tf.transpose(tf.transpose(x, [0, 3, 1, 2]), second))

    assert ops_after(transposed([0, 2, 3, 1]), cancel_transposes)["Transpose"] == 0
    assert ops_after(transposed([0, 3, 1, 2]), cancel_transposes)["Transpose"] == 2


def test_the_training_branch_goes_even_with_a_loop_and_a_condition_in_it():
    def build(x, weight):
        phase = tf1.placeholder_with_default(True, [], name="dropout/keras_learning_phase")
        return tf.cond(
            phase, lambda: loop(tf.cond(x[0, 0, 0, 0] > 0, lambda: x, lambda: -x), tf.sin), lambda: tf.tanh(x) * 2
        )

    expected = evaluate(frozen(lambda x, weight: tf.tanh(x) * 2))
    passes = (sort_nodes, pin_learning_phase, take_constant_branches, inline_calls, remove_identities)
    ops = ops_after(frozen(build), *passes, expected=expected)
    assert ops == {"Placeholder": 1, "Tanh": 1, "Const": 1, "Mul": 1, "Identity": 1}


def test_a_condition_on_the_input_stays():
    graph = frozen(lambda x, weight: tf.cond(tf.reduce_sum(x) > 0, lambda: x + 1, lambda: x - 1))
    ops = ops_after(graph, sort_nodes, take_constant_branches, remove_identities, fold_constants)
    assert ops["Merge"] + ops["StatelessIf"] == 1


def test_nested_calls_with_several_results_are_inlined():
    @tf.function(autograph=False)
    def halves(x):
        first, second = tf.split(x, 2, axis=1)
        return second, tf.nn.top_k(first).indices

    outer = tf.function(lambda x: [tf.cast(part, tf.float32) * 2 for part in halves(x)], autograph=False)
    ops = ops_after(frozen(lambda x, weight: outer(x)), inline_calls)
    assert (ops["PartitionedCall"], ops["Split"], ops["TopKV2"]) == (0, 1, 1)


def test_constant_computations_are_folded():
    def build(x, weight):
        first, second = tf.unstack(tf.math.rsqrt(weight(2, 3) + 1))
        return x * first + second

    ops = ops_after(frozen(build), fold_constants)
    assert (ops["Rsqrt"], ops["Unpack"], ops["Placeholder"]) == (0, 0, 3)


def test_random_and_growing_results_are_not_folded():
    graph = frozen(lambda x, weight: [tf.fill([500, 500], 2.0), 0 * tf.random.uniform([3])])
    ops = ops_after(graph, fold_constants)
    assert (ops["Fill"], ops["RandomUniform"]) == (1, 1)


def test_fixed_dimensions_are_folded_and_the_batch_is_not():
    graph = frozen(lambda x, weight: tf.reshape(x, [tf.shape(x)[0], tf.shape(x)[1] * tf.shape(x)[2], -1]))
    ops = ops_after(graph, fold_static_shapes, fold_constants)
    assert (ops["Shape"], ops["Mul"]) == (1, 0)


@given(st.integers(4, 7), st.integers(1, 4), st.integers(1, 3), st.integers(0, 1), st.integers(0, 2), st.booleans())
@example(6, 3, 2, 0, 1, True)
@example(7, 3, 2, 1, 1, False)
@example(6, 3, 2, 1, 1, False)
def test_only_the_padding_that_same_would_add_is_folded(size, width, stride, before, after, is_depthwise):
    def build(x, weight):
        convolve = tf.nn.depthwise_conv2d if is_depthwise else tf.nn.conv2d
        padded = tf.pad(x, [[0, 0], [before, after], [before, after], [0, 0]])
        return convolve(padded, weight(width, width, 3, 2), [1, stride, stride, 1], "VALID")

    needed = max((math.ceil(size / stride) - 1) * stride + width - size, 0)
    is_same = (before, after) == (needed // 2, math.ceil(needed / 2))
    assert ops_after(frozen(build, (None, size, size, 3)), fold_padding)["Pad"] == (not is_same)


def test_defaults_devices_and_seeds_are_stripped_in_functions_too():
    def build(x, weight):
        kernel = weight(3, 3)
        with tf.device("/device:GPU:1"):
            return loop(x, lambda y: tf.matmul(y, kernel) + 0 * tf.random.uniform([3], seed=7))

    graph = frozen(build, shape=(None, 3))
    nodes = list(every_node(make_portable(graph).graph_def))
    assert [sorted(set(node.attr) - {"_output_shapes"}) for node in nodes if node.op == "MatMul"] == [["T"]]
    assert not [node for node in nodes if node.device or "seed" in node.attr]
    assert ops_after(graph, make_portable)["Placeholder"] == 2
    assert not obstacles_on_1_15(make_portable(graph), graph.nodes())


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda node: setattr(node, "op", "FutureConv"), "lacks the op FutureConv"),
        (lambda node: setattr(node.attr["novelty"], "b", True), "lacks the attribute novelty"),
        (lambda node: setattr(node.attr["T"], "type", tf.bfloat16.as_datatype_enum), "no CPU kernel for bfloat16"),
        (lambda node: setattr(node.attr["data_format"], "s", b"NCHW"), "channels_first"),
    ],
)
def test_what_1_15_lacks_is_found(change, reason):
    graph = make_portable(frozen(lambda x, weight: tf.nn.conv2d(x, weight(1, 1, 3, 2), 1, "SAME", name="conv")))
    change(graph.nodes()["conv"])
    (obstacle,) = obstacles_on_1_15(graph, {})
    assert obstacle.node == "conv"
    assert reason in obstacle.reason


def test_grouped_convolution_is_found():
    graph = frozen(lambda x, weight: tf.nn.conv2d(x, weight(1, 1, 1, 3), 1, "SAME"))
    assert "grouped" in obstacles_on_1_15(make_portable(graph), graph.nodes())[0].reason
