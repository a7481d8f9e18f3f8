"""Build a Keras file or, where k2sm's own build fails, have Keras's loader make the model and trace it."""

from __future__ import annotations

import contextlib
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any, Callable, Iterator, Sequence, TypeVar

import numpy as np

from k2sm.check.references.native import BatchRefused, NativeKeras, Unavailable
from k2sm.code import Untranslatable
from k2sm.errors import K2smError
from k2sm.jobs import preparing
from k2sm.jobs.tracing import Tracing, scratch_folder
from k2sm.jobs.witnesses import start_witnesses
from k2sm.meaning.plan import Plan
from k2sm.options import SharedOptions
from k2sm.source.named_weights import BY_NAME
from k2sm.writers import KERAS3, TF_KERAS

_Result = TypeVar("_Result")
_FIRST_WITH_TODAYS_DEFAULTS = (2, 3)  # of tf.keras; 2.2.4 may be TensorFlow 1's


class KerasFile:
    def __init__(self, path: Path, options: SharedOptions, resources: ExitStack, starts_witnesses: bool) -> None:
        self._path, self._options, self._resources = path, options, resources
        self._refusal: K2smError | None = None
        self._plan: Plan | None = None
        self._witnesses = start_witnesses(options, resources) if starts_witnesses else []
        self.source = preparing.read(path, options, resources)

    def prepare(self) -> None:
        try:
            self._plan = preparing.prepare(self.source, self._options)
        except K2smError as error:
            if not _is_code_for_python(error, self._options):
                raise
            self._refusal = error
            return
        self._hand_to(self._witnesses)

    def _hand_to(self, witnesses: Sequence[NativeKeras]) -> None:
        assert self._plan
        for witness in witnesses:
            witness.load(self._path, self._plan, self._options)

    @contextlib.contextmanager
    def witnesses(self) -> Iterator[Sequence[NativeKeras]]:
        """Those that started with the job, or else new ones, which last no longer than they are needed."""
        with ExitStack() as briefly:
            late = [] if self._witnesses else start_witnesses(self._options, briefly)
            self._hand_to(late)
            yield self._witnesses or late

    def built_or_traced(self, built: Callable[[Plan], _Result], traced: Callable[[Tracing], _Result]) -> _Result:
        try:
            if self._plan:
                return built(self._plan)
        except K2smError as error:
            self._refusal = error
        assert self._refusal, "call prepare first"
        return traced(traced_by_keras(self._refusal, self._plan, self._path, self._options, self._resources))


def _is_code_for_python(error: K2smError, options: SharedOptions) -> bool:
    """--python runs the file's code in any case. Custom objects could hand it a model whose weights the file lacks."""
    has_own_code = options.custom_objects or options.architecture_code
    return isinstance(error, Untranslatable) and bool(options.python) and not has_own_code


def _is_crash(error: BaseException) -> bool:
    """Whether something broke in the build. A refusal that k2sm chose has no other error behind it."""
    while isinstance(error, K2smError) and error.__cause__:
        error = error.__cause__
    return not isinstance(error, K2smError)


def traced_by_keras(
    error: K2smError, failed: Plan | None, path: Path, options: SharedOptions, resources: ExitStack
) -> Tracing:
    """Raise `error` again unless a Keras that is known to read this file right can trace it.

    `failed` is the plan whose build raised it, if it came to a build.
    """
    is_eligible = _is_code_for_python(error, options) or (failed is not None and _is_crash(error))
    if not is_eligible or options.quick or options.assume or (failed and failed.source.builder):
        raise error
    keras = NativeKeras.start(options.python, resources)
    # With no witness to settle it, any doubt is a refusal. Planning runs no saved code, trusted or not.
    strict = replace(options, python=None, expected=None, trust_code=True)
    plan = preparing.prepare(preparing.read(path, options, resources), strict)
    if not _is_read_right(failed or plan, options):
        raise error
    folder = scratch_folder(resources)
    try:
        keras.load(path, plan, options)
        inputs, outputs = keras.ask("trace", folder=str(folder))
    except (Unavailable, BatchRefused) as failure:
        if options.python:
            error.remedy += f" The Keras of --python cannot give the graph either: {str(failure).rstrip('.')}."
        raise error from error.__cause__

    def predict(inputs: Sequence[np.ndarray]) -> Any:
        try:
            return keras.ask("predict", inputs=list(inputs))
        except (Unavailable, BatchRefused) as failure:
            return str(failure)

    whose = f"{keras.description} {'in the environment of --python' if options.python else 'with its own loader'}"
    notes = [
        f"k2sm's own build failed, so the graph comes from {whose}, and nothing but --expected checks how that "
        f"reads the file. The failure: {error.cause.partition(': ')[0].rstrip('.')}.",
        *(f"Assumed: {assumption}" for assumption in plan.assumptions),
        *keras.shared,
    ]
    writer = str(plan.source.writer)
    return Tracing(
        folder, writer, keras.description, inputs, outputs, keras.name, f"the predict of {whose}", predict, notes
    )


def _is_read_right(plan: Plan, options: SharedOptions) -> bool:
    departures = {rule for rules in plan.departures.values() for rule in rules}
    if options.python:
        return BY_NAME not in departures
    writer = plan.source.writer
    is_of_today = writer.family == KERAS3 or (
        writer.family == TF_KERAS and writer.version >= _FIRST_WITH_TODAYS_DEFAULTS
    )
    return not departures and (is_of_today or not options.custom_objects)  # a plain import gives code today's defaults
