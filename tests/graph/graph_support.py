"""Build small graphs as passes get them, and check a pass for structure and numbers together."""

from collections import Counter

import numpy as np
import tensorflow as tf

from k2sm.arrays import LazyArray
from k2sm.graph.capture import endpoint_of
from k2sm.graph.cleanup import remove_dead_nodes
from k2sm.graph.frozen import FrozenGraph, Signature
from k2sm.graph.session import open_session

tf1 = tf.compat.v1


def frozen(build, shape=(None, 6, 6, 3)):
    """`build(x, weight)` returns the outputs; `weight(*shape)` makes a weight with positive values."""
    weights, random = {}, np.random.RandomState(0)

    def weight(*dimensions):
        tensor = tf1.placeholder(tf.float32, dimensions, name="weight")
        weights[tensor.op.name] = LazyArray.of(random.uniform(0.2, 1, dimensions).astype("float32"))
        return tensor

    with tf.Graph().as_default() as graph:
        x = tf1.placeholder(tf.float32, shape, name="x")
        outputs = [tf.identity(y, name="y") for y in tf.nest.flatten(build(x, weight))]
    signature = Signature([endpoint_of("x", x)], [endpoint_of(y.op.name, y) for y in outputs])
    return FrozenGraph(graph.as_graph_def(add_shapes=True), weights, {"serving_default": signature})


def evaluate(graph):
    x = np.random.RandomState(1).normal(size=[size or 2 for size in graph.signature.inputs[0].shape])
    feeds = {"x:0": x, **{f"{name}:0": array.read() for name, array in graph.weights.items()}}
    with open_session(graph.graph_def) as session:
        return session.run([output.tensor for output in graph.signature.outputs], feeds)


def ops_after(graph, *passes, expected=None):
    """Run the passes, check that the numbers and the argument stay as they were, and count the live ops."""
    expected, serialised = expected or evaluate(graph), graph.graph_def.SerializeToString(deterministic=True)
    result = graph
    for graph_pass in (*passes, remove_dead_nodes):
        result = graph_pass(result)
    assert graph.graph_def.SerializeToString(deterministic=True) == serialised, "a pass changed its argument"
    for got, want in zip(evaluate(result), expected):
        assert got.shape == want.shape
        np.testing.assert_allclose(got, want, rtol=1e-5, atol=1e-5)
    return Counter(node.op for node in result.graph_def.node)
