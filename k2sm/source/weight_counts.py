"""How many arrays a built-in layer stores, for splitting a list before any layer is built."""

from __future__ import annotations

import re

from k2sm.arrays import LazyArray
from k2sm.source.description import Layer, is_keras_module

_WEIGHTLESS = re.compile(
    r"InputLayer|Activation|ActivityRegularization|(Leaky|Thresholded)?ReLU|ELU|Softmax|Masking|Identity"
    r"|(Spatial|Gaussian|Alpha)?Dropout(\dD)?|GaussianNoise|Flatten|Reshape|Permute|RepeatVector|Lambda"
    r"|(Global)?(Max|Average)Pooling\dD|(ZeroPadding|Cropping|UpSampling)\dD|Rescaling|Resizing|CenterCrop"
    r"|Merge|Add|Subtract|Multiply|Average|Maximum|Minimum|Concatenate|Dot|AddLoss|UnitNormalization"
    r"|TensorFlowOpLayer|TFOpLambda|SlicingOpLambda|Instance(Property|Method)|ClassMethod"
)
_KERNEL_AND_BIAS = re.compile(
    r"(TimeDistributed)?Dense|(Depthwise|Atrous)?Conv(olution)?\dD(Transpose)?|Deconvolution2D|LocallyConnected\dD"
)
_GATES = {"SimpleRNN": 1, "GRU": 3, "LSTM": 4, "ConvLSTM2D": 4}
_BATCH_NORM = re.compile(r"(Sync)?BatchNormalization(V\d)?")
_STATISTIC = re.compile(r"(moving|running)_(mean|variance|std)")


def weight_counts(layer: Layer) -> tuple[int, int] | None:
    """Return the numbers of learned arrays and of statistics, or None for a layer not listed here."""
    name, config = layer.class_name, layer.config
    bias = bool(config.get("use_bias", config.get("bias", True)))
    affine = bool(config.get("scale", True)) + bool(config.get("center", True))
    if layer.module is not None and not is_keras_module(layer.module):
        return None
    if layer.is_operation or _WEIGHTLESS.fullmatch(name):
        return 0, 0
    if config.get("lora_rank") or set(layer.inner) - {"layer"}:
        return None
    if _KERNEL_AND_BIAS.fullmatch(name):
        return 1 + bias, 0
    if name.startswith("SeparableConv"):
        return 2 + bias, 0
    if name in ("Embedding", "PReLU"):
        return 1, 0
    if name == "LayerNormalization" and not config.get("rms_scaling"):
        return affine, 0
    if _BATCH_NORM.fullmatch(name) and not config.get("renorm") and not config.get("mode"):
        return affine, 2
    if name == "Normalization" and "axis" in config:
        return 0, 3 if config.get("mean") is None else 0
    if name in ("CuDNNGRU", "CuDNNLSTM"):
        return 3, 0
    if name in _GATES and "inner_init" not in config:  # Keras 1 has one of several layouts
        return 2 + bias, 0
    if name in ("TimeDistributed", "Bidirectional") and "layer" in layer.inner:
        counts = weight_counts(layer.inner["layer"])
        copies = 2 if name == "Bidirectional" else 1
        return counts and (counts[0] * copies, counts[1] * copies)
    return None


def roles_fit(layer: Layer, weights: list[LazyArray]) -> bool:
    """Whether arrays that are named as statistics would land where the layer keeps statistics."""
    counts = weight_counts(layer)
    learned = weights[: counts[0]] if counts else []
    return not any(_STATISTIC.search(weight.name.rpartition("/")[2]) for weight in learned)
