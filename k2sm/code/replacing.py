"""The names under which a function in the custom objects replaces a layer's code."""

from __future__ import annotations

import contextlib
import hashlib
import keyword
import re

from k2sm.code.bytecode.decoding import Program, programs
from k2sm.code.bytecode.unmarshal import Code
from k2sm.code.errors import Untranslatable
from k2sm.code.saved import Bytecode, FunctionName, saved_function
from k2sm.source.description import Layer


def own_name(layer: Layer) -> str:
    """The layer's name, as far as `def` allows."""
    name = re.sub(r"\W|^(?=\d)", "_", layer.name)
    return f"{name}_" if keyword.iskeyword(name) else name


def shared_name(layer: Layer) -> str:
    """A name that all layers with the same code have in common, on whichever line it was written."""
    saved, found, node = _saved(layer), programs_of(layer), layer.config.get("node_def")
    if found and isinstance(saved, Bytecode):
        bodies = [
            (code.bytecode, code.names, code.variables, [one for one in code.constants if not isinstance(one, Code)])
            for code in found[0].instructions
        ]
        content: object = (bodies, saved.defaults, saved.closure)
    elif isinstance(node, dict):
        content = (node.get("op"), node.get("attr"), layer.config.get("constants"))
    else:
        content = (layer.class_name, [item for item in layer.config.items() if item[0] != "name"])
    return f"code_{hashlib.sha256(ascii(content).encode()).hexdigest()[:8]}"


def replacement_names(layer: Layer) -> list[str]:
    """In order of preference. A name that the code itself uses stands for its helper, and replaces nothing."""
    saved, found = _saved(layer), programs_of(layer)
    names, used = [own_name(layer), layer.name], {name for program in found for name in program.global_names()}
    if isinstance(saved, FunctionName) and not saved.library:
        names.append(saved.name)
    if isinstance(saved, Bytecode):
        used.update(one for one in (*saved.closure, *saved.defaults) if isinstance(one, str))
        names += [program.main.name for program in found]
    return [name for name in dict.fromkeys([*names, shared_name(layer)]) if name not in used]


def _saved(layer: Layer) -> object:
    with contextlib.suppress(Untranslatable):
        return saved_function(layer.config, "function") if layer.kind == "Lambda" else None
    return None


def programs_of(layer: Layer) -> list[Program]:
    saved = _saved(layer)
    with contextlib.suppress(Untranslatable):
        return programs(saved.data) if isinstance(saved, Bytecode) else []
    return []
