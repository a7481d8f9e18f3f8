"""Walk from a tensor to what computes it, in order to recognise a pattern."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Callable, Mapping, TypeVar

import numpy as np
import tensorflow as tf

from k2sm.arrays import LazyArray
from k2sm.graph.capture import is_layer_output
from k2sm.graph.nodes import Node, data_inputs, has_control_inputs, node_name, port_of, static_shape

ADD = ("Add", "AddV2")
SLICES = ("Split", "SplitV", "StridedSlice")

Found = TypeVar("Found")


class NoMatch(Exception):
    """The graph is not the pattern, so the pass leaves it alone."""


def require(condition: object) -> None:
    if not condition:
        raise NoMatch


def first_match(*readings: Callable[[], Found]) -> Found:
    for reading in readings:
        try:
            return reading()
        except NoMatch:
            continue
    raise NoMatch


@dataclass(frozen=True)
class Scope:
    nodes: Mapping[str, Node]
    weights: Mapping[str, LazyArray]

    def tensor(self, reference: str) -> Tensor:
        """Identities are skipped, unless they wait for something or mark a layer's output."""
        node = self.nodes[node_name(reference)]
        while node.op == "Identity" and not has_control_inputs(node) and not is_layer_output(node.name):
            reference = node.input[0]
            node = self.nodes[node_name(reference)]
        return Tensor(node.name, port_of(reference), self)


@dataclass(frozen=True)
class Tensor:
    name: str
    port: int
    scope: Scope = field(compare=False, repr=False)

    @property
    def node(self) -> Node:
        return self.scope.nodes[self.name]

    @property
    def op(self) -> str:
        return self.node.op

    @property
    def reference(self) -> str:
        return f"{self.name}:{self.port}" if self.port else self.name

    @property
    def shape(self) -> list[int | None]:
        """Empty where the rank is unknown, as for a scalar."""
        return static_shape(self.node, self.port) or []

    def attribute(self, key: str) -> Any:
        """Reading a missing attribute from the node itself would add it."""
        return self.node.attr[key] if key in self.node.attr else tf.compat.v1.AttrValue()

    def inputs(self, *ops: str) -> list[Tensor]:
        """The inputs of its node, which must be one of `ops`."""
        require(self.op in ops and not has_control_inputs(self.node))
        return [self.scope.tensor(reference) for reference in data_inputs(self.node)]

    def either_way(self, ops: tuple[str, ...], read: Callable[[Tensor, Tensor], Found]) -> Found:
        """Read the operands of a commutative op in the order that matches."""
        left, right = self.inputs(*ops)
        return first_match(lambda: read(left, right), lambda: read(right, left))

    def value(self) -> np.ndarray:
        """The value of a constant or a weight, or of a part of one."""
        if self.op == "Const":
            return tf.make_ndarray(self.node.attr["value"].tensor)
        if self.name in self.scope.weights:
            return self.scope.weights[self.name].read()
        if self.op in SLICES:
            return self.sliced(self.whole().value())
        whole = self.inputs("Unpack", "Squeeze")[0].value()
        if self.op == "Unpack":
            return whole.take(self.port, self.attribute("axis").i)
        return whole.squeeze(tuple(self.attribute("squeeze_dims").list.i) or None)

    def equals(self, value: Any) -> bool:
        return self.op == "Const" and self.value().tolist() == value

    def is_all(self, number: int) -> bool:
        """Whether it holds nothing but this number, 0 or 1, whatever its shape."""
        if self.op in ("Tile", "ExpandDims", "Reshape") or (self.op == "Sum" and number == 0):
            return self.scope.tensor(self.node.input[0]).is_all(number)
        if self.op == "Fill":
            return self.scope.tensor(self.node.input[1]).is_all(number)
        if self.op == "Const" or self.name in self.scope.weights:
            return bool((self.value() == number).all())
        return self.op == ("OnesLike" if number else "ZerosLike")

    def whole(self) -> Tensor:
        """The tensor that this is a slice of."""
        inputs = self.inputs(*SLICES)
        return inputs[1] if self.op == "Split" else inputs[0]

    def sliced(self, whole: np.ndarray) -> np.ndarray:
        return whole[self.index(whole.shape)]

    def index(self, shape: tuple[int, ...]) -> tuple[Any, ...]:
        """What this slice takes of an array of that shape, with one entry for each axis."""
        inputs, index = self.inputs(*SLICES), [slice(None)] * len(shape)
        if self.op == "StridedSlice":
            require(not self.attribute("ellipsis_mask").i and not self.attribute("new_axis_mask").i)
            for axis, (begin, end, step) in enumerate(zip(*(one.value().tolist() for one in inputs[1:]))):
                flags = [self.attribute(f"{kind}_mask").i >> axis & 1 for kind in ("begin", "end", "shrink_axis")]
                span = slice(None if flags[0] else begin, None if flags[1] else end, None if step == 1 else step)
                require(axis < len(shape))
                index[axis] = begin if flags[2] else span
            return tuple(index)
        axis, count = inputs[0 if self.op == "Split" else 2].value().item(), self.attribute("num_split").i
        require(-len(shape) <= axis < len(shape))
        sizes = [shape[axis] // count] * count if self.op == "Split" else inputs[1].value().tolist()
        sizes = [shape[axis] - sum(sizes) - 1 if size < 0 else size for size in sizes]
        index[axis] = slice(sum(sizes[: self.port]), sum(sizes[: self.port + 1]))
        return tuple(index)
