"""Read a gate of a cell as an activation of `sources @ kernels + bias`, however the cell slices and orders that."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, Callable, Dict, Sequence, Tuple

import numpy as np
import tensorflow as tf

from k2sm.graph.patterns import ADD, SLICES, Tensor, first_match, require

# Each step is an op, with its second operand if it has one. The hard sigmoid takes four.
Activation = Tuple[Tuple[str, Any], ...]
SIGMOID: Activation = (("Sigmoid", None),)
TANH: Activation = (("Tanh", None),)

_UNARY = ("Sigmoid", "Tanh", "Relu", "Relu6", "Elu", "Selu", "Softsign", "Softplus")
_COMMUTATIVE = (*ADD, "Mul", "Minimum", "Maximum")

Kernels = Dict[Any, np.ndarray]


@dataclass(frozen=True)
class Gate:
    kernels: Kernels  # by the tensor that each multiplies
    bias: np.ndarray
    activation: Activation = ()

    def columns(self, part: slice) -> Gate:
        return Gate({key: value[:, part] for key, value in self.kernels.items()}, self.bias[part], self.activation)


def activated(activation: Activation, x: Any) -> Any:
    for op, operand in activation:
        function = getattr(tf.raw_ops, op)
        if operand is not None:
            x = function(x=x, y=np.float32(operand))
        else:
            x = function(x=x) if op in ("Sigmoid", "Tanh") else function(features=x)
    return x


def without_activation(tensor: Tensor) -> tuple[Tensor, Activation]:
    """Peel off the element-wise steps that end in this tensor."""
    if tensor.op in _UNARY:
        inner, steps = without_activation(tensor.inputs(tensor.op)[0])
        return inner, (*steps, (tensor.op, None))
    if tensor.op in (*_COMMUTATIVE, "RealDiv"):
        left, right = tensor.inputs(tensor.op)
        for operand, constant in [(left, right)] if tensor.op == "RealDiv" else [(left, right), (right, left)]:
            if constant.op == "Const" and not constant.value().ndim:
                inner, steps = without_activation(operand)
                return inner, (*steps, (tensor.op, constant.value().item()))
    return tensor, ()


def joined(gates: Sequence[Gate], source: Any) -> np.ndarray:
    return np.concatenate([gate.kernels[source] for gate in gates], 1)


def product(tensor: Tensor) -> tuple[Tensor, np.ndarray]:
    """The factors of `source @ kernel`."""
    source, kernel = tensor.inputs("MatMul")
    require(not tensor.attribute("transpose_a").b and not tensor.attribute("transpose_b").b)
    value = kernel.value()
    require(value.dtype == np.float32)
    return source, value


def with_bias(gate: Gate, bias: Tensor) -> Gate:
    value = bias.value()
    require(not gate.activation and value.shape in (gate.bias.shape, (1, *gate.bias.shape)))
    return replace(gate, bias=gate.bias + value.reshape(-1))


class GateReader:
    """`source_key` names what a kernel multiplies. `projected` reads a product that was made before the loop."""

    def __init__(self, source_key: Callable[[Tensor], Any], projected: Callable[[Tensor], Gate]) -> None:
        self.source_key, self.projected = source_key, projected

    def read(self, tensor: Tensor) -> Gate:
        tensor, activation = without_activation(tensor)
        gate = self._unactivated(tensor)
        return replace(gate, activation=gate.activation + activation)

    def linear(self, tensor: Tensor) -> Gate:
        gate = self.read(tensor)
        require(not gate.activation)
        return gate

    def _unactivated(self, tensor: Tensor) -> Gate:
        if tensor.op in SLICES:
            gate = self.read(tensor.whole())
            rows, columns = tensor.index((1, len(gate.bias)))
            require(rows == slice(None) and isinstance(columns, slice))
            return gate.columns(columns)
        if tensor.op == "MatMul":
            source, kernel = product(tensor)
            return Gate({self.source_key(source): kernel}, np.zeros(kernel.shape[1], np.float32))
        if tensor.op in (*ADD, "BiasAdd"):
            left, right = tensor.inputs(tensor.op)
            return first_match(lambda: self._sum(left, right), lambda: self._biased(right, left))
        return self.projected(tensor)

    def _biased(self, operand: Tensor, bias: Tensor) -> Gate:
        bias.value()  # the quicker of the two ways to fail
        return with_bias(self.linear(operand), bias)

    def _sum(self, left: Tensor, right: Tensor) -> Gate:
        gate = self.linear(left)
        return first_match(lambda: with_bias(gate, right), lambda: _added(gate, self.linear(right)))


def _added(left: Gate, right: Gate) -> Gate:
    require(left.bias.shape == right.bias.shape and not set(left.kernels) & set(right.kernels))
    return Gate({**left.kernels, **right.kernels}, left.bias + right.bias)
