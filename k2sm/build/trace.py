"""Call a model's Keras layers, in inference mode, on the tensors of a plain graph."""

from __future__ import annotations

import contextlib
import threading
from dataclasses import dataclass, field
from typing import Any, Iterator

import tensorflow as tf

from k2sm import stack
from k2sm.arrays import LazyArray
from k2sm.build.binding import bind
from k2sm.build.factory import LayerFactory
from k2sm.build.layout import channels_from_end, channels_to_end
from k2sm.build.stand_ins.base import layer_class
from k2sm.build.stand_ins.wrappers import WrappedModel, with_training
from k2sm.build.weights import Weight, WeightFactory, constant_value
from k2sm.errors import K2smError
from k2sm.meaning import vocabulary
from k2sm.meaning.plan import Plan
from k2sm.names import UniqueNames, graph_name
from k2sm.source.description import RETURNED_STATE, Call, Layer, Model, Port, leaves, map_leaves
from k2sm.stack.behaviours import BEHAVIOURS
from k2sm.writers import KERAS3, TF_KERAS, Writer

# Keras has global settings, so one model is built at a time.
_ONE_BUILD = threading.Lock()


@dataclass
class Named:
    """A tensor, with the name of the Keras layer that it enters or leaves by."""

    name: str
    tensor: Any


@dataclass
class LayerOutput:
    """What one call of a layer returned. Its nodes lie under `scope`."""

    layer: str
    scope: str
    tensors: list[Any]
    class_name: str


@dataclass
class Trace:
    """Keras's own forward pass. Each weight is a placeholder, whose values are in `weights`."""

    graph: Any
    graph_def: Any = None  # the same graph, with the shapes that TensorFlow inferred
    inputs: list[Named] = field(default_factory=list)
    outputs: list[Named] = field(default_factory=list)
    state_inputs: list[Named] = field(default_factory=list)
    state_outputs: list[Named] = field(default_factory=list)
    layers: list[LayerOutput] = field(default_factory=list)
    weights: dict[str, LazyArray] = field(default_factory=dict)


def trace(plan: Plan, custom_objects: dict[str, Any], trust_code: bool) -> Trace:
    kit = plan.kit
    graph = tf.Graph()
    weights = WeightFactory(graph)
    tracer = _Tracer(LayerFactory(kit, plan.era, custom_objects, trust_code), Trace(graph))
    with _ONE_BUILD, contextlib.ExitStack() as scopes:
        scopes.enter_context(kit.building(plan.floatx))
        for name in plan.behaviours:
            BEHAVIOURS[name](kit, scopes)
        scopes.enter_context(graph.as_default())
        scopes.enter_context(tf.variable_creator_scope(weights))
        scopes.enter_context(kit.keras.utils.custom_object_scope(custom_objects))
        tracer.run_top_level(plan.source.model)
        for layer, built in tracer.built.items():
            with _blaming(layer, plan.source.writer):
                bind(layer, built)
    _collect_weights(tracer.trace, weights.created)
    tracer.trace.graph_def = graph.as_graph_def(add_shapes=True)
    return tracer.trace


def _collect_weights(result: Trace, created: list[Weight]) -> None:
    needed = None
    for weight in created:
        if weight.array is not None and not weight.is_assigned:
            result.weights[weight.op.name] = weight.array
            continue
        needed = needed or _needed_ops([output.tensor for output in result.outputs + result.state_outputs])
        if weight.op not in needed:
            continue
        value = None if weight.is_assigned else constant_value(weight)
        if value is None:
            problem = "changes during inference" if weight.is_assigned else "has no value in the file"
            raise K2smError(
                f"The variable '{weight.op.name}' {problem}, so it cannot be frozen.",
                "Make the layer create its weights with add_weight, and change them only when training.",
            )
        result.weights[weight.op.name] = LazyArray.of(value)


def _needed_ops(tensors: list[Any]) -> set[Any]:
    needed, pending = set(), [tensor.op for tensor in tensors]
    while pending:
        op = pending.pop()
        if op not in needed:
            needed.add(op)
            pending += [tensor.op for tensor in op.inputs]
    return needed


@contextlib.contextmanager
def _blaming(layer: Layer, writer: Writer) -> Iterator[None]:
    try:
        yield
    except K2smError as error:
        original: Any = error
        while not original.remedy and type(original.__context__) is type(error):  # Keras raises a copy, with more text
            original = original.__context__
        raise original from original.__cause__
    except Exception as error:
        detail = " ".join(str(error).split("Call arguments received")[0].split("Arguments received")[0].split())
        remedy = "If Keras itself runs this model, please report it; --debug shows where it failed."
        if stack.remedy_for_unknown(writer):
            remedy = f"The layer may need a later Keras. {stack.remedy_for_unknown(writer)}"
        raise K2smError(
            f"Layer '{layer.name}' ({layer.class_name}) cannot be built: {type(error).__name__}: {detail[:600]}", remedy
        ) from error


def _wraps_model(layer: Layer) -> bool:
    return any(one.model or _wraps_model(one) for one in layer.inner_layers())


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
    if not input_layer.has_saved_class or shape is None or tensor.shape.rank is None:
        return tensor
    if len(tensor.shape) == len(shape) + 1 and tensor.shape.as_list()[-1] == 1:
        result = tf.squeeze(tensor, -1)
    elif len(tensor.shape) == len(shape) - 1 and shape[-1] == 1:
        result = tf.expand_dims(tensor, -1)
    if dtype and "string" not in (dtype, tensor.dtype.name):
        result = tf.cast(result, dtype)
    return stack.with_mask_of(tensor, result)


class _Tracer:
    def __init__(self, factory: LayerFactory, result: Trace) -> None:
        self.factory = factory
        self.kit = factory.kit
        self.trace = result
        self.built: dict[Layer, Any] = {}
        self.wrappers: dict[Layer, Any] = {}  # around models, whose own layers hold the weights
        self.scopes = UniqueNames()
        self.training = False  # as the call of the enclosing model has it

    def run_top_level(self, model: Model) -> None:
        for call in model.inputs:
            with _blaming(call.layer, self.factory.writer):
                tensor = self._placeholder(call.layer.name, call.layer.config["shape"], call.layer.config["dtype"])
            self.trace.inputs.append(Named(call.layer.name, tensor))
        results = self._run(model, [named.tensor for named in self.trace.inputs], path="", scope="")
        for port, result in zip(model.outputs, results):
            self.trace.outputs += [Named(port.call.layer.name, tensor) for tensor in leaves(result)]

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
            if not isinstance(leaf, Port):
                return leaf
            return results[leaf.call] if leaf.index is None else leaves(results[leaf.call])[leaf.index]

        for call in model.calls:
            with _blaming(call.layer, self.factory.writer):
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
            self.trace.layers.append(LayerOutput(path, scope, tensors, layer.class_name))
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
        if "training" in self.kit.call_argument_names(built):
            return built(*args, **{**kwargs, "training": self._training(kwargs)})
        if vocabulary.is_custom(layer) and self.kit.hands_down_training:
            return with_training(self.kit, self._training(kwargs), lambda: built(*args, **kwargs))
        return built(*args, **{key: value for key, value in kwargs.items() if key != "training"})

    def _call_model(self, model: Model, args: list[Any], kwargs: dict[str, Any], path: str | None, scope: str) -> Any:
        given = args[0] if args else kwargs["inputs"]
        names = [call.layer.name for call in model.inputs]
        inputs = (
            [given[name] for name in names] if isinstance(given, dict) and set(names) <= set(given) else leaves(given)
        )
        masks = leaves(kwargs.get("mask"))
        for number, mask in enumerate(masks if len(masks) == len(inputs) else []):
            if mask is not None:
                inputs[number] = stack.with_mask(tf.identity(inputs[number]), mask)
        if self.factory.writer.family in (TF_KERAS, KERAS3) and self.factory.writer.version >= (2, 3):
            inputs[: len(names)] = [_conformed(tensor, call.layer) for tensor, call in zip(inputs, model.inputs)]
        outer, self.training = self.training, self._training(kwargs)
        results = self._run(model, inputs, path, scope)
        self.training = outer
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
        count = 2 if layer.config.get("merge_mode", "") is None else 1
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
