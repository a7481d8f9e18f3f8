"""Which layers of tf.keras 2 need a stand-in when tf.keras 1.15 builds the model."""

from __future__ import annotations

import re

from k2sm.build.stand_ins import attention, convolution, images, normalization
from k2sm.build.stand_ins.base import StandIn
from k2sm.source.description import Layer
from k2sm.writers import Writer

_ALWAYS: dict[str, type[StandIn]] = {
    "CenterCrop": images.CenterCrop,
    "Conv1DTranspose": convolution.ConvTranspose,
    "ConvLSTM1D": convolution.ConvLSTM,
    "ConvLSTM3D": convolution.ConvLSTM,
    "DepthwiseConv1D": convolution.DepthwiseConv1D,
    "Dot": attention.Dot,  # a rule has replaced that of TensorFlow 1
    "EinsumDense": attention.EinsumDense,
    "GroupNormalization": normalization.GroupNormalization,
    "Identity": images.Unchanged,
    "MultiHeadAttention": attention.MultiHeadAttention,
    "Normalization": normalization.Normalization,
    "Rescaling": images.Rescaling,
    "Resizing": images.Resizing,
    "SpectralNormalization": normalization.SpectralNormalization,
    "UnitNormalization": normalization.UnitNormalization,
}
_EXTENDED_IN_2_4: dict[str, type[StandIn]] = {
    "AdditiveAttention": attention.AdditiveAttention,
    "Attention": attention.Attention,
    "Softmax": attention.Softmax,
}


def backport(layer: Layer, writer: Writer) -> type[StandIn] | None:
    name, config = layer.kind, layer.config
    if name in _EXTENDED_IN_2_4 and (writer.version >= (2, 4) or "dropout" in config):
        return _EXTENDED_IN_2_4[name]
    if name == "MultiHeadAttention" and writer.version < (2, 10):
        return attention.UnmaskedMultiHeadAttention
    if config.get("keepdims") and re.fullmatch(r"Global(Max|Average)Pooling\dD", name):
        return convolution.GlobalMaxPooling if "Max" in name else convolution.GlobalAveragePooling
    if name == "UpSampling2D" and config.get("interpolation") not in (None, "nearest", "bilinear"):
        return images.UpSampling2D
    return _ALWAYS.get(name)
