"""Describe a Keras file, and what converting it will need, without TensorFlow unless its architecture is code."""

from __future__ import annotations

from contextlib import ExitStack
from pathlib import Path
from typing import Any, Mapping

from k2sm.code import read_lambda
from k2sm.errors import K2smError, as_known
from k2sm.jobs.guards import job_on
from k2sm.jobs.many import size_of
from k2sm.jobs.preparing import era_of, missing_code, read
from k2sm.meaning.gate import UserCode
from k2sm.meaning.plan import make_plan
from k2sm.options import SharedOptions
from k2sm.report.failure import failure_report
from k2sm.source import sniff, wiring
from k2sm.source.description import Layer, Source
from k2sm.source.reader import WeightsOnly, describe, is_subclass
from k2sm.source.stored import open_stored

_CHECKPOINT_NEED = K2smError(
    "A checkpoint holds no architecture.", "Name the code that makes the model, as in --architecture net.py:build."
)


def describe_keras_file(
    path: Path, architecture: Path | None, files: ExitStack, assume: Mapping[str, str] | None = None
) -> dict[str, Any]:
    options = SharedOptions(architecture=architecture, assume=assume or {})
    try:
        source = read(path, options, files)
    except WeightsOnly as error:
        layers = [{"name": name, "class": None, "parameters": count} for name, count in error.parameters.items()]
        return _report(error.writer, [], [], layers, needs=[_need(error)], rules=[], assumptions=[])
    model = source.model
    inputs = [
        {"name": call.layer.name, "dtype": call.layer.config["dtype"], "shape": _listed(call.layer.config["shape"])}
        for call in model.inputs
    ]
    outputs = [{"name": port.call.layer.name} for port in model.outputs]
    layers = [_layer(layer) for layer in model.layers]
    return _report(str(source.writer), inputs, outputs, layers, **_outlook(source, options))


def summary_of(model: Path, options: SharedOptions) -> dict[str, Any]:
    """One model's row in the table of many, or its error. It never takes TensorFlow, so code is taken on trust."""
    summary: dict[str, Any] = {"writer": None, "parameters": None, "needs": []}
    try:
        with job_on(model), ExitStack() as files:
            form = sniff.kind_of(model)
            if form == sniff.CHECKPOINT and not options.architecture:
                summary["needs"] = [_need(_CHECKPOINT_NEED)]
            elif form not in (sniff.CHECKPOINT, sniff.SAVED_MODEL):
                summary = _keras_summary(model, options, files)
    except Exception as error:
        known = as_known(error)
        known.file = known.file or str(model)
        return {"model": str(model), **failure_report(known)}
    return {"model": str(model), "form": form, "bytes": size_of(model), **summary}


def _keras_summary(model: Path, options: SharedOptions, files: ExitStack) -> dict[str, Any]:
    stored = open_stored(model, files)
    parameters = sum(weight.size for weights in stored.by_owner().values() for weight in weights)
    writer, needs = stored.version and f"keras {stored.version}", []
    if not options.architecture_code and not (options.custom_objects and is_subclass(stored.config())):
        architecture = Path(options.architecture) if options.architecture else None
        try:
            source = describe(stored, architecture, options.ignore_unused_weights)
        except K2smError as error:
            if not isinstance(error, WeightsOnly) and not is_subclass(stored.config()):
                raise
            needs = [_need(error)]
        else:
            writer, parameters = str(source.writer), sum(_layer(one)["parameters"] for one in source.model.layers)
            needs = [] if options.runs_code else _outlook(source, options)["needs"]
    return {"writer": writer, "parameters": parameters, "needs": needs}


def _report(
    writer: str | None, inputs: list[Any], outputs: list[Any], layers: list[Any], **outlook: Any
) -> dict[str, Any]:
    parameters = sum(layer["parameters"] for layer in layers)
    return {
        "kind": "keras",
        "writer": writer,
        "inputs": inputs,
        "outputs": outputs,
        "parameters": parameters,
        "layers": layers,
        **outlook,
    }


def _listed(shape: Any) -> list[Any] | None:
    return None if shape is None else list(shape)


def _layer(layer: Layer) -> dict[str, Any]:
    entry: dict[str, Any] = {
        "name": layer.name,
        "class": layer.class_name + "".join(f"({inner.class_name})" for inner in layer.inner_layers()[:1]),
        "parameters": sum(weight.size for one in set(layer.walk()) for weight in one.weights),
    }
    for one in (layer, *layer.inner_layers()):
        if one.model:
            entry["layers"] = [_layer(nested) for nested in one.model.layers]
        elif one.class_name == "Lambda":
            try:
                entry["source"] = read_lambda(one.config).source
            except K2smError:  # `needs` says why
                entry["source"] = None
    return entry


def _outlook(source: Source, options: SharedOptions) -> dict[str, Any]:
    """Take the steps that `convert` takes before it imports TensorFlow, and collect their refusals."""
    refusals, rules, user = [], [], source.builder.user if source.builder else UserCode()
    wiring.keep_needed(source.model)
    era = era_of(source, options)
    try:
        rules = make_plan(source, era, user).rules
    except K2smError as error:
        refusals.append(error)
    refusals += missing_code(source.model, user, checks_lambdas=True)
    return {
        "needs": list(map(_need, refusals)),
        "rules": rules,
        "assumptions": [*source.notes, *map(str, era.assumptions.made)],
    }


def _need(error: K2smError) -> dict[str, str]:
    return {"cause": error.cause, "remedy": error.remedy}
