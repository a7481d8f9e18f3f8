# mypy: allow-untyped-defs
# ruff: noqa: UP004, UP010, UP032, RUF005
"""Run a loaded model. States follow the inputs, and next states follow the outputs."""

from __future__ import absolute_import

from . import network
from .kerases import flatten
from .watching import Watcher


class LoadedModel(object):
    def __init__(self, keras, model, input_names, stateful):
        self.keras, self.model = keras, model
        self.tensors = list(getattr(network.functional(model), "inputs", None) or [])
        if self.tensors and len(self.tensors) != len(input_names):
            raise network.Unsupported("its model has {} inputs".format(len(self.tensors)))
        names = [network.input_name(tensor) for tensor in self.tensors]
        is_named = sorted(names) == sorted(input_names)
        self.order = [input_names.index(name) for name in names] if is_named else list(range(len(input_names)))
        self.recurrent = [one for path in stateful for one in _directions(network.find(keras, model, path))]
        if len(set(map(id, self.recurrent))) < len(self.recurrent):
            raise network.Unsupported("it keeps one state for all calls of a stateful layer")
        self.passes = {}

    def run(self, inputs, replaced):
        arrays = self._start(inputs)
        if replaced:
            outputs = self._watched(arrays, replaced, False)
        else:
            if self.keras.is_eager:
                arrays = [self.keras.tensor(one) if one.dtype.kind == "O" else one for one in arrays]
            outputs = flatten(self.model.predict_on_batch(network.packed(self.model, arrays)))
        return [self.keras.array(one) for one in outputs] + [self.keras.read(state) for state in self._states()]

    def layer_outputs(self, inputs, replaced):
        """Return pairs of a path and an array."""
        pairs = self._watched(self._start(inputs), replaced, True)
        return [(path, self.keras.array(value)) for path, value in pairs]

    def _states(self):
        return [state for layer in self.recurrent for state in flatten(layer.states)]

    def _start(self, inputs):
        """Set the states, and return the inputs proper in Keras's order."""
        states, given = self._states(), inputs[len(self.order) :]
        if len(states) != len(given) or any(state is None for state in states):
            raise network.Unsupported("its model keeps other states")
        for state, array in zip(states, given):
            self.keras.assign(state, array)
        return [inputs[index] for index in self.order]

    def _watched(self, arrays, replaced, of_layers):
        slots = self._slots(arrays, replaced) if replaced else {}
        values = {slot: replaced[slot[0]][index] for slot, index in slots.items()}
        return (self._eager_pass if self.keras.is_eager else self._graph_pass)(arrays, values, of_layers)

    def _slots(self, arrays, replaced):
        """Say which of a path's arrays stands for which output of which call. One pass shows what there is."""
        if "layout" not in self.passes:
            before = [self.keras.read(state) for state in self._states()] if self.keras.is_eager else []
            watcher = self._watch(arrays, lambda path, positions, number, tensor: tensor)[0]
            for state, array in zip(self._states(), before):
                self.keras.assign(state, array)
            self.passes["layout"] = [slot for slot, _ in _in_saved_order(watcher)]
        slots = {}
        for path, given in replaced.items():
            own = [slot for slot in self.passes["layout"] if slot[0] == path]
            if len(own) != len(given):
                raise network.Unsupported("its layer {!r} has {} outputs".format(path, len(own)))
            slots.update(zip(own, range(len(own))))
        return slots

    def _watch(self, arrays, substitute):
        """Call the model under a watcher, on the arrays or on placeholders. Return it, the inputs and the outputs."""
        keras, watcher = self.keras, Watcher(self.keras, self.model, substitute)
        if keras.is_eager:
            inputs, options = [keras.tensor(array) for array in arrays], {"training": False}
        else:
            if self.recurrent:  # a later one would also want the placeholders that are made here
                network.functional(self.model)._make_predict_function()
            forms = [(keras.backend.int_shape(one), keras.dtype(one)) for one in self.tensors]
            forms = forms or [((None,) + one.shape[1:], one.dtype.name) for one in arrays]
            inputs, options = [keras.module.layers.Input(batch_shape=one, dtype=dtype) for one, dtype in forms], {}
        return watcher, inputs, watcher.run(network.packed(self.model, inputs), **options)

    def _eager_pass(self, arrays, values, of_layers):
        def substitute(path, positions, number, tensor):
            array = values.get((path, tuple(positions), number))
            if array is None:
                return tensor
            return self.keras.tensor(array if array.dtype.kind == "O" else array.astype(self.keras.dtype(tensor)))

        watcher, _, outputs = self._watch(arrays, substitute)
        return [(slot[0], tensor) for slot, tensor in _in_saved_order(watcher)] if of_layers else outputs

    def _graph_pass(self, arrays, values, of_layers):
        slots = tuple(sorted(values))
        if (slots, of_layers) not in self.passes:
            self.passes[slots, of_layers] = self._graph_function(arrays, slots, of_layers)
        function, paths = self.passes[slots, of_layers]
        results = function(arrays + [values[slot] for slot in slots])
        return list(zip(paths, results)) if of_layers else results

    def _graph_function(self, arrays, slots, of_layers):
        backend, placeholders = self.keras.backend, {}

        def substitute(path, positions, number, tensor):
            slot = (path, tuple(positions), number)
            if slot not in slots:
                return tensor
            shape = tensor.get_shape().as_list() if hasattr(tensor, "get_shape") else [None] * tensor.ndim
            placeholders[slot] = backend.placeholder(tuple(shape), dtype=self.keras.dtype(tensor))
            return placeholders[slot]

        earlier = [len(layer.updates) if hasattr(layer, "updates") else 0 for layer in self.recurrent]
        watcher, inputs, outputs = self._watch(arrays, substitute)
        updates = [one for layer, count in zip(self.recurrent, earlier) for one in layer.updates[count:]]
        seen = _in_saved_order(watcher)
        fetches = [tensor for _, tensor in seen] if of_layers else outputs
        function = self.keras.function(inputs + [placeholders[slot] for slot in slots], fetches, updates)
        return function, [slot[0] for slot, _ in seen]


def _directions(layer):
    return [layer.forward_layer, layer.backward_layer] if hasattr(layer, "forward_layer") else [layer]


def _in_saved_order(watcher):
    """Each output that was seen, under its slot: its layer's path, its call's positions, and its number."""
    calls = sorted(watcher.seen, key=lambda call: call[1])
    return [((path, tuple(at), number), one) for path, at, tensors in calls for number, one in enumerate(tensors)]
