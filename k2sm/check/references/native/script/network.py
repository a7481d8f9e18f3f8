# mypy: allow-untyped-defs
# ruff: noqa: UP010, UP032
"""Find layers in a loaded model, and cut a model at some of them, by Keras's own record of its wiring."""

from __future__ import absolute_import

from .kerases import flatten, map_leaves


class Unsupported(Exception):
    """This Keras cannot give what is asked for, with any batch."""


def functional(model):
    """The model that holds the wiring: some Kerases keep a Sequential's in another."""
    if type(model).__name__ != "Sequential":
        return model
    if vars(model).get("model", model) is None:
        model.build()
    return vars(model).get("model") or getattr(model, "_functional", None) or model


def layers_of(model):
    wiring = functional(model)
    return list(getattr(wiring, "_operations", None) or wiring.layers)


def name_of(layer):
    return getattr(layer, "_name_before_cut", layer.name)


def input_name(tensor):
    return tensor._keras_history[0].name


def _private(owner, name):
    """Some attributes got their underscore in keras 2.1.3."""
    return getattr(owner, "_" + name, None) or getattr(owner, name, None)


def nodes_by_layer(model):
    """For the id of each layer, its calls within this model, in the order in which the model makes them."""
    by_depth = _private(functional(model), "nodes_by_depth") or {}
    found = {}
    for depth in sorted(by_depth, reverse=True):
        for node in by_depth[depth]:
            layer = node.operation if hasattr(node, "operation") else node.outbound_layer
            found.setdefault(id(layer), []).append(node)
    return found


def saved_position(layer, node):
    return [id(one) for one in _private(layer, "inbound_nodes")].index(id(node))


def find(keras, model, path):
    """Return the layer at this list of names."""
    for layer in layers_of(model):
        if name_of(layer) == path[0] and len(path) == 1:
            return layer
        if name_of(layer) == path[0] and keras.is_model(layer):
            return find(keras, layer, path[1:])
    raise Unsupported("its model has no layer named " + repr(path[0]))


def cut(keras, model, paths, input_names):
    """Return a model that ends at these layers. It keeps the named inputs, where Keras has the same names."""
    outputs = [tensor for path in paths for tensor in _outputs_at(keras, model, path)]
    inputs = functional(model).inputs
    kept = [tensor for tensor in inputs if input_name(tensor) in input_names]
    return keras.module.models.Model(_unwrapped(kept if len(kept) == len(input_names) else inputs), _unwrapped(outputs))


def _unwrapped(tensors):
    return tensors[0] if len(tensors) == 1 else list(tensors)


def _outputs_at(keras, model, path):
    layer = find(keras, model, path[:1])
    nodes = nodes_by_layer(model).get(id(layer), [])
    if len(nodes) != 1:
        raise Unsupported("its model calls {!r} {} times".format(layer.name, len(nodes)))
    if len(path) == 1:
        return flatten(nodes[0].output_tensors)
    shortened = keras.module.models.Model(
        packed(layer, functional(layer).inputs), _unwrapped(_outputs_at(keras, layer, path[1:]))
    )
    shortened._name_before_cut = layer.name
    args, kwargs = _arguments(nodes[0])
    return flatten(shortened(*args, **kwargs))


def _arguments(node):
    if hasattr(node, "operation"):
        return node.arguments.args, node.arguments.kwargs
    if hasattr(node, "call_args"):
        return node.call_args, node.call_kwargs
    return [_unwrapped(flatten(node.input_tensors))], getattr(node, "arguments", None) or {}


def packed(model, values):
    """Arrange one value for each of `model.inputs` as the model takes them, in a dictionary for instance."""
    wiring = functional(model)
    structure = getattr(wiring, "_inputs_struct", getattr(wiring, "_nested_inputs", None))
    if structure is None or not getattr(wiring, "inputs", None):
        return _unwrapped(values)
    by_id = dict(zip(map(id, wiring.inputs), values))
    return map_leaves(lambda tensor: by_id[id(tensor)], structure)
