"""Find out whether a model scales pixels itself, by running what it does to an image before its first weights."""

from __future__ import annotations

import re

import numpy as np
import tensorflow as tf

from k2sm.errors import UsageError
from k2sm.graph.branches import pin_learning_phase, take_constant_branches
from k2sm.graph.cleanup import remove_dead_nodes, sort_nodes
from k2sm.graph.frozen import Endpoint, FrozenGraph, Signature
from k2sm.graph.inlining import inline_calls
from k2sm.graph.nodes import consumers, data_inputs, descendants, make_const, node_name, tensor_name
from k2sm.graph.passes import optimise
from k2sm.graph.session import open_session

# A normalisation's statistics describe its input. What it learnt to do with the result says nothing of that.
_STATISTIC = re.compile(r"(mean|variance|std)[^/]*$")
_LEARNT_FACTOR = re.compile(r"/(gamma|beta)(_\d+)?$")
# Nothing can be fetched from inside a loop or a branch.
_CONTROL_FLOW = re.compile(r"Enter|Switch|(Stateless)?(While|If|Case)|TensorArray\w*|TensorList\w*")

# The largest divisor and centre that suit scaled pixels. Those of `caffe` keep their spread of about 60.
_LIMITS = (12, 12)
_CAFFE_LIMITS = (100, 60)


def require_no_own_scaling(captured: FrozenGraph, scaling: str) -> None:
    """`captured` is the graph before its passes, which merge statistics with learnt weights."""
    if scaling == "none":
        return
    remedy = "Use --image-input none."
    image = captured.signature.inputs[0]
    if not tf.as_dtype(image.dtype).is_floating:
        raise UsageError(f"The model takes {image.dtype} pixels, which cannot hold the scaling {scaling}.", remedy)
    for black, white, noise, dark_white, dark_noise in _responses(_front(captured)):
        with np.errstate(all="ignore"):
            response = np.abs([white - black, noise - black]).max()
            dark_response = np.abs([dark_white - black, dark_noise - black]).max()
            divisor = 255 / response
            centre = -black.mean() * divisor * np.sign((white - black).mean())
        max_divisor, max_centre = _CAFFE_LIMITS if scaling == "caffe" else _LIMITS
        # What standardises each image, or clips it to 0 to 1, answers as much to a dark one.
        if dark_response < response / 10 and (divisor > max_divisor or centre > max_centre):
            raise UsageError(
                f"The model scales its pixels itself: 0 and 255 reach its first weights as {black.mean():.3g} "
                f"and {white.mean():.3g}. --image-input {scaling} would scale them twice.",
                remedy,
            )


def _front(graph: FrozenGraph) -> FrozenGraph:
    """The part from the image to the tensors that meet the first learnt weights, or else to the outputs."""
    for graph_pass in (sort_nodes, pin_learning_phase, take_constant_branches, inline_calls):
        graph = graph_pass(graph)
    nodes, weights = graph.nodes(), {}
    for name, array in graph.weights.items():
        factor = _LEARNT_FACTOR.search(name)
        if factor:
            nodes[name] = make_const(name, np.full(array.shape, 1 if factor.group(1) == "gamma" else 0, array.dtype))
        else:
            weights[name] = array
    readers = consumers(nodes.values())
    stops = [name for name in weights if not _STATISTIC.search(name)]
    stops += [name for name, node in nodes.items() if _CONTROL_FLOW.fullmatch(node.op)]
    from_image = descendants(readers, [node_name(graph.signature.inputs[0].tensor)])
    behind = from_image & descendants(readers, stops)
    ends = [
        tensor_name(reference)
        for name, node in nodes.items()
        if name in behind and behind.isdisjoint(map(node_name, node.input))
        for reference in data_inputs(node)
        if node_name(reference) in from_image
    ]
    ends = ends or [end.tensor for end in graph.signature.outputs if node_name(end.tensor) not in behind]
    outputs = [Endpoint(tensor, tensor, "unknown", None) for tensor in dict.fromkeys(ends)]
    signatures = {"front": Signature(graph.signature.inputs, outputs)}
    front = graph.with_nodes(nodes.values(), weights=weights, signatures=signatures, initializers=[])
    return optimise(remove_dead_nodes(front))


def _responses(front: FrozenGraph) -> list[list[np.ndarray]]:
    """For each end, its values for a black, a white and a noisy image, then for the last two divided by 255."""
    (image,) = front.signature.inputs
    shape = [size or 1 for size in image.shape or []]
    white, noise = np.full(shape, 255.0), np.random.RandomState(0).uniform(0, 255, shape)
    feeds = {f"{name}:0": array.read() for name, array in front.weights.items()}
    fetches = [end.tensor for end in front.signature.outputs]
    with open_session(front.graph_def) as session:
        try:
            probes = (0 * white, white, noise, white / 255, noise / 255)
            runs = [session.run(fetches, {**feeds, image.tensor: probe}) for probe in probes]
        except tf.errors.OpError:  # a model that refuses raw pixels does not scale them
            return []
    ends = [[np.asarray(value) for value in values] for values in zip(*runs)]
    return [end for end in ends if end[0].dtype.kind == "f" and end[0].size and len({one.shape for one in end}) == 1]
