"""The keys of a project file. They are the fields of `ConvertOptions`, and each is read as its annotation says."""

from __future__ import annotations

import contextlib
import difflib
import os
import re
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Callable, Dict, Iterator, Sequence

from k2sm.jobs.project.document import Value, at_line
from k2sm.options import ConvertOptions, SharedOptions, parse_shape, split_tags

_FLAGS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_PRINTING_OPTIONS = ("json", "quiet", "debug")
_ANNOTATIONS = {field.name: str(field.type) for field in fields(ConvertOptions)}


@dataclass(frozen=True)
class Setting:
    value: Any
    line: int


Settings = Dict[str, Setting]  # by field name


def entries_of(value: Value, what: str) -> dict[str, Value]:
    if not isinstance(value.content, dict) or not value.content:
        raise at_line(value.line, f"Expected {what}, indented as `name: ...`, and found {_shown(value)}.")
    return value.content


def read_settings(entries: dict[str, Value], others: Sequence[str], base: Path) -> tuple[Settings, dict[str, Value]]:
    """Return the options with `model`, and the values of the keys in `others`. Paths start at `base`."""
    settings: Settings = {}
    rest: dict[str, Value] = {}
    lines: dict[str, int] = {}
    for written, value in entries.items():
        key = written.lstrip("-").replace("_", "-")
        name = "verify" if key == "no-verify" else key.replace("-", "_")
        if name in lines:
            raise at_line(value.line, f"'{written}' is already set at line {lines[name]}.", "Keep one of them.")
        lines[name] = value.line
        if key in others:
            rest[key] = value
        elif name != "model" and name not in _ANNOTATIONS:
            raise _unknown(written, key, value.line, others)
        elif value.content is None:  # undoes what is set further out
            settings[name] = Setting(getattr(ConvertOptions(), name, None), value.line)
        else:
            read = read_value(key, value, reader_for(name))
            with naming_files(value.line):
                settings[name] = Setting(not read if key == "no-verify" else placed(name, read, base), value.line)
    return settings, rest


def _unknown(written: str, key: str, line: int, others: Sequence[str]) -> Exception:
    known = ["model", "no-verify", *others, *(name.replace("_", "-") for name in _ANNOTATIONS)]
    close = difflib.get_close_matches(key.lower(), known, 1)
    if key in _PRINTING_OPTIONS:
        remedy = f"Give --{key} on the command line."
    elif close:
        remedy = f"Did you mean '{close[0]}'?"
    else:
        remedy = f"Check its indentation. Here the keys are {', '.join(['model', *others])} and the options of convert."
    return at_line(line, f"'{written}' is not a key here.", remedy)


class _Unfit(Exception):
    def __init__(self, wanted: str, value: Value) -> None:
        self.wanted, self.value = wanted, value


def read_value(key: str, value: Value, read: Callable[[Value], Any]) -> Any:
    try:
        return read(value)
    except _Unfit as unfit:
        raise at_line(unfit.value.line, f"{key} takes {unfit.wanted}, and has {_shown(unfit.value)}.") from None


def reader_for(name: str) -> Callable[[Value], Any]:
    special: dict[str, Callable[[Value], Any]] = {
        "model": _text,
        "tags": _tags,
        "input_shape": _shapes,
        "input_key": _keys,
        "output_key": _keys,
    }
    return special.get(name) or _READERS[re.findall(r"\w+", _ANNOTATIONS[name].replace("int | str", "str"))[0]]


def _shown(value: Value) -> str:
    if isinstance(value.content, str) and value.content:
        return repr(value.content[:60])
    return "nothing" if not value.content else "a list" if isinstance(value.content, list) else "a mapping"


def _text(value: Value, wanted: str = "one value", pattern: str = r"[^\0]+") -> str:
    if not isinstance(value.content, str) or not re.fullmatch(pattern, value.content.strip(), re.IGNORECASE):
        raise _Unfit(wanted, value)
    return value.content.strip()


def _flag(value: Value) -> bool:
    return _FLAGS[_text(value, "true or false", "(?a)" + "|".join(_FLAGS)).lower()]


def whole_number(value: Value) -> int:
    return int(_text(value, "a whole number", r"[-+]?[0-9]{1,20}(_[0-9]{3}){0,6}"))


def _number(value: Value) -> float:
    return float(_text(value, "a number", r"[-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)(e[-+]?[0-9]+)?"))


def _items(value: Value) -> list[Value]:
    return value.content if isinstance(value.content, list) else [value]


def _texts(value: Value) -> list[str]:
    return [_text(one, "a value or a list of them") for one in _items(value)]


def _tags(value: Value) -> list[str]:
    return split_tags(_texts(value))


def _pairs(value: Value) -> dict[str, Value]:
    """A mapping, or NAME=VALUE as on the command line, or a list of either."""
    pairs: dict[str, Value] = {}
    for one in _items(value):
        entries = one.content
        if not isinstance(entries, dict):
            name, _, content = _text(one, "a mapping, or NAME=VALUE", ".+=.+").rpartition("=")
            entries = {name.strip(): Value(one.line, content)}
        if pairs.keys() & entries.keys():
            raise _Unfit("each name once", one)
        pairs.update(entries)
    return pairs


def _mapping(value: Value) -> dict[str, str]:
    return {name: _text(one) for name, one in _pairs(value).items()}


def _keys(value: Value) -> list[str]:
    if not any(isinstance(one.content, dict) for one in _items(value)):
        return _texts(value)
    return [f"{old}={new}" for old, new in _mapping(value).items()]


def _shapes(value: Value) -> dict[str, list[int | None]]:
    shapes, wanted = {}, "a shape such as [null, 224, 224, 3] for each input"
    for key, one in _pairs(value).items():
        shape = parse_shape(",".join("None" if size.content is None else _text(size, wanted) for size in _items(one)))
        if shape is None:
            raise _Unfit(wanted, one)
        shapes[key] = shape
    return shapes


_READERS: dict[str, Callable[[Value], Any]] = {
    "str": _text,
    "bool": _flag,
    "int": whole_number,
    "float": _number,
    "Sequence": _texts,
    "Files": _texts,
    "Mapping": _mapping,
}


def path_from(base: Path, text: str | os.PathLike[str]) -> Path:
    """A project file goes from one system to another, so either slash separates."""
    os.fsencode(text)  # fails now, rather than at the path's first use
    return base / os.path.expanduser(os.fspath(text).replace("\\", "/"))


@contextlib.contextmanager
def naming_files(line: int) -> Iterator[None]:
    try:
        yield
    except UnicodeEncodeError as error:
        raise at_line(line, f"File names are {error.encoding} here, and this is not.", "Set PYTHONUTF8=1.") from None


def _holds_paths(name: str) -> bool:
    return name == "model" or bool(re.search("PathLike|Files", _ANNOTATIONS[name]))


def placed(name: str, value: Any, base: Path) -> Any:
    """An option's value, with each path in it starting at `base`."""
    if not _holds_paths(name):
        return value
    if not isinstance(value, (str, os.PathLike)):
        return [placed(name, one, base) for one in value]
    text = os.fspath(value)
    code = name == "architecture" and SharedOptions(architecture=text).architecture_code
    if code:
        return f"{placed('custom_objects', code[0], base)}:{code[1]}"
    is_module = name == "custom_objects" and re.fullmatch(r"[\w.]+", text) and not text.endswith((".py", ".ipynb"))
    is_command = name == "python" and not re.search(r"[/\\]", text)
    return text if is_command or (is_module and not (base / text).is_file()) else str(path_from(base, text))


def files_named(name: str, value: Any) -> list[Path]:
    """The paths in a value that `placed` gave, without the modules and commands that are looked up by name."""
    if not value or not _holds_paths(name):
        return []
    code = name == "architecture" and SharedOptions(architecture=value).architecture_code
    texts = [code[0]] if code else [value] if isinstance(value, str) else value
    return [Path(text) for text in texts if os.path.isabs(text)]
