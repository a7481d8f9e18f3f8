"""Build a plan into Keras's forward pass, with a placeholder and its values for each weight."""

from __future__ import annotations

import contextlib
import functools
import threading
from typing import Any

import tensorflow as tf

from k2sm.arrays import LazyArray
from k2sm.build.binding import bind
from k2sm.build.custom import note_sublayers
from k2sm.build.factory import LayerFactory
from k2sm.build.traced import LayerOutput, Named, Trace
from k2sm.build.tracer import Tracer, naming_failures
from k2sm.build.weights import Weight, WeightFactory, constant_value
from k2sm.errors import K2smError
from k2sm.meaning import catalogue
from k2sm.meaning.plan import Plan
from k2sm.source.description import Origin
from k2sm.stack.behaviours import BEHAVIOURS
from k2sm.stack.making import with_old_arguments

__all__ = ["LayerOutput", "Named", "Trace", "trace"]

# Keras has global settings, so one model is built at a time.
ONE_BUILD = threading.Lock()


def trace(plan: Plan, trust_code: bool, takes_shortcuts: bool = True) -> Trace:
    kit, graph = plan.kit, tf.Graph()
    weights = WeightFactory(graph)
    tracer = Tracer(LayerFactory(plan, trust_code, takes_shortcuts), weights, Trace(graph, plan))
    with ONE_BUILD, contextlib.ExitStack() as scopes:
        scopes.enter_context(kit.building(plan.era.floatx))
        for name in sorted(set(plan.behaviours.values())):
            BEHAVIOURS[name](kit, scopes)
        scopes.enter_context(graph.as_default())
        scopes.enter_context(tf.variable_creator_scope(weights))
        scopes.enter_context(kit.keras.utils.custom_object_scope(_always_in_scope(plan)))
        own = [layer for layer in plan.source.model.walk() if layer.origin is Origin.USER]
        misread = with_old_arguments(scopes, kit, plan.era.writer) if own else []
        tracer.run_top_level(plan.source.model)
        for layer, built in tracer.built.items():
            with naming_failures(layer, plan):
                bind(layer, built)
            if layer.origin is Origin.USER:
                note_sublayers(layer, built, plan)
    for layer in own if misread else ():
        layer.departures.append("keras1_arguments")
    result = tracer.trace
    _collect_weights(result, weights.created)
    result.graph_def = graph.as_graph_def(add_shapes=True)
    if takes_shortcuts and any(layer.shortcut not in (None, layer.stand_in) for layer in plan.source.model.walk()):
        result.retrace_plainly = functools.partial(trace, plan, trust_code, takes_shortcuts=False)
    return result


def _always_in_scope(plan: Plan) -> dict[str, Any]:
    """What custom code may look up by name. A name of Keras's meant Keras's own there, unless it was registered."""
    user = plan.user
    hidden = {*catalogue.LAYERS, *catalogue.ACTIVATIONS} - user.registered | set(user.clashes)
    return {name: user[name] for name in user if name not in hidden}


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
