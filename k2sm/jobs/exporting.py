"""From the forward passes of one or more models to a verified export under a temporary name. Needs TensorFlow."""

from __future__ import annotations

import gc
from dataclasses import replace
from pathlib import Path
from typing import Any, Callable, Sequence

from k2sm.check.joining import joined
from k2sm.check.parts import title_of, view_of, with_titles
from k2sm.errors import about, ours
from k2sm.export import manifest, writing
from k2sm.export.formats import format_for
from k2sm.export.manifest import Manifest
from k2sm.export.reading import Export, read_export
from k2sm.export.variables import RESTORE_SCOPE, restorable
from k2sm.graph.assets import AssetFolder
from k2sm.graph.compatibility import fits_1_15, graph_bytes
from k2sm.graph.frozen import FrozenGraph
from k2sm.graph.merging import SHARED_SCOPE, merged, scoped
from k2sm.jobs.checking import verify_staged
from k2sm.jobs.parts import image_signature_of, require_own_places
from k2sm.jobs.shaping import Order, Shaped
from k2sm.jobs.translating import translate
from k2sm.jobs.warming import warm_up
from k2sm.names import UniqueNames, graph_name
from k2sm.options import IMAGE_SIGNATURE

SLOW_START_BYTES = 40 * 2**20  # from here on, Keras's own export starts sooner

_SLOW_START_NOTE = (
    "A frozen graph of this size starts slowly on TensorFlow 2, in over ten times its size of memory; "
    "--keep-variables avoids that."
)
_TOO_LARGE_NOTE = "TensorFlow 1.15 reads no frozen graph over 1 GiB, so the weights are in variables/."


def write_export(
    orders: Sequence[Order], staged: Path, progress: Callable[[str], None]
) -> tuple[Manifest, dict[str, Any] | None]:
    """Write and verify an export, and return its manifest and the verification's report."""
    options = orders[0].options
    form = format_for(options)
    progress("Cleaning up the graph")
    assets, parts = AssetFolder(), []
    for order in orders:
        with about(order.model):
            parts.append(Shaped(order, assets))
    graphs = _meta_graphs(parts)
    needs_variables = "keep_variables" in form.options and not fits_1_15(*graphs)
    is_frozen = not (any(graph.weights for graph in graphs) and (options.keep_variables or needs_variables))
    recorded = _manifest(parts, is_frozen)
    if "keep_variables" in form.options and not options.keep_variables:
        is_large = max(map(graph_bytes, graphs)) >= SLOW_START_BYTES
        recorded.notes += [_TOO_LARGE_NOTE] if not is_frozen else [_SLOW_START_NOTE] if is_large else []

    progress("Writing")
    with ours(f"writing the {form.noun}"):
        translated = translate(staged, recorded, graphs[0], orders[0].subject, options) if form.extra else None
        hashes = {} if translated else form.write(staged, recorded, *graphs)
    verification = None
    if options.warmup or options.verify:
        with restorable(staged) as path:
            export = translated or read_export(path, recorded)
            if options.warmup:
                recorded.notes += warm_up(export, [part.optimised for part in parts])
            if options.verify:
                progress("Verifying")
                verification, recorded.verification = _verify(export, recorded, orders)
    if not form.is_file:
        manifest.write(staged, recorded, hashes)
    return recorded, verification


def _meta_graphs(parts: Sequence[Shaped]) -> list[FrozenGraph]:
    """A graph for each set of tags. Parts that share one get their scopes here."""
    groups: dict[frozenset[str], list[Shaped]] = {}
    for part in parts:
        groups.setdefault(frozenset(part.order.tags), []).append(part)
    for group in (group for group in groups.values() if len(group) > 1):
        unique = UniqueNames.beside([SHARED_SCOPE, writing.INIT_NODE, RESTORE_SCOPE])
        for number, part in enumerate(group):
            signatures = dict(part.graph.signatures)
            first = next(iter(signatures))
            if part.order.options.image_input:
                signatures[image_signature_of(first)] = signatures.pop(IMAGE_SIGNATURE)
            part.scope = unique.take(graph_name(first))
            with ours("the pass scoped"):
                part.graph = scoped(replace(part.graph, signatures=signatures), part.scope, number)
    require_own_places([(part.order.tags, list(part.graph.signatures)) for part in parts])
    with ours("the pass merged"):
        return [
            writing.with_init_node(merged([part.graph for part in group])) if len(group) > 1 else group[0].graph
            for group in groups.values()
        ]


def _manifest(parts: Sequence[Shaped], is_frozen: bool) -> Manifest:
    described: list[Manifest] = []
    for part in parts:
        with about(part.order.model):
            described.append(part.manifest(is_frozen, sum(len(one.model_signatures) for one in described)))
    return replace(described[0], further_parts=described[1:])


def _verify(
    export: Export, recorded: Manifest, orders: Sequence[Order]
) -> tuple[dict[str, Any], dict[str, Any] | None]:
    """Return the report, and what the manifest stores of it."""
    reports, stored = {}, {}
    for order, part in zip(orders, recorded.parts):
        title = title_of("".join(part.signatures[:1]), part, export)
        with about(order.model):
            outcome = verify_staged(order.subject.verify, view_of(export, part), order.options)
        reports[title] = with_titles(outcome.report, part, export)
        if outcome.stored:
            stored[title] = with_titles(outcome.stored, part, export)
        if len(orders) > 1:
            gc.collect()  # the command line runs without the collector
    return joined(reports).to_json(), joined(stored).to_json() if len(stored) == len(reports) else None
