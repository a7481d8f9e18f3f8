"""A REST request and a Python snippet that fit an export's signature."""

from __future__ import annotations

import json
import re
import shlex
from pathlib import Path
from typing import Any

from k2sm.arrays import element_count
from k2sm.options import DEFAULT_SIGNATURE, DEFAULT_TAG
from k2sm.source.sniff import GRAPH_DEF, is_text_graph

_DYNAMIC_SIZE = 32  # a power of two, which U-Nets need
_DEEP_CNN_SIZE = 128
_INLINE_VALUES = 48


def usage_examples(path: Path, description: dict[str, Any]) -> dict[str, str]:
    """Examples for the MetaGraph and signature that a server would pick, or else for the first."""
    meta_graph = max(description["meta_graphs"], key=lambda one: one["tags"] == [DEFAULT_TAG])
    names = sorted(meta_graph["signatures"], key=lambda name: (name != DEFAULT_SIGNATURE, name.endswith("_image")))
    if not names or not all(
        end["tensor"] and end["shape"] is not None for end in meta_graph["signatures"][names[0]]["inputs"]
    ):
        return {}
    signature = meta_graph["signatures"][names[0]]
    if description["kind"] == GRAPH_DEF:
        return {"python": _graph_def_snippet(path, meta_graph["initializers"], signature)}
    return {
        "rest": _rest_request(path, names[0], signature),
        "python": _saved_model_snippet(path, meta_graph["tags"], signature),
    }


def _shape(endpoint: dict[str, Any]) -> list[int]:
    dynamic = _DEEP_CNN_SIZE if len(endpoint["shape"]) == 4 else _DYNAMIC_SIZE
    return [(dynamic if axis else 1) if size is None else size for axis, size in enumerate(endpoint["shape"])]


def _filler(endpoint: dict[str, Any]) -> Any:
    dtype = endpoint["dtype"]
    return {"string": "text", "bool": True}.get(dtype, 0.0 if "float" in dtype else 0)


def _array(endpoint: dict[str, Any]) -> str:
    dtype = "object" if endpoint["dtype"] == "string" else ascii(endpoint["dtype"])
    return f"np.full({_shape(endpoint)}, {_filler(endpoint)!r}, {dtype})"


def _rest_request(path: Path, name: str, signature: dict[str, Any]) -> str:
    """The columnar form, which unlike the row form puts no demand on the outputs' first dimension."""
    folder = path.resolve()
    model = re.sub(r"[^\w.-]", "_", (folder.parent if folder.name.isdigit() else folder).name, flags=re.ASCII)
    curl = f"curl http://localhost:8501/v1/models/{model}:predict"
    inputs = signature["inputs"]
    if sum(element_count(_shape(end)) for end in inputs) <= _INLINE_VALUES:
        body = {"signature_name": name, "inputs": {end["key"]: _nested(_filler(end), _shape(end)) for end in inputs}}
        return f"{curl} \\\n  -d {shlex.quote(json.dumps(body))}"
    values = "".join(f"  {_quoted(end['key'])}: {_repeated(_filler(end), _shape(end))},\n" for end in inputs)
    program = f'import json\nprint(json.dumps({{"signature_name": {_quoted(name)}, "inputs": {{\n{values}}}}}))'
    return f"python3 -c {shlex.quote(program)} |\n{curl} -d @-"


def _quoted(text: str) -> str:
    """A Python literal in double quotes, which the shell's single quotes leave alone."""
    return '"' + text.encode("unicode_escape").decode().replace('"', '\\"') + '"'


def _nested(value: Any, shape: list[int]) -> Any:
    for size in reversed(shape):
        value = [value] * size
    return value


def _repeated(value: Any, shape: list[int]) -> str:
    text = _quoted(value) if isinstance(value, str) else repr(value)
    for size in reversed(shape):
        text = f"[{text}]" + (f" * {size}" if size != 1 else "")
    return text


def _saved_model_snippet(path: Path, tags: list[str], signature: dict[str, Any]) -> str:
    """Written against the v1 API, so that it runs on TensorFlow 1.15 and 2 alike."""
    load = [f"    tf.saved_model.loader.load(session, {tags!a}, path)"]
    return _snippet(path, load, signature)


def _graph_def_snippet(path: Path, initializers: list[str], signature: dict[str, Any]) -> str:
    load = ["    graph_def = tf.GraphDef.FromString(open(path, 'rb').read())"]
    if is_text_graph(path):
        load = [
            "    from google.protobuf import text_format",
            "    graph_def = text_format.Parse(open(path).read(), tf.GraphDef())",
        ]
    load.append("    tf.import_graph_def(graph_def, name='')")
    load += [f"    session.run({name!a})" for name in initializers]
    return _snippet(path, load, signature)


def _snippet(path: Path, load: list[str], signature: dict[str, Any]) -> str:
    lines = ["import numpy as np", "import tensorflow.compat.v1 as tf", "", f"path = {str(path)!a}", "feeds = {"]
    lines += [f"    {end['tensor']!a}: {_array(end)}," for end in signature["inputs"]]
    lines += ["}", "fetches = {", *(f"    {end['key']!a}: {end['tensor']!a}," for end in signature["outputs"]), "}"]
    return "\n".join(
        [*lines, "with tf.Session(graph=tf.Graph()) as session:", *load, "    print(session.run(fetches, feeds))"]
    )
