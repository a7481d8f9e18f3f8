"""Replace tensors of a graph by others that are written with TensorFlow's own functions."""

from __future__ import annotations

import contextlib
from dataclasses import replace
from typing import Any, Callable, Iterator

import numpy as np
import tensorflow as tf

from k2sm.arrays import LazyArray, digest
from k2sm.graph.capture import is_layer_output
from k2sm.graph.cleanup import in_order, remove_dead_nodes, remove_identities
from k2sm.graph.frozen import FrozenGraph
from k2sm.graph.nodes import Node, make_node, set_inputs, static_shape, tensor_name, with_shapes_of
from k2sm.graph.patterns import NoMatch, Scope, Tensor, require


class Splice:
    """Collects the replacements of one pass. Write them inside `beside`, then take `result`."""

    def __init__(self, graph: FrozenGraph) -> None:
        self.graph = graph
        self._scratch = tf.Graph()
        self._taken = {name for node in graph.graph_def.node for name in _scopes_of(node.name)}
        self._weights: dict[str, LazyArray] = {}
        self._by_content: dict[Any, Any] = {}
        self._borrowed: dict[str, str] = {}
        self._replacements: dict[str, Any] = {}

    @contextlib.contextmanager
    def beside(self, node: str, label: str) -> Iterator[None]:
        """New nodes go under the scope of this one, and so stay with its layer."""
        stem = scope = f"{node.rpartition('/')[0]}/{label}".lstrip("/")
        while scope in self._taken:
            scope = f"{stem}_{len(self._taken)}" if scope == stem else f"{scope}_"
        self._taken.add(scope)
        with self._scratch.as_default(), self._scratch.name_scope(f"{scope}/"):
            yield

    def borrow(self, tensor: Tensor, dtype: Any = tf.float32) -> Any:
        """A tensor of the graph, for the new nodes to read."""
        stand_in = tf.compat.v1.placeholder(dtype, static_shape(tensor.node, tensor.port), "borrowed")
        self._borrowed[stand_in.op.name] = tensor.reference
        return stand_in

    def weight(self, name: str, value: np.ndarray) -> Any:
        """Equal values are stored once, so that a layer which is called twice still shares its weights."""
        value = np.ascontiguousarray(value, np.float32)
        key = (value.shape, digest([value]))
        if key not in self._by_content:
            made = self._by_content[key] = tf.compat.v1.placeholder(tf.float32, value.shape, name)
            self._weights[made.op.name] = LazyArray.of(value, made.op.name)
        return self._by_content[key]

    def replace(self, reference: str, new: Any) -> None:
        """`node:port` has its readers moved. A bare name is a node of one output, and the new tensor takes the name."""
        self._replacements[reference] = new

    def result(self) -> FrozenGraph:
        if not self._replacements:
            return self.graph
        written = self._scratch.as_graph_def(add_shapes=True)
        nodes = self.graph.copied_nodes()
        nodes.update({node.name: node for node in written.node})
        for name, reference in self._borrowed.items():
            nodes[name] = _identity(nodes[name], reference, nodes[name].attr["dtype"])
        moved = {old: new.name for old, new in self._replacements.items() if ":" in old}
        for name, new in self._replacements.items():
            if name not in moved:
                nodes[name] = _identity(nodes[name], new.name if new.value_index else new.op.name, new.dtype)
        for node in nodes.values():
            if "_class" in node.attr:  # it may name a node that goes
                del node.attr["_class"]
            if any(tensor_name(reference) in moved for reference in node.input):
                set_inputs(node, [moved.get(tensor_name(reference), reference) for reference in node.input])
        spliced = self.graph.with_nodes(in_order(nodes), weights={**self.graph.weights, **self._weights})
        spliced.graph_def.library.function.extend(written.library.function)
        spliced = remove_dead_nodes(spliced)
        # A loop's result cannot take over a name, so the identity that marks it as a layer's output has to stay.
        marks = [node.name for node in spliced.graph_def.node if node.op == "Identity" and is_layer_output(node.name)]
        tidied = remove_identities(replace(spliced, initializers=[*spliced.initializers, *marks]))
        return replace(tidied, initializers=spliced.initializers)


def rewrite_each(graph: FrozenGraph, ops: tuple[str, ...], rewrite: Callable[[Splice, Tensor], Any]) -> FrozenGraph:
    """`rewrite` returns what stands for a float32 tensor of three or more axes, or raises NoMatch.

    A graph with a TensorFlow 1 loop or branch is kept, since new nodes would lack its frame.
    """
    nodes = graph.nodes()
    if any(node.op == "Switch" for node in nodes.values()):
        return graph
    scope, splice = Scope(nodes, graph.weights), Splice(graph)
    for tensor in [scope.tensor(name) for name, node in nodes.items() if node.op in ops]:
        with contextlib.suppress(NoMatch), splice.beside(tensor.name, "fused"):
            require(tensor.attribute("T").type == tf.float32.as_datatype_enum and len(tensor.shape) > 2)
            splice.replace(tensor.name, rewrite(splice, tensor))
    return splice.result()


def _identity(replaced: Node, source: str, dtype: Any) -> Node:
    return with_shapes_of(replaced, make_node(replaced.name, "Identity", [source], T=dtype))


def _scopes_of(name: str) -> Iterator[str]:
    while name:
        yield name
        name = name.rpartition("/")[0]
