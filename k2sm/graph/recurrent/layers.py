"""Recognise a whole loop as a recurrent layer."""

from __future__ import annotations

import contextlib
import itertools
from dataclasses import dataclass, field
from typing import Any, Iterator, Mapping

import numpy as np

from k2sm.graph.frozen import FrozenGraph
from k2sm.graph.nodes import Node, consumers, node_name, tensor_name
from k2sm.graph.patterns import NoMatch, Tensor, require
from k2sm.graph.recurrent import sequences
from k2sm.graph.recurrent.cells import INPUT, STATE, Cell, read_cell
from k2sm.graph.recurrent.gates import Gate, GateReader, product, with_bias
from k2sm.graph.recurrent.loops import WHILES, Loop, Variable, loops_of

# What a masked step puts out: the state that it keeps, zeros, or the last output, which is zeros before the first.
KEEPS_STATE, GIVES_ZEROS, REPEATS_OUTPUT = "state", "zeros", "previous"
_SELECTS = ("Select", "SelectV2")


@dataclass
class Recurrence:
    """Sequences have time first, in the order of the steps. The last four fields name the tensors to replace."""

    name: str
    cell: Cell
    inputs: Tensor
    initial_states: list[Tensor]
    mask: Tensor | None
    when_masked: str
    final_states: list[str | None]
    sequences: list[str] = field(default_factory=list)
    last_outputs: list[str] = field(default_factory=list)
    last_as_sequences: list[str] = field(default_factory=list)


def recurrences_of(graph: FrozenGraph) -> Iterator[Recurrence]:
    if not any(node.op in (*WHILES, "Enter") for node in graph.graph_def.node):
        return
    nodes = graph.nodes()
    readers, roots = consumers(nodes.values()), set(graph.roots())
    for loop in loops_of(graph, nodes, readers):
        with contextlib.suppress(NoMatch):
            require(loop.name not in roots)
            yield _Reading(loop, readers, roots).recurrence()


class _Reading:
    def __init__(self, loop: Loop, readers: Mapping[str, list[Node]], roots: set[str]) -> None:
        self.loop, self.readers, self.roots = loop, readers, roots
        self.counters = [one.current for one in loop.variables if sequences.is_counter(one)]
        self.inputs: set[Tensor] = set()
        self.masks: set[Tensor | None] = set()

    def recurrence(self) -> Recurrence:
        variables = [one for one in self.loop.variables if one.current not in self.counters]
        lists = [one for one in variables if sequences.is_list(one)]
        carried = [one for one in variables if one not in lists]
        require(len(lists) <= 1 and len(carried) <= 3)
        for count in (1, 2):
            for states in itertools.permutations(carried, count):
                with contextlib.suppress(NoMatch):
                    return self._with(list(states), [one for one in carried if one not in states], lists)
        raise NoMatch

    def _with(self, states: list[Variable], echoes: list[Variable], lists: list[Variable]) -> Recurrence:
        """An echo is a variable that only remembers the last output."""
        self.inputs, self.masks = set(), set()
        following = [self._unmasked(one.following, one.current) for one in states]
        reader = GateReader(lambda source: self._source_key(source, states[0].current), self._projected)
        cell = read_cell(reader, [one.current for one in states], following)
        require(len(self.inputs) == len(self.masks) == 1 and len(echoes) <= 1)
        (inputs,), (mask,) = self.inputs, self.masks
        features, units = cell.groups()[0][0].kernels[INPUT].shape
        require(inputs.shape[2] == features)
        _require_no_broadcast(inputs, mask, [one.initial for one in states + echoes], units)
        steps = sequences.length_of(inputs)
        require(set(sequences.limits(self.loop.condition, self.counters)) == {steps})
        written = [sequences.item_written(one, self.counters, steps) for one in lists]
        outputs = [item for item, _ in written] + [one.following for one in echoes]
        manners = {self._manner(output, states[0], following[0], echoes) for output in outputs}
        require(len(manners) <= 1 and len(self.masks) == 1)
        found = Recurrence(
            self.loop.name,
            cell,
            inputs,
            [one.initial for one in states],
            mask,
            manners.pop() if manners else KEEPS_STATE,
            [self._used(one) for one in states],
        )
        found.last_outputs += filter(None, map(self._used, echoes))
        for variable, (_, is_whole) in zip(lists, written):
            for stack in sequences.stacks_of(self.loop, variable, self.readers):
                require(stack.shape[2:] == [units])  # a product with ones may have widened the output
                self._note_stack(found, stack, is_whole)
        self._require_no_other_result([*states, *echoes, *lists])
        return found

    def _source_key(self, source: Tensor, state: Tensor) -> Any:
        if source.op == "Mul" or source == state:
            return STATE if source == state else source
        self.inputs.add(sequences.sequence_read(self.loop, source, self.counters))
        return INPUT

    def _projected(self, item: Tensor) -> Gate:
        """Reshape(BiasAdd(MatMul(Reshape(x, [-1, features]), kernel), bias), [steps, -1, units]), before the loop."""
        flat, shape = sequences.sequence_read(self.loop, item, self.counters).inputs("Reshape")
        unbiased, bias = flat.inputs("BiasAdd")
        rows, kernel = product(unbiased)
        inputs, flat_shape = rows.inputs("Reshape")
        require(len(inputs.shape) == 3 and inputs.shape[2] == len(kernel) and flat_shape.equals([-1, len(kernel)]))
        if not shape.equals([sequences.length_of(inputs), -1, kernel.shape[1]]):
            steps, *rest = shape.inputs("Pack")
            require(sequences.as_length(steps) == sequences.length_of(inputs))
            require(len(rest) == 2 and rest[0].equals(-1) and rest[1].equals(kernel.shape[1]))
        self.inputs.add(inputs)
        return with_bias(Gate({INPUT: kernel}, np.zeros(kernel.shape[1], np.float32)), bias)

    def _unmasked(self, following: Tensor, current: Tensor) -> Tensor:
        if following.op not in _SELECTS:
            self.masks.add(None)
            return following
        computed, otherwise = self._choices(following)
        require(otherwise == current)
        return computed

    def _choices(self, select: Tensor) -> list[Tensor]:
        condition, *choices = select.inputs(*_SELECTS)
        if condition.op == "Tile":
            condition, multiples = condition.inputs("Tile")
            is_packed = multiples.op == "Pack"
            require(multiples.inputs("Pack")[0].equals(1) if is_packed else multiples.value()[0] == 1)
        mask = sequences.sequence_read(self.loop, condition, self.counters)
        require(mask.shape[2] == 1)
        self.masks.add(mask)
        return choices

    def _manner(self, output: Tensor, state: Variable, computed: Tensor, echoes: list[Variable]) -> str:
        if output == state.following:
            return KEEPS_STATE
        chosen, otherwise = self._choices(output)
        require(chosen == computed)
        if otherwise.is_all(0):
            return GIVES_ZEROS
        require([otherwise] == [one.current for one in echoes] and echoes[0].initial.is_all(0))
        return KEEPS_STATE if state.initial.is_all(0) else REPEATS_OUTPUT

    def _used(self, variable: Variable) -> str | None:
        result = variable.result
        return result if result and (result in self.roots or sequences.readers_of(result, self.readers)) else None

    def _note_stack(self, found: Recurrence, stack: Tensor, is_whole: bool) -> None:
        users = [self.loop.scope.tensor(node.name) for node in self.readers[stack.name]]
        if stack.name not in self.roots and all(_takes_last(user, stack) for user in users):
            found.last_outputs += [user.name for user in users]
        else:
            (found.sequences if is_whole else found.last_as_sequences).append(stack.name)

    def _require_no_other_result(self, known: list[Variable]) -> None:
        require(not any(self._used(one) for one in self.loop.variables if one not in known))
        results = {one.result for one in known}
        edges = [one for node in self.readers[self.loop.name] for one in node.input if node_name(one) == self.loop.name]
        require(all(tensor_name(edge) in results for edge in edges))


def _require_no_broadcast(inputs: Tensor, mask: Tensor | None, states: list[Tensor], units: int) -> None:
    """Each sample has its own sequence, mask and states, as far as their shapes are known."""
    shapes = [state.shape for state in states if state.shape]
    require(all(shape[1:] in ([units], [None]) for shape in shapes))
    batches = {shape[0] for shape in shapes} | {sequence.shape[1] for sequence in (inputs, mask) if sequence}
    require(len(batches - {None}) <= 1)


def _takes_last(user: Tensor, stack: Tensor) -> bool:
    with contextlib.suppress(NoMatch):
        return user.op == "StridedSlice" and user.whole() == stack and user.index((1,)) == (-1,)
    return False
