"""The cells of Keras's LSTM, GRU and SimpleRNN: how to recognise each, and its step in the fewest ops."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Callable, Sequence, Union

import numpy as np
import tensorflow as tf

from k2sm.graph.patterns import ADD, Tensor, first_match, require
from k2sm.graph.recurrent.gates import Activation, Gate, GateReader, activated, joined, without_activation

# The keys of a gate's kernels: the step's input, and the last step's output.
INPUT, STATE = "input", "state"

Weight = Callable[[str, np.ndarray], Any]
Step = Callable[[Sequence[Any], Sequence[Any]], "list[Any]"]  # from a step's inputs and the states to the next states


@dataclass(frozen=True)
class Lstm:
    """Its states are the output and the memory."""

    input: Gate
    forget: Gate
    output: Gate
    candidate: Gate
    squash: Activation

    def groups(self) -> list[list[Gate]]:
        """A step takes one input product, bias included, for each group."""
        return [[self.input, self.forget, self.output, self.candidate]]

    def step(self, weight: Weight) -> Step:
        (gates,) = self.groups()
        kernel = weight("recurrent_kernel", joined(gates, STATE))

        def step(products: Sequence[Any], states: Sequence[Any]) -> list[Any]:
            parts = tf.split(products[0] + tf.matmul(states[0], kernel), len(gates), 1)
            admit, forget, show, candidate = (activated(gate.activation, part) for gate, part in zip(gates, parts))
            memory = forget * states[1] + admit * candidate
            return [show * activated(self.squash, memory), memory]

        return step


@dataclass(frozen=True)
class Gru:
    """`late_bias` is set where the reset comes after the candidate's recurrent product, and is that product's bias."""

    update: Gate
    reset: Gate
    candidate: Gate
    late_bias: np.ndarray | None

    def groups(self) -> list[list[Gate]]:
        return [[self.reset, self.update], [self.candidate]]

    def step(self, weight: Weight) -> Step:
        gate_kernel = weight("recurrent_kernel", joined(self.groups()[0], STATE))
        kernel = weight("recurrent_candidate_kernel", self.candidate.kernels[STATE])
        bias = None if self.late_bias is None else weight("recurrent_bias", self.late_bias)

        def step(products: Sequence[Any], states: Sequence[Any]) -> list[Any]:
            (state,) = states
            both = activated(self.update.activation, products[0] + tf.matmul(state, gate_kernel))
            reset, update = tf.split(both, 2, 1)
            if bias is None:
                recalled = tf.matmul(reset * state, kernel)
            else:
                recalled = reset * tf.nn.bias_add(tf.matmul(state, kernel), bias)
            candidate = activated(self.candidate.activation, products[1] + recalled)
            return [candidate + update * (state - candidate)]

        return step


@dataclass(frozen=True)
class Plain:
    gate: Gate

    def groups(self) -> list[list[Gate]]:
        return [[self.gate]]

    def step(self, weight: Weight) -> Step:
        kernel = weight("recurrent_kernel", self.gate.kernels[STATE])
        return lambda products, states: [activated(self.gate.activation, products[0] + tf.matmul(states[0], kernel))]


Cell = Union[Lstm, Gru, Plain]


def read_cell(reader: GateReader, states: Sequence[Tensor], following: Sequence[Tensor]) -> Cell:
    """The first state is the output, which `reader` knows as STATE."""
    cell: Cell
    if len(states) == 2:
        cell = _lstm(reader, states[1], *following)
    else:
        require(len(states) == 1)
        readings: list[Callable[[], Cell]] = [
            lambda: _gru(reader, states[0], following[0]),
            lambda: Plain(reader.read(following[0])),
        ]
        cell = first_match(*readings)
    gates = [gate for group in cell.groups() for gate in group]
    require(all(set(gate.kernels) == {INPUT, STATE} for gate in gates))
    features, units = gates[0].kernels[INPUT].shape
    require(all(gate.kernels[INPUT].shape == (features, units) for gate in gates))
    require(all(gate.kernels[STATE].shape == (units, units) for gate in gates))
    return cell


def _factor_of(product: Tensor, known: Tensor) -> Tensor:
    left, right = product.inputs("Mul")
    require(known in (left, right))
    return right if left == known else left


def _lstm(reader: GateReader, memory: Tensor, next_output: Tensor, next_memory: Tensor) -> Lstm:
    def shown(gate: Tensor, squashed: Tensor) -> tuple[Gate, Activation]:
        inner, squash = without_activation(squashed)
        require(inner == next_memory)
        return reader.read(gate), squash

    def remembered(kept: Tensor, added: Tensor) -> list[Gate]:
        return [reader.read(one) for one in (_factor_of(kept, memory), *added.inputs("Mul"))]

    output, squash = next_output.either_way(("Mul",), shown)
    forget, admit, candidate = next_memory.either_way(ADD, remembered)
    return Lstm(admit, forget, output, candidate, squash)


def _gru(reader: GateReader, state: Tensor, following: Tensor) -> Gru:
    def weighed(kept: Tensor, added: Tensor) -> tuple[Tensor, Tensor]:
        """update * state + (1 - update) * candidate"""
        update = _factor_of(kept, state)
        rest, candidate = added.inputs("Mul")
        one, same = rest.inputs("Sub")
        require(one.equals(1) and same == update)
        return update, candidate

    def moved(candidate: Tensor, move: Tensor) -> tuple[Tensor, Tensor]:
        """candidate + update * (state - candidate)"""
        update, distance = move.inputs("Mul")
        require(distance.inputs("Sub") == [state, candidate])
        return update, candidate

    def reset_after(fresh: Tensor, recalled: Tensor) -> tuple[Tensor, Gate, np.ndarray | None]:
        reset, product = recalled.inputs("Mul")
        new, old = reader.linear(fresh), reader.linear(product)
        require(set(new.kernels) == {INPUT} and set(old.kernels) == {STATE})
        return reset, Gate({**new.kernels, **old.kernels}, new.bias, activation), old.bias

    def reset_before() -> tuple[Tensor, Gate, np.ndarray | None]:
        gate = reader.read(candidate)
        others = [source for source in gate.kernels if source != INPUT]
        require(len(gate.kernels) == 2 and len(others) == 1 and isinstance(others[0], Tensor))
        kernels = {INPUT: gate.kernels[INPUT], STATE: gate.kernels[others[0]]}
        return _factor_of(others[0], state), Gate(kernels, gate.bias, gate.activation), None

    update, candidate = first_match(
        lambda: following.either_way(ADD, weighed), lambda: following.either_way(ADD, moved)
    )
    total, activation = without_activation(candidate)
    reset, proposal, late_bias = first_match(lambda: total.either_way(ADD, reset_after), reset_before)
    cell = Gru(reader.read(update), reader.read(reset), proposal, late_bias)
    require(cell.update.activation == cell.reset.activation)
    return cell
