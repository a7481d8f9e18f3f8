"""Two more outputs for a classifier: the names of its best classes, and their scores."""

from __future__ import annotations

from dataclasses import replace
from typing import Sequence

import numpy as np
import tensorflow as tf

from k2sm.arrays import element_count
from k2sm.errors import UsageError
from k2sm.graph.assets import LINE_NUMBER, WHOLE_LINE, filled_from
from k2sm.graph.frozen import Asset, Endpoint, FrozenGraph
from k2sm.graph.nodes import Node, make_const, make_node, through_identities
from k2sm.names import UniqueNames
from k2sm.options import DEFAULT_TOP_K, LABEL_KEYS


def add_labels(graph: FrozenGraph, file: Asset, count: int, top_k: int | None, state_count: int) -> FrozenGraph:
    """`file` has one of `count` names on each line. The new outputs come before any recurrent state."""
    name, signature = next(iter(graph.signatures.items()))
    output, units = _class_output(graph, count, state_count)
    if top_k and top_k > count:
        raise UsageError(f"--top-k is {top_k}, and the model has {count} classes.")
    top_k = top_k or min(DEFAULT_TOP_K, count)
    unique = UniqueNames.beside(node.name for node in graph.graph_def.node)
    labels, scores = map(unique.take, LABEL_KEYS)
    nodes: list[Node] = []
    dtype = tf.as_dtype(output.dtype)

    def add(part: str, op: str, *inputs: str, **attributes: object) -> str:
        nodes.append(make_node(f"{labels}/{part}", op, inputs, **attributes))
        return nodes[-1].name

    def const(part: str, value: object) -> str:
        nodes.append(make_const(f"{labels}/{part}", value))
        return nodes[-1].name

    rows = add("rows", "Reshape", output.tensor, const("shape", np.array([-1, units], np.int32)), T=dtype)
    if units == 1:
        rest = add("first_class", "Sub", const("one", np.ones((), output.dtype)), rows, T=dtype)
        rows = add("both_classes", "ConcatV2", rest, rows, const("axis", np.int32(1)), T=dtype, N=2)
    best = add("best", "TopKV2", rows, const("k", np.int32(top_k)), T=dtype)
    classes = add("classes", "Cast", f"{best}:1", SrcT=tf.int32, DstT=tf.int64)
    table = add("table", "HashTableV2", key_dtype=tf.int64, value_dtype=tf.string)
    path, filler = filled_from(file, f"{labels}/fill", table, LINE_NUMBER, WHOLE_LINE)
    names = add("names", "LookupTableFindV2", table, classes, const("unknown", b""), Tin=tf.int64, Tout=tf.string)
    nodes += [path, filler, make_node(labels, "Identity", [names], T=tf.string)]
    nodes.append(make_node(scores, "Identity", [best], T=dtype))
    shape = [(output.shape or [None])[0], top_k]
    added = map(Endpoint, LABEL_KEYS, (f"{labels}:0", f"{scores}:0"), ("string", output.dtype), (shape, shape))
    return graph.with_nodes(
        [*graph.graph_def.node, *nodes],
        signatures={**graph.signatures, name: replace(signature, outputs=[output, *added, *signature.outputs[1:]])},
        initializers=[*graph.initializers, filler.name],
        assets={**graph.assets, path.name: file},
    )


def _class_output(graph: FrozenGraph, count: int, state_count: int) -> tuple[Endpoint, int]:
    """The output that scores the classes, and how many units it has."""
    outputs = graph.signature.outputs
    if len(outputs) - state_count != 1:
        raise UsageError(
            f"--labels needs a model with one output, and this one has {len(outputs) - state_count}.",
            "Choose the one that scores the classes with --output-layer.",
        )
    output = outputs[0]
    if output.key in LABEL_KEYS:
        raise UsageError(
            f"--labels adds the output '{output.key}', and the model has one of that name.",
            "Rename the model's with --output-key.",
        )
    sizes: Sequence[int | None] = output.shape[1:] if output.shape else [None]
    if None in sizes or sum(size != 1 for size in sizes) > 1 or not output.dtype.startswith("float"):
        raise UsageError(
            f"--labels needs one score for each class, and the output is {output.dtype} of shape {output.shape}.",
            "Leave out --labels, or end the model at its scores with --output-layer.",
        )
    units = element_count([size or 0 for size in sizes])
    if (
        units == 1
        and through_identities(graph.nodes(), output.tensor, ("Identity", "Reshape", "Squeeze")).op != "Sigmoid"
    ):
        raise UsageError(
            "--labels takes a single unit for two classes only if it is a sigmoid, and this one is not.",
            "Leave out --labels, or give the model's last layer a sigmoid.",
        )
    if count != max(units, 2):
        has = "a single sigmoid unit, which means two classes" if units == 1 else f"{units} classes"
        raise UsageError(f"--labels gives {count} names, and the model has {has}.", "Give one name for each class.")
    return output, units
