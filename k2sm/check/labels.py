"""Check the outputs that --labels adds, against the output that was verified and the file of names."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace
from pathlib import PurePath
from typing import Sequence

import numpy as np

from k2sm.check.runnable import RunError
from k2sm.check.scoreboard import Scoreboard
from k2sm.check.sides import Side
from k2sm.export.reading import Export
from k2sm.graph.frozen import Signature
from k2sm.options import LABEL_KEYS


def has_labels(export: Export, signature: Signature) -> bool:
    keys = [end.key for end in signature.outputs]
    return bool(export.recorded and export.recorded.label_file) and keys[1:3] == list(LABEL_KEYS)


def without_labels(export: Export, signature: Signature) -> Signature:
    """The model's own outputs."""
    if not has_labels(export, signature):
        return signature
    return replace(signature, outputs=[end for end in signature.outputs if end.key not in LABEL_KEYS])


def check_labels(
    board: Scoreboard, export: Export, side: Side, name: str, batches: Sequence[Sequence[np.ndarray]]
) -> None:
    """All three outputs come from one run, so they must agree exactly, also where the model is random."""
    if not export.recorded or not has_labels(export, side.signature):
        return None
    path = export.path / "assets" / PurePath(export.recorded.label_file).name
    names = np.array(path.read_bytes().split(b"\n")[:-1] if path.is_file() else [], object)
    for inputs in batches:
        try:
            output, labels, scores = side.run(inputs)[:3]
        except RunError as error:
            return board.add_problem(f"The labels of the signature {name}", f"cannot be computed: {error}")
        if not _are_the_best(output.reshape(len(output), -1), names, labels, scores):
            return board.add_problem(f"The labels of the signature {name}", "are not its best classes, in order")
    return None


def _are_the_best(rows: np.ndarray, names: np.ndarray, labels: np.ndarray, scores: np.ndarray) -> bool:
    rows = np.concatenate([1 - rows, rows], 1) if rows.shape[1] == 1 else rows
    if rows.shape[1] != len(names) or labels.shape != scores.shape or labels.shape[:-1] != rows.shape[:1]:
        return False
    for row, own_labels, own_scores in zip(rows, labels, scores):
        if np.isnan(row).any():
            continue
        best = np.sort(row)[::-1][: len(own_scores)]
        # Classes of one score may come in any order, and each of them once.
        allowed = [(names[index], row[index]) for index in np.flatnonzero(row >= best[-1])]
        if not np.array_equal(best, own_scores) or Counter(zip(own_labels, own_scores)) - Counter(allowed):
            return False
    return True
