"""Recognise how a loop counts its steps, reads its sequences, and hands out what it wrote."""

from __future__ import annotations

from typing import Iterator, Mapping

from k2sm.graph.nodes import Node, tensor_name
from k2sm.graph.patterns import ADD, Tensor, require
from k2sm.graph.recurrent.loops import Loop, Variable


def length_of(sequence: Tensor) -> int | Tensor:
    while sequence.op == "ReverseV2":
        sequence = sequence.inputs("ReverseV2")[0]
    return (sequence.shape or [None])[0] or sequence


def as_length(count: Tensor) -> int | Tensor:
    """A count as a fixed number, or as the tensor whose first dimension it is."""
    if count.op == "Const":
        require(not count.value().ndim)
        return count.value().item()
    if count.op == "Max" and count.inputs("Max")[1].equals([]):  # Keras 3 takes the largest of one length
        return as_length(count.inputs("Max")[0])
    require(count.op == "StridedSlice" and count.index((1,)) == (0,))
    return length_of(count.whole().inputs("Shape")[0])


def is_counter(variable: Variable) -> bool:
    if variable.following.op not in ADD or not variable.initial.equals(0):
        return False
    current, step = variable.following.inputs(*ADD)
    return current == variable.current and step.equals(1)


def limits(condition: Tensor, counters: list[Tensor]) -> Iterator[int | Tensor]:
    if condition.op == "LogicalAnd":
        for part in condition.inputs("LogicalAnd"):
            yield from limits(part, counters)
    else:
        counter, limit = condition.inputs("Less")
        require(counter in counters)
        yield as_length(limit)


def sequence_read(loop: Loop, item: Tensor, counters: list[Tensor]) -> Tensor:
    """The tensor outside the loop, of which `item` is the current step."""
    store, index, *rest = item.inputs("TensorListGetItem", "TensorArrayReadV3", "GatherV2")
    require(index in counters)
    if item.op == "GatherV2":
        require(rest[0].equals(0) and not item.attribute("batch_dims").i)
        sequence = store
    elif item.op == "TensorListGetItem":
        sequence = store.inputs("TensorListFromTensor")[0]
    else:
        array, indices, sequence, flow = rest[0].inputs("TensorArrayScatterV3")
        require(array == store and flow.name == store.name and _counts_to(indices, length_of(sequence)))
    require(sequence.name not in loop.inside and len(sequence.shape) == 3)
    return sequence


def _counts_to(indices: Tensor, length: int | Tensor) -> bool:
    if indices.op == "Const":
        return isinstance(length, int) and indices.equals(list(range(length)))
    return as_length(_range_limit(indices)) == length


def _range_limit(indices: Tensor) -> Tensor:
    start, limit, step = indices.inputs("Range")
    require(start.equals(0) and step.equals(1))
    return limit


def is_list(variable: Variable) -> bool:
    return variable.following.op in ("TensorListSetItem", "TensorArrayWriteV3")


def item_written(variable: Variable, counters: list[Tensor], steps: int | Tensor) -> tuple[Tensor, bool]:
    """What each step writes to a list, and whether the list keeps every step or only the last."""
    store, index, item, *flow = variable.following.inputs("TensorListSetItem", "TensorArrayWriteV3")
    if flow:
        require(flow == [variable.current] and store.name == variable.initial.name)
        size = store.inputs("TensorArrayV3")[0]
    else:
        require(store == variable.current)
        size = variable.initial.inputs("TensorListReserve")[1]
    if index in counters and as_length(size) == steps:
        return item, True
    require(index.equals(0) and size.equals(1))
    return item, False


def readers_of(reference: str, readers: Mapping[str, list[Node]]) -> list[Node]:
    name = tensor_name(reference).partition(":")[0]
    wanted = (tensor_name(reference), f"^{name}:0")
    return [node for node in readers[name] if any(tensor_name(one) in wanted for one in node.input)]


def stacks_of(loop: Loop, variable: Variable, readers: Mapping[str, list[Node]]) -> list[Tensor]:
    """The tensors that hold a list's items. Nothing else may read the list."""
    users = [loop.scope.tensor(node.name) for node in readers_of(variable.result, readers)] if variable.result else []
    stacks = [one for one in users if one.op in ("TensorListStack", "TensorArrayGatherV3")]
    sizes = []
    for stack in stacks:
        array, indices, *flow = stack.inputs(stack.op)
        if flow:
            sizes.append(_range_limit(indices))
            require(array.name == variable.initial.name and sizes[-1].inputs("TensorArraySizeV3") == [array, *flow])
    require(set(users) == {*stacks, *sizes})
    return stacks
