"""What files from Keras on Theano mean."""

from __future__ import annotations

import re
from typing import Any, Sequence

import numpy as np

from k2sm.arrays import LazyArray
from k2sm.errors import K2smError
from k2sm.meaning.rules.eras import (
    CONVOLUTIONS,
    DEPTHWISE_CONVOLUTIONS,
    is_before,
    is_theano,
    kernel_positions,
    stand_in,
    unwrap,
)
from k2sm.meaning.rules.rule import Context, Rule, new_layer, surround
from k2sm.source.description import Layer

Sides = Sequence["tuple[int, int]"]


def flip_kernels(layer: Layer, context: Context) -> bool:
    positions = kernel_positions(layer, depthwise=False)
    for position in positions:
        layer.weights[position] = layer.weights[position].map(
            lambda kernel: np.flip(kernel, tuple(range(kernel.ndim - 2)))
        )
    return bool(positions)


def convolution_padding(layer: Layer, context: Context) -> bool:
    """`same` puts half the kernel's span before the input, whatever the stride; `full` puts all but one."""
    core, _ = unwrap(layer)
    name = core.class_name
    if name not in CONVOLUTIONS + DEPTHWISE_CONVOLUTIONS or "Transpose" in name or not layer.weights:
        return False
    config, is_recurrent = core.config, name == "ConvLSTM2D"
    mode, rates = config["padding"], _per_axis(config, "dilation_rate")
    spans = [(width - 1) * rate + 1 for width, rate in zip(config["kernel_size"], rates)]
    sides = [_sides(mode, span) for span in spans]
    if name.startswith("Separable"):  # Keras did not cut an even kernel's result to size here
        sides = [(start, start) for start, _ in sides]
    # The recurrent convolution is always `same`. With a last tap of zero, an even kernel needs no other padding.
    added = [int(is_recurrent and width % 2 == 0) for width in config["kernel_size"]]
    is_centred = all(span % 2 for span in spans) and set(_per_axis(config, "strides")) == {1}
    agrees = mode in ("valid", "causal") or (mode == "same" and (is_centred or set(spans) == {1}))
    if (agrees and not any(added)) or (name == "Conv3D" and _pads_as_tensorflow(context)):
        return False
    for position in kernel_positions(layer, depthwise=False) if any(added) else []:
        layer.weights[position] = _with_zero_taps(layer.weights[position], added)
    config.update(padding="valid", kernel_size=[width + more for width, more in zip(config["kernel_size"], added)])
    sides = [(start, end + more * rate) for (start, end), more, rate in zip(sides, added, rates)]
    _surround(layer, before=[_border(core, sides, has_steps=is_recurrent)])
    return True


def _sides(mode: str, span: int) -> tuple[int, int]:
    return {"same": (span // 2, (span - 1) // 2), "full": (span - 1, span - 1)}.get(mode, (0, 0))


def _pads_as_tensorflow(context: Context) -> bool:
    """Keras padded three-dimensional convolutions itself, until Theano 0.9 could."""
    if is_before(context, 2) and not is_before(context, 1, 1, 1):
        release = "0.8" if is_before(context, 1, 2, 1) else "0.9"
        context.assume(f"The padding of Conv3D depends on Theano's version, which is taken as {release}.")
    return is_before(context, 1, 2, 1)


def _with_zero_taps(kernel: LazyArray, added: list[int]) -> LazyArray:
    widths = [(0, more) for more in [*added, 0, 0]]
    shape = [size + more for size, (_, more) in zip(kernel.shape, widths)]
    return kernel.map(lambda values: np.pad(values, widths, "constant"), shape)


def transposed_padding(layer: Layer, context: Context) -> bool:
    """Compute the whole transposed convolution, then cut off what Theano's padding would have been."""
    core, _ = unwrap(layer)
    if core.class_name not in ("Conv2DTranspose", "Conv3DTranspose") or not layer.weights:
        return False
    config = core.config
    mode, strides = config["padding"], _per_axis(config, "strides")
    if mode == "same" and not all(width % 2 for width in config["kernel_size"]):
        raise K2smError(
            f"Layer '{core.name}' is a transposed convolution with an even kernel and `same` padding, "
            "which Keras on Theano did not compute consistently.",
            "Cut the model before it with --output-layer.",
        )
    if mode == "valid" or (mode == "same" and set(strides) == {1}):
        return False
    sides, extras = [], []
    stated = config.get("output_padding") or [None] * len(strides)
    for width, rate, stride, more in zip(config["kernel_size"], _per_axis(config, "dilation_rate"), strides, stated):
        start = _sides(mode, (width - 1) * rate + 1)[0]
        end = (more if more is not None else stride - 1 if mode == "same" else 0) - start
        sides.append((-start, min(end, 0)))
        extras.append(max(end, 0))
    activation = new_layer(core, "Activation", activation=config["activation"])
    config.update(padding="valid", output_padding=extras, activation="linear")
    _surround(layer, after=[_border(core, sides), activation])
    return True


def pooling_padding(layer: Layer, context: Context) -> bool:
    """`same` puts all but one of the window before the input, or all but two of an odd window."""
    if not re.fullmatch(r"(Max|Average)Pooling\dD", layer.class_name) or layer.config["padding"] != "same":
        return False
    config = layer.config
    sizes = config["pool_size"] if isinstance(config["pool_size"], (list, tuple)) else [config["pool_size"]]
    starts = [size - 2 if size > 2 and size % 2 else size - 1 for size in sizes]
    is_volume = len(sizes) == 3
    # Keras 2.0 to 2.1.5 forgot to cut a volume's result to size.
    is_uncut = is_volume and not is_before(context, 2) and is_before(context, 2, 1, 6)
    sides = [(start, start if is_uncut else size - 1 - start) for size, start in zip(sizes, starts)]
    counts_padding = not is_volume and not is_before(context, 2, 0, 4) and is_before(context, 2, 1, 5)
    config["padding"] = "valid"
    if layer.class_name.startswith("Max"):
        surround(layer, before=[_border(layer, sides, fill=-np.inf)])
    elif counts_padding:
        surround(layer, before=[_border(layer, sides)])
    else:
        sides = _border(layer, sides).config["sides"]
        stand_in(layer, "AverageInside", sides=sides, pool_size=sizes, strides=config["strides"])
        layer.config["channels_first"] = config.get("data_format") == "channels_first"
    return True


def _per_axis(config: dict[str, Any], key: str) -> list[int]:
    value = config.get(key, 1)
    return list(value) if isinstance(value, (list, tuple)) else [value] * len(config["kernel_size"])


def _border(owner: Layer, sides: Sides, fill: float = 0.0, has_steps: bool = False) -> Layer:
    """A layer that pads the owner's spatial axes or, with negative amounts, crops them."""
    channels_first = owner.config.get("data_format") == "channels_first"
    sides = [(0, 0), *sides] if channels_first else [*sides, (0, 0)]
    return new_layer(owner, "PadOrCrop", sides=[(0, 0)] * (1 + has_steps) + sides, fill=fill)


def _surround(holder: Layer, before: Sequence[Layer] = (), after: Sequence[Layer] = ()) -> None:
    """Put layers around the one whose weights are with `holder`: itself, or the layer that it wraps."""
    while holder.class_name == "TimeDistributed":  # the chain goes inside, where it sees one step at a time
        inner = holder.inner["layer"]
        inner.weights, holder.weights, holder = holder.weights, [], inner
    surround(holder, before, after)


RULES = (
    Rule(
        "theano_flipped_kernels", "Theano flips convolution kernels, but not depthwise ones.", flip_kernels, is_theano
    ),
    Rule(
        "theano_convolution_padding",
        "Theano pads strided and even convolutions differently, and has `full` padding.",
        convolution_padding,
        is_theano,
    ),
    Rule(
        "theano_transposed_padding",
        "Theano trims a transposed convolution differently.",
        transposed_padding,
        is_theano,
    ),
    Rule("theano_pooling_padding", "Theano pads `same` pooling differently.", pooling_padding, is_theano),
)
