"""Pair the vocabulary paths in a config with the files that the user passed. The paths themselves are never opened."""

from __future__ import annotations

import itertools
import re
from pathlib import Path
from typing import Any, Iterable, Iterator, Sequence

from k2sm.errors import K2smError, UsageError, about

LOOKUPS = ("IntegerLookup", "StringLookup", "TextVectorization")
FILE_COLUMN = "VocabularyFileCategoricalColumn"

_PATH_KEYS = {**dict.fromkeys(LOOKUPS, "vocabulary"), FILE_COLUMN: "vocabulary_file"}
_KEEP_FOLDERS = "Pass a file for each, in folders named as the model names them."
SAME_FILE = "Pass the very file that the model was made with."


def path_in(entry: Any) -> str | None:
    """The path that a serialised layer or feature column names."""
    config, key = entry["config"], _PATH_KEYS.get(str(entry["class_name"]))
    path = config.get(key) if key and hasattr(config, "get") else None
    return path if isinstance(path, str) else None


def file_for(path: str, files: Sequence[str]) -> str | None:
    """The one file of the same name or, of several, the one that shares most of the folders before it."""

    def shared_parts(file: str) -> int:
        pairs = zip(*(re.split(r"[/\\]", one)[::-1] for one in (path, file)))
        return sum(1 for _ in itertools.takewhile(lambda pair: pair[0] == pair[1], pairs))

    shared = {file: shared_parts(file) for file in files}
    best = [file for file, count in shared.items() if count and count == max(shared.values())]
    if len(best) > 1:
        raise UsageError(f"Both {best[0]} and {best[1]} could be the model's {path}.", _KEEP_FOLDERS)
    return best[0] if best else None


def point_at(files: Sequence[str], entries: Iterable[Any]) -> None:
    """Change these entries, so that they name the user's files."""
    named: dict[str, str] = {}
    for entry, path, file in _paired(files, entries):
        if named.setdefault(file, path) != path:
            raise UsageError(f"The model names {named[file]} and {path}, and {file} could be either.", _KEEP_FOLDERS)
        entry["config"][_PATH_KEYS[entry["class_name"]]] = file


def _paired(files: Sequence[str], entries: Iterable[Any]) -> Iterator[tuple[Any, str, str]]:
    for entry in list(entries) if files else []:
        path = path_in(entry)
        file = path and file_for(path, files)
        if path and file:
            yield entry, path, file


def lines_of(content: bytes) -> list[bytes]:
    """As TensorFlow reads them, which drops every carriage return."""
    lines = content.replace(b"\r", b"").split(b"\n")
    return lines if lines[-1] else lines[:-1]


def read_tokens(owner: str, path: str, files: Sequence[str], are_numbers: bool) -> list[Any]:
    file = file_for(path, files)
    if file is None:
        raise K2smError(
            f"Layer '{owner}' takes its vocabulary from the file {path}, and k2sm lets no model read a file.",
            "Pass that file, under the same name, with --vocabulary.",
        )
    with about(file):
        lines = lines_of(Path(file).read_bytes())
        for number, line in enumerate(lines, 1):
            if not line or (are_numbers and not re.fullmatch(rb"\s*-?[0-9]{1,18}\s*", line)):
                raise K2smError(
                    f"Line {number} is {'no whole number' if line else 'empty'}, which TensorFlow refuses too.",
                    SAME_FILE,
                )
        try:
            return [int(line) if are_numbers else line.decode() for line in lines]
        except UnicodeDecodeError as error:
            raise K2smError("This vocabulary is not UTF-8 text.", SAME_FILE) from error
