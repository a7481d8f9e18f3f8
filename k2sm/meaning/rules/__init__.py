"""What each writer meant, as one table of rules that serves both stacks. No TensorFlow here."""

from __future__ import annotations

from k2sm.errors import K2smError
from k2sm.meaning.rules import common, keras1, keras3, kernels, masks, preprocessing, standalone, tfkeras, theano
from k2sm.meaning.rules.rule import Context, Rule
from k2sm.source.description import Layer

# Oldest writer first: each group leaves a description that the next one understands.
RULES: tuple[Rule, ...] = (
    *keras1.RULES,
    *theano.RULES,
    *standalone.RULES,
    *tfkeras.RULES,
    *keras3.RULES,
    *masks.RULES,
    *preprocessing.RULES,
    *kernels.RULES,
    *common.RULES,
)


def apply_rules(context: Context) -> list[str]:
    """Rewrite the model in place, and return the names of the rules that changed it."""
    return [rule.name for rule in RULES if rule.when(context) and _apply(rule, context.model.walk(), context)]


def _apply(rule: Rule, layers: list[Layer], context: Context) -> bool:
    changed = False
    for layer in layers:
        try:
            changed |= bool(rule.rewrite(layer, context))
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            raise K2smError(
                f"The config or weights of layer '{layer.name}' are damaged ({type(error).__name__}: {error}).",
                "Save the model again, or fetch a fresh copy.",
            ) from error
    return changed
