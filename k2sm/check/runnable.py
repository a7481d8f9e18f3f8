"""What can be compared: a candidate is anything that runs, and a reference also knows what to run on."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, Sequence

import numpy as np

from k2sm.check.comparison import Nudge, Tolerance

if TYPE_CHECKING:
    from k2sm.arrays import LazyArray
    from k2sm.check.inputs.samples import InputSpec
    from k2sm.check.locating import Locator
    from k2sm.export.keys import Keys
    from k2sm.graph.frozen import Signature


class RunError(Exception):
    """The runtime could not load the model, or run it on these inputs."""


@dataclass(frozen=True)
class Watched:
    """A tensor that is compared on every batch: an output, or the logits before one."""

    key: str
    index: int  # among the signature's outputs
    is_output: bool = True

    @property
    def title(self) -> str:
        return f"output '{self.key}'" if self.is_output else f"the tensor before the last op of '{self.key}'"


class Runnable(ABC):
    """A signature and `run` are enough. The other members let a check look closer."""

    signature: Signature
    precision = "float32"  # the coarsest type that it computes in
    is_quantized = False
    is_calibrated = False  # quantised to the ranges of the user's data, so that no other inputs can judge it
    is_another_runtime = False  # than TensorFlow
    fixes_draws = False  # its random ops draw the numbers that k2sm's own build draws

    @abstractmethod
    def run(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Return the outputs in the signature's order, or raise RunError."""

    def values(
        self, inputs: Sequence[np.ndarray], watched: Sequence[Watched], nudge: Nudge | None = None
    ) -> list[np.ndarray]:
        """Override this to offer logits, or to let `nudge` move the weights as well as the inputs."""
        outputs = self.run(nudge.inputs(inputs) if nudge else inputs)
        return [outputs[one.index] for one in watched]

    def last_ops(self) -> list[str | None]:
        """For each output whose logits `values` offers, the op that they go through."""
        return [None] * len(self.signature.outputs)

    def random_outputs(self, can_fix_draws: bool = False) -> set[int]:
        """The outputs that depend on draws which cannot be repeated."""
        return set()

    def notes(self) -> list[str]:
        return []

    def release_memory(self) -> None:  # noqa: B027
        """No run is expected soon."""


class Reference(Runnable):
    """What a candidate should stand for."""

    name: str  # in the report's `references`
    description: str
    layer_names: Keys  # the other names of its inputs and outputs
    specs: Sequence[InputSpec]  # what each input holds
    weight_count = 0
    state_count = 0  # how many of the last inputs and outputs are recurrent state
    may_be_chaotic = False
    writers_precision = "float32"  # the coarsest type that the model computes in where it was trained
    other_readings: Sequence[str] = ()  # the --assume options that would have it read the file otherwise

    def weights_before_quantizing(self, is_fused: bool) -> dict[str, LazyArray]:
        """By their names in an export, if they are known."""
        return {}

    def locator(self, candidate: Runnable, tolerance: Tolerance) -> Locator | None:
        """There is one where both offer their layers' outputs."""
        return None
