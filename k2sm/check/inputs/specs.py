"""Find out from the graph what each input holds: numbers, token ids, or the keys of a table."""

from __future__ import annotations

from typing import Iterable, Iterator, List, Mapping

from k2sm.check.inputs.samples import InputSpec
from k2sm.check.inputs.shapes import ShapeProbe
from k2sm.graph.frozen import FrozenGraph
from k2sm.graph.nodes import (
    TABLE_FILLERS,
    Node,
    called_functions,
    data_inputs,
    node_name,
    static_shape,
    through_identities,
)

_MAX_WORDS = 200
# Past one of these, an index is computed from the input and is not the input itself.
_NOT_THE_INPUT = frozenset(
    {"Shape", "Size", "Rank", "ArgMax", "ArgMin", "TopKV2", "Where", "Bucketize", "MatMul", "Conv2D", "Mul"}
    | {"Equal", "NotEqual", "Less", "LessEqual", "Greater", "GreaterEqual", "LookupTableFindV2", "AsString"}
)


class InputSpecs(List[InputSpec]):
    """Specs that can ask their graph which sizes it takes, and how much memory those need."""

    def __init__(self, specs: Iterable[InputSpec], graph: FrozenGraph) -> None:
        super().__init__(specs)
        self.probe = ShapeProbe(graph)


def probe_of(specs: Iterable[InputSpec]) -> ShapeProbe | None:
    return specs.probe if isinstance(specs, InputSpecs) else None


def input_specs(graph: FrozenGraph, state_count: int, has_masking: bool) -> InputSpecs:
    nodes = graph.nodes()
    inputs = graph.signature.inputs
    specs = {
        node_name(end.tensor): InputSpec(
            end.key,
            end.dtype,
            list(end.shape or []),
            is_masked=has_masking,
            is_state=index >= len(inputs) - state_count,
        )
        for index, end in enumerate(inputs)
    }
    # Smallest first, so that an input takes the smallest range it meets and no node is visited twice.
    visited: set[str] = set()
    for size, indices in sorted(_index_ranges(graph, nodes)):
        for name in _upstream(nodes, indices, visited) & set(specs):
            specs[name].vocabulary_size = size
    tables = {node_name(node.input[0]): node.input[1] for node in nodes.values() if node.op in TABLE_FILLERS}
    for node in nodes.values():
        keys = tables.get(node_name(node.input[0])) if node.op == "LookupTableFindV2" else None
        constant = graph.constant(through_identities(nodes, keys)) if keys else None
        if constant and constant.size:
            words = constant.read().reshape(-1)[:: -(-constant.size // _MAX_WORDS)].tolist()
            route = _upstream(nodes, node.input[1], set())
            for spec in (specs[name] for name in route & set(specs)):
                if (spec.dtype == "string") == isinstance(words[0], bytes):
                    spec.words = [
                        one.decode(errors="surrogateescape") if isinstance(one, bytes) else one for one in words
                    ]
                    spec.is_sentence = any("Split" in nodes[name].op for name in route)
    return InputSpecs(specs.values(), graph)


def _index_ranges(graph: FrozenGraph, nodes: Mapping[str, Node]) -> Iterator[tuple[int, str]]:
    """Yield each tensor that is used as an index, after the number of values that it may take."""
    for node in nodes.values():
        if node.op in ("GatherV2", "Gather"):
            table = through_identities(nodes, node.input[0], ("Identity", "Enter", "Cast"))
            rows = (static_shape(table) or [None])[0]
            if rows and table.name in graph.weights:
                yield rows, node.input[1]
        elif node.op == "OneHot":
            depth = graph.constant(through_identities(nodes, node.input[1]))
            if depth:
                yield int(depth.read()), node.input[0]
        elif node.op in ("While", "StatelessWhile"):
            yield from _ranges_in_loop(graph, node)


def _ranges_in_loop(graph: FrozenGraph, loop: Node) -> Iterator[tuple[int, str]]:
    """TimeDistributed can put an embedding into a loop's body, where it is one of the arguments."""
    body = next(
        one for one in called_functions(graph.graph_def, [loop]) if one.signature.name == loop.attr["body"].func.name
    )
    outside = dict(zip((argument.name for argument in body.signature.input_arg), loop.input))
    for node in body.node_def:
        table = graph.weights.get(node_name(outside.get(node.input[0], ""))) if node.op == "GatherV2" else None
        if table:
            yield from ((table.shape[0], reference) for reference in data_inputs(loop))


def _upstream(nodes: Mapping[str, Node], reference: str, visited: set[str]) -> set[str]:
    """The nodes, not yet visited, whose values reach a tensor without being turned into something else."""
    found, pending = set(), [node_name(reference)]
    while pending:
        name = pending.pop()
        if name not in visited and nodes[name].op not in _NOT_THE_INPUT:
            visited.add(name)
            found.add(name)
            pending += map(node_name, data_inputs(nodes[name]))
    return found
