import pytest
import tensorflow as tf
from graph_support import frozen, ops_after

from k2sm.graph.einsum import order_einsum_operands, spell_out_einsums
from support import IS_REFERENCE


@pytest.mark.skipif(IS_REFERENCE, reason="TensorFlow 1.15 makes no Einsum op")
@pytest.mark.parametrize(
    ("equation", "shape", "expected"),
    [
        ("...x,xy->...y", (3, 2), b"abcx,xy->abcy"),
        ("a...x,xb->b...a", (3, 2), b"acdx,xb->bcda"),
        ("abc...x,xy->abc...y", (3, 2), b"abcx,xy->abcy"),
        ("...ax,...xy->...ay", (1, 3, 2), b"...ax,...xy->...ay"),
    ],
)
def test_axes_are_spelt_out_unless_they_broadcast(equation, shape, expected):
    graph = frozen(lambda x, weight: tf.einsum(equation, x, weight(*shape)))

    assert ops_after(graph, spell_out_einsums)["Einsum"] == 1
    nodes = spell_out_einsums(graph).graph_def.node
    assert [node.attr["equation"].s for node in nodes if node.op == "Einsum"] == [expected]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("aecd,abcd->acbe", b"abcd,aecd->acbe"),
        ("abcd,aecd->acbe", b"abcd,aecd->acbe"),
        ("abcd,abcd->ab", b"abcd,abcd->ab"),
    ],
)
def test_operands_are_put_in_the_order_of_the_result(before, after):
    graph = frozen(lambda x, weight: tf.raw_ops.Einsum(inputs=[x, tf.exp(x)], equation=before))

    ops_after(graph, order_einsum_operands)

    assert order_einsum_operands(graph).nodes()["Einsum"].attr["equation"].s == after
