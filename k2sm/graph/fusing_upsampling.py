"""Convolve an image before it is enlarged, while it has a quarter of the pixels."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np
import tensorflow as tf

from k2sm.graph.frozen import FrozenGraph
from k2sm.graph.nodes import consumers
from k2sm.graph.patterns import NoMatch, Tensor, first_match, require
from k2sm.graph.splicing import Splice, rewrite_each

# Along one axis, three taps cover two pixels of the small image. By the output's parity, these fall on each pixel.
_TAPS = np.array([[[1, 1, 0], [0, 0, 1]], [[1, 0, 0], [0, 1, 1]]], np.float32)


def convolve_before_upsampling(graph: FrozenGraph) -> FrozenGraph:
    """Do the work of a decoder's convolution with four taps in place of nine.

    Before:  Conv2D(Concat(skip, x with each pixel repeated two by two), 3x3 kernel)
    After:   Conv2D(skip, its part of the kernel) + DepthToSpace(Conv2D(x, a 2x2 kernel for each of the four places))
    Kept:    any other enlargement or convolution, and a kernel that is shared.
    """
    readers = consumers(graph.graph_def.node)

    def rewrite(splice: Splice, convolution: Tensor) -> Any:
        image, kernel = convolution.inputs("Conv2D")
        require(kernel.name in graph.weights and len(readers[kernel.name]) == 1 and kernel.shape[:2] == [3, 3])
        require(_is_plain(convolution))
        parts = first_match(lambda: _joined_channels(image), lambda: [image])
        smalls = [_before_doubling(part) for part in parts]
        widths: list[Any] = [part.shape[3] if len(part.shape) == 4 else None for part in parts]
        require(any(smalls) and None not in widths and sum(widths) == kernel.shape[2])
        kernels = np.split(kernel.value(), list(itertools.accumulate(widths))[:-1], 2)

        def side(is_small: bool) -> tuple[list[Any], list[np.ndarray]]:
            chosen = [index for index, small in enumerate(smalls) if bool(small) == is_small]
            return [splice.borrow(smalls[one] or parts[one]) for one in chosen], [kernels[one] for one in chosen]

        images, taps = side(is_small=True)
        result = _convolved_small(splice, tf.concat(images, 3), np.concatenate(taps, 2))
        if all(smalls):
            return result
        images, taps = side(is_small=False)
        return result + tf.nn.conv2d(tf.concat(images, 3), splice.weight("kernel", np.concatenate(taps, 2)), 1, "SAME")

    return rewrite_each(graph, ("Conv2D",), rewrite)


def _convolved_small(splice: Splice, small: Any, kernel: np.ndarray) -> Any:
    merged = np.einsum("pia,qjb,abco->ijcpqo", _TAPS, _TAPS, kernel, optimize=True).reshape(2, 2, kernel.shape[2], -1)
    padded = tf.pad(small, [[0, 0], [1, 1], [1, 1], [0, 0]])
    places = tf.nn.conv2d(padded, splice.weight("upsampling_kernel", merged), 1, "VALID")
    return tf.nn.depth_to_space(places, 2)[:, 1:-1, 1:-1]


def _is_plain(convolution: Tensor) -> bool:
    steps = {*convolution.attribute("strides").list.i, *convolution.attribute("dilations").list.i}
    is_channels_last = convolution.attribute("data_format").s in (b"", b"NHWC")
    return steps == {1} and is_channels_last and convolution.attribute("padding").s == b"SAME"


def _joined_channels(image: Tensor) -> list[Tensor]:
    *parts, axis = image.inputs("ConcatV2")
    require(axis.equals(3) or axis.equals(-1))
    return parts


def _before_doubling(image: Tensor) -> Tensor | None:
    try:
        return first_match(lambda: _resized(image), lambda: _repeated(_repeated(image, 2), 1))
    except NoMatch:
        return None


def _resized(image: Tensor) -> Tensor:
    small, size = image.inputs("ResizeNearestNeighbor")
    require(not image.attribute("align_corners").b)
    if size.op == "Const":
        require(size.equals([2 * (one or 0) for one in small.shape[1:3]]))
    else:
        sides, factors = size.inputs("Mul")
        require(factors.equals([2, 2]) and sides.whole().inputs("Shape") == [small])
        require(sides.index((4,)) in ((slice(1, 3),), (slice(1, -1),)))
    return small


def _repeated(image: Tensor, axis: int) -> Tensor:
    """Keras 3 repeats along one axis at a time: Reshape(Tile(ExpandDims(x)))."""
    expanded, multiples = image.inputs("Reshape")[0].inputs("Tile")
    small, new_axis = expanded.inputs("ExpandDims")
    require(new_axis.equals(axis + 1) and multiples.equals([2 if one == axis + 1 else 1 for one in range(5)]))
    sizes = [2 * size if size and one == axis else size for one, size in enumerate(small.shape)]
    require(image.shape[1:] == sizes[1:] and None not in sizes[1:])
    return small
