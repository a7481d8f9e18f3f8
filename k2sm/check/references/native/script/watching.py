# mypy: allow-untyped-defs
# ruff: noqa: UP004, UP010, RUF005
"""Watch a model call its layers: note what each returns, and put other values in place of some."""

from __future__ import absolute_import

import contextlib
import inspect

from . import network
from .kerases import flatten, map_leaves

_ABSENT = object()
_SHAPE_METHODS = ("compute_output_shape", "get_output_shape_for")


class _Frame(object):
    """A call in progress. Its `positions` sort the calls of a shared layer into the order of the file."""

    def __init__(self, layer, names, positions):
        self.layer, self.names, self.positions = layer, names, positions
        self.nodes = {}
        self.members = set()

    def enter_model(self):
        self.nodes = network.nodes_by_layer(self.layer)
        self.members = {id(one) for one in network.layers_of(self.layer) if type(one).__name__ != "InputLayer"}
        return self

    def next_call(self, layer):
        nodes = self.nodes.get(id(layer))
        position = network.saved_position(layer, nodes.pop(0)) if nodes else 0
        return _Frame(layer, self.names + [network.name_of(layer)], self.positions + [position])


class Watcher(object):
    """Watches one pass. `substitute(path, positions, number, tensor)` gives what stands for a call's output."""

    def __init__(self, keras, model, substitute):
        self.keras, self.model, self.substitute = keras, model, substitute
        self.frames = [_Frame(model, [], []).enter_model()]
        self.seen = []  # (path, positions, tensors), as the layers themselves computed them

    def run(self, inputs, **options):
        with self._hooks():
            # There `__call__` adds only a name scope, which not every model's name can be.
            return flatten((self.model.call if self.keras.is_standalone else self.model)(inputs, **options))

    def _within(self, frame, compute):
        self.frames.append(frame)
        try:
            return compute()
        finally:
            self.frames.pop()

    def _unwatched(self, method):
        return lambda *args, **kwargs: self._within(_Frame(None, [], []), lambda: method(*args, **kwargs))

    def _observe(self, layer, compute):
        if id(layer) not in self.frames[-1].members:  # the inside of a layer, or a subclass calling its base
            return compute()
        frame = self.frames[-1].next_call(layer)
        is_model = self.keras.is_model(layer) and network.nodes_by_layer(layer)
        result = self._within(frame.enter_model() if is_model else frame, compute)
        if is_model:
            return result
        path, tensors = "/".join(frame.names), []
        self.seen.append((path, frame.positions, tensors))

        def substituted(value):
            if not self.keras.is_tensor(value):
                return value
            tensors.append(value)
            other = self.substitute(path, frame.positions, len(tensors) - 1, value)
            for attribute in ("_keras_mask", "_keras_shape") if other is not value else ():
                if hasattr(value, attribute):
                    setattr(other, attribute, getattr(value, attribute))
            return other

        changed = map_leaves(substituted, result)
        return result if all(a is b for a, b in zip(flatten(changed), flatten(result))) else changed

    @contextlib.contextmanager
    def _hooks(self):
        layers = self._layers_within(self.model).values()
        if self.keras.calls_directly:
            hooks = [(layer, "call", self._call_hook(layer)) for layer in layers]
            # A Lambda finds its output's shape by a call on placeholders.
            shapers = [(layer, name) for layer in layers for name in _SHAPE_METHODS if hasattr(layer, name)]
            hooks += [(layer, name, self._unwatched(getattr(layer, name))) for layer, name in shapers]
        else:
            hooks = [(cls, "__call__", self._class_hook(cls.__call__)) for cls in set(map(type, layers))]
        before = [vars(owner).get(name, _ABSENT) for owner, name, _ in hooks]
        for owner, name, hook in hooks:
            setattr(owner, name, hook)
        try:
            yield
        finally:
            for (owner, name, _), value in zip(hooks, before):
                if value is _ABSENT:
                    delattr(owner, name)
                else:
                    setattr(owner, name, value)

    def _layers_within(self, model):
        layers = {}
        for layer in network.layers_of(model):
            layers[id(layer)] = layer
            if self.keras.is_model(layer):
                layers.update(self._layers_within(layer))
        return layers

    def _class_hook(self, original):
        def hook(layer, *args, **kwargs):
            return self._observe(layer, lambda: original(layer, *args, **kwargs))

        hook.autograph_info__ = None  # AutoGraph leaves it alone
        return hook

    def _call_hook(self, layer):
        """Keras passes a mask only to a `call` that names it."""
        original = layer.call

        def plain(*args, **kwargs):
            return self._observe(layer, lambda: original(*args, **kwargs))

        def masked(inputs, mask=None, **kwargs):
            return plain(inputs, mask=mask, **kwargs)

        arguments = getattr(inspect, "getfullargspec", None) or inspect.getargspec
        return masked if "mask" in arguments(original).args else plain
