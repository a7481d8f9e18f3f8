"""A Lambda layer: the user's function, the translated one, or with --trust-code the saved bytecode."""

from __future__ import annotations

import builtins
import functools
import inspect
import marshal
import math
import sys
import types
from dataclasses import dataclass, replace
from typing import Any, Callable

import numpy as np
import tensorflow as tf

from k2sm.code import Untranslatable
from k2sm.code.bytecode.decoding import programs
from k2sm.code.errors import Undecidable, UsesModel
from k2sm.code.evaluate.dialect import Dialect
from k2sm.code.evaluate.evaluation import as_function
from k2sm.code.evaluate.failures import Failed, perform, refusing
from k2sm.code.evaluate.operators import for_library, static_shape, with_shape
from k2sm.code.evaluate.wrapping import UserNames, keras_lambda, require_no_model
from k2sm.code.saved import Bytecode, saved_function
from k2sm.code.translation import CALL_CONTEXT, Translation, read_part, saved_arguments
from k2sm.source.description import Layer, leaves, map_leaves
from k2sm.writers import KERAS3


@dataclass
class LambdaBuilder:
    layer: Layer
    dialect: Dialect
    user: UserNames
    trust_code: bool

    def build(self) -> Any:
        with refusing(self.layer):
            own = self.user.replacement(self.layer)
            compute = self._with_arguments(own) if own else self._part("function")
            mask = self._part("mask")
            declared_shape = self._declared_shape(is_optional=own is not None)

        def function(inputs: Any, mask: Any = None) -> Any:
            with refusing(self.layer):
                if self._was_given_list(inputs):
                    inputs, mask = [inputs], None if mask is None else [mask]
                outputs = for_library(compute(self._autocast(inputs), mask))
                outputs = list(outputs) if hasattr(outputs, "_fields") else outputs  # such as top_k's
                if not leaves(outputs) or not all(map(tf.is_tensor, leaves(outputs))):
                    outputs = perform(map_leaves, tf.convert_to_tensor, outputs)
                return _with_declared_shape(outputs, declared_shape, inputs)

        return keras_lambda(self.layer, self.dialect.kit, function, mask)

    def _was_given_list(self, inputs: Any) -> bool:
        """Before Keras 3, `layer([x])` is saved just as `layer(x)` is, and `x[0]` runs on both."""
        if not tf.is_tensor(inputs) or self.dialect.writer.family == KERAS3:
            return False
        try:
            if not read_part(self.layer.config, "function").fits_list_of_one:
                return False
        except Untranslatable:
            return False
        assumptions = self.dialect.era.assumptions
        if inputs.shape.rank and (inputs.shape.as_list()[0] or 1) > 1:  # so the first axis may well not be the batch
            text = f"Layer '{self.layer.name}' is taken to have been called on a tensor, and not on a list of it."
            return assumptions.assume("single-input", "tensor", text) == "list"
        cause = (
            f"The code of layer '{self.layer.name}' treats its one input as a list. The file does not say whether "
            "it was called on a list of one tensor, or on the tensor, whose items are the samples of a batch."
        )
        return assumptions.doubt("single-input", "list", cause) == "list"

    def _part(self, key: str) -> Any:
        """The function or value under `key`. The layer's function takes the inputs and their mask."""
        try:
            part = read_part(self.layer.config, key)
        except Untranslatable as error:
            trusted = self._trusted(key, error)
            return self._with_arguments(trusted) if key == "function" else trusted
        if not isinstance(part, Translation):
            return part
        supplied = self.user.globals_among(part.missing_names)
        missing = [name for name in part.missing_names if name not in supplied]
        if missing and key == "output_shape":
            return None
        if missing:
            raise self.user.missing(self.layer, missing)
        require_no_model(supplied)
        self.dialect = replace(self.dialect, pythons=part.pythons or self.dialect.pythons)
        function = as_function(part.function, self.dialect, supplied)
        if key != "function":
            return function
        return functools.partial(self._call_translated, function, part.context)

    def _call_translated(self, function: Any, context: dict[str, Any], inputs: Any, mask: Any) -> Any:
        """Some code shows that it cannot be translated only once its values are known."""
        try:
            return function(inputs, *self._context(context, mask).values())
        except Untranslatable as error:
            trusted = self._trusted("function", error)
        return self._with_arguments(trusted)(inputs, mask)

    def _declared_shape(self, is_optional: bool) -> Any:
        try:
            return self._part("output_shape")
        except Untranslatable:
            if is_optional:
                return None
            raise

    def _context(self, unpassed: dict[str, Any], mask: Any) -> dict[str, Any]:
        """The `mask` and `training` that the writer gave a function at inference."""
        training = unpassed.get("training")
        what = "a Lambda function's `training` parameter"
        if not self.dialect.writer.is_standalone and (not training or self.dialect.era_for(what).passes_training(what)):
            training = False
        return {key: mask if key == "mask" else training for key in unpassed}

    def _with_arguments(self, function: Callable[..., Any]) -> Callable[[Any, Any], Any]:
        """Call a real Python function with those of the saved arguments that it takes."""
        if inspect.isfunction(function):
            used = inspect.getclosurevars(function)
            require_no_model({**used.globals, **used.nonlocals})
        parameters = inspect.signature(function).parameters
        takes_any = any(one.kind is one.VAR_KEYWORD for one in parameters.values())
        saved = saved_arguments(self.layer.config)
        arguments = {key: for_library(value) for key, value in saved.items() if takes_any or key in parameters}
        defaults = {key: one.default for key, one in parameters.items() if one.default is not one.empty}
        unpassed = {key: {**defaults, **arguments}.get(key) for key in list(parameters)[1:] if key in CALL_CONTEXT}
        return lambda inputs, mask: perform(
            functools.partial(function, **{**arguments, **self._context(unpassed, mask)}), inputs
        )

    def _trusted(self, key: str, error: Untranslatable) -> Any:
        """Load bytecode for real, if the user trusts it and this Python could have written it. Or raise `error`."""
        saved = saved_function(self.layer.config, key)
        if not self.trust_code or not isinstance(saved, Bytecode) or isinstance(error, (Undecidable, UsesModel)):
            raise error
        if sys.version_info[:2] not in [program.version for program in programs(saved.data)]:
            raise error
        self.user.note(f"The saved code of layer '{self.layer.name}' was run, not translated. {error.cause}")
        keras = self.dialect.kit.keras
        names = {"K": keras.backend, "keras": keras, "math": math, "np": np, "tf": tf}
        names.update(self.user.imported, **self.user.defined, __builtins__=builtins)
        cells = tuple(map(cell_of, saved.closure))
        return types.FunctionType(marshal.loads(saved.data), names, None, saved.defaults, cells)

    def _autocast(self, inputs: Any) -> Any:
        """From TensorFlow 2, a layer casts its float inputs to its own dtype."""
        dtype = str(self.layer.config.get("dtype"))
        is_moot = dtype not in ("float32", "float64") or not any(_is_other_float(one, dtype) for one in leaves(inputs))
        if is_moot or self.dialect.writer.is_standalone:
            return inputs
        if self.dialect.tensorflow_for("a Lambda's input of another float type") == 1:
            return inputs
        return map_leaves(lambda one: tf.cast(one, dtype) if _is_other_float(one, dtype) else one, inputs)


def _is_other_float(value: Any, dtype: str) -> bool:
    return tf.is_tensor(value) and value.dtype.is_floating and value.dtype.name != dtype


def cell_of(value: Any) -> Any:
    return (lambda: value).__closure__[0]  # type: ignore[index]


def _with_declared_shape(outputs: Any, declared: Any, inputs: Any) -> Any:
    """Fill in the sizes that TensorFlow cannot infer. A declaration that is wrong, as many are, is left out."""
    tensors = leaves(outputs)
    if declared is None or all(one.shape.rank is not None and one.shape[1:].is_fully_defined() for one in tensors):
        return outputs
    try:
        shapes = declared(tf.nest.map_structure(static_shape, inputs)) if callable(declared) else declared
        shapes = shapes if any(isinstance(one, (list, tuple)) for one in shapes) else [shapes]
        # A function gives the batch size too, and a plain value does not.
        hints = [tf.TensorShape([None, *(shape[1:] if callable(declared) else shape)]) for shape in shapes]
    except (Failed, ArithmeticError, LookupError, TypeError, ValueError):
        return outputs  # such as arithmetic on an unknown size
    if len(hints) != len(tensors) or not all(one.shape.is_compatible_with(hint) for one, hint in zip(tensors, hints)):
        return outputs
    return tf.nest.pack_sequence_as(outputs, list(map(with_shape, tensors, hints)))
