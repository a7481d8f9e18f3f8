"""What an export is made of: a model's forward pass, with a way to verify it. Needs TensorFlow."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Callable, ContextManager, Sequence

from k2sm.build.trace import LayerOutput
from k2sm.check.exports import Outcome
from k2sm.check.references.native import NativeKeras
from k2sm.errors import ours
from k2sm.export.reading import Export
from k2sm.graph.capture import capture
from k2sm.graph.frozen import Asset, FrozenGraph
from k2sm.jobs.building import build
from k2sm.jobs.checking import verify_traced
from k2sm.meaning.plan import Plan
from k2sm.options import DEFAULT_SIGNATURE, DEFAULT_TAG, IMAGE_SIGNATURE, ConvertOptions

Witnesses = Callable[[], ContextManager[Sequence[NativeKeras]]]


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
    input_names: Sequence[str] = ()  # of their layers
    vocabularies: Sequence[Asset] = ()  # files that its tables may have been filled from

    def layer_of(self, node: str) -> str:
        name = re.sub(rf"^{IMAGE_SIGNATURE}(_\d+)?/", "", node)
        return next((one.layer for one in self.layers if name.startswith(f"{one.scope}/")), name)


def built_subject(plan: Plan, options: ConvertOptions, witnesses: Witnesses) -> Subject:
    traced, keys = build(plan, options)
    with ours("capturing the graph"):
        captured = capture(traced, options.signature or DEFAULT_SIGNATURE, *keys)

    def verify(export: Export) -> Outcome:
        with witnesses() as kerases:
            return verify_traced(traced, keys, export, options, kerases)

    return Subject(
        captured,
        verify,
        str(plan.source.writer),
        plan.kit.name,
        plan.notes,
        plan.rules,
        plan.assumptions,
        state_count=len(traced.state_inputs),
        layers=traced.layers,
        input_names=[named.name for named in traced.inputs + traced.state_inputs],
        vocabularies=[Asset(Path(name).name, Path(name).read_bytes()) for name in options.vocabulary],
    )
