"""Tell what a path holds from its content, never from its extension."""

from __future__ import annotations

import codecs
import re
from pathlib import Path

from k2sm.errors import K2smError

HDF5 = "hdf5"
ARCHIVE = "keras archive"
SAVED_MODEL = "saved-model"
GRAPH_DEF = "graph-def"
FOLDER = "folder"
KERAS_KINDS = (HDF5, ARCHIVE)

SAVED_MODEL_FILES = ("saved_model.pb", "saved_model.pbtxt")
_HDF5_MAGIC = b"\x89HDF\r\n\x1a\n"
_HDF5_OFFSETS = (0, 512, 1024, 2048)  # a user block may come first
_TEXT_GRAPH = re.compile(rb"(#[^\n]*\n|\s)*(node|versions|library)\s*:?\s*\{")
_BINARY_GRAPH = re.compile(rb"\x0a[\x80-\xff]{0,4}[\x00-\x7f]\x0a")  # a node, then its name
_FETCH_AGAIN = "Download or copy it again."


def kind_of(path: Path) -> str:
    """Return one of the kinds above, or raise an error that says what the file is instead."""
    if path.is_dir():
        return SAVED_MODEL if any((path / name).is_file() for name in SAVED_MODEL_FILES) else FOLDER
    if not path.is_file():
        cause = "This is not a regular file." if path.exists() else "There is no such file."
        raise K2smError(cause, "Check the path.")
    head = _head(path)
    if any(head.startswith(_HDF5_MAGIC, offset) for offset in _HDF5_OFFSETS):
        return HDF5
    if head.startswith(b"PK\x03\x04"):
        return ARCHIVE
    if path.name in SAVED_MODEL_FILES:
        return SAVED_MODEL
    if _TEXT_GRAPH.match(head) or _BINARY_GRAPH.match(head):
        return GRAPH_DEF
    raise _not_a_model(head)


def require_export(path: Path) -> str:
    kind = kind_of(path)
    if kind not in (SAVED_MODEL, GRAPH_DEF):
        what = "a folder without saved_model.pb" if kind == FOLDER else "a Keras file"
        raise K2smError(
            f"This is {what}, not an export.",
            "Give a SavedModel's folder, which under --model-version is a numbered one, or a GraphDef file.",
        )
    return kind


def is_text_graph(path: Path) -> bool:
    return path.name == "saved_model.pbtxt" or bool(_TEXT_GRAPH.match(_head(path)))


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(4096)


def is_keras_file(path: Path) -> bool:
    try:
        return kind_of(path) in KERAS_KINDS
    except K2smError:
        return False


def _not_a_model(head: bytes) -> K2smError:
    text = head.lstrip(codecs.BOM_UTF8).lstrip().lower()
    if not head:
        return K2smError("The file is empty.", _FETCH_AGAIN)
    if _HDF5_MAGIC[:4].startswith(head[:4]):
        return K2smError("This HDF5 file is truncated, or was damaged by a transfer in text mode.", _FETCH_AGAIN)
    if text.startswith(b"version https://git-lfs"):
        return K2smError("This is a Git LFS pointer, not the model.", "Run `git lfs pull` to fetch the model.")
    if text.startswith(b"<"):
        return K2smError("This is an HTML page, not a model.", "Download the raw file instead of its web page.")
    if text.startswith(b"{") or b"class_name" in text:
        return K2smError(
            "This is text, perhaps an architecture without weights.",
            "Give the weights file as MODEL, and the architecture with --architecture.",
        )
    if head.startswith(b"\x1f\x8b"):
        return K2smError("This is a gzip archive.", "Unpack it first.")
    return K2smError(
        "This is neither a Keras file nor a TensorFlow graph.", "Give a file that Keras's model.save() wrote."
    )
