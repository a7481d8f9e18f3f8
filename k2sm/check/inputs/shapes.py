"""Ask TensorFlow's shape inference whether a graph takes inputs of some shapes, and how much memory they need."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Iterable, Sequence

import tensorflow as tf

from k2sm.arrays import element_count
from k2sm.graph.frozen import FrozenGraph
from k2sm.graph.nodes import SHAPES, Node, consumers, copy_of, descendants, node_name, shape_list, static_shape

Shape = Sequence[int]

BATCH_BYTES = 2**28
_BYTES_PER_VALUE = 4
_LIVE_TENSORS = 4  # an op's input, its output, its scratch space, and a branch that waits
_UNSEEN_GROWTH = 8  # how much larger than the input the largest tensor is taken to be, where there is no graph
_PROBE_BATCH = 2  # a batch of one would broadcast against anything


@dataclass(frozen=True)
class Fit:
    """`problem` is TensorFlow's objection, or None where it has none."""

    sample_bytes: int = 0
    problem: str | None = None
    is_too_small: bool = False


def guessed_bytes(shapes: Iterable[Shape]) -> int:
    """The memory for one sample of these shapes, without a graph to ask."""
    return _peak_bytes(_UNSEEN_GROWTH * sum(map(element_count, shapes)))


def batch_size(sample_bytes: int, most: int) -> int:
    return max(1, min(most, BATCH_BYTES // max(sample_bytes, 1)))


def _peak_bytes(largest_tensor: int) -> int:
    return _LIVE_TENSORS * _BYTES_PER_VALUE * largest_tensor


class ShapeProbe:
    """No sample is made and no weight is read. Shapes are those of one sample, without the batch dimension."""

    def __init__(self, graph: FrozenGraph) -> None:
        self.graph = graph
        self._fits: dict[Any, Fit] = {}
        self._computed = _batched_nodes(graph)

    def total_stride(self) -> int:
        """By how much the graph shrinks a dimension along its steepest path. Skip connections need multiples of it."""
        strides: dict[str, int] = {}
        for node in self.graph.graph_def.node:
            if node.name in self._computed and node.op != "Shape":
                before = max((strides.get(node_name(one), 1) for one in node.input), default=1)
                steps = [*node.attr["strides"].list.i] if "strides" in node.attr else []
                steps += [node.attr["block_size"].i] if node.op == "SpaceToDepth" else []
                strides[node.name] = before if "Backprop" in node.op else before * max([1, *steps])
        return max(strides.values(), default=1)

    def fit(self, shapes: Sequence[Shape]) -> Fit:
        key = tuple(map(tuple, shapes))
        if key not in self._fits:
            is_dynamic = any(None in (end.shape or [])[1:] for end in self.graph.signature.inputs)
            self._fits[key] = self._infer(shapes) if is_dynamic else self._fit_of(self._recorded_shapes(), shapes, 1)
        return self._fits[key]

    def _recorded_shapes(self) -> list[Any]:
        nodes = [node for node in self.graph.graph_def.node if node.name in self._computed and SHAPES in node.attr]
        return [shape_list(shape) for node in nodes for shape in node.attr[SHAPES].list.shape]

    def _infer(self, shapes: Sequence[Shape]) -> Fit:
        graph_def = copy_of(self.graph.graph_def)
        nodes = {node.name: node for node in graph_def.node}
        for end, shape in zip(self.graph.signature.inputs, shapes):
            node = nodes[node_name(end.tensor)]
            if end.shape and node.op == "Placeholder":
                node.attr["shape"].shape.CopyFrom(tf.TensorShape([end.shape[0] or _PROBE_BATCH, *shape]).as_proto())
        with tf.Graph().as_default() as probe:
            try:
                tf.import_graph_def(graph_def, name="")
            except ValueError as error:
                return Fit(problem=str(error), is_too_small="Negative dimension" in str(error))
        found = []
        for op in probe.get_operations():
            for tensor in op.outputs if op.name in self._computed else []:
                inferred = tensor.shape.as_list() if tensor.shape.rank else []
                if tensor.dtype.is_floating and _is_emptied(inferred, nodes[op.name], tensor.value_index):
                    return Fit(problem=f"'{op.name}' is empty", is_too_small=True)
                found.append(inferred)
        return self._fit_of(found, shapes, _PROBE_BATCH)

    def _fit_of(self, tensors: list[Any], shapes: Sequence[Shape], batch: int) -> Fit:
        batch = (self.graph.signature.inputs[0].shape or [None])[0] or batch
        largest = max((element_count([size or 1 for size in shape or []]) for shape in tensors), default=0)
        return Fit(_peak_bytes(max(largest // batch, sum(map(element_count, shapes)))))


def _is_emptied(inferred: list[Any], node: Node, port: int) -> bool:
    return 0 in inferred and 0 not in (static_shape(node, port) or [])


def _batched_nodes(graph: FrozenGraph) -> set[str]:
    """The nodes that depend on an input, and so grow with the batch."""
    return descendants(consumers(graph.graph_def.node), [end.tensor for end in graph.signature.inputs])
