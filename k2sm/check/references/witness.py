"""A witness is a reference that shares no code with k2sm: it gives outputs for the batches that are put to it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Sequence

import numpy as np

from k2sm.check.inputs.trials import Trial
from k2sm.check.judge import Judge
from k2sm.check.runnable import Runnable, Watched


class Witness(ABC):
    @abstractmethod
    def announce(self, trial: Trial) -> None:
        """Start on a batch, without waiting."""

    @abstractmethod
    def hear(
        self, judge: Judge, candidate: Runnable, trial: Trial, watched: Sequence[Watched], actual: Sequence[np.ndarray]
    ) -> None:
        """Judge the candidate's outputs for a batch that was announced."""

    @abstractmethod
    def look_deeper(self, judge: Judge, trial: Trial) -> None:
        """Compare what comes before the outputs, which alone could agree by accident."""

    @abstractmethod
    def sum_up(self, judge: Judge, is_final: bool) -> None:
        """Enter into the findings what has been compared so far, or why nothing was."""
