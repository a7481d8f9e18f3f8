"""Plainer forms of what a transformer's block does between its attentions."""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from k2sm.arrays import element_count
from k2sm.graph.capture import is_layer_output
from k2sm.graph.frozen import FrozenGraph
from k2sm.graph.nodes import consumers
from k2sm.graph.patterns import ADD, Tensor, require
from k2sm.graph.splicing import Splice, rewrite_each


def flatten_projections(graph: FrozenGraph) -> FrozenGraph:
    """Project all steps as the rows of one matrix, so that TensorFlow adds the bias inside the product's kernel.

    Before:  Einsum(x, kernel), BatchMatMul(x, kernel) or Tensordot's reshapes, then a bias and perhaps Relu
    After:   Reshape(Relu(BiasAdd(MatMul(Reshape(x), kernel), bias)))
    Kept:    a product that another node reads, and one whose result has an open size beside the batch.
    """
    readers = consumers(graph.graph_def.node)

    def only_read_once(tensor: Tensor) -> Tensor:
        require(len(readers[tensor.name]) == 1)
        return tensor

    def factors(product: Tensor) -> tuple[Tensor, Tensor, int]:
        """The operand, the kernel, and how many of the kernel's axes are summed over."""
        if product.op == "Reshape":
            product = only_read_once(product.inputs("Reshape")[0])
        operands = product.inputs("MatMul", "BatchMatMulV2", "Einsum")
        require(len(operands) == 2 and operands[1].name in graph.weights)
        x, kernel = operands
        if product.op != "Einsum":
            is_flipped = any(product.attribute(key).b for key in ("transpose_a", "transpose_b", "adj_x", "adj_y"))
            require(not is_flipped and len(kernel.shape) == 2)
            return x, kernel, 1
        left, right, result = product.attribute("equation").s.decode().replace("->", ",").split(",")
        count = len(set(left) & set(right))
        require(count and "." not in left + right and len(set(left + right)) == len(left + right) - count)
        require(left[-count:] == right[:count] and result == left[:-count] + right[count:])
        require(x.shape[-count:] == kernel.shape[:count])
        return x, kernel, count

    def rewrite(splice: Splice, end: Tensor) -> Any:
        is_relu = end.op == "Relu"
        require(is_relu or [node.op for node in readers[end.name]] != ["Relu"] or is_layer_output(end.name))
        biased = only_read_once(end.inputs("Relu")[0]) if is_relu else end
        require(not (is_relu and is_layer_output(biased.name)))
        product, bias = biased.inputs("BiasAdd", *ADD)
        require(biased.attribute("data_format").s in (b"", b"NHWC") and not is_layer_output(product.name))
        x, kernel, count = factors(only_read_once(product))
        sizes: list[Any] = kernel.shape
        rows, columns = element_count(sizes[:count]), element_count(sizes[count:])
        require(bias.name in graph.weights and graph.weights[bias.name].size == columns)
        require(
            end.shape == product.shape and end.shape[-len(bias.shape) :] == bias.shape and None not in end.shape[1:]
        )
        if x.op == "Reshape" and not is_layer_output(x.name):
            x = x.inputs("Reshape")[0]
        flat = tf.matmul(tf.reshape(splice.borrow(x), [-1, rows]), tf.reshape(splice.borrow(kernel), [rows, columns]))
        flat = tf.nn.bias_add(flat, tf.reshape(splice.borrow(bias), [columns]))
        return tf.reshape(tf.nn.relu(flat) if is_relu else flat, [-1, *end.shape[1:]])

    return rewrite_each(graph, ("Relu", "BiasAdd", *ADD), rewrite)


def simplify_layer_norms(graph: FrozenGraph) -> FrozenGraph:
    """Normalise the last axis in place, where Keras 2 dresses that up as a BatchNorm with a channel for each row.

    Before:  Reshape(x, [1, rows, width, 1]), normalised with a scale of ones and a shift of zeros, and reshaped back
    After:   (x - mean) * Rsqrt(variance + epsilon)
    """

    def mean_of(mean: Tensor) -> Tensor:
        x, axes = mean.inputs("Mean")
        require(axes.equals([0, 2, 3]) and mean.attribute("keep_dims").b)
        return x

    def width_of(size: Tensor, x: Tensor) -> Any:
        if size.op == "Const":
            return size.value().tolist()
        part = size.inputs("Prod")[0]
        (span,) = part.index((len(x.shape),))
        require(part.whole().inputs("Shape") == [x] and isinstance(span, slice) and None not in x.shape[span])
        return element_count(x.shape[span])

    def rewrite(splice: Splice, end: Tensor) -> Any:
        shifted, shape = end.inputs("Reshape")
        scaled, zeros = shifted.inputs("AddV2")
        centred, scale = scaled.inputs("Mul")
        inverse, ones = scale.inputs("Mul")
        variance, epsilon = inverse.inputs("Rsqrt")[0].inputs("AddV2")
        rows, mean = centred.inputs("Sub")
        x, layout = rows.inputs("Reshape")
        require(zeros.is_all(0) and ones.is_all(1) and epsilon.op == "Const" and not epsilon.value().ndim)
        require(mean_of(mean) == rows and mean_of(variance).inputs("Square") == [centred])
        first, _, width, last = layout.inputs("Pack")
        require(first.equals(1) and last.equals(1) and shape.inputs("Shape") == [x])
        require(x.shape and width_of(width, x) == x.shape[-1])
        values = splice.borrow(x)
        values -= tf.reduce_mean(values, -1, keepdims=True)
        return values * tf.math.rsqrt(tf.reduce_mean(tf.square(values), -1, keepdims=True) + epsilon.value())

    return rewrite_each(graph, ("Reshape",), rewrite)
