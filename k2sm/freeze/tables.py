"""Put the content of each lookup table into the graph, whether a constant, a file or the checkpoint filled it."""

from __future__ import annotations

from typing import Any, Callable, Sequence

import numpy as np

from k2sm.errors import K2smError
from k2sm.graph.frozen import FrozenGraph
from k2sm.graph.nodes import Node, copy_of, every_node, make_const, make_node

# Given nodes that read the original's tables, and the tensors wanted of them, this runs the loaded original.
Fetch = Callable[[Sequence[Node], Sequence[str]], Sequence[Any]]

_PLAIN = ("HashTableV2", "MutableHashTableV2")
_TABLES = (*_PLAIN, "MutableHashTableOfTensorsV2")
_WRITING = ("LookupTableInsert", "LookupTableRemove", "LookupTableImport", "InitializeTable")


def with_filled_tables(graph: FrozenGraph, fetch: Fetch) -> FrozenGraph:
    """`graph` holds nothing but what its signatures need."""
    for node in every_node(graph.graph_def):
        if node.op.startswith(_WRITING):
            raise _refusal(f"The node '{node.name}' changes a lookup table during inference ({node.op})")
    nodes = graph.nodes()
    for node in nodes.values():
        if "HashTable" in node.op and node.op not in _TABLES:
            raise _refusal(f"The lookup table '{node.name}' is a {node.op}, whose content k2sm cannot read")
    tables = [node for node in nodes.values() if node.op in _TABLES]
    if not tables:
        return graph
    readers = [
        make_node(
            f"{table.name}/k2sm_content",
            "LookupTableExportV2",
            [table.name],
            Tkeys=table.attr["key_dtype"],
            Tvalues=table.attr["value_dtype"],
        )
        for table in tables
    ]
    contents = fetch(readers, [f"{reader.name}:{port}" for reader in readers for port in (0, 1)])
    fillers = []
    for table, keys, values in zip(tables, contents[::2], contents[1::2]):
        *parts, filler = _filled(table, keys, values)
        nodes.update({node.name: node for node in (*parts, filler)})
        fillers.append(filler.name)
    return graph.with_nodes(nodes.values(), initializers=fillers)


def _filled(original: Node, keys: np.ndarray, values: np.ndarray) -> list[Node]:
    types = {key: original.attr[key] for key in ("key_dtype", "value_dtype")}
    table = make_node(original.name, "HashTableV2", **types) if original.op in _PLAIN else copy_of(original)
    table.attr["shared_name"].s = table.name.encode()
    order = np.argsort(keys, kind="stable")  # a table gives them in an order that varies
    keys, values = keys[order], values[order]
    parts = [table, make_const(f"{table.name}/frozen_keys", keys), make_const(f"{table.name}/frozen_values", values)]
    inputs = [node.name for node in parts]
    return [
        *parts,
        make_node(
            f"{table.name}/fill", "LookupTableImportV2", inputs, Tin=types["key_dtype"], Tout=types["value_dtype"]
        ),
    ]


def _refusal(cause: str) -> K2smError:
    return K2smError(f"{cause}, so the model cannot be frozen.", "Serve the SavedModel as it is.")
