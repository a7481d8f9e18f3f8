"""From a plan to Keras's forward pass. Needs TensorFlow."""

from __future__ import annotations

from k2sm.build.trace import Named, Trace, trace
from k2sm.export.keys import Keys, signature_keys
from k2sm.meaning import vocabulary
from k2sm.meaning.plan import Plan
from k2sm.options import SharedOptions
from k2sm.usercode.loader import load_custom_objects


def build(plan: Plan, options: SharedOptions) -> tuple[Trace, Keys]:
    custom_objects = {}
    if options.custom_objects:
        custom_objects = load_custom_objects(options.custom_objects, plan.kit, plan)
        vocabulary.require_known(plan.source.model, custom_objects)
    traced = trace(plan, custom_objects, options.trust_code)

    def names(tensors: list[Named]) -> list[str]:
        return [named.name for named in tensors]

    return traced, Keys(
        signature_keys("input", names(traced.inputs), names(traced.state_inputs), options.input_key),
        signature_keys("output", names(traced.outputs), names(traced.state_outputs), options.output_key),
    )
