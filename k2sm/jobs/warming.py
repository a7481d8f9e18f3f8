"""The requests that warm an export up. Needs TensorFlow."""

from __future__ import annotations

import contextlib
from dataclasses import replace
from typing import Any, Iterator, Mapping, Sequence

import numpy as np

from k2sm.check.candidates.exports import open_signatures
from k2sm.check.candidates.runner import Runner
from k2sm.check.inputs.specs import input_specs
from k2sm.check.inputs.trials import image_trial, synthetic_trials
from k2sm.check.runnable import RunError
from k2sm.check.sides import Side
from k2sm.errors import K2smError, ours
from k2sm.export.manifest import Manifest
from k2sm.export.reading import Export
from k2sm.export.warmup import MAX_REQUESTS, write_warmup
from k2sm.graph.frozen import FrozenGraph

Inputs = Mapping[str, np.ndarray]

_COLD_NOTE = (
    "There is no warm-up request for {}: TensorFlow Serving replays one list for whichever MetaGraph it loads, "
    "so the list holds only what all of them take. An export of its own would have one."
)


def warm_up(export: Export, models: Sequence[FrozenGraph]) -> list[str]:
    """Write the requests for a staged export, given the graph of each part. Return what there is to note.

    Serving replays one list for whichever MetaGraph it loads, and loads none for which a request fails.
    """
    assert export.recorded
    requests: dict[Any, tuple[str, Inputs]] = {}
    with contextlib.ExitStack() as sessions:
        runners = {}
        for one in export.meta_graphs:
            with ours("loading the export to warm it up"):
                runners[frozenset(one.tags)] = open_signatures(export, one, one.graph.signatures, sessions)
        for part, model in zip(export.recorded.parts, models):
            own = runners[frozenset(part.tags)]
            for name, inputs in _requests(part, model, own):
                if all(runner is own or _takes(runner, name, inputs) for runner in runners.values()):
                    requests[name, _identity(inputs)] = (name, inputs)
    if len(requests) > MAX_REQUESTS:
        raise K2smError(f"TensorFlow Serving takes at most {MAX_REQUESTS} warm-up requests.", "Leave out --warmup.")
    if requests:
        write_warmup(export.path, requests.values())
    warm = {name for name, _ in requests}
    cold = dict.fromkeys(name for part in export.recorded.parts for name in part.signatures if name not in warm)
    return [_COLD_NOTE.format(", ".join(cold))] if cold else []


def _requests(part: Manifest, model: FrozenGraph, runner: Runner) -> Iterator[tuple[str, Inputs]]:
    """Each has run, and is a batch of one where the model allows, so that it fits any limit of the server's."""
    weight_count, seed = sum(array.size for array in model.weights.values()), part.options.seed
    for name in part.model_signatures:
        specs = input_specs(model.only(name), part.state_inputs, has_masking=False)
        for spec in specs:
            spec.shape[:1] = [size or 1 for size in spec.shape[:1]]
        keys = [spec.name for spec in specs]
        trials = synthetic_trials(specs, weight_count, seed, _side(runner, name, keys).run)
        if not trials.usable:
            raise K2smError(
                f"No synthetic input suits the signature {name}: {'; '.join(trials.set_aside)}.",
                "Leave out --warmup or, if the model needs a certain batch size, give --batch-size.",
            )
        yield from ((name, dict(zip(keys, trial.inputs))) for trial in trials.usable)
    if part.image_signature and part.options.image_input:
        image = model.signature.inputs[0]
        images = image_trial(image, part.options.image_input, seed).encoded
        assert images is not None and image.shape
        (entry,) = runner.graph.signatures[part.image_signature].inputs
        yield part.image_signature, {entry.key: images[: image.shape[0] or 1]}


def _side(runner: Runner, name: str, keys: Sequence[str]) -> Side:
    signature = runner.graph.signatures[name]
    return Side(runner, replace(signature, inputs=sorted(signature.inputs, key=lambda end: keys.index(end.key))))


def _takes(runner: Runner, name: str, inputs: Inputs) -> bool:
    signature = runner.graph.signatures.get(name)
    types = {key: "string" if array.dtype == object else array.dtype.name for key, array in inputs.items()}
    if signature is None or {end.key: end.dtype for end in signature.inputs} != types:
        return False
    try:
        _side(runner, name, list(inputs)).run(list(inputs.values()))
    except RunError:
        return False
    return True


def _identity(inputs: Inputs) -> Any:
    return frozenset(
        (key, array.shape, tuple(array.flat) if array.dtype == object else array.tobytes())
        for key, array in inputs.items()
    )
