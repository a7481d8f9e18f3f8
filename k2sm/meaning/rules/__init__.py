"""What each writer meant, as one table of rules that serves both stacks."""

from __future__ import annotations

from k2sm.errors import ours
from k2sm.meaning.era import Era
from k2sm.meaning.rules import (
    common,
    doubts,
    keras1,
    keras1_weights,
    keras3,
    kernels,
    masks,
    preprocessing,
    standalone,
    standalone_recurrent,
    tfkeras,
    theano,
)
from k2sm.meaning.rules.context import Context
from k2sm.meaning.rules.rule import Rule

# Oldest writer first: each module leaves a description that the next one understands.
_MODULES = (
    doubts,
    keras1,
    keras1_weights,
    theano,
    standalone,
    standalone_recurrent,
    tfkeras,
    keras3,
    masks,
    preprocessing,
    kernels,
    common,
)
RULES = tuple(one for module in _MODULES for one in vars(module).values() if isinstance(one, Rule))


def apply_rules(context: Context, installed: Era) -> list[str]:
    """Rewrite the model in place, and return the names of the rules that made a difference."""
    applied = []
    for rule in RULES:
        with ours(f"the rule {rule.name}"):
            affected = rule.apply(context) if context.era in rule.writers else []
        if not affected:
            continue
        context.layers = context.model.walk()
        applied += [rule.name] if rule.is_listed else []
        rule.note_departure(affected, installed)
    return applied
