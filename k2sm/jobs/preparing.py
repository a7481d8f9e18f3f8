"""From a file and the options to a plan. Whatever can be refused without TensorFlow is refused here."""

from __future__ import annotations

import os
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Iterator

from k2sm import stack
from k2sm.code import check_code_layers, read_lambda
from k2sm.errors import K2smError
from k2sm.export.keys import signature_keys
from k2sm.jobs.making import made_by_code
from k2sm.meaning.assumptions import Assumptions
from k2sm.meaning.era import Era
from k2sm.meaning.gate import UserCode, entries_in
from k2sm.meaning.origins import missing_names
from k2sm.meaning.plan import Plan, make_plan, set_input_shapes
from k2sm.meaning.vocabularies import point_at
from k2sm.options import SharedOptions
from k2sm.source import sniff, wiring
from k2sm.source.description import Model, Origin, Source
from k2sm.source.reader import describe, is_subclass
from k2sm.source.stored import Stored, open_stored
from k2sm.usercode.asking import names_asked_for
from k2sm.usercode.builders import Recipe
from k2sm.usercode.loader import load_custom_objects


def read(path: Path, options: SharedOptions, files: ExitStack) -> Source:
    """A checkpoint needs TensorFlow, and so does an architecture that is code."""
    stored = _open_checkpoint(path) if sniff.kind_of(path) == sniff.CHECKPOINT else open_stored(path, files)
    if options.architecture_code:
        module, expression = options.architecture_code
        recipe = Recipe([module, *(name for name in options.custom_objects if name != module)], expression)
    elif options.custom_objects and not options.architecture and stored.tree and is_subclass(stored.config()):
        recipe = Recipe(options.custom_objects, saved=stored.config(), trust_code=options.trust_code)
    else:
        architecture = Path(options.architecture) if options.architecture else None
        return describe(stored, architecture, options.ignore_unused_weights)
    return made_by_code(stored, recipe, options, _assumptions(options))


def _open_checkpoint(prefix: Path) -> Stored:
    stack.import_tensorflow()
    from k2sm.build.checkpoints import open_checkpoint

    return open_checkpoint(prefix)


def _assumptions(options: SharedOptions) -> Assumptions:
    return Assumptions(options.assume, bool(options.expected), bool(options.python))


def era_of(source: Source, options: SharedOptions) -> Era:
    if source.builder is None:
        return Era.of(source, _assumptions(options))
    return replace(Era.of(source, source.builder.era.assumptions), shown_tensorflow=None)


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
    era = era_of(source, options)
    user = source.builder.user if source.builder else UserCode()
    if options.custom_objects and not source.builder:
        user = load_custom_objects(options.custom_objects, era, *names_asked_for(model))
    user.vocabularies = [os.path.abspath(file) for file in options.vocabulary]
    point_at(user.vocabularies, entries_in(source.config))
    plan = make_plan(source, era, user)
    plan.notes += source.notes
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
