"""What a rule is: one thing that some writers meant, and that the building Keras would take otherwise."""

from __future__ import annotations

import enum
from dataclasses import dataclass
from typing import Any, Callable, Iterable, Sequence

from k2sm.meaning.era import Era
from k2sm.meaning.releases import EVERY, Releases
from k2sm.meaning.rules.context import Context
from k2sm.meaning.rules.reshaping import unwrap
from k2sm.source.description import Layer


class Departs(enum.Enum):
    """Whether the installed Keras's own loader, where it takes the file at all, may give other numbers."""

    NEVER = "no"
    ELSEWHERE = "unless it is such a writer"
    ALWAYS = "yes"


@dataclass(frozen=True)
class Rule:
    """`apply` changes the model in place, and returns the layers to which that made a difference."""

    name: str
    about: str
    apply: Callable[[Context], Sequence[Layer]]
    writers: Releases
    departs: Departs
    layers: tuple[str, ...] = ()  # none for a rule about the wiring or the whole model
    is_listed: bool = True  # in reports; one that only tidies or refuses is not

    def note_departure(self, layers: Iterable[Layer], installed: Era) -> None:
        if self.departs is Departs.ALWAYS or (self.departs is Departs.ELSEWHERE and installed not in self.writers):
            for layer in layers:
                layer.departures.append(self.name)


def model_rule(writers: Releases, departs: Departs, **more: Any) -> Callable[[Callable[[Context], Any]], Rule]:
    """Make a rule of a function of the context. Its name and its docstring's first paragraph go into the manual."""
    return lambda apply: Rule(apply.__name__, _about(apply), apply, writers, departs, **more)


def rule(
    layers: str | Iterable[str], writers: Releases = EVERY, *, departs: Departs, wrapped: bool = False, **more: Any
) -> Callable[[Callable[[Layer, Context], bool]], Rule]:
    """Make a rule of a function that gets each of Keras's own layers of these kinds, parents first.

    It returns whether it made a difference. With `wrapped` it also gets a wrapper of such a layer, which holds
    its weights. A user's layer has no kind, so no rule gets one.
    """
    kinds = tuple(layers.split() if isinstance(layers, str) else layers)

    def decorate(rewrite: Callable[[Layer, Context], bool]) -> Rule:
        def apply(context: Context) -> list[Layer]:
            wanted = set(kinds)
            found = [one for one in context.layers if (unwrap(one)[0] if wrapped else one).kind in wanted]
            return [layer for layer in found if rewrite(layer, context)]

        return Rule(rewrite.__name__, _about(rewrite), apply, writers, departs, kinds, **more)

    return decorate


def _about(function: Any) -> str:
    return " ".join((function.__doc__ or "").split("\n\n")[0].split())
