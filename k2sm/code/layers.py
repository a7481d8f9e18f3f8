"""The layers that hold code, and the check of each that needs no TensorFlow."""

from __future__ import annotations

import contextlib
import functools
import keyword
import re
from typing import TYPE_CHECKING, Any

from k2sm.code import allowed
from k2sm.code.bytecode.decoding import Program, programs
from k2sm.code.errors import Untranslatable
from k2sm.code.saved import Bytecode, FunctionName, saved_function
from k2sm.code.translation import read_lambda
from k2sm.errors import K2smError

if TYPE_CHECKING:
    from k2sm.source.description import Layer

FUNCTION_LAYERS = ("TFOpLambda", "SlicingOpLambda")
# tf.keras makes these for ragged and sparse tensors alone.
_METHOD_LAYERS = ("InstanceProperty", "InstanceMethod", "ClassMethod")
CODE_LAYERS = frozenset(("Lambda", "TensorFlowOpLayer", *FUNCTION_LAYERS, *_METHOD_LAYERS))
_SAVED_WITHOUT_OPERANDS = (".einsum", ".meshgrid")  # they take *args

# A Keras 3 op's class is named after its function, but for these.
_SHORTENED = {
    "batchnorm": "batch_normalization",
    "layernorm": "layer_normalization",
    "rmsnorm": "rms_normalization",
}


def check_code_layer(layer: Layer) -> None:
    """Raise the refusal for a layer whose function or op is not on the allow-list. Other layers pass."""
    if layer.is_operation or layer.class_name in FUNCTION_LAYERS:
        library_function(layer)
    elif layer.class_name == "Lambda":
        try:
            read_lambda(layer.config)
        except Untranslatable as error:
            raise refusal(layer, error.cause) from None
    elif layer.class_name == "TensorFlowOpLayer":
        node = layer.config.get("node_def")
        if not isinstance(node, str):  # a serialised node is checked once TensorFlow has parsed it
            require_raw_op(layer, node.get("op") if isinstance(node, dict) else None)
    elif layer.class_name in _METHOD_LAYERS:
        method = layer.config.get("attr_name") or layer.config.get("method_name")
        raise _op_refusal(layer, f"{method} of a ragged or sparse tensor")


def library_function(layer: Layer) -> str:
    """The allowed function that a TFOpLambda or a Keras 3 op stands for. A saved module is never looked at."""
    if layer.is_operation:
        key = layer.class_name.lower()
        name = _keras_ops().get(_SHORTENED.get(key, key).replace("_", ""), f"the Keras op {layer.class_name}")
    else:
        symbol = str(layer.config.get("function"))
        name = allowed.canonical(symbol if symbol.startswith("keras.") else f"tf.{symbol}")
    if not allowed.is_name(name):
        raise _op_refusal(layer, name)
    if name.startswith("tf.") and name.endswith(_SAVED_WITHOUT_OPERANDS):
        raise Untranslatable(
            f"Layer '{layer.name}' calls {name}, whose operands tf.keras leaves out of the file.",
            "Save the model again with that call inside a Lambda layer.",
        )
    return name


@functools.lru_cache(maxsize=None)
def _keras_ops() -> dict[str, str]:
    names = (name for name in allowed.NAMES if name.startswith("keras.ops."))
    return {name.rpartition(".")[2].replace("_", ""): name for name in names}


def require_raw_op(layer: Layer, op: Any) -> None:
    if not isinstance(op, str) or op not in allowed.RAW_OPS:
        raise _op_refusal(layer, f"the TensorFlow op {op}")


def replacement_name(layer: Layer) -> str:
    """The name of the function that replaces a layer's code: the layer's own, as far as `def` allows."""
    name = re.sub(r"\W|^(?=\d)", "_", layer.name)
    return f"{name}_" if keyword.iskeyword(name) else name


def replacement_names(layer: Layer) -> list[str]:
    """Every name under which the custom objects may hold a function that replaces this layer's."""
    names = [replacement_name(layer), layer.name]
    with contextlib.suppress(Untranslatable):
        saved = saved_function(layer.config, "function") if layer.class_name == "Lambda" else None
        if isinstance(saved, FunctionName) and not saved.library:
            names.append(saved.name)
    return list(dict.fromkeys(names + [program.main.name for program in _programs(layer)]))


def _programs(layer: Layer) -> list[Program]:
    with contextlib.suppress(Untranslatable):
        saved = saved_function(layer.config, "function")
        if isinstance(saved, Bytecode):
            return programs(saved.data)
    return []


def refusal(layer: Layer, cause: str) -> Untranslatable:
    """Refuse a Lambda layer, with its name and both remedies."""
    return Untranslatable(f"The code of layer '{layer.name}' cannot be translated. {cause}", f"{both_remedies(layer)}.")


def both_remedies(layer: Layer) -> str:
    versions = " or ".join("{}.{}".format(*program.version) for program in _programs(layer))
    trust = "if you trust the model, pass --trust-code on the Python that wrote it"
    return f"{define_remedy(layer)}, or, {trust}" + (f" ({versions})" if versions else "")


def define_remedy(layer: Layer) -> str:
    return f"Define a function named {replacement_name(layer)} in a file and pass it with --custom-objects"


def _op_refusal(layer: Layer, what: str) -> K2smError:
    return Untranslatable(
        f"Layer '{layer.name}' uses {ascii(what)[1:-1][:200]}, which is not among the pure functions that k2sm allows.",
        f"{define_remedy(layer)}, or cut the layer off with --output-layer.",
    )
