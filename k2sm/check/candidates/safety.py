"""Refuse to run a graph that could do anything but compute."""

from __future__ import annotations

import re
from typing import Iterable

from k2sm import stack
from k2sm.errors import K2smError
from k2sm.graph.frozen import FrozenGraph
from k2sm.graph.nodes import RANDOM_OPS, Node, ancestors, called_functions, node_name, through_identities

# Some ops that read files or call out are not marked as stateful.
_REACHES_OUTSIDE = re.compile(
    r"File|PyFunc|Rpc|Dataset|Iterator|Reader|Debug|Summary|Immutable|Remap|Checkpoint|Abort|Remote|Xla|TPU"
    r"|Send|Recv|Save|Restore|Print|Skipgram|CandidateSampler|^_"
)
_HARMLESS_STATE = re.compile(
    r"Var(iable(V2)?|HandleOp|IsInitializedOp)|(Read|Assign(Add|Sub)?)VariableOp|Assign(Add|Sub)?|VariableShape"
    r"|ResourceGather(Nd)?|DisableCopyOnRead|TensorArray\w*|Stack\w*V2|While|If|Case|StatefulPartitionedCall|Assert"
    r"|(Mutable)?HashTableV2|LookupTable\w+|InitializeTableV2|StatelessRandomGet\w+|CheckNumerics"
)


def require_harmless(graph: FrozenGraph, roots: Iterable[str], checkpoint_tensor: str | None) -> None:
    """Check all that running `roots` would execute. Only the export's own checkpoint may be read."""
    nodes = graph.nodes()
    reached = [nodes[name] for name in sorted(ancestors(nodes, roots))]
    functions = called_functions(graph.graph_def, reached)
    names = {function.signature.name for function in functions}

    def restores_checkpoint(node: Node) -> bool:
        if node.op != "RestoreV2" or not checkpoint_tensor:
            return False
        return through_identities(nodes, node.input[0]).name == node_name(checkpoint_tensor)

    suspects = [node for node in reached if not restores_checkpoint(node)]
    for node in suspects + [node for function in functions for node in function.node_def]:
        definition = stack.op_definition(node.op)
        if definition is None and node.op not in names:
            raise K2smError(
                f"The graph uses the op {node.op}, which this TensorFlow lacks.",
                "Verify it with the TensorFlow that wrote it.",
            )
        is_harmless = node.op in RANDOM_OPS or _HARMLESS_STATE.fullmatch(node.op)
        if definition and not is_harmless and (definition.is_stateful or _REACHES_OUTSIDE.search(node.op)):
            raise K2smError(
                f"The node '{node.name}' is a {node.op}, which can do I/O or call Python, "
                "so k2sm does not run this graph.",
                "`k2sm inspect` shows it without running it.",
            )
