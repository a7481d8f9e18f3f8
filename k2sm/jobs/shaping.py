"""Give one model's graph the form that its options ask for, and describe the result. Needs TensorFlow."""

from __future__ import annotations

from dataclasses import asdict, dataclass, replace
from typing import Any, Callable, Sequence

from k2sm.check.randomness import is_random
from k2sm.errors import K2smError, ours
from k2sm.export import writing
from k2sm.export.fingerprint import Fingerprint
from k2sm.export.formats import format_for
from k2sm.export.manifest import Manifest, RecordedEndpoint
from k2sm.graph.assets import AssetFolder, with_tables_in_assets
from k2sm.graph.compatibility import fits_1_15, graph_bytes, obstacles_anywhere, obstacles_on_1_15
from k2sm.graph.frozen import FrozenGraph
from k2sm.graph.fusing import sped_up
from k2sm.graph.image_input import add_image_signature
from k2sm.graph.labels import add_labels
from k2sm.graph.own_scaling import require_no_own_scaling
from k2sm.graph.passes import optimise
from k2sm.graph.portable import make_portable
from k2sm.graph.quantizing import quantize
from k2sm.graph.targets.passes import prepare_for
from k2sm.jobs.subjects import Subject
from k2sm.options import ConvertOptions

_STATEFUL_NOTE = "The model is stateful: feed zeros as the first state, then each call's next state."
_RANDOM_NOTE = "The model is random at inference, and so is the export."


@dataclass
class Order:
    """One part of an export, as it was asked for."""

    model: str  # as errors name it
    options: ConvertOptions
    subject: Subject
    labels: Sequence[str]
    fingerprint: Fingerprint
    source_sha256: Callable[[], str]

    @property
    def tags(self) -> list[str]:
        return list(self.options.tags or self.subject.tags) if "tags" in format_for(self.options).options else []


class Shaped:
    """`graph` is what will be written. `optimised` is that before the options' passes."""

    def __init__(self, order: Order, assets: AssetFolder) -> None:
        self.order, self.label_file, self.scope = order, "", ""
        self.optimised = optimise(order.subject.graph)
        _require_servable(self.optimised, order.subject)
        self._with_shapes = self._as_asked(self.optimised, assets)
        with ours("the pass make_portable"):
            initialised = writing.with_init_node(self._with_shapes)
            self.graph = self._alone = make_portable(initialised, is_bare=format_for(order.options).is_file)

    def _as_asked(self, graph: FrozenGraph, assets: AssetFolder) -> FrozenGraph:
        options, subject, labels = self.order.options, self.order.subject, self.order.labels
        if format_for(options).extra:
            return prepare_for(options.format, graph)
        graph = sped_up(graph, options.fuse)
        if options.quantize:
            with ours("the pass quantize"):
                graph = quantize(graph, options.quantize)
        if not format_for(options).is_file:
            with ours("the pass with_tables_in_assets"):
                graph = with_tables_in_assets(graph, subject.vocabularies, assets)
        if labels:
            file = assets.add("labels.txt", "".join(f"{name}\n" for name in labels).encode())
            self.label_file = file.name
            with ours("the pass add_labels"):
                graph = add_labels(graph, file, len(labels), options.top_k, subject.state_count)
        if options.image_input:
            with ours("the pass add_image_signature"):
                graph = add_image_signature(graph, options.image_input, options.image_resize)
                require_no_own_scaling(subject.graph, options.image_input)
        return graph

    def manifest(self, is_frozen: bool, first_record: int) -> Manifest:
        order, graph = self.order, self.graph
        subject, options, random = order.subject, order.options, is_random(graph)
        notes = {_STATEFUL_NOTE: bool(subject.state_count), _RANDOM_NOTE: random}
        stored = self._alone if is_frozen else replace(self._alone, weights={})
        return Manifest(
            source_sha256=order.source_sha256(),
            options=order.fingerprint.options,
            versions=order.fingerprint.versions,
            toolchain_sha256=order.fingerprint.toolchain_sha256,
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
            tags=order.tags,
            signatures=list(graph.signatures) if "signature" in format_for(options).options else [],
            nodes={"before": len(subject.graph.graph_def.node), "after": len(graph.graph_def.node)},
            bytes={"before": graph_bytes(make_portable(subject.graph)), "after": graph_bytes(graph)},
            tensorflow_1_15=_fitness_for_1_15(stored, self._with_shapes, subject, options),
            label_file=self.label_file,
            scope=self.scope,
            first_record=first_record,
        )


def _require_servable(graph: FrozenGraph, subject: Subject) -> None:
    for obstacle in obstacles_anywhere(graph):
        raise K2smError(
            f"Layer '{subject.layer_of(obstacle.node)}' cannot be exported: {obstacle.reason}.",
            "Make it compute from its inputs with TensorFlow's ops alone, or cut it off with --output-layer.",
        )


def _fitness_for_1_15(
    graph: FrozenGraph, with_shapes: FrozenGraph, subject: Subject, options: ConvertOptions
) -> dict[str, Any]:
    if "target" not in format_for(options).options:
        return {}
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
