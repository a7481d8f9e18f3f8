"""From Keras's forward pass to a verified export under a temporary name. Needs TensorFlow."""

from __future__ import annotations

from dataclasses import asdict
from pathlib import Path
from typing import Any, Callable

from k2sm.build.trace import Trace
from k2sm.check.randomness import is_random
from k2sm.errors import K2smError
from k2sm.export import manifest, writing
from k2sm.export.variables import with_variables, write_checkpoint
from k2sm.export.warmup import write_warmup
from k2sm.graph.capture import capture
from k2sm.graph.compatibility import obstacles_on_1_15
from k2sm.graph.frozen import FrozenGraph
from k2sm.graph.image_input import add_image_signature
from k2sm.graph.passes import optimise
from k2sm.graph.portable import make_portable
from k2sm.graph.quantizing import quantize
from k2sm.jobs.building import build
from k2sm.jobs.checking import verify_staged
from k2sm.jobs.warming import warmup_requests
from k2sm.meaning.plan import Plan
from k2sm.options import DEFAULT_SIGNATURE, DEFAULT_TAG, IMAGE_SIGNATURE, ConvertOptions
from k2sm.report.conversion import as_json


def write_export(
    plan: Plan,
    options: ConvertOptions,
    origin: Callable[[], dict[str, Any]],
    staged: Path,
    progress: Callable[[str], None],
    witnesses: list[Any],
) -> dict[str, Any]:
    """Write, verify and describe an export. `origin` says what it is made from, once that is hashed."""
    progress("Building the model")
    traced, keys = build(plan, options)
    captured = capture(traced, options.signature or DEFAULT_SIGNATURE, *keys)
    progress("Cleaning up the graph")
    optimised = optimise(captured)
    shaped = quantize(optimised, options.quantize) if options.quantize else optimised
    shaped = add_image_signature(shaped, options.image_input) if options.image_input else shaped
    graph = make_portable(writing.with_init_node(shaped), is_bare=options.format == "graph-def")
    facts = {**origin(), **_describe(plan, traced, captured, graph, options)}
    facts["tensorflow_1_15"] = _fitness_for_1_15(graph, shaped, traced, options)

    progress("Writing")
    hashes = _write(graph, facts, options, staged)
    if options.warmup:
        write_warmup(staged, warmup_requests(optimised, graph, traced, options))
    verification = stored_verification = None
    if options.verify:
        progress("Verifying")
        recorded = manifest.Manifest.from_json(facts)
        assert recorded
        reports = verify_staged(traced, keys, staged, recorded, options, witnesses)
        verification, stored_verification = map(as_json, reports)
    if staged.is_dir():
        manifest.write(staged, {**facts, "verification": stored_verification}, hashes)
    return {**facts, "verification": verification}


def _describe(
    plan: Plan, traced: Trace, captured: FrozenGraph, graph: FrozenGraph, options: ConvertOptions
) -> dict[str, Any]:
    is_too_large = writing.graph_bytes(graph) > writing.MAX_GRAPH_BYTES - 2**20
    if is_too_large and options.format == "graph-def":
        raise K2smError(
            "The weights do not fit the 2 GB that a GraphDef can hold.",
            "Leave out --format graph-def, or use --quantize.",
        )
    notes = []
    if is_too_large and not options.keep_variables:
        notes.append("The weights do not fit a 2 GB GraphDef, so they are in variables/.")
    if traced.state_inputs:
        notes.append("The model is stateful: feed zeros as the first state, then each call's next state.")
    random = is_random(graph)
    if random:
        notes.append("The model is random at inference, and so is the export.")
    is_saved_model = options.format == "saved-model"
    return {
        "writer": str(plan.source.writer),
        "built_with": plan.kit.name,
        "rules": plan.rules,
        "assumptions": [str(assumption) for assumption in plan.assumptions],
        "notes": notes,
        "form": options.format,
        "frozen": not (graph.weights and (is_too_large or options.keep_variables)),
        "random": random,
        "tags": (list(options.tags) or [DEFAULT_TAG]) if is_saved_model else [],
        "signatures": list(graph.signatures) if is_saved_model else [],
        "inputs": [asdict(end) for end in graph.signature.inputs],
        "outputs": [asdict(end) for end in graph.signature.outputs],
        "state_inputs": len(traced.state_inputs),
        "nodes": {"before": len(captured.graph_def.node), "after": len(graph.graph_def.node)},
        "bytes": {"before": writing.graph_bytes(make_portable(captured)), "after": writing.graph_bytes(graph)},
    }


def _fitness_for_1_15(
    graph: FrozenGraph, with_shapes: FrozenGraph, traced: Trace, options: ConvertOptions
) -> dict[str, Any]:
    obstacles = []
    for obstacle in obstacles_on_1_15(graph, with_shapes.nodes()):
        name = obstacle.node.replace(f"{IMAGE_SIGNATURE}/", "", 1)
        layer = next((one.layer for one in traced.layers if name.startswith(f"{one.scope}/")), name)
        entry = {"layer": layer, "reason": obstacle.reason}
        obstacles += [entry] if entry not in obstacles else []
    if obstacles and options.target:
        raise K2smError(
            f"TensorFlow 1.15 cannot run layer '{obstacles[0]['layer']}': {obstacles[0]['reason']}.",
            "Leave out --target and serve it with TensorFlow 2, or cut the layer off with --output-layer.",
        )
    return {"runs": not obstacles, "obstacles": obstacles}


def _write(graph: FrozenGraph, facts: dict[str, Any], options: ConvertOptions, staged: Path) -> dict[str, str]:
    """Return the hashes that came with the writing."""
    if options.format == "graph-def":
        manifest.embed(graph.graph_def, facts)
        writing.write_graph(staged, graph, None, options.as_text)
        return {}
    staged.mkdir()
    meta_graph = writing.meta_graph_of(graph, facts["tags"])
    if not facts["frozen"]:
        write_checkpoint(staged, graph.weights)
        graph = with_variables(graph, meta_graph)
    name = "saved_model.pbtxt" if options.as_text else "saved_model.pb"
    return {name: writing.write_graph(staged / name, graph, meta_graph, options.as_text)}
