"""From a file and the options to a plan. Whatever can be refused without TensorFlow is refused here."""

from __future__ import annotations

from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Iterator

from k2sm.code import check_code_layers, read_lambda
from k2sm.errors import K2smError
from k2sm.export.keys import signature_keys
from k2sm.meaning.assumptions import Assumptions
from k2sm.meaning.era import Era
from k2sm.meaning.gate import UserCode
from k2sm.meaning.origins import missing_names
from k2sm.meaning.plan import Plan, make_plan, set_input_shapes
from k2sm.options import SharedOptions
from k2sm.source import wiring
from k2sm.source.description import Model, Origin, Source
from k2sm.source.reader import read_source
from k2sm.usercode.asking import names_asked_for
from k2sm.usercode.loader import load_custom_objects


def read(path: Path, options: SharedOptions, files: ExitStack) -> Source:
    return read_source(path, Path(options.architecture) if options.architecture else None, files)


def prepare(source: Source, options: SharedOptions) -> Plan:
    """With custom objects this imports TensorFlow, since they say whose each layer is."""
    model = source.model
    if options.output_layer:
        wiring.cut(model, options.output_layer)
    wiring.keep_needed(model)
    names = [call.layer.name for call in model.inputs]
    # Keys of recurrent state are known only once the model is built.
    chosen = [one for one in options.input_key if "_state_" not in one.rpartition("=")[0]][: len(names)]
    keys = signature_keys("input", names, [], chosen, [model.keys.get(call) for call in model.inputs])
    set_input_shapes(model, keys, options.input_shape, options.batch_size)
    era = Era.of(source, Assumptions(options.assume, bool(options.expected), bool(options.python)))
    user = (
        load_custom_objects(options.custom_objects, era, *names_asked_for(model))
        if options.custom_objects
        else UserCode()
    )
    plan = make_plan(source, era, user)
    for refusal in missing_code(model, user, checks_lambdas=not options.custom_objects and not options.trust_code):
        raise refusal
    return plan


def missing_code(model: Model, user: UserCode, checks_lambdas: bool) -> Iterator[K2smError]:
    """Yield each refusal for want of code. Lambdas that the user may replace or trust are judged as they are built."""
    coded = [layer for layer in model.walk() if layer.origin is Origin.CODE and checks_lambdas]
    refusals = check_code_layers(coded, model.outputs) if coded else []
    try:
        missing = set(missing_names(model, user))
    except K2smError as error:
        missing = set()
        refusals.append(error)
    for layer in coded:
        with suppress(K2smError):  # it is among the refusals
            missing.update(read_lambda(layer.config).missing_names if layer.kind == "Lambda" else [])
    if missing:
        yield K2smError(
            f"The model uses code that is not in the file: {', '.join(sorted(missing))}.",
            "Pass the Python file or module that defines these names with --custom-objects.",
        )
    yield from refusals
