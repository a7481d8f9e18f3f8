"""From Keras's forward pass to a verified export under a temporary name. Needs TensorFlow."""

from __future__ import annotations

import re
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Callable, Sequence

from k2sm.build.trace import LayerOutput
from k2sm.check.exports import Outcome
from k2sm.check.randomness import is_random
from k2sm.errors import K2smError, ours
from k2sm.export import manifest, writing
from k2sm.export.fingerprint import Fingerprint
from k2sm.export.formats import format_for
from k2sm.export.manifest import Manifest, RecordedEndpoint
from k2sm.export.reading import Export
from k2sm.export.variables import restorable
from k2sm.export.warmup import write_warmup
from k2sm.graph.capture import capture
from k2sm.graph.compatibility import fits_1_15, graph_bytes, obstacles_anywhere, obstacles_on_1_15
from k2sm.graph.frozen import FrozenGraph
from k2sm.graph.fusing import fuse
from k2sm.graph.image_input import add_image_signature
from k2sm.graph.own_scaling import require_no_own_scaling
from k2sm.graph.passes import optimise
from k2sm.graph.portable import make_portable
from k2sm.graph.quantizing import quantize
from k2sm.jobs.building import build
from k2sm.jobs.checking import verify_staged, verify_traced
from k2sm.jobs.warming import warmup_requests
from k2sm.meaning.plan import Plan
from k2sm.options import DEFAULT_SIGNATURE, DEFAULT_TAG, IMAGE_SIGNATURE, ConvertOptions

_TOO_LARGE_NOTE = "TensorFlow 1.15 reads no frozen graph over 1 GiB, so the weights are in variables/."
_STATEFUL_NOTE = "The model is stateful: feed zeros as the first state, then each call's next state."
_RANDOM_NOTE = "The model is random at inference, and so is the export."


@dataclass
class Subject:
    """A model's forward pass, whichever way it came in, and how to verify an export of it."""

    graph: FrozenGraph
    verify: Callable[[Export], Outcome]
    writer: str
    built_with: str
    notes: Sequence[str] = ()
    rules: Sequence[str] = ()
    assumptions: Sequence[object] = ()
    tags: Sequence[str] = (DEFAULT_TAG,)
    state_count: int = 0
    layers: Sequence[LayerOutput] = ()

    def layer_of(self, node: str) -> str:
        name = re.sub(rf"^{IMAGE_SIGNATURE}(_\d+)?/", "", node)
        return next((one.layer for one in self.layers if name.startswith(f"{one.scope}/")), name)


def built_subject(plan: Plan, options: ConvertOptions, witnesses: list[Any]) -> Subject:
    traced, keys = build(plan, options)
    with ours("capturing the graph"):
        captured = capture(traced, options.signature or DEFAULT_SIGNATURE, *keys)
    return Subject(
        captured,
        lambda export: verify_traced(traced, keys, export, options, witnesses),
        str(plan.source.writer),
        plan.kit.name,
        plan.notes,
        plan.rules,
        plan.assumptions,
        state_count=len(traced.state_inputs),
        layers=traced.layers,
    )


def write_export(
    subject: Subject,
    options: ConvertOptions,
    fingerprint: Fingerprint,
    source_sha256: Callable[[], str],
    staged: Path,
    progress: Callable[[str], None],
) -> tuple[Manifest, dict[str, Any] | None]:
    """Write and verify an export, and return its manifest and the verification's report."""
    form, captured = format_for(options), subject.graph
    progress("Cleaning up the graph")
    optimised = optimise(captured)
    _require_servable(optimised, subject)
    shaped = _shaped(optimised, captured, options)
    with ours("the pass make_portable"):
        graph = make_portable(writing.with_init_node(shaped), is_bare=form.is_file)

    needs_variables = "keep_variables" in form.options and not fits_1_15(graph)
    is_frozen = not (graph.weights and (options.keep_variables or needs_variables))
    random = is_random(graph)
    notes = {
        _TOO_LARGE_NOTE: not is_frozen and not options.keep_variables,
        _STATEFUL_NOTE: bool(subject.state_count),
        _RANDOM_NOTE: random,
    }
    recorded = Manifest(
        source_sha256=source_sha256(),
        options=fingerprint.options,
        versions=fingerprint.versions,
        toolchain_sha256=fingerprint.toolchain_sha256,
        inputs=[RecordedEndpoint(**asdict(end)) for end in graph.signature.inputs],
        outputs=[RecordedEndpoint(**asdict(end)) for end in graph.signature.outputs],
        state_inputs=subject.state_count,
        writer=subject.writer,
        built_with=subject.built_with,
        rules=list(subject.rules),
        assumptions=[str(assumption) for assumption in subject.assumptions],
        notes=[*subject.notes, *(note for note, applies in notes.items() if applies)],
        form=options.format,
        frozen=is_frozen,
        random=random,
        tags=list(options.tags or subject.tags) if "tags" in form.options else [],
        signatures=list(graph.signatures) if "signature" in form.options else [],
        nodes={"before": len(captured.graph_def.node), "after": len(graph.graph_def.node)},
        bytes={"before": graph_bytes(make_portable(captured)), "after": graph_bytes(graph)},
        tensorflow_1_15=_fitness_for_1_15(graph if is_frozen else replace(graph, weights={}), shaped, subject, options),
    )

    progress("Writing")
    with ours(f"writing the {form.noun}"):
        hashes = form.write(staged, graph, recorded)
    if options.warmup:
        write_warmup(staged, warmup_requests(optimised, graph, subject.state_count, options))
    verification = None
    if options.verify:
        progress("Verifying")
        with restorable(staged) as path:
            report, stored = verify_staged(subject.verify, path, recorded, options)
        verification, recorded.verification = report.to_json(), stored.to_json() if stored else None
    if not form.is_file:
        manifest.write(staged, recorded, hashes)
    return recorded, verification


def _shaped(graph: FrozenGraph, captured: FrozenGraph, options: ConvertOptions) -> FrozenGraph:
    """Apply the passes that options ask for."""
    if options.fuse:
        graph = fuse(graph)
    if options.quantize:
        with ours("the pass quantize"):
            graph = quantize(graph, options.quantize)
    if options.image_input:
        with ours("the pass add_image_signature"):
            graph = add_image_signature(graph, options.image_input)
            require_no_own_scaling(captured, options.image_input)
    return graph


def _require_servable(graph: FrozenGraph, subject: Subject) -> None:
    for obstacle in obstacles_anywhere(graph):
        raise K2smError(
            f"Layer '{subject.layer_of(obstacle.node)}' cannot be exported: {obstacle.reason}.",
            "Make it compute from its inputs with TensorFlow's ops alone, or cut it off with --output-layer.",
        )


def _fitness_for_1_15(
    graph: FrozenGraph, with_shapes: FrozenGraph, subject: Subject, options: ConvertOptions
) -> dict[str, Any]:
    found = [(subject.layer_of(one.node), one.reason) for one in obstacles_on_1_15(graph, with_shapes.nodes())]
    obstacles = [{"layer": layer, "reason": reason} for layer, reason in dict.fromkeys(found)]
    if obstacles and options.target:
        remedy = "Leave out --target and serve it with TensorFlow 2, or cut the layer off with --output-layer."
        raise K2smError(
            f"TensorFlow 1.15 cannot run layer '{obstacles[0]['layer']}': {obstacles[0]['reason']}.",
            remedy
            if fits_1_15(graph)
            else "Write a SavedModel, whose weights can lie in variables/, or use --quantize.",
        )
    return {"runs": not obstacles, "obstacles": obstacles}
