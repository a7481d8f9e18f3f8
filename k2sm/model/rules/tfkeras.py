"""What files from tf.keras mean."""

from __future__ import annotations

from k2sm.model.rules.rule import Rule

RULES: tuple[Rule, ...] = ()
