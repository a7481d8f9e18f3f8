"""A second signature that takes image files."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import tensorflow as tf

from k2sm.errors import UsageError
from k2sm.graph.frozen import Endpoint, FrozenGraph, Signature
from k2sm.graph.image_files import pixels_of
from k2sm.graph.nodes import ancestors, node_name, rename
from k2sm.names import UniqueNames
from k2sm.options import IMAGE_SIGNATURE

DEFAULT_RESIZING = "bilinear"
KEY = "image_bytes"  # Serving's REST API takes a key that ends in _bytes for binary data

# Each scaling is pixels / divisor - offset, as keras.applications' preprocess_input defines it.
_TORCH_MEAN, _TORCH_STD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
_SCALINGS: dict[str, tuple[Any, Any]] = {
    "none": (1.0, 0.0),
    "0to1": (255.0, 0.0),
    "-1to1": (127.5, 1.0),
    "torch": (255.0 * _TORCH_STD, _TORCH_MEAN / _TORCH_STD),
    "caffe": (1.0, np.array([103.939, 116.779, 123.68])),  # after the change from RGB to BGR
}


def scaled(pixels: Any, scaling: str) -> Any:
    """Scale float RGB pixels, given as an array or a tensor."""
    divisor, offset = _SCALINGS[scaling]
    return (pixels[..., ::-1] if scaling == "caffe" else pixels) / np.float32(divisor) - np.float32(offset)


def image_layout(endpoint: Endpoint) -> tuple[list[Any], bool]:
    """The input's height, width and channels, and whether its channels come first."""
    shape = endpoint.shape or []
    is_channels_first = len(shape) == 4 and shape[3] not in (1, 3, 4)
    size = [*shape[2:], shape[1]] if is_channels_first else shape[1:]
    if len(size) != 3 or size[2] not in (1, 3, 4):
        raise UsageError(f"--image-input needs an image of 1, 3 or 4 channels, and the input has shape {shape}.")
    if None in size:
        raise UsageError("--image-input needs a size to resize to.", "Fix the height and width with --input-shape.")
    return size, is_channels_first


def add_image_signature(graph: FrozenGraph, scaling: str, resizing: str | None) -> FrozenGraph:
    """Add a decoder, and behind it a copy of the model's nodes that shares its weights and tables."""
    signature = graph.signature
    if len(signature.inputs) != 1:
        raise UsageError(f"--image-input needs a model with one input, and this one has {len(signature.inputs)}.")
    image = signature.inputs[0]
    nodes = graph.copied_nodes()
    unique = UniqueNames.beside(nodes)  # keys and layers may have any name
    entry, scope = unique.take(KEY), unique.take(IMAGE_SIGNATURE)
    decoder = _decoder(image, scaling, resizing or DEFAULT_RESIZING, entry)
    shared = {*graph.weights, *ancestors(nodes, graph.initializers)}
    names = {name: f"{scope}/{name}" for name in nodes if name not in shared}
    copies = [nodes[name] for name in names if name != node_name(image.tensor)]
    rename(copies, {**names, node_name(image.tensor): f"{entry}/decoded"})
    for node in copies:
        if node.op == "Enter":
            node.attr["frame_name"].s = f"{scope}/".encode() + node.attr["frame_name"].s
    added = Signature(
        [Endpoint(KEY, f"{entry}:0", "string", (image.shape or [])[:1])],
        [replace(output, tensor=f"{scope}/{output.tensor}") for output in signature.outputs],
    )
    signatures = {**graph.signatures, IMAGE_SIGNATURE: added}
    result = graph.with_nodes([*graph.graph_def.node, *decoder.node, *copies], signatures=signatures)
    for function in decoder.library.function:
        result.graph_def.library.function.extend([function])
    return result


def _decoder(image: Endpoint, scaling: str, resizing: str, entry: str) -> Any:
    (height, width, channels), is_channels_first = image_layout(image)
    if scaling in ("caffe", "torch") and channels != 3:
        raise UsageError(f"The {scaling} scaling is for 3 channels, and the input has {channels}.")

    def decode(encoded: Any) -> Any:
        return pixels_of(encoded, height, width, channels, resizing)

    with tf.Graph().as_default() as graph:
        encoded = tf.compat.v1.placeholder(tf.string, (image.shape or [])[:1], name=entry)
        with graph.name_scope(f"{entry}/"):
            pixels = scaled(tf.compat.v1.map_fn(decode, encoded, dtype=tf.float32), scaling)
            pixels = tf.transpose(pixels, [0, 3, 1, 2]) if is_channels_first else pixels
            tf.identity(tf.saturate_cast(pixels, image.dtype), name="decoded")
    return graph.as_graph_def()
