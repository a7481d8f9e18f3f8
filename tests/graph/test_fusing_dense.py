import pytest
import tensorflow as tf
from graph_support import evaluate, frozen, ops_after

from k2sm.graph.fusing_dense import flatten_projections, simplify_layer_norms
from k2sm.graph.lowering import lower_layer_norm
from k2sm.graph.passes import optimise

SHAPE = (None, 5, 6)


def einsum(equation, *operands):
    return tf.raw_ops.Einsum(inputs=list(operands), equation=equation)


PROJECTIONS = {
    "heads": lambda x, weight: einsum("abc,cde->abde", x, weight(6, 2, 3)) + weight(2, 3),
    "two axes summed": lambda x, weight: einsum("abcd,cde->abe", tf.stack([x, -x], 2), weight(2, 6, 4)) + weight(4),
    "batched": lambda x, weight: tf.reshape(x @ weight(6, 8), [-1, 5, 2, 4]) + weight(2, 4),
    "dense": lambda x, weight: tf.nn.relu(tf.nn.bias_add(tf.tensordot(x, weight(6, 4), 1), weight(4))),
}
OTHERS = {
    "swapped result": lambda x, weight: einsum("abc,cde->abed", x, weight(6, 3, 3)) + weight(3, 3),
    "summed over steps": lambda x, weight: einsum("abc,bd->acd", x, weight(5, 4)) + weight(4),
    "bias for each step": lambda x, weight: einsum("abc,cd->abd", x, weight(6, 5)) + weight(5, 1),
    "transposed kernel": lambda x, weight: tf.matmul(x, weight(6, 6), transpose_b=True) + weight(6),
}


@pytest.mark.parametrize("name", PROJECTIONS)
def test_a_projection_becomes_one_product_with_its_bias(name):
    graph = flatten_projections(optimise(frozen(PROJECTIONS[name], SHAPE)))
    ops = ops_after(frozen(PROJECTIONS[name], SHAPE), optimise, flatten_projections)

    (bias,) = [node for node in graph.graph_def.node if node.op == "BiasAdd"]
    assert graph.nodes()[bias.input[0]].op == "MatMul"
    assert not ops["Einsum"] + ops["BatchMatMulV2"] + ops["Shape"]


@pytest.mark.parametrize("name", OTHERS)
def test_other_products_are_left_alone(name):
    graph = frozen(OTHERS[name], SHAPE)
    assert flatten_projections(graph) is graph


@pytest.mark.parametrize(("axis", "is_simplified"), [(2, True), (1, False)])
def test_only_a_norm_of_the_last_axis_is_simplified(axis, is_simplified):
    def build(x, weight):
        shape = tf.shape(x)
        rows = tf.reduce_prod(shape[:axis])
        dressed = tf.reshape(x, [1, rows, tf.reduce_prod(shape[axis:]), 1])
        normalised = tf.compat.v1.nn.fused_batch_norm(dressed, tf.ones([rows]), tf.zeros([rows]), data_format="NCHW")
        return tf.reshape(normalised[0], tf.shape(x))

    graph = frozen(build, SHAPE)
    ops = ops_after(graph, optimise, simplify_layer_norms, expected=evaluate(lower_layer_norm(graph)))
    assert (not ops["Reshape"]) == is_simplified
