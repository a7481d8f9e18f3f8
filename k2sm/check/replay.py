"""The replay record: how to make the verified inputs again, and a bounded sample of what Keras gave for them."""

from __future__ import annotations

import base64
import contextlib
import json
from dataclasses import asdict
from typing import Any, Sequence

import numpy as np

from k2sm.arrays import element_count
from k2sm.check.candidates.runner import RunError
from k2sm.check.comparison import BLURRED, Tolerance, compare, is_continuous, spread_of
from k2sm.check.inputs.samples import InputSpec, Recipe, generate
from k2sm.check.inputs.trials import Trial
from k2sm.check.inputs.user_samples import UserSamples
from k2sm.check.matching import contract_problems
from k2sm.check.references.recorded import judge_recorded
from k2sm.check.scoreboard import Scoreboard, tensor_title
from k2sm.check.sides import Side, choose, open_export, precision_of
from k2sm.errors import K2smError, UsageError
from k2sm.export import manifest
from k2sm.export.keys import Keys
from k2sm.export.reading import Export, recorded_signature
from k2sm.graph.frozen import Signature
from k2sm.options import VerifyOptions

FORMAT = 1
PATH = "assets.extra/k2sm_replay.json"
MAX_VALUES = 32768  # in a whole record

_SPREADING_PRIME = 2654435761
_CAP_STEPS = 256


def make_record(
    specs: Sequence[InputSpec], tensors: Sequence[tuple[str, str, bool]], trials: Sequence[tuple[Trial, list[float]]]
) -> dict[str, Any] | None:
    """`tensors` gives each compared tensor's key, its name in the export, and whether it is an output."""
    trials = [(trial, allowed) for trial, allowed in trials if trial.recipe]
    if not trials:
        return None
    share = max(MAX_VALUES // (len(trials) * len(tensors)), 1)
    return {
        "format": FORMAT,
        "inputs": [asdict(spec) for spec in specs],
        "tensors": [{"key": key, "tensor": tensor, "is_output": is_output} for key, tensor, is_output in tensors],
        "values_per_tensor": share,
        "batches": [
            {
                "recipe": asdict(trial.recipe) if trial.recipe else None,
                "results": [_stored(array, limit, share) for array, limit in zip(trial.expected, allowed)],
            }
            for trial, allowed in trials
        ],
    }


def _sample(array: np.ndarray, count: int) -> np.ndarray:
    """All of a small array, and of a large one values from all over it."""
    if array.size <= count:
        return array
    return array.reshape(-1)[np.arange(count, dtype=np.int64) * _SPREADING_PRIME % array.size]


def _stored(array: np.ndarray, allowed: float, count: int) -> dict[str, Any]:
    values = _sample(array, count)
    if array.dtype == object:
        content: Any = [text.decode(errors="surrogateescape") for text in values.reshape(-1)]
    else:
        values = values.astype(np.float32) if is_continuous(values) and values.itemsize < 4 else values
        content = base64.b64encode(values.astype(values.dtype.newbyteorder("<")).tobytes()).decode()
    return {"shape": list(array.shape), "dtype": values.dtype.name, "allowed": allowed, "values": content}


def _loaded(stored: dict[str, Any], count: int) -> np.ndarray:
    if stored["dtype"] == "object":
        values = np.array([text.encode(errors="surrogateescape") for text in stored["values"]], object)
    else:
        values = np.frombuffer(base64.b64decode(stored["values"]), np.dtype(stored["dtype"]).newbyteorder("<"))
    size = element_count(stored["shape"])
    return values.reshape(stored["shape"] if size <= count else count)


def replay(export: Export, options: VerifyOptions) -> dict[str, Any]:
    """Check an export without its model: against its record, and against --expected if that is given."""
    has_record = (export.path / PATH).is_file()
    if not has_record and not options.expected:
        raise K2smError(
            "This export has no replay record; `convert` stores one in a SavedModel that it has verified.",
            "Give the Keras file too: k2sm verify MODEL EXPORT.",
        )
    if options.inputs and not options.expected:
        raise UsageError("Without MODEL, --inputs needs --expected: there is nothing else to compare with.")
    meta_graph, name = choose(export, options.tags, options.signature)
    signature = meta_graph.graph.signatures[name]
    keys = Keys([end.key for end in signature.inputs], [end.key for end in signature.outputs])
    board = Scoreboard(keys.outputs, export.manifest["options"]["seed"] if export.manifest else options.seed)
    tolerance = Tolerance(options.rtol, options.atol, precision_of(meta_graph.graph, export.manifest))
    try:
        with contextlib.closing(open_export(export, meta_graph, [end.tensor for end in signature.outputs])) as runner:
            side = Side(runner, signature)
            if has_record:
                _replay_record(export, side, tolerance, board)
            if options.inputs:
                states = export.manifest.get("state_inputs", 0) if export.manifest else 0
                samples = UserSamples(options.inputs, options.expected, signature, keys, states)
                for trial, recorded in samples.batches():
                    board.trials.append(trial)
                    judge_recorded(side, trial, recorded, tolerance, board)
    except RunError as error:
        board.problems.append(f"The export does not run on this TensorFlow: {error}")
    report = board.report()
    if report["passed"] and not any(output["compared"] for output in report["outputs"]):
        raise K2smError("Every output is random, so nothing was verified.", "Give the Keras file too.")
    return report


def _replay_record(export: Export, side: Side, tolerance: Tolerance, board: Scoreboard) -> None:
    try:
        record = json.loads((export.path / PATH).read_bytes())
        manifest.require_known_format(record, FORMAT)
        specs, count = [InputSpec(**spec) for spec in record["inputs"]], record["values_per_tensor"]
        tensors = [(one["key"], one["tensor"], one["is_output"]) for one in record["tensors"]]
        batches = [
            (Recipe(**batch["recipe"]), batch["results"], [_loaded(result, count) for result in batch["results"]])
            for batch in record["batches"]
        ]
    except (ValueError, LookupError, TypeError) as error:
        raise K2smError(f"{PATH} is damaged ({error!r}).", "Convert the model again.") from error
    board.problems += _signature_changes(export, side.signature)
    if board.problems:
        return
    outputs = {end.key: end.tensor for end in side.signature.outputs}
    # Outputs go by the signature, which is what callers get.
    fetches = [outputs[key] if is_output else tensor for key, tensor, is_output in tensors]
    # The record holds Keras's values, so the stored limit covers quantisation, and this run adds only rounding.
    rounding = Tolerance(tolerance.rtol, tolerance.atol)
    for recipe, stored, expected in batches:
        trial = Trial(recipe.distribution, generate(specs, recipe))
        board.trials.append(trial)
        results = side.run(trial.inputs, fetches)
        actual = [_sample(got, count) if list(got.shape) == one["shape"] else got for got, one in zip(results, stored)]
        differences = [compare(want, got, rounding) for want, got in zip(expected, actual)]
        side.excuse_other_builds(fetches, differences, tolerance)
        if not tolerance.is_users:
            for difference, one in zip(differences, stored):
                difference.allowed = max(difference.allowed, one["allowed"])
            # The noise is the export's own here, so it is capped: a broken export must not excuse itself.
            caps = [max(difference.allowed, _noise_cap(want)) for difference, want in zip(differences, expected)]
            side.excuse_rounding(trial.inputs, fetches, differences, rounding, lambda array: _sample(array, count))
            for difference, cap in zip(differences, caps):
                difference.allowed = min(difference.allowed, cap)
        for (key, _, is_output), difference, want, got in zip(tensors, differences, expected, actual):
            if is_output:
                board.add(key, difference, want, got)
            if is_output and difference.passed and difference.allowed > difference.spread / 10 > 0:
                board.note(
                    f"On {trial.label} inputs, rounding alone moves '{key}' so far that the check is a weak one."
                )
            if not difference.passed and (is_output or not tolerance.is_users):
                board.fail(tensor_title(key, is_output), difference, trial.label)


def _noise_cap(expected: np.ndarray) -> float:
    if not is_continuous(expected):
        return BLURRED
    values = expected[np.isfinite(expected)].astype(np.float64)
    return max(BLURRED * spread_of(values), _CAP_STEPS * np.finfo(expected.dtype).eps * np.abs(values).max(initial=0))


def _signature_changes(export: Export, signature: Signature) -> list[str]:
    if export.manifest is None:
        raise K2smError(f"{manifest.PATH} is missing or damaged.", "Convert the model again.")
    recorded, problems = recorded_signature(export.manifest), []
    for side, was, now in (
        ("input", recorded.inputs, signature.inputs),
        ("output", recorded.outputs, signature.outputs),
    ):
        if [end.key for end in was] != [end.key for end in now]:
            return [f"The signature's {side}s are no longer {', '.join(end.key for end in was)}."]
        problems += contract_problems(side, was, now)
    return problems
