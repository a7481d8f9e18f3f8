"""Load a signature of an ONNX or TFLite file, unless running it could reach beyond the file."""

from __future__ import annotations

from k2sm.check.matching import in_order_of, require_open_state
from k2sm.check.runnable import Reference, Runnable
from k2sm.check.sides import Side
from k2sm.check.translated.candidate import TranslatedCandidate
from k2sm.check.translated.draws import require_as_many_draws
from k2sm.errors import K2smError
from k2sm.export.translated.contents import TranslatedFile
from k2sm.graph.frozen import Signature
from k2sm.source import sniff


def open_file(file: TranslatedFile, name: str, signature: Signature) -> TranslatedCandidate:
    contents = file.contents
    if contents.other_files:
        raise K2smError(
            f"The file keeps weights in another one ({contents.other_files[0]!r}), and k2sm opens none that it names.",
            "Save the model as one file.",
        )
    if contents.custom_ops:
        raise K2smError(
            f"The file has the op {contents.custom_ops[0]!r}, which is not standard, so k2sm does not run it.",
            f"Convert the model with k2sm --format {file.format}, which uses standard ops only.",
        )
    # Each imports its own runtime, and the other may not be installed.
    if file.format == sniff.ONNX:
        from k2sm.check.translated.onnx_file import OnnxCandidate

        return OnnxCandidate(file, name, signature)
    from k2sm.check.translated.tflite_file import TfliteCandidate

    return TfliteCandidate(file, name, signature)


def candidates_in(file: TranslatedFile, name: str, reference: Reference) -> tuple[Runnable, Runnable | None]:
    """The file in the reference's order and, if it comes with one, its twin without quantising."""
    offered = file.meta_graphs[0].graph.signatures[name]
    require_open_state(reference, offered)
    candidate = open_file(file, name, in_order_of(reference, offered))
    candidate.reference = reference
    if candidate.fixes_draws and isinstance(reference, Side):
        require_as_many_draws(len(candidate.draws), reference)
    return candidate, candidates_in(file.unrounded, name, reference)[0] if file.unrounded else None
