"""Pair an export's inputs and outputs with the Keras model's: by name, then by shape."""

from __future__ import annotations

from typing import Any, Sequence

from k2sm.check.runnable import Reference
from k2sm.errors import K2smError, UsageError
from k2sm.graph.frozen import Endpoint, Signature
from k2sm.graph.nodes import node_name, tensor_name
from k2sm.names import graph_name


class CountMismatch(Exception):
    """The export has more or fewer inputs, outputs or random ops than the model."""


def require_open_state(reference: Reference, offered: Signature) -> None:
    if reference.state_count and len(offered.inputs) == len(reference.signature.inputs) - reference.state_count:
        raise K2smError(
            "The model is stateful and this export keeps its state inside, so its calls cannot be compared one by one.",
            "Convert the model with k2sm, which makes the state inputs and outputs.",
        )


def in_order_of(reference: Reference, offered: Signature) -> Signature:
    wanted, names = reference.signature, reference.layer_names
    return Signature(
        _match("input", wanted.inputs, names.inputs, offered.inputs),
        _match("output", wanted.outputs, names.outputs, offered.outputs),
    )


def graph_def_outputs(count: int, nodes: dict[str, Any], ends: list[Endpoint], chosen: Sequence[str]) -> list[Endpoint]:
    """A bare GraphDef does not list its outputs, so --output-key may name any of its tensors."""
    if chosen and all(node_name(key) in nodes for key in chosen):
        return [Endpoint(key, tensor_name(key), "unknown", None) for key in chosen]
    if len(ends) != count:
        raise UsageError(
            f"The graph ends in {len(ends)} nodes ({', '.join(end.key for end in ends[:8])}), "
            f"and the model has {count} outputs.",
            "Name the tensor of each output with --output-key, in the model's order.",
        )
    return ends


def _match(
    side: str, wanted: Sequence[Endpoint], layer_names: Sequence[str], offered: Sequence[Endpoint]
) -> list[Endpoint]:
    """Return the offered endpoints in the order of the wanted ones."""
    if len(wanted) != len(offered):
        raise CountMismatch(f"The export has {len(offered)} {side}s, and the model has {len(wanted)}.")
    found: dict[int, Endpoint] = {}
    tests = (
        lambda index, end: end.key == wanted[index].key,
        lambda index, end: end.key in (layer_names[index], graph_name(layer_names[index])),
        lambda index, end: layer_names[index] in node_name(end.tensor).split("/"),
        lambda index, end: end.key == f"output_{index}",  # Keras 3's export numbers them in order
        lambda index, end: _same_shape(wanted[index], end),
        lambda index, end: len(wanted) - len(found) == 1,
    )
    for test in tests:
        open_places = [index for index in range(len(wanted)) if index not in found]
        free = [end for end in offered if end not in found.values()]
        pairs = [(index, end) for index in open_places for end in free if test(index, end)]
        found.update(
            (index, end) for index, end in pairs if sum(index == other or end == rival for other, rival in pairs) == 1
        )
    if len(found) < len(wanted):
        raise UsageError(
            f"Neither names nor shapes say which of the export's {side}s "
            f"({', '.join(end.key for end in offered)}) is which of the model's ({', '.join(layer_names)}).",
            f"Give --{side}-key once for each, in the model's order.",
        )
    return [found[index] for index in range(len(wanted))]


def _same_shape(wanted: Endpoint, offered: Endpoint) -> bool:
    if wanted.shape is None or offered.shape is None or offered.dtype not in (wanted.dtype, "unknown"):
        return False
    return wanted.shape[1:] == offered.shape[1:]


def contract_problems(wanted: Signature, offered: Signature) -> list[str]:
    """What a caller would trip over before any number is computed."""
    return _problems("input", wanted.inputs, offered.inputs) + _problems("output", wanted.outputs, offered.outputs)


def _problems(side: str, wanted: Sequence[Endpoint], offered: Sequence[Endpoint]) -> list[str]:
    problems = []
    for want, got in zip(wanted, offered):
        if got.dtype != want.dtype and not (want.dtype == "float32" and got.dtype in ("float16", "bfloat16")):
            problems.append(f"The {side} '{got.key}' is {got.dtype} in the export and {want.dtype} in the model.")
        if want.shape is None or got.shape is None:
            continue
        is_narrower = side == "input" and any(a is None and b is not None for a, b in zip(want.shape, got.shape))
        differs = len(want.shape) != len(got.shape) or any(
            None not in (a, b) and a != b for a, b in zip(want.shape, got.shape)
        )
        if is_narrower or differs:
            hint = " If that is meant, pass --batch-size or --input-shape." if not differs else ""
            problems.append(
                f"The {side} '{got.key}' has shape {got.shape} in the export and {want.shape} in the model.{hint}"
            )
    return problems
