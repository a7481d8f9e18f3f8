"""What building a model leaves: Keras's forward pass, as tensors of a plain graph."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Callable

from k2sm.arrays import LazyArray
from k2sm.meaning.plan import Plan


@dataclass
class Named:
    """A tensor, with the name of the Keras layer that it enters or leaves by."""

    name: str
    tensor: Any
    key: str | None = None  # where the model takes or gives a dictionary


@dataclass
class LayerOutput:
    """What one call of a layer returned. Its nodes lie under `scope`."""

    layer: str
    scope: str
    tensors: list[Any]
    class_name: str


@dataclass
class Trace:
    """Keras's own forward pass. Each weight is a placeholder, whose values are in `weights`."""

    graph: Any
    plan: Plan
    graph_def: Any = None  # the same graph, with the shapes that TensorFlow inferred
    inputs: list[Named] = field(default_factory=list)
    outputs: list[Named] = field(default_factory=list)
    state_inputs: list[Named] = field(default_factory=list)
    state_outputs: list[Named] = field(default_factory=list)
    layers: list[LayerOutput] = field(default_factory=list)
    weights: dict[str, LazyArray] = field(default_factory=dict)
    # Where rules took shortcuts for speed, this builds the same model without them, to judge the export by.
    retrace_plainly: Callable[[], Trace] | None = None
