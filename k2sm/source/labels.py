"""The names of a classifier's classes, from a text file or from JSON."""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import Any

from k2sm.errors import K2smError, about

MAX_BYTES = 2**26

_FORMS = 'Write one name on each line, or JSON such as {"cat": 0, "dog": 1} or ["cat", "dog"].'
_STARTS_AS_JSON = re.compile(r"""\s*(\{\s*("|'|\d+\s*:|\})|\[\s*["'\[{\]])""")


def read_labels(path: Path) -> list[str]:
    """Return the names in the order of their classes."""
    with about(path):
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise K2smError(f"A file of labels may have at most {MAX_BYTES // 2**20} MiB.", _FORMS)
        try:
            text = content.decode(json.detect_encoding(content))
        except UnicodeDecodeError as error:
            raise K2smError(f"This is not UTF-8 text, from byte {error.start} on.", "Save it as UTF-8.") from error
        is_json = path.suffix.lower() == ".json" or _STARTS_AS_JSON.match(text)
        names = _from_json(text) if is_json else _from_lines(text)
        for index, name in enumerate(names):
            if not name or re.search("[\r\n\0\ud800-\udfff]", name):
                raise K2smError(f"The name of class {index} is empty, or is not one line of text.", _FORMS)
        if not names:
            raise K2smError("This file holds no label.", _FORMS)
        return names


def _from_lines(text: str) -> list[str]:
    names = [line.strip() for line in re.split("\r\n|\r|\n", text.rstrip())] if text.strip() else []
    if "" in names:
        raise K2smError(
            f"Line {names.index('') + 1} is empty, so it is unclear which class the next name belongs to.",
            "Remove the line, or give that class a name.",
        )
    return names


def _from_json(text: str) -> list[str]:
    try:
        content = json.loads(text, object_pairs_hook=tuple)  # keeps a key that comes twice
    except (ValueError, RecursionError) as error:
        raise K2smError(f"This is not valid JSON ({error}).", f"{_FORMS} json.dump writes it.") from error
    if isinstance(content, list) and all(type(one) in (str, int) for one in content):
        return list(map(str, content))
    pairs: Any = content if isinstance(content, tuple) else [(None, None)]
    if all(type(value) is int for _, value in pairs):
        numbered = [(value, key) for key, value in pairs]
    elif all(isinstance(value, str) and re.fullmatch("[0-9]{1,9}", key) for key, value in pairs):
        numbered = [(int(key), value) for key, value in pairs]
    else:
        raise K2smError("This JSON is neither a list of names, nor names with their indices.", _FORMS)
    for index in sorted(set(range(len(numbered))) - {number for number, _ in numbered}):
        raise K2smError(f"No name has the index {index}.", "Number the classes from 0, each once.")
    return [name for _, name in sorted(numbered)]
