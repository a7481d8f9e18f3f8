"""What the rules for Keras 1 and standalone Keras 2 share: who wrote a file, and what that Keras had."""

from __future__ import annotations

from typing import Any

from k2sm.meaning.rules.rule import Context
from k2sm.source.description import Layer
from k2sm.writers import KERAS1, STANDALONE


def _ranked(kinds: str, ranks: str) -> list[str]:
    return [f"{kind}{rank}D" for kind in kinds.split() for rank in ranks]


def _names(plain: str, *ranked: list[str]) -> frozenset[str]:
    return frozenset(plain.split()).union(*ranked)


_BOTH = _names(
    """InputLayer Activation ActivityRegularization BatchNormalization Bidirectional ConvLSTM2D Dense Dropout ELU
    Embedding Flatten GRU GaussianDropout GaussianNoise Highway LSTM Lambda LeakyReLU Masking MaxoutDense Merge
    PReLU Permute RepeatVector Reshape SimpleRNN ThresholdedReLU TimeDistributed""",
    _ranked("MaxPooling AveragePooling GlobalMaxPooling GlobalAveragePooling", "123"),
    _ranked("Cropping SpatialDropout UpSampling ZeroPadding", "123"),
    _ranked("LocallyConnected", "12"),
)
_KERAS1_LAYERS = _BOTH | _names(
    "Deconvolution2D ParametricSoftplus SReLU SeparableConvolution2D TimeDistributedDense",
    _ranked("Convolution", "123"),
    _ranked("AtrousConvolution", "12"),
)
_STANDALONE_LAYERS = _BOTH | _names(
    """Add AlphaDropout Average Concatenate Conv2DTranspose Conv3DTranspose ConvLSTM2DCell CuDNNGRU CuDNNLSTM
    DepthwiseConv2D Dot GRUCell LSTMCell Layer Maximum Minimum Multiply RNN ReLU SimpleRNNCell Softmax
    StackedRNNCells Subtract""",
    _ranked("Conv", "123"),
    _ranked("SeparableConv", "12"),
)
# relu6 came with keras.applications.
ACTIVATIONS = _names("elu exponential hard_sigmoid linear relu relu6 selu sigmoid softmax softplus softsign tanh")
# Users wrote their own layers of these names, before Keras had them or after it dropped them.
_ADDED_IN = {"Subtract": (2, 0, 7), "Minimum": (2, 0, 9), "Softmax": (2, 1, 3), "ReLU": (2, 2)}
_TELLING_KEY = {"Highway": "W_constraint", "MaxoutDense": "W_constraint", "Merge": "concat_axis"}
CONVOLUTIONS = (*_ranked("Conv", "123"), "Conv2DTranspose", "Conv3DTranspose", "ConvLSTM2D")
DEPTHWISE_CONVOLUTIONS = ("SeparableConv1D", "SeparableConv2D", "DepthwiseConv2D")

# A name with a package before it is looked up among the custom objects alone.
CUSTOM = "custom>"

# Keras 1.0.0 to 1.0.3 recorded no version; every Keras 2 does, unless a config was saved by other means.
_UNRECORDED = {KERAS1: (1, 0, 3), STANDALONE: (2, 2, 4)}


def is_keras1(context: Context) -> bool:
    return context.writer.family == KERAS1


def is_standalone(context: Context) -> bool:
    """Keras 1, or the `keras` package from 2.0 to 2.3."""
    return context.writer.family in _UNRECORDED


def is_theano(context: Context) -> bool:
    return context.writer.backend == "theano"


def is_before(context: Context, *version: int) -> bool:
    """Whether the writer is a standalone Keras older than this."""
    return is_standalone(context) and (context.writer.version or _UNRECORDED[context.writer.family]) < version


def writer_had(layer: Layer, context: Context) -> bool:
    """Whether the layer is one of the writer's own, and not a custom layer."""
    name = layer.class_name
    if is_keras1(context):
        return name in _KERAS1_LAYERS
    if name in _TELLING_KEY:
        return _TELLING_KEY[name] in layer.config
    return name in _STANDALONE_LAYERS and not is_before(context, *_ADDED_IN.get(name, ()))


def unwrap(layer: Layer) -> tuple[Layer, int]:
    """The layer that the weights of `layer` belong to, and how many copies of it they hold."""
    copies = 1
    while layer.class_name in ("TimeDistributed", "Bidirectional"):
        copies *= 2 if layer.class_name == "Bidirectional" else 1
        layer = layer.inner["layer"]
    return layer, copies


def kernel_positions(layer: Layer, depthwise: bool) -> list[int]:
    """Where a layer's list of weights has convolution kernels."""
    if unwrap(layer)[0].class_name not in CONVOLUTIONS + (DEPTHWISE_CONVOLUTIONS if depthwise else ()):
        return []
    return [position for position, array in enumerate(layer.weights) if len(array.shape) > 1]


def stand_in(layer: Layer, class_name: str, **options: Any) -> None:
    """Have one of k2sm's own layers, with these options alone, take the layer's place and weights."""
    layer.class_name, layer.config = class_name, options
