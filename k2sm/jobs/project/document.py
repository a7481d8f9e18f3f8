"""A project file's YAML as values that know their lines.

Scalars stay text until a key says what they are, since YAML's own guess makes `no` false, `010` eight and `1.10` 1.1.
"""

from __future__ import annotations

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from k2sm.errors import UsageError
from k2sm.source import sniff
from k2sm.source.shared_file import SharedFile

MAX_BYTES = 2**18
MAX_DEPTH = 20
MAX_VALUES = 200_000

_STANDARD_TAG = re.compile(r"tag:yaml\.org,2002:(str|int|float|bool|null|seq|map|merge|timestamp|value)")


@dataclass(frozen=True)
class Value:
    line: int  # within a mapping, that of its key
    content: str | list[Value] | dict[str, Value] | None  # None is `null`, and "" nothing at all


def at_line(line: int, cause: str, remedy: str = "") -> UsageError:
    return UsageError(f"Line {line}: {cause}", remedy)


def is_project_file(path: Path) -> bool:
    """An architecture from `model.to_yaml()` has the same extension, and gets the advice that is meant for it."""
    if path.suffix.lower() not in (".yaml", ".yml") or not path.is_file() or sniff.is_keras_file(path):
        return False
    return not re.search(rb"(?m)^class_name:", _head(path))


def _head(path: Path) -> bytes:
    with SharedFile(path) as file:
        return file.read(MAX_BYTES + 1)


def read_document(path: Path) -> Value:
    content = _head(path)
    if len(content) > MAX_BYTES:
        raise UsageError(f"A project file may have {MAX_BYTES // 1024} KiB, and this has more.", "Split it.")
    try:
        text = content.decode(json.detect_encoding(content))
    except UnicodeDecodeError as error:
        raise at_line(
            content.count(b"\n", 0, error.start) + 1, "This is not UTF-8.", "Save the file as UTF-8."
        ) from None
    node = _composed(_with_plain_spaces(text))
    return _Expansion().value(node, 1) if node else Value(1, "")


def _with_plain_spaces(text: str) -> str:
    """YAML takes a tab for a space except in indentation, where its width is unknown. PyYAML takes none.

    No-break spaces come with text that was copied from a web page.
    """
    found = re.search(r"(?m)^ *\t[ \t]*[^\s#]", text)
    if found:
        raise at_line(text.count("\n", 0, found.start()) + 1, "YAML cannot be indented with tabs.", "Use spaces.")
    return text.replace("\t", " ").replace("\xa0", " ")


def _composed(text: str) -> Any:
    import yaml  # slow to import

    try:
        depth = 0
        for event in yaml.parse(text, yaml.SafeLoader):
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            assert event.start_mark
            _require_shallow(depth, event.start_mark.line + 1)
        return yaml.compose(text, yaml.SafeLoader)
    except yaml.reader.ReaderError as error:
        raise at_line(
            text.count("\n", 0, error.position) + 1, "This holds a control character.", "Remove it."
        ) from None
    except yaml.MarkedYAMLError as error:
        assert error.problem_mark
        start = error.context_mark and f"{error.context} at line {error.context_mark.line + 1}, "
        cause = f"This is not valid YAML: {start or ''}{error.problem}."
        remedy = "Check the indentation, and put single quotes around a value with any of : # [ { & * ! % \\"
        raise at_line(error.problem_mark.line + 1, cause, remedy) from None


def _require_shallow(depth: int, line: int) -> None:
    if depth > MAX_DEPTH:
        raise at_line(line, f"This is nested more than {MAX_DEPTH} deep, or an anchor holds itself.")


class _Expansion:
    """Spells out aliases and merge keys, within the limits."""

    def __init__(self) -> None:
        self._count = 0

    def value(self, node: Any, line: int, depth: int = 0) -> Value:
        self._count += 1
        _require_shallow(depth, line)
        if self._count > MAX_VALUES:
            raise at_line(line, f"With its aliases spelled out, the file has more than {MAX_VALUES:,} values.")
        if not _STANDARD_TAG.fullmatch(node.tag):
            raise at_line(
                line, f"A project file takes no YAML tag such as {node.tag}.", "Remove it, or quote the value."
            )
        if node.id == "scalar":
            return Value(line, None if node.value and node.tag.endswith(":null") else node.value)
        if node.id == "sequence":
            return Value(line, [self.value(one, one.start_mark.line + 1, depth + 1) for one in node.value])
        return Value(line, self._mapping(node, depth + 1))

    def _mapping(self, node: Any, depth: int) -> dict[str, Value]:
        own: dict[str, Value] = {}
        merged: dict[str, Value] = {}
        for key, content in node.value:
            line = key.start_mark.line + 1
            value = self.value(content, line, depth)
            if key.id != "scalar":
                raise at_line(line, "A key must be plain text.", "Write several tags as serve,gpu.")
            if key.tag.endswith(":merge"):
                for one in value.content if isinstance(value.content, list) else [value]:
                    if not isinstance(one.content, dict):
                        raise at_line(line, "<< takes a mapping, or a list of them.")
                    merged = {**one.content, **merged}
            elif key.value in own:
                raise at_line(line, f"'{key.value}' is already at line {own[key.value].line}.", "Keep one of them.")
            else:
                own[key.value] = value
        return {**merged, **own}
