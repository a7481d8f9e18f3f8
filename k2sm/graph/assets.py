"""Lookup tables that a loader fills from a file in `assets/`."""

from __future__ import annotations

import re
from pathlib import PurePath
from typing import Sequence

import numpy as np
import tensorflow as tf

from k2sm.graph.frozen import Asset, FrozenGraph
from k2sm.graph.nodes import (
    TABLE_FILLERS,
    Node,
    ancestors,
    consumers,
    make_const,
    make_node,
    node_name,
    through_identities,
)
from k2sm.meaning.vocabularies import lines_of
from k2sm.names import UniqueNames

LINE_NUMBER, WHOLE_LINE = -1, -2  # the columns of a text file, as TensorFlow numbers them


class AssetFolder:
    """Hands out the files of one export, so that equal ones are stored once and others do not clash."""

    def __init__(self) -> None:
        self._unique = UniqueNames()
        self._by_content: dict[bytes, Asset] = {}

    def add(self, name: str, content: bytes) -> Asset:
        if content not in self._by_content:
            path = PurePath(re.sub(r"[^\w.-]", "_", name, flags=re.ASCII).strip(".")[-100:] or "asset")
            self._by_content[content] = Asset(self._unique.take(path.stem) + path.suffix, content)
        return self._by_content[content]


def filled_from(asset: Asset, name: str, table: str, keys: int, values: int) -> tuple[Node, Node]:
    """Return the node that a loader feeds with the asset's path, and the node `name`, which reads it."""
    path = make_const(f"{name}/asset_path", asset.name.encode())
    return path, make_node(
        name, "InitializeTableFromTextFileV2", [table, path.name], key_index=keys, value_index=values
    )


def with_tables_in_assets(graph: FrozenGraph, files: Sequence[Asset], folder: AssetFolder) -> FrozenGraph:
    """Before:  a table of constants, which pairs the lines of one of `files` with their numbers plus an offset
    After:   the table read from that file, and the offset applied around each lookup
    Kept:    any other table.

    TensorFlow 1.15's reader has no offset of its own.
    """
    if not files:
        return graph
    nodes, assets = graph.copied_nodes(), dict(graph.assets)
    readers = consumers(nodes.values())
    for filler in [nodes[name] for name in graph.initializers if nodes[name].op in TABLE_FILLERS]:
        table = nodes[node_name(filler.input[0])]
        keys, values = (graph.constant(through_identities(nodes, one)) for one in filler.input[1:3])
        lookups = [one for one in readers[table.name] if one is not filler]
        if table.op != "HashTableV2" or not keys or not values or not keys.size:
            continue
        for file in files:
            found = _numbering(keys.read(), values.read(), file.content)
            if found is None or (found[1] and any(one.op != "LookupTableFindV2" for one in lookups)):
                continue
            is_inverse, offset = found
            columns = (LINE_NUMBER, WHOLE_LINE) if is_inverse else (WHOLE_LINE, LINE_NUMBER)
            asset = folder.add(file.name, file.content)
            path, reader = filled_from(asset, filler.name, table.name, *columns)
            assets[path.name] = asset
            added = [one for lookup in lookups if offset for one in _with_offset(lookup, offset, is_inverse)]
            nodes.update({node.name: node for node in (path, reader, *added)})
            break
    needed = ancestors(nodes, graph.roots())
    weights = {name: array for name, array in graph.weights.items() if name in needed}
    return graph.with_nodes([node for name, node in nodes.items() if name in needed], weights=weights, assets=assets)


def _numbering(keys: np.ndarray, values: np.ndarray, content: bytes) -> tuple[bool, int] | None:
    """Whether the lines are the values, and the number of the first, if the table holds just this file."""
    lines = lines_of(content)
    for is_inverse, tokens, numbers in ((False, keys, values), (True, values, keys)):
        if numbers.dtype != np.int64 or numbers.shape != (len(lines),) or not all(lines):
            continue
        order = np.argsort(numbers)
        texts = [one if isinstance(one, bytes) else str(one).encode() for one in tokens[order].tolist()]
        if texts == lines and (np.diff(numbers[order]) == 1).all():
            return is_inverse, int(numbers[order[0]])
    return None


def _with_offset(lookup: Node, offset: int, is_inverse: bool) -> list[Node]:
    """What is subtracted from the default is added again, so a miss gives what it gave."""
    name, (table, keys, default, *controls) = lookup.name, lookup.input
    step = make_const(f"{name}/offset", np.int64(offset))
    lowered = make_node(f"{name}/lowered", "Sub", [keys if is_inverse else default, step.name], T=tf.int64)
    if is_inverse:
        return [step, lowered, make_node(name, lookup.op, [table, lowered.name, default, *controls], **lookup.attr)]
    line = make_node(f"{name}/line", lookup.op, [table, keys, lowered.name, *controls], **lookup.attr)
    return [step, lowered, line, make_node(name, "Add", [line.name, step.name], T=tf.int64)]
