"""Each lowering keeps the numbers, and leaves only ops that TensorFlow 1.15 runs on a CPU."""

import numpy as np
import pytest
import tensorflow as tf
from graph_support import evaluate, frozen, ops_after, tf1

from k2sm.graph import lowering
from k2sm.graph.nodes import every_node
from support import IS_REFERENCE

later_ops = pytest.mark.skipif(IS_REFERENCE, reason="TensorFlow 1.15 cannot make these ops")


def in_nchw(operation):
    return lambda x, weight: tf.transpose(operation(tf.transpose(x, [0, 3, 1, 2]), weight, "NCHW"), [0, 2, 3, 1])


def steps(layout, rows, columns):
    return [1, 1, rows, columns] if layout == "NCHW" else [1, rows, columns, 1]


@pytest.mark.parametrize(
    "operation",
    [
        lambda x, weight, layout: tf1.nn.conv2d(x, weight(2, 3, 3, 2), steps(layout, 2, 1), "SAME", data_format=layout),
        lambda x, weight, layout: tf1.nn.max_pool(x, steps(layout, 3, 2), steps(layout, 1, 2), "VALID", layout),
        lambda x, weight, layout: tf1.space_to_depth(x, 2, data_format=layout),
    ],
)
def test_nchw_kernels_run_between_transposes(operation):
    expected = evaluate(frozen(lambda x, weight: operation(x, weight, "NHWC")))
    graph = frozen(in_nchw(operation))
    assert ops_after(graph, lowering.lower_nchw, expected=expected)["Transpose"] == 4
    assert not any(map(lowering.is_channels_first, lowering.lower_nchw(graph).graph_def.node))


def test_a_fused_norm_in_training_mode_is_spelled_out():
    def normalise(x, weight, layout):
        return tf1.nn.fused_batch_norm(x, weight(3), weight(3), data_format=layout)[0]

    expected = evaluate(frozen(lambda x, weight: normalise(x, weight, "NHWC")))
    ops = ops_after(frozen(in_nchw(normalise)), lowering.lower_layer_norm, expected=expected)
    assert not any("FusedBatchNorm" in op for op in ops)


def test_a_grouped_convolution_runs_group_by_group():
    def convolve(x, kernel):
        return tf1.nn.conv2d(x, kernel, [1, 2, 1, 1], "SAME")

    def by_group(x, weight):
        return tf.concat(list(map(convolve, tf.split(x, 3, -1), tf.split(weight(2, 2, 1, 6), 3, -1))), -1)

    graph = frozen(lambda x, weight: convolve(x, weight(2, 2, 1, 6)))
    assert ops_after(graph, lowering.lower_grouped_convolution, expected=evaluate(frozen(by_group)))["Conv2D"] == 3


@later_ops
def test_seeded_draws_stay_the_same():
    graph = frozen(lambda x, weight: x + tf.random.stateless_normal(tf.shape(x), [1, 2]))
    ops = ops_after(graph, lowering.lower_stateless_random)
    assert (ops["StatelessRandomNormal"], ops["StatelessRandomNormalV2"]) == (1, 0)


@later_ops
def test_one_diagonal_is_lowered_and_a_band_is_kept():
    graph = frozen(lambda x, weight: [tf.linalg.diag(x, k=1), tf.linalg.diag_part(x, k=(0, 1))])
    ops = ops_after(graph, lowering.lower_matrix_diagonals)
    assert (ops["MatrixDiagV2"], ops["MatrixDiagV3"], ops["MatrixDiagPartV3"]) == (1, 0, 1)


@later_ops
def test_a_product_of_int8_matrices_does_not_overflow():
    def product(x, weight):
        small = tf.cast(tf.tanh(x) * 127, tf.int8)
        return tf.matmul(small, small, adjoint_b=True, output_type=tf.int32)

    assert np.abs(evaluate(frozen(product))[0]).max() > 127
    assert "BatchMatMulV3" not in ops_after(frozen(product), lowering.lower_integer_matmul)


@later_ops
def test_the_body_of_a_loop_is_lowered_too():
    def loop(x, weight):
        def step(count, total):
            return count + 1, total + tf.random.stateless_uniform(tf.shape(total), [1, count])

        return tf.while_loop(lambda count, total: count < 2, step, [0, x])[1]

    graph = frozen(loop)
    assert ops_after(graph, lowering.lower_stateless_random)["StatelessWhile"] == 1
    inside = {node.op for node in every_node(lowering.lower_stateless_random(graph).graph_def)}
    assert "StatelessRandomUniformV2" not in inside
