"""The numbers that a reference draws, for a file's random ops to be replaced by."""

from __future__ import annotations

import contextlib
from dataclasses import replace
from typing import Sequence

import numpy as np
import tensorflow as tf

from k2sm.check.candidates.runner import Runner
from k2sm.check.matching import CountMismatch
from k2sm.check.randomness import drawing_nodes, random_nodes
from k2sm.check.runnable import Runnable
from k2sm.check.sides import Side
from k2sm.graph.frozen import FrozenGraph
from k2sm.graph.nodes import make_const, make_node
from k2sm.graph.targets.ops import UNSEEDED


def fixed_draws(op: str, like: np.ndarray, reference: Runnable | None, inputs: Sequence[np.ndarray]) -> np.ndarray:
    """In a runner, all ops of one kind and shape draw the same, unless they take a seed as those of Keras 3 do."""
    if isinstance(reference, Side):
        nodes = reference.runner.graph.nodes()
        random = sorted(random_nodes(reference.runner.graph) & set(nodes))
        seeded = [f"{name}:0" for name in random if UNSEEDED.get(nodes[name].op.replace("V2", "")) == op]
        for drawn in reference.fetch(inputs, seeded) if seeded else []:
            if drawn.shape == like.shape:
                return drawn
    shape = make_const("shape", np.array(like.shape, np.int32))
    draw = make_node("draw", op, [shape.name], T=tf.int32, dtype=tf.as_dtype(like.dtype))
    with contextlib.closing(Runner(FrozenGraph(tf.compat.v1.GraphDef(node=[shape, draw]), {}, {}))) as runner:
        return runner.run([draw.name], {})[0]


def require_as_many_draws(count: int, reference: Side) -> None:
    """Fixed draws are all alike, so no comparison would show that a converter has merged two random ops."""
    wanted = len(drawing_nodes(replace(reference.runner.graph, signatures={"": reference.signature})))
    if count != wanted:
        raise CountMismatch(f"The export has {count} random ops, and the model has {wanted}.")
