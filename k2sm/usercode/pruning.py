"""Make tensorflow_model_optimization's pruning wrapper compute the same without changing a variable."""

from __future__ import annotations

import contextlib
import inspect
from typing import Any

import tensorflow as tf

from k2sm.errors import K2smError


def freezable(value: Any) -> Any:
    """Return a subclass for that wrapper, and anything else as it is."""
    is_wrapper = isinstance(value, type) and value.__name__ == "PruneLowMagnitude"
    if not (is_wrapper and value.__module__.startswith("tensorflow_model_optimization.")):
        return value
    return type(value.__name__, (value,), {"call": _call, "__module__": value.__module__})


@tf.autograph.experimental.do_not_convert
def _call(wrapper: Any, inputs: Any, training: Any = None, **kwargs: Any) -> Any:
    """Its own `call` assigns each weight its product with the mask, and then calls the wrapped layer."""
    layer = wrapper.layer
    attributes = [vars(one) for one in (layer, *layer.submodules)]
    with contextlib.ExitStack() as undo:
        for weight, mask, _ in wrapper.pruning_vars:
            places = [(owner, name) for owner in attributes for name in owner if owner[name] is weight]
            if not places:
                raise K2smError(
                    f"Layer '{wrapper.name}' prunes the weight '{weight.name}', which is no attribute of a layer.",
                    "Save the model after tfmot.sparsity.keras.strip_pruning.",
                )
            for owner, name in places:
                undo.callback(owner.__setitem__, name, weight)
                owner[name] = tf.multiply(weight, mask)
        if "training" in inspect.signature(layer.call).parameters:
            kwargs["training"] = training
        return layer.call(inputs, **kwargs)
