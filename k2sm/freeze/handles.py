"""Pass the values of variables around in place of their handles, into loops, branches and calls as well."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any, Iterable, Iterator, Mapping, Sequence

import numpy as np
import tensorflow as tf

from k2sm.errors import K2smError
from k2sm.graph.nodes import SHAPES, Node, consumers, copy_of, data_inputs, make_const, node_name, set_inputs

_FORWARDING = ("Identity", "Enter", "Switch", "Merge", "NextIteration", "Exit")
_LOOPS = ("While", "StatelessWhile")
_BRANCHES = ("If", "StatelessIf", "Case", "StatelessCase")
_CALLS = ("PartitionedCall", "StatefulPartitionedCall")
_WRITING = re.compile("Assign|ResourceScatter|Rng|Stateful")


@dataclass(frozen=True)
class Variable:
    name: str
    dtype: int
    shape: tuple[int, ...]

    @property
    def shape_proto(self) -> Any:
        return tf.TensorShape(self.shape).as_proto()


def changing(name: str, op: str) -> K2smError:
    return K2smError(
        f"The variable '{name}' changes during inference ({op}), so it cannot be frozen.",
        "If the model is stateful, or random at inference, convert its .keras or .h5 file.",
    )


class Dereferencer:
    """Rewrites nodes in place. A function is copied for each choice of variables among its arguments."""

    def __init__(self, library: Iterable[Any]) -> None:
        self.functions = {function.signature.name: function for function in library}
        self._copies: dict[Any, tuple[str, dict[int, Variable]]] = {}

    def rewrite(
        self, nodes: Sequence[Node], sources: Mapping[str, Variable], is_function: bool = False
    ) -> tuple[list[Node], _Flow]:
        """`sources` are the nodes or arguments that now give a variable's value. Return the nodes to add."""
        flow, readers = _Flow(sources), consumers(nodes)
        pending, seen, added = list(sources), set(), []
        touched: dict[str, Node] = {}
        while pending:
            for node in readers[pending.pop()]:
                given = flow.among(node)
                if given and (node.name, *given) not in seen:
                    seen.add((node.name, *given))
                    touched[node.name] = node
                    flow.ports[node.name] = self._results(node, given)
                    pending.append(node.name)
        for node in touched.values():
            is_gather = node.op == "ResourceGather"
            self._change(node, flow.among(node), flow.ports[node.name])
            added += [_give_axis(node, is_function)] if is_gather else []
        return added, flow

    def _results(self, node: Node, given: dict[int, Variable]) -> dict[int, Variable]:
        """The outputs that are handles which the node was given."""
        if node.op in _FORWARDING:
            return dict.fromkeys(range(2 if node.op == "Switch" else 1), next(iter(given.values())))
        if node.op in ("IdentityN", *_LOOPS):
            return given
        if node.op in _CALLS + _BRANCHES:
            return self._copy(next(_callees(node)).name, _arguments(node, given))[1]
        return {}

    def _change(self, node: Node, given: dict[int, Variable], results: dict[int, Variable]) -> None:
        variable = next(iter(given.values()))
        if results and SHAPES in node.attr:
            _set_shapes(node.attr[SHAPES], results)
        if node.op in _FORWARDING:
            node.attr["T"].type = variable.dtype
        elif node.op in ("IdentityN", *_LOOPS, *_CALLS, *_BRANCHES):
            arguments = _arguments(node, given)
            for key, places in (("T", given), ("Tin", arguments), ("Tout", results)):
                for index, one in places.items() if key in node.attr else ():
                    node.attr[key].list.type[index] = one.dtype
            if "output_shapes" in node.attr:
                _set_shapes(node.attr["output_shapes"], results)
            for callee in _callees(node):
                callee.name, returned = self._copy(callee.name, arguments)
                is_condition = node.op in _LOOPS and callee.name == node.attr["cond"].func.name
                if returned != results and not is_condition:
                    raise _unsupported(variable, node)
        else:
            _read_value(node, variable)

    def _copy(self, name: str, given: dict[int, Variable]) -> tuple[str, dict[int, Variable]]:
        """Return the name of a function that takes values for these arguments, and the results that are values."""
        key = (name, *sorted(given.items()))
        if key not in self._copies:
            function = copy_of(self.functions[name])
            arguments, outputs = function.signature.input_arg, function.signature.output_arg
            reads = {node.name for node in function.node_def if node.op == "ReadVariableOp"}
            added, flow = self.rewrite(
                function.node_def, {arguments[at].name: one for at, one in given.items()}, is_function=True
            )
            function.node_def.extend(added)
            _rename_outputs(function, {node.name for node in function.node_def if node.op == "Identity"} & reads)
            found = (flow.at(function.ret[output.name]) for output in outputs)
            results = {index: variable for index, variable in enumerate(found) if variable}
            for definitions, places in ((arguments, given), (outputs, results)):
                for index, variable in places.items():
                    definitions[index].CopyFrom(type(definitions[0])(name=definitions[index].name, type=variable.dtype))
            _describe_arguments(function, given)
            function.signature.name = f"{name}_{len(self._copies)}"
            self.functions[function.signature.name] = function
            self._copies[key] = function.signature.name, results
        return self._copies[key]


class _Flow:
    """Which tensors stand for a variable."""

    def __init__(self, sources: Mapping[str, Variable]) -> None:
        self.ports = {name: {0: variable} for name, variable in sources.items()}

    def at(self, reference: str) -> Variable | None:
        """A function writes `node:output:1` where a graph writes `node:1`."""
        port = int(reference.rpartition(":")[2]) if ":" in reference else 0
        return self.ports.get(node_name(reference), {}).get(port)

    def among(self, node: Node) -> dict[int, Variable]:
        return {index: one for index, one in enumerate(map(self.at, data_inputs(node))) if one}


def _callees(node: Node) -> Iterator[Any]:
    for key in sorted(node.attr):
        value = node.attr[key]
        yield from [value.func] if value.HasField("func") else value.list.func


def _arguments(node: Node, given: dict[int, Variable]) -> dict[int, Variable]:
    """A branch's first input chooses it, and is no argument."""
    return {index - 1: variable for index, variable in given.items()} if node.op in _BRANCHES else given


def _set_shapes(attribute: Any, places: Mapping[int, Variable]) -> None:
    for index, variable in places.items():
        if index < len(attribute.list.shape):
            attribute.list.shape[index].CopyFrom(variable.shape_proto)


def _describe_arguments(function: Any, given: Mapping[int, Variable]) -> None:
    if "_input_shapes" in function.attr:
        _set_shapes(function.attr["_input_shapes"], given)
    for index, variable in given.items():
        if index in function.arg_attr and SHAPES in function.arg_attr[index].attr:
            _set_shapes(function.arg_attr[index].attr[SHAPES], {0: variable})
        if index in getattr(function, "resource_arg_unique_id", ()):
            del function.resource_arg_unique_id[index]


def _rename_outputs(function: Any, reads: set[str]) -> None:
    """What ReadVariableOp calls `value`, Identity calls `output`."""

    def renamed(reference: str) -> str:
        return reference.replace(":value:", ":output:") if node_name(reference) in reads else reference

    for node in function.node_def:
        set_inputs(node, map(renamed, node.input))
    for name in function.ret:
        function.ret[name] = renamed(function.ret[name])


def _read_value(node: Node, variable: Variable) -> None:
    """Turn an op that reads through a handle into its twin that takes a tensor."""
    twins = {
        "ReadVariableOp": ("Identity", "T"),
        "ResourceGather": ("GatherV2", "Tparams"),
        "ResourceGatherNd": ("GatherNd", "Tparams"),
        "VariableShape": ("Shape", "T"),
    }
    if node.op == "DisableCopyOnRead":
        node.op = "NoOp"
        del node.input[0]
        return
    if node.op not in twins:
        raise changing(variable.name, node.op) if _WRITING.match(node.op) else _unsupported(variable, node)
    node.op, type_key = twins[node.op]
    for key in {"dtype", "validate_indices"} & set(node.attr):
        del node.attr[key]
    node.attr[type_key].type = variable.dtype


def _give_axis(node: Node, is_in_function: bool) -> Node:
    axis = make_const(f"{node.name}/frozen_axis", np.int32(node.attr["batch_dims"].i))
    if not is_in_function:  # in a loop of TensorFlow 1 this puts it into the loop's frame
        axis.input.append(f"^{node_name(node.input[1])}")
    set_inputs(node, [*node.input[:2], f"{axis.name}:output:0" if is_in_function else axis.name, *node.input[2:]])
    node.attr["Taxis"].type = tf.int32.as_datatype_enum
    return axis


def _unsupported(variable: Variable, node: Node) -> K2smError:
    return K2smError(
        f"The variable '{variable.name}' is used by a {node.op} in a way that k2sm cannot freeze.",
        "Convert the model's .keras or .h5 file.",
    )
