"""From a file and the options to a plan. Whatever can be refused without TensorFlow is refused here."""

from __future__ import annotations

from contextlib import ExitStack
from pathlib import Path

from k2sm.code import check_code_layer, read_lambda
from k2sm.errors import K2smError
from k2sm.export.keys import signature_keys
from k2sm.meaning import vocabulary
from k2sm.meaning.assumptions import Assumptions
from k2sm.meaning.plan import Plan, make_plan, set_input_shapes
from k2sm.options import SharedOptions
from k2sm.source import wiring
from k2sm.source.description import Model, Source
from k2sm.source.reader import read_source


def read(path: Path, options: SharedOptions, files: ExitStack) -> Source:
    return read_source(path, Path(options.architecture) if options.architecture else None, files)


def prepare(source: Source, options: SharedOptions) -> Plan:
    model = source.model
    if options.output_layer:
        wiring.cut(model, options.output_layer)
    wiring.keep_needed(model)
    names = [call.layer.name for call in model.inputs]
    keys = signature_keys("input", names, [], options.input_key[: len(names)])
    set_input_shapes(model, keys, options.input_shape, options.batch_size)
    plan = make_plan(source, Assumptions(options.assume, has_witness=bool(options.expected or options.python)))
    if not options.custom_objects:
        vocabulary.require_known(model, {}, lambda_names(model) if not options.trust_code else [])
        for layer in model.walk():
            if not (options.trust_code and layer.class_name == "Lambda"):
                check_code_layer(layer)
    return plan


def lambda_names(model: Model) -> list[str]:
    """The functions and globals that Lambda layers name and the file does not hold."""
    names = []
    for layer in model.walk():
        try:
            names += read_lambda(layer.config).missing_names if layer.class_name == "Lambda" else []
        except K2smError:  # it is refused by name afterwards
            continue
    return names
