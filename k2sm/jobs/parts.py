"""The models that go into one export, and whether they can. Needs no TensorFlow."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Sequence

from k2sm.errors import UsageError
from k2sm.export.formats import format_for
from k2sm.options import DEFAULT_SIGNATURE, DEFAULT_TAG, IMAGE_SIGNATURE, ConvertOptions, flag

EXPORT_WIDE = ("format", "as_text", "force", "model_version", "warmup", "verify", "keep_variables")


@dataclass(frozen=True)
class Part:
    """The options `signature` and `tags` give its place in the export."""

    model: Path
    options: ConvertOptions


def require_one_export(parts: Sequence[Part]) -> None:
    first = parts[0].options
    for name in EXPORT_WIDE:
        if any(getattr(part.options, name) != getattr(first, name) for part in parts):
            shown = "--no-verify" if name == "verify" else flag(name)
            raise UsageError(f"{shown} differs within one export.", "Give it once, for the whole export.")
    if len(parts) > 1 and format_for(first).is_file:
        raise UsageError(f"--format {first.format} holds one model.", "Give each model an export of its own.")
    places = []
    for options in (part.options for part in parts):
        tags, name = options.tags or [DEFAULT_TAG], options.signature or DEFAULT_SIGNATURE
        places.append((tags, [name, image_signature_of(name)] if options.image_input else [name]))
    require_own_places(places)


def image_signature_of(signature: str) -> str:
    """Its name in a MetaGraph of several models."""
    return IMAGE_SIGNATURE if signature == DEFAULT_SIGNATURE else f"{signature}_image"


def require_own_places(places: Sequence[tuple[Sequence[str], Sequence[str]]]) -> None:
    """Each is a part's tags and signatures."""
    taken = set()
    for tags, name in ((tags, name) for tags, names in places for name in names):
        if (frozenset(tags), name) in taken:
            raise UsageError(
                f"The MetaGraph {','.join(tags)} would have two signatures named {name}.",
                "Give one of them another name, or other tags.",
            )
        taken.add((frozenset(tags), name))
