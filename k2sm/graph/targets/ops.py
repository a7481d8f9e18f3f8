"""Spell out the ops that a converter lacks, or would get wrong."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
import tensorflow as tf

from k2sm.graph.frozen import FrozenGraph
from k2sm.graph.lowering import Rewrite, rewrite_nodes
from k2sm.graph.nodes import RANDOM_OPS, Node, consumers, data_inputs, descendants, node_name

UNSEEDED = {"StatelessRandomUniform": "RandomUniform", "StatelessRandomNormal": "RandomStandardNormal"}


def _number(node: Node, rewrite: Rewrite, value: Any) -> str:
    return rewrite.const(np.array(value, tf.as_dtype(node.attr["T"].type).as_numpy_dtype))


def spell_out_complements(graph: FrozenGraph) -> FrozenGraph:
    """ONNX has neither. TensorFlow computes the exact GELU with the first, and CELU with the second.

    Before:  Erfc(x), Expm1(x)
    After:   1 - Erf(x), Exp(x) - 1
    """

    def lower(node: Node, rewrite: Rewrite) -> None:
        op, x, one = functools.partial(rewrite.add, T=node.attr["T"]), node.input[0], _number(node, rewrite, 1)
        if node.op == "Erfc":
            op("Sub", one, op("Erf", x))
        else:
            op("Sub", op("Exp", x), one)

    return rewrite_nodes(graph, ("Erfc", "Expm1"), lower)


def bound_softplus(graph: FrozenGraph) -> FrozenGraph:
    """TFLite's converter writes log(exp(x) + 1), which stops growing, or is infinite, from x = 89 on.

    Before:  Softplus(x)
    After:   Relu(x) + Log(1 + Exp(-Abs(x)))
    """

    def lower(node: Node, rewrite: Rewrite) -> None:
        op, x = functools.partial(rewrite.add, T=node.attr["T"]), node.input[0]
        tail = op("Log", op("AddV2", op("Exp", op("Neg", op("Abs", x))), _number(node, rewrite, 1)))
        op("AddV2", op("Relu", x), tail)

    return rewrite_nodes(graph, ("Softplus",), lower)


def draw_without_seeds(graph: FrozenGraph) -> FrozenGraph:
    """Neither format has ops that take a seed, which is how Keras 3 draws.

    Before:  StatelessRandomNormal(shape, a seed that is drawn anew for each run)
    After:   RandomStandardNormal(shape)
    Kept:    one with a fixed seed, and one inside a loop or a branch.
    """
    nodes = graph.nodes()
    random = descendants(consumers(nodes.values()), [name for name, node in nodes.items() if node.op in RANDOM_OPS])

    def lower(node: Node, rewrite: Rewrite) -> None:
        if not rewrite.in_function and node_name(node.input[1]) in random:
            rewrite.add(UNSEEDED[node.op], node.input[0], T=node.attr["T"], dtype=node.attr["dtype"])

    return rewrite_nodes(graph, UNSEEDED, lower)


def hide_dropout(graph: FrozenGraph) -> FrozenGraph:
    """tf2onnx would turn dropout that is meant for inference into ONNX's Dropout, which does nothing then.

    Before:  RandomUniform(shape)
    After:   Reshape(RandomUniform(shape), shape), which its pattern does not match
    """

    def lower(node: Node, rewrite: Rewrite) -> None:
        drawn = rewrite.add(node.op, *data_inputs(node), **node.attr)
        rewrite.add("Reshape", drawn, node.input[0], T=node.attr["dtype"], Tshape=node.attr["T"])

    return rewrite_nodes(graph, ("RandomUniform",), lower)
