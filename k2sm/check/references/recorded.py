"""Outputs that the user recorded."""

from __future__ import annotations

import numpy as np

from k2sm.check.candidates.runner import RunError
from k2sm.check.comparison import Tolerance, compare, is_continuous
from k2sm.check.inputs.trials import Trial
from k2sm.check.inputs.user_samples import encoded
from k2sm.check.randomness import random_nodes
from k2sm.check.scoreboard import Scoreboard
from k2sm.check.sides import Side
from k2sm.graph.nodes import node_name


def judge_recorded(
    export: Side, trial: Trial, recorded: list[np.ndarray], tolerance: Tolerance, board: Scoreboard
) -> None:
    """Compare the export with what the model gave where it was trained."""
    random = random_nodes(export.runner.graph, can_fix_draws=False)[1] if recorded else set()
    pairs = [
        pair for pair in zip(board.keys, export.signature.outputs, recorded) if node_name(pair[1].tensor) not in random
    ]
    if len(pairs) < len(recorded):
        board.note("Random outputs are not compared with the recorded ones.")
    fetches = [end.tensor for _, end, _ in pairs]
    try:
        actual = export.run(trial.inputs, fetches) if pairs else []
    except RunError as error:
        board.problems.append(f"The export fails on {trial.label}: {error}")
        return
    # Outputs are often saved as float64 without being any more exact for it.
    wanted = [
        encoded(want).astype(got.dtype) if is_continuous(got) == is_continuous(want) else want
        for (_, _, want), got in zip(pairs, actual)
    ]
    differences = [compare(want, got, tolerance) for want, got in zip(wanted, actual)]
    export.excuse_other_builds(fetches, differences, tolerance)
    export.excuse_rounding(trial.inputs, fetches, differences, tolerance)
    for (key, _, _), difference, want, got in zip(pairs, differences, wanted, actual):
        board.add(key, difference, want, got)
        if not difference.passed:
            board.fail(f"Against the recorded outputs, '{key}'", difference, trial.label)
