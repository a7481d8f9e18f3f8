"""The layers that hold code, and the check of each that needs no TensorFlow."""

from __future__ import annotations

import functools
import shlex
from typing import Any, Iterable, Sequence

from k2sm.code import allowed
from k2sm.code.errors import NotAllowed, Untranslatable
from k2sm.code.refusals import refusal
from k2sm.code.translation import read_lambda
from k2sm.errors import K2smError
from k2sm.source.description import Call, Layer, Port

FUNCTION_LAYERS = ("TFOpLambda", "SlicingOpLambda")
# tf.keras makes these for ragged and sparse tensors alone.
_METHOD_LAYERS = ("InstanceProperty", "InstanceMethod", "ClassMethod")
_SAVED_WITHOUT_OPERANDS = (".einsum", ".meshgrid")  # they take *args

# A Keras 3 op's class is named after its function, but for these.
_SHORTENED = {
    "batchnorm": "batch_normalization",
    "layernorm": "layer_normalization",
    "rmsnorm": "rms_normalization",
}


def check_code_layers(layers: Iterable[Layer], outputs: Sequence[Port] = ()) -> list[K2smError]:
    """One refusal for each cause. Given the model's `outputs`, a loss among them is named as such."""
    refused: dict[str, tuple[Untranslatable, list[Layer]]] = {}
    losses = [call for call in dict.fromkeys(port.call for port in outputs) if _is_unconvertible_loss(call)]
    for layer in layers:
        error = _objection(layer)
        if error and not any(call.layer is layer for call in losses):
            refused.setdefault(error.cause, (error, []))[1].append(layer)
    errors: list[K2smError] = [refusal(group, error) for error, group in refused.values()]
    return [_loss_refusal(losses, outputs), *errors] if losses else errors


def check_code_layer(layer: Layer) -> None:
    """Raise the refusal for a layer whose function or op is not on the allow-list. Other layers pass."""
    for error in check_code_layers([layer]):
        raise error


def _objection(layer: Layer) -> Untranslatable | None:
    try:
        if layer.is_operation or layer.kind in FUNCTION_LAYERS:
            library_function(layer)
        elif layer.kind == "Lambda":
            read_lambda(layer.config)
        elif layer.kind == "TensorFlowOpLayer":
            node = layer.config.get("node_def")
            if not isinstance(node, str):  # a serialised node is checked once TensorFlow has parsed it
                require_raw_op(node.get("op") if isinstance(node, dict) else None)
        elif layer.kind in _METHOD_LAYERS:
            method = layer.config.get("attr_name") or layer.config.get("method_name")
            raise NotAllowed(f"{method} of a ragged or sparse tensor")
    except Untranslatable as error:
        return error
    return None


def _predictions(call: Call) -> list[Port]:
    return [port for port in call.ports() if port.call.layer.kind != "InputLayer"]


def _is_unconvertible_loss(call: Call) -> bool:
    """A loss takes labels, straight from the model's inputs, together with predictions."""
    if call.layer.kind != "Lambda" or not 0 < len(_predictions(call)) < len(call.ports()):
        return False
    return _objection(call.layer) is not None


def _loss_refusal(losses: list[Call], outputs: Sequence[Port]) -> K2smError:
    wanted = [one for port in outputs for one in (_predictions(port.call) if port.call in losses else [port])]
    options = " ".join(dict.fromkeys(f"--output-layer {shlex.quote(port.call.layer.name)}" for port in wanted))
    layer = losses[0].layer
    ordinary = check_code_layers([layer])[0]
    return Untranslatable(
        f"The model seems to end in its training loss: layer '{layer.name}' takes inputs of the model as well as "
        f"predictions. {ordinary.cause}",
        f"To export the predictions, pass {options}. To keep the layer: {ordinary.remedy}",
    )


def library_function(layer: Layer) -> str:
    """The allowed function that a TFOpLambda or a Keras 3 op stands for. A saved module is never looked at."""
    if layer.is_operation:
        key = layer.class_name.lower()
        name = _keras_ops().get(_SHORTENED.get(key, key).replace("_", ""), f"the Keras op {layer.class_name}")
    else:
        symbol = str(layer.config.get("function"))
        name = allowed.canonical(symbol if symbol.startswith("keras.") else f"tf.{symbol}")
    if not allowed.is_name(name):
        raise NotAllowed(name)
    if name.startswith("tf.") and name.endswith(_SAVED_WITHOUT_OPERANDS):
        raise Untranslatable(
            f"It calls {name}, whose operands tf.keras leaves out of the file.",
            "Save the model again with that call inside a Lambda layer.",
        )
    return name


@functools.lru_cache(maxsize=None)
def _keras_ops() -> dict[str, str]:
    names = (name for name in allowed.NAMES if name.startswith("keras.ops."))
    return {name.rpartition(".")[2].replace("_", ""): name for name in names}


def require_raw_op(op: Any) -> None:
    if not isinstance(op, str) or op not in allowed.RAW_OPS:
        raise NotAllowed(f"the TensorFlow op {op}")
