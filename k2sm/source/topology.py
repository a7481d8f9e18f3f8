"""Turn the config of any Keras into layers and their wiring."""

from __future__ import annotations

from collections import defaultdict
from typing import Any, NamedTuple

from k2sm.errors import K2smError
from k2sm.source import limits
from k2sm.source.description import (
    ACTIVATION_KEYS,
    Call,
    ConfigError,
    Layer,
    Model,
    Operand,
    Port,
    input_call,
    leaves,
    map_leaves,
)
from k2sm.source.wiring import in_order
from k2sm.writers import KERAS3, Writer

_INNER_KEYS = ("layer", "backward_layer", "cell", "cells", *ACTIVATION_KEYS)
_OP_LAYERS = ("TFOpLambda", "SlicingOpLambda", "InstanceProperty", "InstanceMethod", "ClassMethod")
_CONSTANT_INPUT = "_CONSTANT_VALUE"


class _History(NamedTuple):
    """A tensor as a config names it."""

    layer: str
    node: int
    output: int


class _Pending:
    """A `_History` among a call's arguments, where a tuple would be taken for a container."""

    def __init__(self, saved: Any) -> None:
        if not _is_history(saved) or not isinstance(saved[2], int):
            raise ConfigError("a tensor is not given by layer, node and index")
        self.history = _History(*saved[:3])


def _field(entry: Any, key: str, kinds: Any, required: bool = True) -> Any:
    value = entry.get(key) if isinstance(entry, dict) else None
    if not isinstance(value, kinds) and (required or value is not None):
        raise ConfigError(f"`{key}` is missing, or is not what Keras writes")
    return value


def read_model(config: Any, writer: Writer) -> Model:
    model = _Reader(writer).layer(config).model
    if model is None:
        raise K2smError(
            f"The model is a subclass ({config['class_name']}), so its layers are in its code and not in the file.",
            "Name its class with --architecture net.py:NAME.",
        )
    limits.require_within(_expanded_calls(model, {}), limits.LAYER_CALLS, "layer calls")
    return model


def _expanded_calls(model: Model, counted: dict[int, int]) -> int:
    if id(model) not in counted:
        counted[id(model)] = sum(
            1 + sum(_expanded_calls(one.model, counted) for one in _with_inner(call.layer) if one.model)
            for call in model.calls
        )
    return counted[id(model)]


def _with_inner(layer: Layer) -> list[Layer]:
    return [layer, *(one for inner in layer.inner_layers() for one in _with_inner(inner))]


class _Reader:
    def __init__(self, writer: Writer) -> None:
        self.is_keras3 = writer.family == KERAS3
        self.shared: dict[Any, Layer] = {}

    def layer(self, entry: dict[str, Any]) -> Layer:
        """Read one layer; one that several nested models share is read once."""
        identity = _field(entry, "shared_object_id", (int, str), required=False)
        if identity in self.shared:
            return self.shared[identity]
        layer = self._new_layer(entry)
        if identity is not None:
            self.shared[identity] = layer
        return layer

    def _new_layer(self, entry: dict[str, Any]) -> Layer:
        class_name, config = _field(entry, "class_name", str), _field(entry, "config", (dict, list))
        if isinstance(config, list):  # a Sequential up to keras 2.2.2
            config = {"layers": config}
        layer = Layer(str(entry.get("name") or config.get("name") or class_name.lower()), class_name, config)
        layer.module = str(entry["module"] or "") if "module" in entry else None
        layer.registered_name = _field(entry, "registered_name", str, required=False)
        if "layers" in config and "input_layers" in config:
            layer.model = self._functional(layer.name, config)
        elif class_name == "Sequential" or (class_name == "Pipeline" and self.is_keras3 and "layers" in config):
            layer.model = self._sequential(layer.name, config, _field(entry, "build_config", dict, False) or {})
        elif class_name == "InputLayer":
            return _input_of(layer, layer.name).layer
        if layer.model:
            layer.config.reset(trainable=config.get("trainable", True))
            return layer
        for key in _INNER_KEYS:
            held = config.get(key)
            if _is_layer_entry(held):
                layer.inner[key] = self.layer(layer.config.take(key))
            elif key == "cells" and held and isinstance(held, (list, tuple)) and all(map(_is_layer_entry, held)):
                layer.inner[key] = [self.layer(cell) for cell in layer.config.take(key)]
        if self.is_keras3:
            # An .h5 file records no module, but every layer there says whether it is trainable.
            module = entry.get("module")
            is_bare = "module" not in entry and "trainable" not in config and "dtype" not in entry
            layer.is_operation = str(module).startswith("keras.src.ops") or (is_bare and "inbound_nodes" in entry)
        return layer

    def _layers(self, config: dict[str, Any]) -> list[Layer]:
        return [self.layer(entry) for entry in _field(config, "layers", (list, tuple))]

    def _sequential(self, name: str, config: dict[str, Any], build_config: dict[str, Any]) -> Model:
        layers = self._layers(config)
        if not layers:
            raise K2smError(f"The model '{name}' has no layers.", "Save it again once it is built.")
        first = layers[0]
        if first.class_name == "Merge" and "layers" in first.config:
            # Keras 1: the model starts with whole models, whose layers it counts as its own.
            branches = self._layers(first.config)
            first.config.drop("layers")
            parts = [branch.model or _chain(branch.name, [branch], _input_of(branch)) for branch in branches]
            return _merged(name, parts, layers)
        start = Call(first) if first.class_name == "InputLayer" else _input_of(first)
        if start.layer.config["shape"] is None:
            shape = config.get("build_input_shape") or build_config.get("input_shape")
            start.layer.config["shape"] = (None, *shape[1:]) if isinstance(shape, (list, tuple)) else None
        return _chain(name, layers, start)

    def _functional(self, name: str, config: dict[str, Any]) -> Model:
        layers = self._layers(config)
        names = [str(entry.get("name") or layer.name) for entry, layer in zip(config["layers"], layers)]
        known = set(names)
        if len(known) < len(names):
            raise ConfigError("two layers have the same name")
        calls: dict[str, list[Call]] = {}
        for entry, layer, layer_name in zip(config["layers"], layers, names):
            nodes = _field(entry, "inbound_nodes", (list, tuple), required=False) or []
            is_input = layer.class_name == "InputLayer"
            calls[layer_name] = [Call(layer)] if is_input else [_call(layer, node, known) for node in nodes]
        _require_unrenamed(config, calls)
        inputs, outputs = _endpoints(config["input_layers"]), _endpoints(config.get("output_layers"))
        if self.is_keras3:
            # Keras 3 counts a nested model's nodes from 1 among the outputs, and from 0 elsewhere.
            nested = {n for n, entry in zip(names, config["layers"]) if "input_layers" in entry["config"]}
            outputs = [h._replace(node=max(h.node - 1, 0)) if h.layer in nested else h for h in outputs]
        every_call = [call for group in calls.values() for call in group]
        arguments = leaves([[call.args, call.kwargs] for call in every_call])
        used = [leaf.history for leaf in arguments if isinstance(leaf, _Pending)]
        ports = _ports(used + inputs + outputs, calls)
        for call in every_call:
            call.args, call.kwargs = map_leaves(
                lambda leaf: ports[leaf.history] if isinstance(leaf, _Pending) else leaf, [call.args, call.kwargs]
            )
        input_calls = [ports[history].call for history in inputs]
        if any(call.layer.class_name != "InputLayer" for call in input_calls):
            raise ConfigError("an input of the model is not an InputLayer")
        ordered = [call for call in in_order(every_call) if call.layer.class_name != "InputLayer"]
        ends: list[Call | int] = [*input_calls, *range(len(outputs))]
        keys = zip(ends, _keys_of(config["input_layers"]) + _keys_of(config["output_layers"]))
        results = [ports[history] for history in outputs]
        return Model(name, layers, input_calls, ordered, results, keys={end: key for end, key in keys if key})


def _require_unrenamed(config: dict[str, Any], calls: dict[str, list[Call]]) -> None:
    """Keras files a layer's calls under its name, and so saves none for a layer that was renamed afterwards."""
    lost = [name for name, own in calls.items() if not own]
    if lost and config.get("output_layers") == []:
        raise _renamed(lost[0])


def _renamed(name: str) -> K2smError:
    return K2smError(
        f"The config lacks the wiring of layer '{name}', as when a layer is renamed after its model is made.",
        "Pass the code that makes the model with --architecture net.py:build, or name the layer when you create it.",
    )


def is_entry(value: Any) -> bool:
    """Whether a value is an object as Keras serialises one."""
    return isinstance(value, dict) and isinstance(value.get("class_name"), str) and "config" in value


def _is_layer_entry(value: Any) -> bool:
    return is_entry(value) and value["class_name"] not in ("function", "__lambda__")


def _input_of(layer: Layer, name: str | None = None) -> Call:
    """The input that a layer declares for itself."""
    if layer.model:
        declared = layer.model.inputs[0].layer.config
        return input_call(f"{layer.name}_input", declared["shape"], declared["dtype"])
    # A wrapper can leave the declaration to the layer inside it.
    for config in (one.config for one in _with_inner(layer)):
        shape = _field(config, "batch_shape" if "batch_shape" in config else "batch_input_shape", (list, tuple), False)
        if shape:
            break
    else:
        config = layer.config
    if not all(size is None or isinstance(size, int) for size in shape or ()):
        raise ConfigError(f"the input shape of layer '{layer.name}' is not made of sizes")
    # Keras 1 writes `input_dtype` beside the shape. Where `dtype` is there too, the key is some layer's own.
    dtype = config.get("dtype") or config.get("input_dtype")
    call = input_call(name or f"{layer.name}_input", shape, dtype_name(dtype))
    call.layer.config.update({key: True for key in ("sparse", "ragged") if layer.config.get(key)})
    call.layer.is_implied = layer.class_name != "InputLayer"
    return call


def dtype_name(dtype: Any) -> str | None:
    """The name of a dtype or of a dtype policy, which a config gives as a string or as an object."""
    if isinstance(dtype, dict):
        config = _field(dtype, "config", dict)
        if "policy_map" in config:  # a policy for each sublayer, of which only a quantised one changes the maths
            quantised = [
                one for one in map(dtype_name, _field(config, "policy_map", dict).values()) if "_from_" in str(one)
            ]
            return next(iter(quantised), dtype_name(config.get("default_policy")) or "float32")
        if "mode" in config:  # of quantisation
            return f"{config['mode']}_from_{config.get('source_name')}"
        return str(config.get("name") or dtype.get("class_name"))
    return None if dtype is None else str(dtype)


def _merged(name: str, parts: list[Model], layers: list[Layer]) -> Model:
    """Join models with `layers[0]`. Each lists the layers that they share, and one first layer means one input."""

    def names(layer: Layer) -> tuple[str, ...]:
        return tuple(one.name for one in layer.walk())

    own: dict[tuple[str, ...], Layer] = {}
    inputs: dict[Any, Call] = {}
    same: dict[Call, Call] = {}
    for part in parts:
        for layer in part.layers:
            own.setdefault(names(layer), layer)
        for source in part.inputs:
            reader = next((call.layer for call in part.calls if Port(source, None) in call.ports()), source.layer)
            same[source] = inputs.setdefault(names(reader), source)
        for call in part.calls:
            call.layer = own[names(call.layer)]
            call.args = map_leaves(lambda port: Port(same.get(port.call, port.call), port.index), call.args)
    merge = Call(layers[0], [[port for part in parts for port in part.outputs]])
    rest = _chain(name, layers[1:], merge)
    calls = [call for part in parts for call in part.calls]
    return Model(name, [*own.values(), *layers], list(inputs.values()), [*calls, merge, *rest.calls], rest.outputs)


def _chain(name: str, layers: list[Layer], start: Call) -> Model:
    calls = [start]
    for layer in layers:
        if layer is not start.layer:
            calls.append(Call(layer, [Port(calls[-1], None)]))
    return Model(name, layers, [start], calls[1:], [Port(calls[-1], None)])


def _is_history(value: Any) -> bool:
    return (
        isinstance(value, (list, tuple))
        and len(value) in (3, 4)
        and isinstance(value[0], str)
        and isinstance(value[1], int)
    )


def _endpoints(value: Any) -> list[_History]:
    if _is_history(value):
        return [_Pending(value).history]
    items = [value[key] for key in sorted(value)] if isinstance(value, dict) else value
    if not isinstance(items, (list, tuple)) or not items:
        raise ConfigError("the model lists no inputs or no outputs")
    return [history for item in items for history in _endpoints(item)]


def _keys_of(value: Any, key: str = "") -> list[str]:
    """For each endpoint, its key in a dictionary, or nothing. Those of nested ones are joined."""
    if _is_history(value):
        return [key]
    parts = sorted(value.items()) if isinstance(value, dict) else enumerate(value)
    is_keyed = bool(key) or isinstance(value, dict)
    return [one for part, item in parts for one in _keys_of(item, _joined(key, part) if is_keyed else "")]


def _joined(key: str, part: object) -> str:
    return f"{key}_{part}" if key else str(part)


def _call(layer: Layer, node: Any, layer_names: set[str]) -> Call:
    takes_raw_values = layer.is_operation or layer.class_name in _OP_LAYERS

    def argument(value: Any) -> Any:
        if isinstance(value, dict) and value.get("class_name") == "__keras_tensor__":
            return _Pending(_field(value.get("config"), "keras_history", (list, tuple)))
        if not takes_raw_values and is_entry(value) and value["class_name"] in ("__tensor__", "__numpy__"):
            return Operand(_field(value["config"], "value", object), _field(value["config"], "dtype", str, False))
        if _is_history(value) and len(value) == 3 and value[0] in layer_names:
            return _Pending(value)
        if isinstance(value, dict):
            return {key: argument(item) for key, item in value.items()}
        return type(value)(map(argument, value)) if isinstance(value, (list, tuple)) else value

    if isinstance(node, dict) and set(node) == {"args", "kwargs"}:
        return Call(layer, list(argument(_field(node, "args", (list, tuple)))), argument(_field(node, "kwargs", dict)))

    # Before Keras 3, a node is the first argument, and each of its tensors repeats the other arguments.
    kwargs: dict[str, Any] = {}

    def first_argument(value: Any) -> Any:
        if _is_history(value):
            kwargs.update(argument(value[3]) if len(value) == 4 and isinstance(value[3], dict) else {})
            if value[0] != _CONSTANT_INPUT:
                return _Pending(value)
            return value[2] if takes_raw_values or not isinstance(value[2], list) else Operand(value[2])
        if isinstance(value, dict):
            return {key: first_argument(item) for key, item in value.items()}
        if not isinstance(value, (list, tuple)):
            raise ConfigError(f"the inputs of layer '{layer.name}' are not tensors")
        return [first_argument(item) for item in value]

    first = first_argument(node)
    if isinstance(first, list) and len(first) == 1 and layer.class_name not in _OP_LAYERS:
        first = first[0]
    return Call(layer, [first], kwargs)


def _ports(histories: list[_History], calls: dict[str, list[Call]]) -> dict[_History, Port]:
    """Find the call behind each saved tensor.

    Writers disagree on whether a nested model's nodes start at 0 or 1, and some count calls that
    are not part of this model. All keep them in order, so a node's rank identifies it.
    """
    nodes = defaultdict(set)
    for history in histories:
        nodes[history.layer].add(history.node)
    call_of: dict[tuple[str, int], Call] = {}
    for name, numbers in nodes.items():
        saved = calls.get(name, [])
        if len(numbers) == len(saved):
            call_of.update({(name, number): call for number, call in zip(sorted(numbers), saved)})
        elif not saved and name in calls:
            raise _renamed(name)
        elif len(saved) == 1:
            call_of.update({(name, number): saved[0] for number in numbers})
        elif min(numbers) >= 0 and max(numbers) < len(saved):
            call_of.update({(name, number): saved[number] for number in numbers})
        else:
            raise ConfigError(f"it uses a call of layer '{name}' that it does not hold")
    return {history: Port(call_of[history.layer, history.node], history.output) for history in histories}
