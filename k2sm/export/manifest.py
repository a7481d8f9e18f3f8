"""`assets.extra/k2sm.json`: what an export was made from, and which files it consists of."""

from __future__ import annotations

import hashlib
import json
from dataclasses import asdict, dataclass, field, fields, replace
from pathlib import Path
from typing import Any

from k2sm.errors import K2smError, UsageError
from k2sm.options import ConvertOptions
from k2sm.source.shared_file import SharedFile

FORMAT = 2  # format 1 had one part, and no labels
PATH = "assets.extra/k2sm.json"

# A bare GraphDef has no folder, so its first node carries the record. Loaders ignore such attributes.
_GRAPH_ATTRIBUTE = "_k2sm"
_GRAPH_HEAD_BYTES = 2**16
_REQUIRED = ("source_sha256", "options", "versions", "inputs", "outputs")
_TYPES: dict[str, type] = {
    **dict.fromkeys(("options", "versions", "files"), dict),
    **dict.fromkeys(("notes", "tags", "signatures", "further_parts"), list),
    "scope": str,
    "label_file": str,
    "first_record": int,
}
_UNRECORDED_OPTIONS = ("force", "model_version", "inputs", "expected", "python")


@dataclass(frozen=True)
class RecordedEndpoint:
    key: str
    tensor: str
    dtype: str
    shape: list[int | None] | None


@dataclass
class Manifest:
    """Each field is stored under its name. A field that an older export lacks takes its default.

    An export has a part for each model in it. The manifest is that of the first, and holds those of the others.
    """

    source_sha256: str
    options: ConvertOptions  # files among them are given by their hashes
    versions: dict[str, str]
    inputs: list[RecordedEndpoint]
    outputs: list[RecordedEndpoint]
    toolchain_sha256: str | None = None
    state_inputs: int = 0  # how many of the last inputs and outputs are recurrent state
    writer: str | None = None
    built_with: str | None = None
    rules: list[str] = field(default_factory=list)
    assumptions: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    form: str = "saved-model"
    frozen: bool = True
    random: bool = False
    tags: list[str] = field(default_factory=list)
    signatures: list[str] = field(default_factory=list)
    nodes: dict[str, int] = field(default_factory=dict)
    bytes: dict[str, int] = field(default_factory=dict)
    tensorflow_1_15: dict[str, Any] = field(default_factory=dict)
    label_file: str = ""  # in assets/
    scope: str = ""  # of its nodes, where it shares a MetaGraph
    first_record: int = 0  # the replay records are numbered through the signatures of all parts
    # The rest is of the whole export.
    further_parts: list[Manifest] = field(default_factory=list)
    verification: dict[str, Any] | None = None
    files: dict[str, str] = field(default_factory=dict)  # SHA-256 by path; empty for a single file, or while staged

    @property
    def parts(self) -> list[Manifest]:
        return [self, *self.further_parts]

    @property
    def image_signature(self) -> str | None:
        return self.signatures[-1] if self.options.image_input and self.signatures else None

    @property
    def model_signatures(self) -> list[str]:
        """Those that are not derived from another."""
        return [name for name in self.signatures if name != self.image_signature]

    def to_json(self) -> dict[str, Any]:
        further = [part.to_json() for part in self.further_parts]
        own = asdict(replace(self, further_parts=[]))
        return {"format": FORMAT, **own, "options": recorded_options(self.options), "further_parts": further}

    @classmethod
    def from_json(cls, record: Any) -> Manifest | None:
        """Return None for a record that k2sm cannot have written."""
        try:
            return cls._typed(record, [cls._typed(part, []) for part in record.get("further_parts", [])])
        except (TypeError, AttributeError, KeyError, UsageError):
            return None

    @classmethod
    def _typed(cls, record: dict[str, Any], further_parts: list[Manifest]) -> Manifest:
        if not all(isinstance(record.get(name, kind()), kind) for name, kind in _TYPES.items()):
            raise TypeError("a field has the wrong type")
        ends = {side: [RecordedEndpoint(**end) for end in record[side]] for side in ("inputs", "outputs")}
        options = ConvertOptions(**_fields_of(ConvertOptions, record["options"]))
        return cls(**{**_fields_of(cls, record), **ends, "options": options, "further_parts": further_parts})

    def is_intact(self, folder: Path) -> bool:
        return files_in(folder) == sorted(self.files) and not self.changed_files(folder)

    def changed_files(self, folder: Path) -> list[str]:
        """The recorded files that are missing or differ. Files that were added since are not among them."""
        present = set(files_in(folder)) if self.files else set()
        return [
            name
            for name, digest in sorted(self.files.items())
            if name not in present or not (folder / name).is_file() or sha256(folder / name) != digest
        ]


def _fields_of(kind: Any, record: dict[str, Any]) -> dict[str, Any]:
    names = {one.name for one in fields(kind)}
    return {name: value for name, value in record.items() if name in names}


def recorded_options(options: ConvertOptions) -> dict[str, Any]:
    return {name: value for name, value in asdict(options).items() if name not in _UNRECORDED_OPTIONS}


def sha256(path: Path) -> str:
    # Large chunks, because a thread that hashes beside an import waits for the interpreter after each.
    digest, chunk = hashlib.sha256(), memoryview(bytearray(min(path.stat().st_size + 1, 2**24)))
    with SharedFile(path) as file:
        for size in iter(lambda: file.readinto(chunk), 0):
            digest.update(chunk[:size])
    return digest.hexdigest()


def files_in(folder: Path) -> list[str]:
    """Every file of an export but its manifest."""
    found = (
        path.relative_to(folder).as_posix() for path in folder.rglob("*") if not path.is_dir() or path.is_symlink()
    )
    return sorted(name for name in found if name != PATH)


def write(folder: Path, recorded: Manifest, known_hashes: dict[str, str]) -> None:
    hashes = {name: known_hashes.get(name) or sha256(folder / name) for name in files_in(folder)}
    write_json(folder / PATH, replace(recorded, files=hashes).to_json())


def write_json(path: Path, content: dict[str, Any]) -> None:
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(json.dumps(content, indent=1).encode() + b"\n")


def load(folder: Path) -> Manifest | None:
    return Manifest.from_json(read(folder))


def read(folder: Path) -> dict[str, Any] | None:
    """Return the manifest as it is stored, or None where there is none that can be read."""
    try:
        return parsed((folder / PATH).read_bytes())
    except OSError:
        return None


def parsed(content: bytes) -> dict[str, Any] | None:
    try:
        record = json.loads(content)
    except (ValueError, RecursionError):
        return None
    if not isinstance(record, dict) or not isinstance(record.get("format"), int):
        return None
    require_known_format(record, FORMAT)
    return record if all(key in record for key in _REQUIRED) else None


def require_known_format(record: dict[str, Any], newest: int) -> None:
    if record["format"] > newest:
        raise K2smError(f"A later k2sm wrote this export (format {record['format']}).", "Upgrade k2sm.")


def embed(graph_def: Any, recorded: Manifest) -> None:
    graph_def.node[0].attr[_GRAPH_ATTRIBUTE].s = json.dumps(recorded.to_json()).encode()


def from_graph(graph_def: Any) -> Manifest | None:
    attributes = graph_def.node[0].attr if graph_def.node else {}
    return Manifest.from_json(parsed(attributes[_GRAPH_ATTRIBUTE].s)) if _GRAPH_ATTRIBUTE in attributes else None


def is_own_graph_def(path: Path) -> bool:
    with path.open("rb") as file:
        head = file.read(_GRAPH_HEAD_BYTES)
    return _GRAPH_ATTRIBUTE.encode() in head and _REQUIRED[0].encode() in head
