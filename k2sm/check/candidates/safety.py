"""Refuse to run a graph that could do anything but compute."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Iterable, Iterator, Mapping, Sequence

from k2sm import stack
from k2sm.errors import K2smError
from k2sm.graph.frozen import FrozenGraph
from k2sm.graph.nodes import Node, ancestors, data_inputs, every_node, node_name, tensor_name, through_identities
from k2sm.stack import pure_ops

_TEXT_FILE_READERS = ("InitializeTableFromTextFile", "InitializeTableFromTextFileV2")
_UNFED_CHECKPOINTS = ([b"model"], [b""])  # what savers leave in the tensor that a loader feeds
_STRING = 7  # DT_STRING


def unknown_ops(graph: FrozenGraph) -> list[str]:
    """The ops that the installed TensorFlow lacks. Its loader refuses them even where no signature needs them."""
    ops = {node.op for node in every_node(graph.graph_def)}
    ops -= {function.signature.name for function in graph.graph_def.library.function}
    return sorted(op for op in ops if stack.op_definition(op) is None)


def require_harmless(
    graph: FrozenGraph,
    roots: Iterable[str],
    checkpoint_tensor: str | None,
    folder: Path | None = None,
    assets: Mapping[str, str] | None = None,
) -> None:
    """Check `roots`, every signature's inputs, and all that they depend on or call. Load no other node.

    Two kinds of file may be read, both while loading and never for an output:
    - the checkpoint, whose prefix the caller feeds to `checkpoint_tensor`;
    - a table's text file inside `folder`/assets. `assets` maps tensors to file names, as the export's AssetFileDefs
      do, and the caller feeds each of them its file's path.
    """
    nodes = graph.nodes()
    signatures = graph.signatures.values()
    inputs = [end.tensor for one in signatures for end in one.inputs if node_name(end.tensor) in nodes]
    outputs = [end.tensor for one in signatures for end in one.outputs if node_name(end.tensor) in nodes]
    loaded = {name: nodes[name] for name in sorted(ancestors(nodes, [*roots, *inputs]))}
    inside = _nodes_in_functions(graph.graph_def.library.function, list(loaded.values()))
    served = ancestors(nodes, [tensor for tensor in inputs + outputs if node_name(tensor) in loaded])
    initialising = ancestors(nodes, [name for name in graph.initializers if node_name(name) in loaded])
    own_files = {tensor_name(tensor) for tensor, name in (assets or {}).items() if _is_asset(folder, name)}

    def reads_own_file(node: Node) -> bool:
        if node.name in served:
            return False
        if node.op == "RestoreV2":
            return node.name not in initialising and _restores(nodes, node, checkpoint_tensor)
        return node.op in _TEXT_FILE_READERS and _fills_from(loaded, inside, node, own_files)

    functions = {function.signature.name for function in graph.graph_def.library.function}
    for node in [node for node in loaded.values() if not reads_own_file(node)] + inside:
        if node.op not in functions:
            _require_listed(node)


def _refusal(cause: str) -> K2smError:
    return K2smError(f"{cause}, so k2sm does not run this graph.", "`k2sm inspect` shows it without running it.")


def _require_listed(node: Node) -> None:
    if stack.op_definition(node.op) is None:
        raise K2smError(
            f"The graph uses the op {node.op}, which this TensorFlow lacks.",
            "Verify it with the TensorFlow that wrote it.",
        )
    if node.op == "RestoreV2" or node.op in _TEXT_FILE_READERS:
        raise _refusal(f"The node '{node.name}' is a {node.op} that could read a file from outside the export")
    if node.op not in pure_ops.HARMLESS:
        raise _refusal(f"The node '{node.name}' is a {node.op}, which is not among the ops known only to compute")


def _nodes_in_functions(library: Sequence[Any], callers: list[Node]) -> list[Node]:
    """The bodies of all the functions that these nodes could come to run."""
    functions: dict[str, Any] = {}
    alternatives: dict[bytes, list[str]] = {}
    for function in library:
        name = function.signature.name
        if stack.op_definition(name) is not None or functions.setdefault(name, function) != function:
            raise _refusal(f"The function '{name}' has the name of an op or of another function")
        if "api_implements" in function.attr:
            alternatives.setdefault(function.attr["api_implements"].s, []).append(name)

    def called_by(nodes: Iterable[Node]) -> Iterator[str]:
        for node in nodes:
            yield from [node.op] if node.op in functions else []
            yield from _named_functions(node.attr.values())

    found: list[Node] = []
    pending = list(called_by(callers))
    for name in _each_once(pending):
        if name not in functions:
            raise _refusal(f"The graph calls '{name}', which is none of its functions")
        function = functions[name]
        found += function.node_def
        pending += called_by(function.node_def)
        pending += _named_functions(attribute.default_value for attribute in function.signature.attr)
        if "api_implements" in function.attr:  # TensorFlow may swap it for another that implements the same
            pending += alternatives[function.attr["api_implements"].s]
    return found


def _each_once(growing: list[str]) -> Iterator[str]:
    seen = set()
    for name in growing:
        if name not in seen:
            seen.add(name)
            yield name


def _named_functions(values: Iterable[Any]) -> Iterator[str]:
    """A function that an attribute names can be given further functions as its own attributes."""
    for value in values:
        for function in [value.func] if value.HasField("func") else value.list.func:
            yield function.name
            yield from _named_functions(function.attr.values())


def _argument(nodes: Mapping[str, Node], node: Node, index: int) -> Node:
    """The node that computes an argument. A node that lacks the argument stands for it, and passes no check."""
    arguments = data_inputs(node)
    return through_identities(nodes, arguments[index]) if index < len(arguments) else node


def _restores(nodes: Mapping[str, Node], restore: Node, checkpoint_tensor: str | None) -> bool:
    prefix = _argument(nodes, restore, 0)
    if not checkpoint_tensor or f"{prefix.name}:0" != tensor_name(checkpoint_tensor):
        return False
    # A run that does not feed the prefix must not get one that the file chose.
    unfed = through_identities(nodes, prefix.name, ("Identity", "PlaceholderWithDefault"))
    if unfed.op == "Const":
        value = unfed.attr["value"].tensor
        return not value.tensor_content and list(value.string_val) in _UNFED_CHECKPOINTS
    return unfed.op == "Placeholder"


def _is_asset(folder: Path | None, name: str) -> bool:
    if folder is None or "\0" in name:
        return False
    return folder.resolve() / "assets" in (folder / "assets" / name).resolve().parents


def _fills_from(loaded: Mapping[str, Node], inside: list[Node], reader: Node, own_files: set[str]) -> bool:
    def is_own_file(node: Node) -> bool:
        return f"{_argument(loaded, node, 1).name}:0" in own_files

    def assigns_text(node: Node) -> bool:
        return node.op == "AssignVariableOp" and (node.attr["dtype"].type == _STRING or not node.attr["dtype"].type)

    if _argument(loaded, reader, 1).op != "ReadVariableOp":
        return is_own_file(reader)
    # TensorFlow 2 keeps an asset's path in a variable. Handles can alias, so no variable may get any other text.
    assignments = [node for node in loaded.values() if assigns_text(node)]
    return bool(assignments) and all(map(is_own_file, assignments)) and not any(map(assigns_text, inside))
