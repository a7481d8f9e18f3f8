"""A REST request and a Python snippet that fit an export's signature."""

from __future__ import annotations

import json
import keyword
import re
import shlex
from pathlib import Path
from typing import Any

from k2sm import stack
from k2sm.arrays import element_count
from k2sm.options import DEFAULT_SIGNATURE, DEFAULT_TAG
from k2sm.source.sniff import GRAPH_DEF, ONNX, TFLITE, is_text_graph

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
    if description["kind"] in (ONNX, TFLITE):
        return _runtime_examples(path, description["kind"], names[0], signature)
    if description["kind"] == GRAPH_DEF:
        return {"python": _graph_def_snippet(path, meta_graph["initializers"], signature)}
    return {
        "rest": _rest_request(path, names[0], signature),
        "python": _saved_model_snippet(path, meta_graph["tags"], names[0], signature),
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


def _saved_model_snippet(path: Path, tags: list[str], name: str, signature: dict[str, Any]) -> str:
    """It asks for the signature by name and feeds it by key, in the way of the installed TensorFlow."""
    inputs = {end["key"]: end for end in signature["inputs"]}
    # TensorFlow 2 makes each key a Python parameter, and fails on one such as `class`.
    needs_session = stack.is_reference_stack() or any(map(keyword.iskeyword, inputs))
    if needs_session:
        call = [
            "with tf.Session(graph=tf.Graph()) as session:",
            f"    signature = tf.saved_model.loader.load(session, {tags!a}, path).signature_def[{name!a}]",
            "    feeds = {signature.inputs[key].name: value for key, value in inputs.items()}",
            "    print(session.run({key: output.name for key, output in signature.outputs.items()}, feeds))",
        ]
    else:
        call = [
            f"model = tf.saved_model.load(path, tags={tags!a})",
            f"outputs = model.signatures[{name!a}](**{{key: tf.constant(value) for key, value in inputs.items()}})",
            "print({key: value.numpy() for key, value in outputs.items()})",
        ]
    return _snippet("tensorflow.compat.v1 as tf" if needs_session else "tensorflow as tf", path, inputs, call)


def _graph_def_snippet(path: Path, initializers: list[str], signature: dict[str, Any]) -> str:
    """A bare graph runs in a session, on TensorFlow 2 as well."""
    load = ["graph_def = tf.GraphDef.FromString(open(path, 'rb').read())"]
    if is_text_graph(path):
        load = [
            "from google.protobuf import text_format",
            "graph_def = text_format.Parse(open(path).read(), tf.GraphDef())",
        ]
    call = [
        *("fetches = {", *(f"    {end['key']!a}: {end['tensor']!a}," for end in signature["outputs"]), "}"),
        *load,
        "with tf.Session(graph=tf.Graph()) as session:",
        "    tf.import_graph_def(graph_def, name='')",
        *(f"    session.run({name!a})" for name in initializers),
        "    print(session.run(fetches, inputs))",
    ]
    return _snippet("tensorflow.compat.v1 as tf", path, {end["tensor"]: end for end in signature["inputs"]}, call)


def _runtime_examples(path: Path, kind: str, name: str, signature: dict[str, Any]) -> dict[str, str]:
    """A TFLite file without signatures gets none."""
    inputs = {end["key"]: end for end in signature["inputs"]}
    if kind == ONNX:
        call = ["print(onnxruntime.InferenceSession(path).run(None, inputs))"]
        return {"python": _snippet("onnxruntime", path, inputs, call)}
    call = [f"print(litert.Interpreter(path).get_signature_runner({name!a})(**inputs))"]
    example = _snippet("ai_edge_litert.interpreter as litert", path, inputs, call)
    return {} if signature["method"] is None else {"python": example}


def _snippet(module: str, path: Path, inputs: dict[str, Any], call: list[str]) -> str:
    lines = ["import numpy as np", f"import {module}", "", f"path = {str(path)!a}", "inputs = {"]
    return "\n".join([*lines, *(f"    {name!a}: {_array(end)}," for name, end in inputs.items()), "}", *call])
