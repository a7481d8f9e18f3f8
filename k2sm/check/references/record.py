"""The replay record: how to make the verified inputs again, and a bounded sample of the values that they gave."""

from __future__ import annotations

import base64
import itertools
import json
from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import Any, Iterator, Sequence

import numpy as np

from k2sm.arrays import element_count
from k2sm.check.comparison import is_continuous
from k2sm.check.inputs.samples import InputSpec, Recipe, generate
from k2sm.check.inputs.trials import Trial
from k2sm.check.judge import Expectation
from k2sm.check.runnable import Runnable, Watched
from k2sm.errors import K2smError
from k2sm.export import manifest
from k2sm.export.manifest import Manifest

# Format 1 had one list of sizes for all inputs, and Keras's values for a quantised export too.
FORMAT = 2
PATH = "assets.extra/k2sm_replay.json"
MAX_VALUES = 32768  # in a whole record
NAME, DESCRIPTION = "record", "the values that convert verified and stored"

_SPREADING_PRIME = 2654435761


def path_of(recorded: Manifest | None, signature: str) -> str:
    names = recorded.model_signatures if recorded else []
    number = recorded.first_record + names.index(signature) if recorded and signature in names else 0
    return PATH.replace(".json", f"_{number}.json") if number else PATH


def make_record(specs: Sequence[InputSpec], batches: Sequence[Expectation]) -> dict[str, Any] | None:
    if not batches or not batches[0].watched:
        return None
    watched = batches[0].watched
    share = max(MAX_VALUES // (len(batches) * len(watched)), 1)
    return {
        "format": FORMAT,
        "inputs": [asdict(spec) for spec in specs],
        "tensors": [{"key": one.key, "is_output": one.is_output} for one in watched],
        "values_per_tensor": share,
        "batches": [
            {
                "recipe": asdict(batch.trial.recipe) if batch.trial.recipe else None,
                "results": [_stored(array, limit, share) for array, limit in zip(batch.values, batch.limits)],
            }
            for batch in batches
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


def expectations(path: Path, candidate: Runnable, with_logits: bool) -> Iterator[Expectation]:
    """Outputs go by the signature's keys, so a record cannot choose what is run."""
    keys = [end.key for end in candidate.signature.outputs]
    content = path.read_bytes()
    try:
        record = json.loads(content)
        manifest.require_known_format(record, FORMAT)
        specs, count = [InputSpec(**spec) for spec in record["inputs"]], record["values_per_tensor"]
        tensors = [Watched(one["key"], keys.index(one["key"]), one["is_output"]) for one in record["tensors"]]
        if not any(one.is_output for one in tensors) or any(
            len(batch["results"]) != len(tensors) for batch in record["batches"]
        ):
            raise ValueError("it lacks results")
        batches = [
            (
                Recipe(**batch["recipe"]),
                [(_loaded(one, count), one["shape"], float(one["allowed"])) for one in batch["results"]],
            )
            for batch in record["batches"]
        ]
    except (ValueError, LookupError, TypeError) as error:
        raise K2smError(
            f"{path.parent.name}/{path.name} is damaged ({error!r}).", "Convert the model again."
        ) from error
    names, wanted = [spec.name for spec in specs], [end.key for end in candidate.signature.inputs]
    order = [names.index(key) for key in wanted] if Counter(map(str, names)) == Counter(wanted) else range(len(names))
    last_ops = candidate.last_ops()
    used = [one.is_output or (with_logits and bool(last_ops[one.index])) for one in tensors]
    is_of_float_model = candidate.is_quantized and record["format"] == 1
    for recipe, results in batches:
        values, shapes, limits = zip(*itertools.compress(results, used))

        def sample(index: int, array: np.ndarray, shapes: Any = shapes) -> np.ndarray:
            return _sample(array, count) if list(array.shape) == shapes[index] else array

        inputs = generate(specs, recipe)
        yield Expectation(
            "the record",
            Trial(recipe.distribution, [inputs[index] for index in order]),
            list(itertools.compress(tensors, used)),
            values,
            candidate,
            is_gauge_trusted=False,
            is_from_elsewhere=True,
            limits=() if is_of_float_model else limits,
            sample=sample,
        )
