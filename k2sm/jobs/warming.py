"""The requests that warm an export up. Needs TensorFlow."""

from __future__ import annotations

import contextlib
from typing import Any, Iterator

from k2sm.check.candidates.runner import Runner
from k2sm.check.inputs.specs import input_specs
from k2sm.check.inputs.trials import image_trial, synthetic_trials
from k2sm.errors import K2smError
from k2sm.graph.frozen import FrozenGraph
from k2sm.options import IMAGE_SIGNATURE, ConvertOptions


def warmup_requests(
    optimised: FrozenGraph, graph: FrozenGraph, state_count: int, options: ConvertOptions
) -> Iterator[tuple[str, dict[str, Any]]]:
    """Serving loads no model whose warm-up fails, or exceeds its batch limit. Each is a batch of one that has run."""
    signature = graph.signature
    specs = input_specs(optimised, state_count, has_masking=False)
    for spec in specs:
        spec.shape[:1] = [size or 1 for size in spec.shape[:1]]
    with contextlib.closing(Runner(graph, setup=[(name, {}) for name in graph.initializers])) as runner:
        feeds, fetches = ([end.tensor for end in ends] for ends in (signature.inputs, signature.outputs))
        weight_count = sum(array.size for array in graph.weights.values())
        trials = synthetic_trials(
            specs, weight_count, options.seed, lambda inputs: runner.run(fetches, dict(zip(feeds, inputs)))
        )
    if not trials.usable:
        raise K2smError(
            f"No synthetic input suits the model: {'; '.join(trials.set_aside)}.",
            "Leave out --warmup or, if the model needs a certain batch size, give --batch-size.",
        )
    for trial in trials.usable:
        yield next(iter(graph.signatures)), {end.key: value for end, value in zip(signature.inputs, trial.inputs)}
    if options.image_input:
        images = image_trial(signature.inputs[0], options.image_input, options.seed).encoded
        assert images is not None
        yield IMAGE_SIGNATURE, {graph.signatures[IMAGE_SIGNATURE].inputs[0].key: images[: specs[0].shape[0]]}
