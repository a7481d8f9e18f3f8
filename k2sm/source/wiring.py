"""Order a model's calls, and cut a model down to what some outputs need."""

from __future__ import annotations

import copy
import difflib
from dataclasses import replace
from typing import Sequence

from k2sm.errors import UsageError
from k2sm.source.description import Call, ConfigError, Model, Port


def in_order(wanted: Sequence[Call]) -> list[Call]:
    """Return these calls and all that they read, each after its inputs. No recursion: models are deep."""
    done: dict[Call, None] = {}
    entered = set()
    stack = list(reversed(wanted))
    while stack:
        call = stack[-1]
        waiting = [] if call in done else [port.call for port in call.ports() if port.call not in done]
        if not waiting:
            done[stack.pop()] = None
        elif call in entered:
            raise ConfigError(f"layer '{call.layer.name}' feeds itself")
        else:
            entered.add(call)
            stack.extend(reversed(waiting))
    return list(done)


def keep_needed(model: Model) -> None:
    """Drop the calls that no output needs, such as those of `add_loss`, here and in nested models."""
    needed = in_order([port.call for port in model.outputs])
    inputs, is_needed = set(model.inputs), set(needed).__contains__
    # The saved order stays, since a Keras 3 layer can take the mask off a tensor that others read later.
    model.calls = [call for call in in_order([*filter(is_needed, model.calls), *needed]) if call not in inputs]
    for call in model.calls:
        if call.layer.class_name == "InputLayer":
            raise ConfigError(f"'{call.layer.name}' is used, but is not among the model's inputs")
    model.layers = list(dict.fromkeys(call.layer for call in model.inputs + model.calls))
    for layer in model.layers:
        for nested in (layer, *layer.inner_layers()):
            if nested.model:
                keep_needed(nested.model)


def cut(model: Model, layer_names: Sequence[str]) -> None:
    """Make the named layers the model's outputs. `outer/inner` names a layer of a nested model."""
    model.outputs = [_output_of(model, name) for name in layer_names]
    model.keys = {end: key for end, key in model.keys.items() if isinstance(end, Call)}
    needed = set(in_order([port.call for port in model.outputs]))
    model.inputs = [call for call in model.inputs if call in needed]


def _output_of(model: Model, name: str) -> Port:
    paths = _call_paths(model)
    found = [calls for path, calls in paths if path == name]
    found = found or [calls for _, calls in paths if calls[-1].layer.name == name]
    if not found:
        close = difflib.get_close_matches(name, list(dict.fromkeys(calls[-1].layer.name for _, calls in paths)))
        hint = f"Did you mean {' or '.join(close)}?" if close else "`k2sm inspect` lists the layers."
        raise UsageError(f"The model has no layer named '{name}'.", hint)
    if len(found) > 1:
        raise UsageError(
            f"The layer '{name}' is called {len(found)} times, so it has no single output.",
            "Name a layer after it, or give its path, as in outer/inner.",
        )
    *outer, last = found[0]
    port = Port(last, None)
    for call in reversed(outer):
        # A copy of the nested model ends at the wanted layer; other outputs may need the original.
        assert call.layer.model
        shortened = copy.copy(call.layer)
        shortened.model = replace(call.layer.model, outputs=[port])
        port = Port(replace(call, layer=shortened), None)
    return port


def _call_paths(model: Model) -> list[tuple[str, list[Call]]]:
    """List each call by its layer's path, with the calls of the nested models that lead to it."""
    paths = []
    for call in model.calls:
        paths.append((call.layer.name, [call]))
        if call.layer.model:
            inside = _call_paths(call.layer.model)
            paths += [(f"{call.layer.name}/{path}", [call, *calls]) for path, calls in inside]
    return paths
