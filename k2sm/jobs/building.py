"""From a plan to Keras's forward pass. Needs TensorFlow."""

from __future__ import annotations

from k2sm.build.trace import Named, Trace, trace
from k2sm.export.keys import Keys, signature_keys
from k2sm.meaning.plan import Plan
from k2sm.options import SharedOptions


def build(plan: Plan, options: SharedOptions) -> tuple[Trace, Keys]:
    traced = trace(plan, options.trust_code)

    def names(tensors: list[Named]) -> list[str]:
        return [named.name for named in tensors]

    return traced, Keys(
        signature_keys("input", names(traced.inputs), names(traced.state_inputs), options.input_key),
        signature_keys("output", names(traced.outputs), names(traced.state_outputs), options.output_key),
    )
