"""The graph that passes work on."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any, Iterable

import tensorflow as tf

from k2sm.arrays import LazyArray
from k2sm.graph.nodes import Node, copy_of


@dataclass(frozen=True)
class Endpoint:
    """An input or output of a signature. None in `shape` is a dynamic dimension, or an unknown rank."""

    key: str
    tensor: str
    dtype: str
    shape: list[int | None] | None


@dataclass(frozen=True)
class Signature:
    inputs: list[Endpoint]
    outputs: list[Endpoint]


@dataclass(frozen=True)
class Asset:
    """A file in `assets/`."""

    name: str
    content: bytes


@dataclass(frozen=True)
class FrozenGraph:
    """A graph whose weights are placeholders, with their values in `weights`, so that it is cheap to copy."""

    graph_def: Any
    weights: dict[str, LazyArray]
    signatures: dict[str, Signature]
    initializers: list[str] = field(default_factory=list)  # nodes that fill lookup tables
    assets: dict[str, Asset] = field(default_factory=dict)  # by the node that a loader feeds with the path

    @property
    def signature(self) -> Signature:
        return next(iter(self.signatures.values()))

    def only(self, signature: str) -> FrozenGraph:
        return replace(self, signatures={signature: self.signatures[signature]})

    def roots(self) -> list[str]:
        """The nodes that callers name, which no pass may rename or remove."""
        ends = [end for signature in self.signatures.values() for end in signature.inputs + signature.outputs]
        return [end.tensor.partition(":")[0] for end in ends] + self.initializers

    def nodes(self) -> dict[str, Node]:
        """The nodes by name, to read. Copy one before changing it."""
        return {node.name: node for node in self.graph_def.node}

    def copied_nodes(self) -> dict[str, Node]:
        return {node.name: node for node in copy_of(self.graph_def).node}

    def with_nodes(self, nodes: Iterable[Node], **changes: Any) -> FrozenGraph:
        graph_def = tf.compat.v1.GraphDef(versions=self.graph_def.versions)
        graph_def.node.extend(nodes)
        if self.graph_def.library.function:
            graph_def.library.CopyFrom(self.graph_def.library)
        return replace(self, graph_def=graph_def, **changes)

    def constant(self, node: Node) -> LazyArray | None:
        """The value of a weight or of a Const."""
        if node.op == "Const":
            return LazyArray.of(tf.make_ndarray(node.attr["value"].tensor))
        return self.weights.get(node.name)
