"""From a plan to Keras's forward pass. Needs TensorFlow."""

from __future__ import annotations

from typing import Sequence

from k2sm.build.trace import Named, Trace, trace
from k2sm.export.keys import Keys, signature_keys
from k2sm.meaning.plan import Plan
from k2sm.options import SharedOptions


def build(plan: Plan, options: SharedOptions) -> tuple[Trace, Keys]:
    traced = trace(plan, options.trust_code)

    def keys(side: str, own: list[Named], state: list[Named], chosen: Sequence[str]) -> list[str]:
        layer_names, state_names = ([named.name for named in tensors] for tensors in (own, state))
        return signature_keys(side, layer_names, state_names, chosen, [named.key for named in own])

    return traced, Keys(
        keys("input", traced.inputs, traced.state_inputs, options.input_key),
        keys("output", traced.outputs, traced.state_outputs, options.output_key),
    )
