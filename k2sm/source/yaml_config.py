"""Parse `model.to_yaml()`, whose Python tags are read as data and never imported or called."""

from __future__ import annotations

from typing import Any

import numpy as np
import yaml

from k2sm.errors import K2smError
from k2sm.source import limits

_PYTHON = "tag:yaml.org,2002:python/"
_MAX_ALIASED_VALUES = 1_000_000


class _Loader(yaml.SafeLoader):
    pass


def parse_yaml(content: bytes) -> Any:
    try:
        loader = _Loader(content)
        document = loader.get_single_node()
        limit = _MAX_ALIASED_VALUES + len(content)
        limits.require_within(_expanded_size(document, {}), limit, "values once its YAML aliases are expanded")
        return loader.construct_document(document) if document else None
    except (yaml.YAMLError, RecursionError, LookupError, TypeError, ValueError) as error:
        detail = " ".join(str(error).split())
        raise K2smError(
            f"The architecture is neither JSON nor YAML ({detail}).", "Write it again with model.to_json()."
        ) from error


def _expanded_size(node: Any, sizes: dict[int, int]) -> int:
    if id(node) not in sizes:
        children = []
        if isinstance(node, yaml.SequenceNode):
            children = node.value
        elif isinstance(node, yaml.MappingNode):
            children = [value for _, value in node.value]
        sizes[id(node)] = 1 + sum(_expanded_size(child, sizes) for child in children)
    return sizes[id(node)]


def _python_tag(loader: _Loader, tag: str, node: Any) -> Any:
    if tag in ("unicode", "str"):
        return loader.construct_scalar(node)
    if tag == "long":
        return int(loader.construct_scalar(node).rstrip("L"))
    if tag == "tuple":
        return tuple(loader.construct_sequence(node, deep=True))
    if tag.startswith("object/"):
        if isinstance(node, yaml.SequenceNode):
            fields: dict[Any, Any] = {"args": loader.construct_sequence(node, deep=True)}
        else:
            fields = loader.construct_mapping(node, deep=True)
        name = tag.partition(":")[2]
        if name.startswith("tensorflow.") and name.endswith(("ListWrapper", "TupleWrapper", "TensorShape")):
            return list(fields["args"][0] if fields.get("args") else fields["listitems"])
        if name.startswith("tensorflow.") and name.endswith(".Dimension"):
            return fields["args"][0]
        if name == "numpy.dtype":
            return np.dtype(str(fields["args"][0]))
        if name.startswith("numpy.") and name.endswith(".multiarray.scalar"):
            return np.frombuffer(fields["args"][1], fields["args"][0]).item()
    raise K2smError(
        f"The architecture has the YAML tag '!!python/{tag}', which would run code.",
        "Write it again with model.to_json().",
    )


_Loader.add_multi_constructor(_PYTHON, _python_tag)
