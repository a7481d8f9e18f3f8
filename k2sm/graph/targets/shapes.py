"""Tell a converter the sizes that Keras knew."""

from __future__ import annotations

import numpy as np
import tensorflow as tf

from k2sm.graph.frozen import FrozenGraph
from k2sm.graph.lowering import Rewrite, rewrite_nodes
from k2sm.graph.nodes import Node, node_name, static_shape


def pin_reshapes(graph: FrozenGraph) -> FrozenGraph:
    """TFLite has no convolution for an unknown number of channels, as after Keras 3's UpSampling2D.

    Before:  Reshape(x, computed shape), of which Keras knew some sizes
    After:   Reshape(x, Pack(those sizes, and the others out of the computed shape))
    """

    def lower(node: Node, rewrite: Rewrite) -> None:
        sizes, source = static_shape(node), rewrite.siblings.get(node_name(node.input[1]))
        if not any(sizes or []) or source is None or source.op in ("Const", "Pack"):
            return
        dtype = tf.as_dtype(node.attr["Tshape"].type) if "Tshape" in node.attr else tf.int32

        def size_of(axis: int, size: int | None) -> str:
            if size:
                return rewrite.const(np.array(size, dtype.as_numpy_dtype))
            span = [rewrite.const(np.array([one], np.int32)) for one in (axis, axis + 1, 1)]
            return rewrite.add("StridedSlice", node.input[1], *span, T=dtype, Index=tf.int32, shrink_axis_mask=1)

        parts = [size_of(axis, size) for axis, size in enumerate(sizes or [])]
        rewrite.add("Reshape", node.input[0], rewrite.add("Pack", *parts, N=len(parts), T=dtype), **_types(node))

    return rewrite_nodes(graph, ("Reshape",), lower)


def _types(node: Node) -> dict[str, object]:
    return {key: value for key, value in node.attr.items() if key.startswith("T")}
