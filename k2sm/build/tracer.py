"""Call a model's Keras layers, in inference mode, on the tensors of a plain graph."""

from __future__ import annotations

import contextlib
import inspect
import traceback
from typing import Any, Iterator

import tensorflow as tf

from k2sm import stack
from k2sm.arrays import LazyArray
from k2sm.build.custom import in_writers_format
from k2sm.build.factory import LayerFactory
from k2sm.build.layout import channels_from_end, channels_to_end
from k2sm.build.stand_ins.base import layer_class
from k2sm.build.stand_ins.wrappers import WrappedModel, with_training
from k2sm.build.traced import LayerOutput, Named, Trace
from k2sm.build.weights import WeightFactory
from k2sm.errors import InternalError, K2smError
from k2sm.meaning.plan import Plan
from k2sm.meaning.releases import from_tf_keras
from k2sm.names import UniqueNames, graph_name
from k2sm.source.description import (
    HIDDEN_STATE,
    RETURNED_STATE,
    Call,
    Layer,
    Model,
    Operand,
    Origin,
    Port,
    leaves,
    map_leaves,
)


@contextlib.contextmanager
def naming_failures(layer: Layer, plan: Plan) -> Iterator[None]:
    try:
        yield
    except K2smError as error:
        original: Any = error
        while not original.remedy and type(original.__context__) is type(error):  # Keras raises a copy, with more text
            original = original.__context__
        raise original from original.__cause__
    except Exception as error:
        if isinstance(error, (LookupError, AttributeError, NameError, AssertionError)) and _is_from_here(error):
            raise InternalError(error, f"building layer '{layer.name}'") from error
        writer = plan.era.writer
        detail = " ".join(str(error).split("Call arguments received")[0].split("Arguments received")[0].split())
        remedy = "If Keras itself runs this model, please report it; --debug shows where it failed."
        if stack.remedy_for_unknown(writer):
            remedy = f"The layer may need a later Keras. {stack.remedy_for_unknown(writer)}"
        raise K2smError(
            f"Layer '{layer.name}' ({layer.class_name}) cannot be built: {type(error).__name__}: {detail[:600]}", remedy
        ) from error


def _is_from_here(error: Exception) -> bool:
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    return str(frame.f_globals.get("__name__")).startswith("k2sm.build.")


def _output(layer: Layer, result: Any, index: int) -> Any:
    outputs = leaves(result)
    if not 0 <= index < len(outputs):
        is_users = layer.origin is Origin.USER
        raise K2smError(
            f"The model uses output {index + 1} of layer '{layer.name}', which gives {len(outputs)}.",
            "It was made with arguments that its config lacks: make them the defaults in the source that you pass."
            if is_users
            else "Save the model again, or fetch a fresh copy.",
        )
    return outputs[index]


def _constant(operand: Operand, floatx: str) -> Any:
    is_float = any(isinstance(one, float) for one in leaves(operand.value))
    return tf.constant(operand.value, floatx if is_float else operand.dtype)


def _wraps_model(layer: Layer) -> bool:
    return any(one.model or _wraps_model(one) for one in layer.inner_layers())


def _is_flag(array: LazyArray) -> bool:
    return array.dtype.kind == "b" and array.size == 1


def _require_traceable(layer: Layer, built: Any) -> None:
    if getattr(built, "dynamic", False) is True:
        raise K2smError(
            f"Layer '{layer.name}' is made with dynamic=True, so Keras runs it in Python and never puts it in a graph.",
            "Take dynamic=True out of the source that you pass; an `if` on a tensor then becomes part of the graph.",
        )


def _take_state_out(layer: Layer, rnn: Any) -> None:
    """Do for the user's subclass of an RNN what a rule does for Keras's own, whose config it may read."""
    if rnn.stateful:
        layer.carried_state = RETURNED_STATE if rnn.return_state else HIDDEN_STATE
        rnn.stateful, rnn.return_state = False, True


def _with_plain_states(args: list[Any], kwargs: dict[str, Any]) -> tuple[list[Any], dict[str, Any]]:
    """tf.keras's RNNs fail on some states that come straight from a layer, so they get copies."""

    def copied(value: Any) -> Any:
        return map_leaves(lambda one: tf.identity(one) if tf.is_tensor(one) else one, value)

    if args and isinstance(args[0], list):
        args = [[args[0][0], *copied(args[0][1:])], *args[1:]]
    return args, {
        key: copied(value) if key in ("initial_state", "constants") else value for key, value in kwargs.items()
    }


def _conformed(tensor: Any, input_layer: Layer) -> Any:
    """A nested model casts to the dtype of its input, and adds or drops a last axis of size one to suit it."""
    shape, dtype, result = input_layer.config["shape"], input_layer.config["dtype"], tensor
    if input_layer.is_implied or shape is None or tensor.shape.rank is None:
        return tensor
    if len(tensor.shape) == len(shape) + 1 and tensor.shape.as_list()[-1] == 1:
        result = tf.squeeze(tensor, -1)
    elif len(tensor.shape) == len(shape) - 1 and shape[-1] == 1:
        result = tf.expand_dims(tensor, -1)
    if dtype and "string" not in (dtype, tensor.dtype.name):
        result = tf.cast(result, dtype)
    return stack.with_mask_of(tensor, result)


class Tracer:
    def __init__(self, factory: LayerFactory, weights: WeightFactory, result: Trace) -> None:
        self.factory, self.weights = factory, weights
        self.plan, self.kit = factory.plan, factory.plan.kit
        self.trace = result
        self.built: dict[Layer, Any] = {}
        self.wrappers: dict[Layer, Any] = {}  # around models, whose own layers hold the weights
        self.scopes = UniqueNames()
        self.training = False  # as the call of the enclosing model has it

    def run_top_level(self, model: Model) -> None:
        for call in model.inputs:
            with naming_failures(call.layer, self.plan):
                tensor = self._placeholder(call.layer.name, call.layer.config["shape"], call.layer.config["dtype"])
            self.trace.inputs.append(Named(call.layer.name, tensor, model.keys.get(call)))
        results = self._run(model, [named.tensor for named in self.trace.inputs], path="", scope="")
        for place, (port, result) in enumerate(zip(model.outputs, results)):
            tensors = leaves(result)
            is_flat_dictionary = isinstance(result, dict) and len(result) == len(tensors)
            keys: list[Any] = sorted(map(str, result)) if is_flat_dictionary else [model.keys.get(place)] * len(tensors)
            self.trace.outputs += [Named(port.call.layer.name, tensor, key) for tensor, key in zip(tensors, keys)]

    def _placeholder(self, name: str, shape: Any, dtype: Any) -> Any:
        with self.trace.graph.name_scope(None):
            tensor = tf.compat.v1.placeholder(dtype, shape, name=self.scopes.take(graph_name(name)))
        return self.kit.input(tensor)

    def _run(self, model: Model, inputs: list[Any], path: str | None, scope: str) -> list[Any]:
        """Run a model's calls. With `path` None they are the inside of one layer, and are not listed."""
        if len(inputs) != len(model.inputs):
            raise K2smError(f"The model '{model.name}' takes {len(model.inputs)} inputs and is given {len(inputs)}.")
        results: dict[Call, Any] = dict(zip(model.inputs, inputs))

        def value(leaf: Any) -> Any:
            if isinstance(leaf, Operand):
                return _constant(leaf, self.plan.era.floatx)
            if not isinstance(leaf, Port):
                return leaf
            return (
                results[leaf.call] if leaf.index is None else _output(leaf.call.layer, results[leaf.call], leaf.index)
            )

        for call in model.calls:
            with naming_failures(call.layer, self.plan):
                args, kwargs = map_leaves(value, [call.args, call.kwargs])
                if path is None:
                    results[call] = self._call(call.layer, args, kwargs, None, scope)
                else:
                    results[call] = self._listed_call(call.layer, args, kwargs, path, scope)
        return [value(port) for port in model.outputs]

    def _listed_call(self, layer: Layer, args: list[Any], kwargs: dict[str, Any], path: str, scope: str) -> Any:
        path, scope = path + layer.name, self.scopes.take(scope + graph_name(layer.name))
        is_nested_model = layer.model is not None and not layer.model.is_one_layer
        with self.trace.graph.name_scope(f"{scope}/"):
            result = self._call(layer, args, kwargs, f"{path}/" if is_nested_model else None, f"{scope}/")
        if not is_nested_model:
            tensors = [one for one in leaves(result) if tf.is_tensor(one) and hasattr(one, "op")]
            self.trace.layers.append(LayerOutput(path, scope, tensors, layer.kind or layer.class_name))
        return result

    def _call(self, layer: Layer, args: list[Any], kwargs: dict[str, Any], path: str | None, scope: str) -> Any:
        if layer.model:
            return self._call_model(layer.model, args, kwargs, path, scope)
        axis = layer.channel_axis
        if axis is None:
            return self._call_layer(layer, args, kwargs)
        args, kwargs = map_leaves(lambda value: channels_to_end(value, axis), [args, kwargs])
        return map_leaves(lambda value: channels_from_end(value, axis), self._call_layer(layer, args, kwargs))

    def _call_layer(self, layer: Layer, args: list[Any], kwargs: dict[str, Any]) -> Any:
        made = self.wrappers if _wraps_model(layer) else self.built
        if layer not in made:
            made[layer] = self.factory.make(layer, lambda nested: self._wrapped_model(nested, args[0]))
            if layer.origin is Origin.USER:
                _require_traceable(layer, made[layer])
            if layer.origin is Origin.USER and isinstance(made[layer], self.kit.keras.layers.RNN):
                _take_state_out(layer, made[layer])
        if layer.carried_state:
            return self._call_with_state(layer, args, kwargs)
        return self._invoke(layer, made[layer], args, kwargs)

    def _training(self, kwargs: dict[str, Any]) -> Any:
        return self.training if kwargs.get("training") is None else kwargs["training"]

    def _invoke(self, layer: Layer, built: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
        if not hasattr(built, "call") or layer.is_operation:
            return built(*args, **kwargs)
        if self.kit.trips_on_layer_states and hasattr(built, "return_state"):
            args, kwargs = _with_plain_states(args, kwargs)
        if layer.origin is Origin.USER:
            flags = [(one.name.rpartition("/")[2].partition(":")[0], one) for one in layer.weights if _is_flag(one)]
            self.weights.flags = dict(flags) if len(dict(flags)) == len(flags) else {}
            with in_writers_format(self.plan):
                return self._invoke_custom(layer, built, args, kwargs)
        if "training" in self.kit.call_argument_names(built):
            return built(*args, **{**kwargs, "training": self._training(kwargs)})
        return built(*args, **{key: value for key, value in kwargs.items() if key != "training"})

    def _invoke_custom(self, layer: Layer, built: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
        parameter, training = inspect.signature(built.call).parameters.get("training"), self._training(kwargs)
        if parameter is None:
            if self.kit.hands_down_training:
                return with_training(self.kit, training, lambda: built(*args, **kwargs))
            return built(*args, **{key: value for key, value in kwargs.items() if key != "training"})
        is_left_to_layer = parameter.default is True and not training and kwargs.get("training") is None
        if is_left_to_layer and not self.plan.era.passes_training(f"training=True as the default of '{layer.name}'"):
            training = True
            layer.departures.append("default_training")
        return built(*args, **{**kwargs, "training": training})

    def _call_model(self, model: Model, args: list[Any], kwargs: dict[str, Any], path: str | None, scope: str) -> Any:
        given = args[0] if args else kwargs["inputs"]
        keys = [model.keys.get(call, call.layer.name) for call in model.inputs]
        inputs = [given[key] for key in keys] if isinstance(given, dict) and set(keys) <= set(given) else leaves(given)
        masks = leaves(kwargs.get("mask"))
        for number, mask in enumerate(masks if len(masks) == len(inputs) else []):
            if mask is not None:
                inputs[number] = stack.with_mask(tf.identity(inputs[number]), mask)
        if self.plan.era in from_tf_keras(2, 3):
            inputs[: len(keys)] = [_conformed(tensor, call.layer) for tensor, call in zip(inputs, model.inputs)]
        outer, self.training = self.training, self._training(kwargs)
        results = self._run(model, inputs, path, scope)
        self.training = outer
        if path is not None and set(range(len(results))) <= set(model.keys):
            return {model.keys[place]: result for place, result in enumerate(results)}
        return results[0] if len(results) == 1 else results

    def _wrapped_model(self, layer: Layer, sequences: Any) -> Any:
        """Make the layer that TimeDistributed applies to each step."""
        model = layer.model
        assert model

        def run(inputs: Any, mask: Any, training: Any) -> Any:
            return self._call_model(model, [inputs], {"mask": mask, "training": training}, None, "")

        dtypes = [one.dtype for one in leaves(sequences)]
        return layer_class(WrappedModel)(self.kit)(name=graph_name(layer.name), run=run, input_dtypes=dtypes)

    def _call_with_state(self, layer: Layer, args: list[Any], kwargs: dict[str, Any]) -> Any:
        """Turn a stateful RNN's state into inputs and outputs, so that the caller carries it."""
        if len(leaves(args)) > 1 or kwargs.get("initial_state") is not None:
            raise K2smError(
                f"Layer '{layer.name}' is stateful and also given an initial state, so its state is ambiguous.",
                "Save the model with stateful=False.",
            )
        built = self.built[layer]
        # A first call, which nothing uses, shows the shapes of the states.
        probe = self._invoke(layer, built, args, kwargs)
        count = 2 if layer.kind == "Bidirectional" and layer.config["merge_mode"] is None else 1
        batch = args[0].shape.as_list()[0]
        inputs = []
        for number, state in enumerate(leaves(probe[count:])):
            name = f"{layer.name}_state_{number}"
            inputs.append(self._placeholder(name, [batch, *state.shape.as_list()[1:]], state.dtype))
            self.trace.state_inputs.append(Named(name, inputs[-1]))
        states = tf.nest.pack_sequence_as(list(probe[count:]), inputs)
        result = leaves(self._invoke(layer, built, args, {**kwargs, "initial_state": states}))
        for number, state in enumerate(result[count:]):
            self.trace.state_outputs.append(Named(f"{layer.name}_next_state_{number}", state))
        if layer.carried_state == RETURNED_STATE:
            return result
        return result[0] if count == 1 else result[:count]
