"""Tell what a path holds from its content, never from its extension."""

from __future__ import annotations

import codecs
import re
from pathlib import Path
from typing import Any

from k2sm.errors import K2smError
from k2sm.source import limits
from k2sm.source.architecture import parse_json
from k2sm.source.description import leaves
from k2sm.source.shared_file import SharedFile

HDF5 = "hdf5"
ARCHIVE = "keras archive"
SAVED_MODEL = "saved-model"
GRAPH_DEF = "graph-def"
ONNX, TFLITE = "onnx", "tflite"  # formats, whose files are of the next two kinds
ONNX_MODEL, TFLITE_MODEL = "model in ONNX's format", "TensorFlow Lite model"
FOLDER = "folder"
UNZIPPED = "unzipped keras archive"
SHARDS = "sharded weights"
CHECKPOINT = "checkpoint"
KERAS_KINDS = (HDF5, ARCHIVE, UNZIPPED, SHARDS, CHECKPOINT)
_EXPORT_FORMATS = {SAVED_MODEL: SAVED_MODEL, GRAPH_DEF: GRAPH_DEF, ONNX_MODEL: ONNX, TFLITE_MODEL: TFLITE}

SAVED_MODEL_FILES = ("saved_model.pb", "saved_model.pbtxt")
_UNZIPPED_FILES = ("config.json", "metadata.json", "model.weights.h5", "model.weights.json")
_CHECKPOINT_PART = re.compile(r"\.(index|data-\d{5}-of-\d{5})")
_SHARD_INDEX = re.compile(rb'\s*\{\s*("metadata"\s*:\s*\{[^{}]*\}\s*,\s*)?"weight_map"')
_HDF5_MAGIC = b"\x89HDF\r\n\x1a\n"
_USER_BLOCK_SIZES = (512, 1024, 2048)  # of what may come before HDF5's own start
_TEXT_GRAPH = re.compile(rb"(#[^\n]*\n|\s)*(node|versions|library)\s*:?\s*\{")
_BINARY_GRAPH = re.compile(rb"\x0a[\x80-\xff]{0,4}[\x00-\x7f]\x0a")  # a node, then its name
_ONNX = re.compile(rb"\x08[\x03-\x1f][\x12\x1a\x22\x28\x32\x3a\x42]")  # its IR version, then a further field
_FETCH_AGAIN = "Download or copy it again."
_GIVE_KERAS_FILE = "Give the file that Keras's model.save() wrote."
_UNPACK = "Unpack it first{}, and give the model file inside."
_UNPICKLE = (
    "If you trust it, load it in the environment that wrote it, with pickle.load or joblib.load, "
    "and call model.save('model.h5') there."
)
# How a file starts, what it then is, and what to do. A tar or pickle may hold HDF5 just where a user block would end.
_OTHER_FORMATS = (
    (rb"(?s).{257}ustar[\x00 ]", "a tar archive", _UNPACK.format(" with `tar -xf`")),
    (rb"\x1f\x8b", "a gzip archive", _UNPACK.format(" with `gunzip`, or `tar -xf` for a .tar.gz")),
    (rb"BZh[1-9]", "a bzip2 archive", _UNPACK.format(" with `bunzip2`, or `tar -xf` for a .tar.bz2")),
    (rb"\xfd7zXZ\x00", "an xz archive", _UNPACK.format(" with `unxz`, or `tar -xf` for a .tar.xz")),
    (rb"\x28\xb5\x2f\xfd", "a Zstandard archive", _UNPACK.format("")),
    (rb"7z\xbc\xaf\x27\x1c", "a 7-Zip archive", _UNPACK.format("")),
    (rb"Rar!\x1a\x07", "a RAR archive", _UNPACK.format("")),
    (
        rb"\x80[\x02-\x05]|c(copy_reg|(tf_)?keras|tensorflow)[\w.]*\n\w+\n",
        "a Python pickle, which k2sm never runs",
        _UNPICKLE,
    ),
    (rb"\x93NUMPY", "a NumPy array, not a model", _GIVE_KERAS_FILE),
    (rb"MATLAB \d", "a MATLAB file, not a Keras file", _GIVE_KERAS_FILE),
)


def kind_of(path: Path) -> str:
    """Return one of the kinds above, or raise an error that says what the file is instead."""
    if path.is_dir():
        if any((path / name).is_file() for name in SAVED_MODEL_FILES):
            return SAVED_MODEL
        config, metadata, *weights = ((path / name).is_file() for name in _UNZIPPED_FILES)
        return UNZIPPED if config and metadata and any(weights) else FOLDER
    if not path.is_file():
        if Path(f"{path}.index").is_file():
            return CHECKPOINT
        cause = "This is not a regular file." if path.exists() else "There is no such file."
        raise K2smError(cause, "Check the path.")
    head = _head(path)
    if head.startswith(_HDF5_MAGIC):
        return HDF5
    if head.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        _require_keras_zip(path)
        return ARCHIVE
    if _SHARD_INDEX.match(head):
        return SHARDS
    if _CHECKPOINT_PART.fullmatch(path.suffix) and path.with_suffix(".index").is_file():
        raise K2smError("This is one file of a TensorFlow checkpoint.", f"Give its prefix: {path.with_suffix('')}")
    for start, what, remedy in _OTHER_FORMATS:
        if re.match(start, head):
            raise K2smError(f"This is {what}.", remedy)
    if head.startswith(b"TFL3", 4):
        return TFLITE_MODEL
    if any(head.startswith(_HDF5_MAGIC, offset) for offset in _USER_BLOCK_SIZES):
        return HDF5
    if path.name in SAVED_MODEL_FILES:
        return SAVED_MODEL
    if _TEXT_GRAPH.match(head) or _BINARY_GRAPH.match(head):
        return GRAPH_DEF
    if _ONNX.match(head):
        return ONNX_MODEL
    raise _not_a_model(head)


def files_of(path: Path) -> list[Path]:
    """Every file that makes up the model at `path`, in a fixed order."""
    kind = kind_of(path)
    if kind == SHARDS:
        return [path, *shards_of(path)]
    if kind == CHECKPOINT:
        beside = (one for one in path.parent.iterdir() if one.stem == path.name and one.is_file())
        return sorted(one for one in beside if _CHECKPOINT_PART.fullmatch(one.suffix))
    if kind == UNZIPPED:
        config, metadata, whole, index = (path / name for name in _UNZIPPED_FILES)
        return [config, metadata, *files_of(whole if whole.is_file() else index), *_files_under(path / "assets")]
    if kind == SAVED_MODEL:
        folder = path if path.is_dir() else path.parent
        graphs = [folder / name for name in (*SAVED_MODEL_FILES, "keras_metadata.pb") if (folder / name).is_file()]
        return [*graphs, *_files_under(folder / "variables"), *_files_under(folder / "assets")]
    return [] if kind == FOLDER else [path]


def _files_under(folder: Path) -> list[Path]:
    return sorted(one for one in folder.rglob("*") if one.is_file())


def shards_of(index: Path) -> list[Path]:
    """The files that a `.weights.json` lists. It may name none but those beside it."""
    limits.require_within(index.stat().st_size, limits.CONFIG_BYTES, "bytes of config")
    with SharedFile(index) as file:
        content = parse_json(file.read())
    listed = content.get("weight_map") if isinstance(content, dict) else None
    names: list[Any] = leaves(listed) if isinstance(listed, dict) else [None]
    if not all(isinstance(name, str) and re.fullmatch(r"[^/\\:\0]+", name) for name in names):
        raise K2smError("This index of shards names something other than files beside it.", "Save the weights again.")
    shards = [index.with_name(name) for name in sorted(set(names) - {"."})]
    for shard in (shard for shard in shards if not shard.is_file()):
        raise K2smError(f"The shard {shard.name} is missing.", f"Put all shards beside {index.name}.")
    return shards


def require_export(path: Path) -> str:
    """Return its format."""
    kind = kind_of(path)
    if kind not in _EXPORT_FORMATS:
        what = "a folder without saved_model.pb" if kind == FOLDER else "a Keras file"
        raise K2smError(
            f"This is {what}, not an export.",
            "Give a SavedModel's folder, which under --model-version is a numbered one, "
            "or a GraphDef, ONNX or TFLite file.",
        )
    return _EXPORT_FORMATS[kind]


def is_text_graph(path: Path) -> bool:
    return path.name == "saved_model.pbtxt" or bool(_TEXT_GRAPH.match(_head(path)))


def _head(path: Path) -> bytes:
    with SharedFile(path) as file:
        return file.read(4096)


def is_keras_file(path: Path) -> bool:
    try:
        return kind_of(path) in KERAS_KINDS
    except (K2smError, OSError):
        return False


def _require_keras_zip(path: Path) -> None:
    import zipfile  # slow to import

    try:
        with SharedFile(path) as file, zipfile.ZipFile(file) as archive:
            names = archive.namelist()
    except (zipfile.BadZipFile, NotImplementedError, UnicodeDecodeError) as error:
        raise K2smError(f"This zip archive is truncated or damaged ({error}).", _FETCH_AGAIN) from error
    if "config.json" in names and ("metadata.json" in names or "model.weights.h5" in names):
        return
    if names and all(name.endswith(".npy") for name in names):
        raise K2smError("This is a NumPy .npz archive, not a model.", f"{_GIVE_KERAS_FILE} Samples go to --inputs.")
    if any(name.endswith("/data.pkl") for name in names):
        raise K2smError("This is a PyTorch file, not a Keras file.", _GIVE_KERAS_FILE)
    raise K2smError("This zip archive is not a .keras file.", "If it holds a model, unpack it first.")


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
    if b"\x00" not in text and (text.startswith(b"{") or b"class_name" in text):
        return K2smError(
            "This is text, perhaps an architecture without weights.",
            "Give the weights file as MODEL, and the architecture with --architecture.",
        )
    return K2smError("This is neither a Keras file nor a TensorFlow graph.", _GIVE_KERAS_FILE)
