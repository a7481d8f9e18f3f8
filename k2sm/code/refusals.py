"""One message for all the layers that are refused for one cause, with remedies that fit the cause."""

from __future__ import annotations

from typing import Sequence

from k2sm.code.errors import Undecidable, Untranslatable, UsesModel
from k2sm.code.replacing import programs_of, replacement_names, shared_name
from k2sm.source.description import Layer

_SHOWN = 5


def refusal(layers: Sequence[Layer], error: Untranslatable) -> Untranslatable:
    names = _listed([f"'{layer.name}'" for layer in layers])
    cause = f"The code of {'layer' if len(layers) == 1 else 'layers'} {names} cannot be translated. {error.cause}"
    return Untranslatable(cause, error.remedy or _remedy(layers, error))


def _remedy(layers: Sequence[Layer], error: Untranslatable) -> str:
    if isinstance(error, UsesModel):
        return "Where the model was trained, call that model or layer on the tensor directly, and save again."
    if isinstance(error, Undecidable):
        return f"{define_remedy(layers)}."
    versions = sorted({program.version for layer in layers for program in programs_of(layer)})
    if not versions:
        return f"{define_remedy(layers)}, or cut the model short with --output-layer."
    pythons = " or ".join(f"{major}.{minor}" for major, minor in versions)
    trust = f"if you trust the model, pass --trust-code on the Python that wrote it ({pythons})"
    return f"{define_remedy(layers)}, or, {trust}."


def define_remedy(layers: Sequence[Layer]) -> str:
    alike: dict[str, list[Layer]] = {}
    for layer in layers:
        alike.setdefault(shared_name(layer), []).append(layer)
    names = [
        next(filter(str.isidentifier, replacement_names(group[0]))) if len(group) == 1 else shared
        for shared, group in alike.items()
    ]
    functions = f"functions named {', '.join(names)}" if len(names) > 1 else f"a function named {names[0]}"
    for_all = ", which replaces them all," if len(layers) > len(names) == 1 else ""
    return f"Define {functions}{for_all} in a file and pass it with --custom-objects"


def _listed(names: list[str]) -> str:
    return ", ".join(names[:_SHOWN]) + (f" and {len(names) - _SHOWN} more" if len(names) > _SHOWN else "")
