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
from k2sm.code.evaluate.dialect import Dialect, Undecidable
from k2sm.code.evaluate.evaluation import as_function
from k2sm.code.evaluate.operators import plain, static_shape, with_shape
from k2sm.code.evaluate.wrapping import UserNames, blaming, keras_lambda
from k2sm.code.layers import both_remedies, refusal
from k2sm.code.saved import Bytecode, saved_function
from k2sm.code.translation import CALL_CONTEXT, Translation, read_part, saved_arguments
from k2sm.errors import K2smError
from k2sm.meaning.assumptions import Unsettled
from k2sm.source.description import Layer, leaves, map_leaves


@dataclass
class LambdaBuilder:
    layer: Layer
    dialect: Dialect
    user: UserNames
    trust_code: bool

    def build(self) -> Any:
        own = self.user.replacement(self.layer)
        try:
            compute = self._with_arguments(own) if own else self._part("function")
            mask = self._part("mask")
            declared_shape = self._declared_shape(is_optional=own is not None)
        except Untranslatable as error:
            raise refusal(self.layer, error.cause) from None

        def function(inputs: Any, mask: Any = None) -> Any:
            with blaming(self.layer):
                outputs = compute(self._autocast(inputs), mask)
                if not leaves(outputs) or not all(map(tf.is_tensor, leaves(outputs))):
                    outputs = map_leaves(tf.convert_to_tensor, outputs)
                return _with_declared_shape(plain(outputs), declared_shape, inputs)

        return keras_lambda(self.layer, self.dialect.kit, function, mask)

    def _part(self, key: str) -> Any:
        """The function or value under `key`. The layer's function takes the inputs and their mask."""
        try:
            part = read_part(self.layer.config, key)
        except Untranslatable:
            trusted = self._trusted(saved_function(self.layer.config, key))
            if trusted is None:
                raise
            return self._with_arguments(trusted) if key == "function" else trusted
        if not isinstance(part, Translation):
            return part
        supplied = self.user.globals_among(part.missing_names)
        missing = [name for name in part.missing_names if name not in supplied]
        if missing and key == "output_shape":
            return None
        if missing:
            raise K2smError(
                f"Layer '{self.layer.name}' uses names that are not in the file: {', '.join(map(ascii, missing))}.",
                "Pass the Python file or module that defines them with --custom-objects.",
            )
        self.dialect = replace(self.dialect, pythons=part.pythons or self.dialect.pythons)
        function = as_function(part.function, self.dialect, supplied)
        if key != "function":
            return function
        return functools.partial(self._call_translated, function, part.context)

    def _call_translated(self, function: Any, context: dict[str, Any], inputs: Any, mask: Any) -> Any:
        """Some code shows that it cannot be translated only once its values are known."""
        with blaming(self.layer, both_remedies):
            try:
                return function(inputs, *self._context(context, mask).values())
            except Exception as error:
                trusted = self._trusted(saved_function(self.layer.config, "function"))
                if trusted is None or isinstance(error, (Undecidable, Unsettled)):
                    raise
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
        parameters = inspect.signature(function).parameters
        takes_any = any(one.kind is one.VAR_KEYWORD for one in parameters.values())
        saved = saved_arguments(self.layer.config)
        arguments = {key: plain(value) for key, value in saved.items() if takes_any or key in parameters}
        defaults = {key: one.default for key, one in parameters.items() if one.default is not one.empty}
        unpassed = {key: {**defaults, **arguments}.get(key) for key in list(parameters)[1:] if key in CALL_CONTEXT}
        return lambda inputs, mask: function(inputs, **{**arguments, **self._context(unpassed, mask)})

    def _trusted(self, saved: Any) -> Any:
        """Load bytecode for real, if the user trusts it and this Python could have written it."""
        if not self.trust_code or not isinstance(saved, Bytecode):
            return None
        if sys.version_info[:2] not in [program.version for program in programs(saved.data)]:
            return None
        keras = self.dialect.kit.keras
        names = {"K": keras.backend, "keras": keras, "math": math, "np": np, "tf": tf}
        names.update(self.user.imported, **self.user.defined, __builtins__=builtins)
        cells = tuple(map(_cell, saved.closure))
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


def _cell(value: Any) -> Any:
    return (lambda: value).__closure__[0]  # type: ignore[index]


def _with_declared_shape(outputs: Any, declared: Any, inputs: Any) -> Any:
    """Fill in the sizes that TensorFlow cannot infer. A declaration that is wrong, as many are, is left out."""
    tensors = leaves(outputs)
    if declared is None or all(one.shape.rank is not None and one.shape[1:].is_fully_defined() for one in tensors):
        return outputs
    try:
        shapes = declared(tf.nest.map_structure(static_shape, inputs)) if callable(declared) else declared
        shapes = shapes if any(isinstance(one, (list, tuple)) for one in shapes) else [shapes]
        hints = [tf.TensorShape([None, *list(shape)[callable(declared) :]]) for shape in shapes]
    except (ArithmeticError, LookupError, TypeError, ValueError):
        return outputs  # such as arithmetic on an unknown size
    if len(hints) != len(tensors) or not all(one.shape.is_compatible_with(hint) for one, hint in zip(tensors, hints)):
        return outputs
    return tf.nest.pack_sequence_as(outputs, list(map(with_shape, tensors, hints)))
