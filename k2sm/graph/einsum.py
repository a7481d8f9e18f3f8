"""Passes that keep einsum right where oneDNN runs it, and quick."""

from __future__ import annotations

import string

from k2sm.graph.frozen import FrozenGraph
from k2sm.graph.lowering import Rewrite, rewrite_nodes
from k2sm.graph.nodes import Node, copy_of, data_inputs, node_name, port_of, static_shape


def spell_out_einsums(graph: FrozenGraph) -> FrozenGraph:
    """Name the axes that `...` stands for. oneDNN miscomputes the short form on TensorFlow 2.16.1 and 2.19.0.

    Before:  Einsum("...x,xy->...y") of a tensor of rank 3
    After:   Einsum("abx,xy->aby")
    Kept:    an operand of unknown rank, and `...` in two operands, where it broadcasts and named axes do not.
    """

    def spell_out(node: Node, rewrite: Rewrite) -> None:
        equation = node.attr["equation"].s.decode()
        terms = equation.partition("->")[0].split(",")
        shortened = [(term, operand) for term, operand in zip(terms, data_inputs(node)) if "..." in term]
        if len(shortened) != 1:
            return
        ((term, operand),) = shortened
        source = rewrite.siblings.get(node_name(operand))
        shape = static_shape(source, port_of(operand)) if source else None
        if shape is None:
            return
        unused = "".join(letter for letter in string.ascii_letters if letter not in equation)
        spelt = copy_of(node)
        spelt.attr["equation"].s = equation.replace("...", unused[: len(shape) - len(term.replace("...", ""))]).encode()
        spelt.input[:] = data_inputs(node)
        rewrite.nodes.append(spelt)

    return rewrite_nodes(graph, ("Einsum",), spell_out)


def order_einsum_operands(graph: FrozenGraph) -> FrozenGraph:
    """Swap the operands where that spares TensorFlow a transposition of the result, as for attention's scores.

    Before:  Einsum("aecd,abcd->acbe", key, query)
    After:   Einsum("abcd,aecd->acbe", query, key)
    Kept:    a product with a weight, which other passes and converters expect in second place.
    """

    def swap(node: Node, rewrite: Rewrite) -> None:
        terms, operands = node.attr["equation"].s.decode().replace("->", ",").split(","), data_inputs(node)
        if len(terms) != 3 or "..." in "".join(terms) or any(node_name(one) in graph.weights for one in operands):
            return
        left, right, result = terms
        shared = [axis for axis in result if axis in left and axis in right]
        lefts, rights = ([axis for axis in result if axis not in other] for other in (right, left))
        if lefts and rights and list(result) == shared + rights + lefts:
            swapped = copy_of(node)
            swapped.attr["equation"].s = f"{right},{left}->{result}".encode()
            swapped.input[:] = operands[::-1]
            rewrite.nodes.append(swapped)

    return rewrite_nodes(graph, ("Einsum",), swap)
