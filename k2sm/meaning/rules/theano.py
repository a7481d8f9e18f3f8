"""What files from Keras on Theano mean."""

from __future__ import annotations

from typing import Any, Sequence

import numpy as np

from k2sm.arrays import LazyArray
from k2sm.errors import K2smError
from k2sm.meaning.catalogue import names
from k2sm.meaning.releases import THEANO, standalone
from k2sm.meaning.rules.context import Context
from k2sm.meaning.rules.reshaping import (
    CONVOLUTIONS,
    DEPTHWISE_CONVOLUTIONS,
    kernel_positions,
    new_layer,
    replace_by,
    surround,
    unwrap,
)
from k2sm.meaning.rules.rule import Departs, rule
from k2sm.source.description import (
    Layer,
    Origin,
)

Sides = Sequence["tuple[int, int]"]


@rule(CONVOLUTIONS, THEANO, departs=Departs.ELSEWHERE, wrapped=True)
def theano_flipped_kernels(layer: Layer, context: Context) -> bool:
    """Theano flips convolution kernels, but not depthwise ones."""
    if context.holders.get(layer, layer).origin is Origin.USER:
        raise K2smError(
            f"Layer '{layer.name}' is a convolution from Theano inside a custom layer, which keeps its kernel.",
            "Rebuild the model with the convolution as a layer of its own, and save it again.",
        )
    positions = kernel_positions(layer)
    for position in positions:
        layer.weights[position] = layer.weights[position].map(
            lambda kernel: np.flip(kernel, tuple(range(kernel.ndim - 2)))
        )
    return bool(positions)


@rule(names("Conv#D ConvLSTM2D") + DEPTHWISE_CONVOLUTIONS, THEANO, departs=Departs.ELSEWHERE, wrapped=True)
def theano_convolution_padding(layer: Layer, context: Context) -> bool:
    """Theano pads strided and even convolutions differently, and has `full` padding.

    `same` puts half the kernel's span before the input, whatever the stride; `full` puts all but one.
    """
    core, _ = unwrap(layer)
    name = core.kind
    if not layer.weights:
        return False
    config, is_recurrent = core.config, name == "ConvLSTM2D"
    mode, rates = config["padding"], _per_axis(config, "dilation_rate")
    spans = [(width - 1) * rate + 1 for width, rate in zip(config["kernel_size"], rates)]
    sides = [_sides(mode, span) for span in spans]
    if name.startswith("Separable"):  # Keras did not cut an even kernel's result to size here
        sides = [(start, start) for start, _ in sides]
    # The recurrent convolution is always `same`. With a last tap of zero, an even kernel needs no other padding.
    added = [1 if is_recurrent and width % 2 == 0 else 0 for width in config["kernel_size"]]
    is_centred = all(span % 2 for span in spans) and set(_per_axis(config, "strides")) == {1}
    agrees = mode in ("valid", "causal") or (mode == "same" and (is_centred or set(spans) == {1}))
    if (agrees and not any(added)) or (name == "Conv3D" and _pads_as_tensorflow(context)):
        return False
    for position in kernel_positions(layer) if any(added) else []:
        layer.weights[position] = _with_zero_taps(layer.weights[position], added)
    config.update(padding="valid", kernel_size=[width + more for width, more in zip(config["kernel_size"], added)])
    sides = [(start, end + more * rate) for (start, end), more, rate in zip(sides, added, rates)]
    _surround(layer, before=[_border(core, sides, has_steps=is_recurrent)])
    return True


def _sides(mode: str, span: int) -> tuple[int, int]:
    return {"same": (span // 2, (span - 1) // 2), "full": (span - 1, span - 1)}.get(str(mode), (0, 0))


def _pads_as_tensorflow(context: Context) -> bool:
    """Keras padded three-dimensional convolutions itself, until Theano 0.9 could."""
    release = "0.8" if context.era.standalone_before(1, 2, 1) else "0.9"
    if context.era in standalone((1, 1, 1), (2,)):
        text = f"The padding of Conv3D depends on Theano's version, which is taken as {release}."
        release = context.assume("theano-version", release, text)
    return release == "0.8"


def _with_zero_taps(kernel: LazyArray, added: list[int]) -> LazyArray:
    widths = [(0, more) for more in [*added, 0, 0]]
    shape = [size + more for size, (_, more) in zip(kernel.shape, widths)]
    return kernel.map(lambda values: np.pad(values, widths, "constant"), shape)


@rule("Conv2DTranspose Conv3DTranspose", THEANO, departs=Departs.ELSEWHERE, wrapped=True)
def theano_transposed_padding(layer: Layer, context: Context) -> bool:
    """Theano trims a transposed convolution differently.

    So the whole of it is computed, and what Theano's padding would have been is cut off.
    """
    core, _ = unwrap(layer)
    if not layer.weights:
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


@rule(names("MaxPooling#D AveragePooling#D"), THEANO, departs=Departs.ELSEWHERE)
def theano_pooling_padding(layer: Layer, context: Context) -> bool:
    """Theano's `same` pooling puts all but one of the window before the input, or all but two of an odd window."""
    if layer.config["padding"] != "same":
        return False
    config = layer.config
    sizes = config["pool_size"] if isinstance(config["pool_size"], (list, tuple)) else [config["pool_size"]]
    starts = [size - 2 if size > 2 and size % 2 else size - 1 for size in sizes]
    is_volume = len(sizes) == 3
    # Keras 2.0 to 2.1.5 forgot to cut a volume's result to size.
    is_uncut = is_volume and context.era in standalone((2,), (2, 1, 6))
    sides = [(start, start if is_uncut else size - 1 - start) for size, start in zip(sizes, starts)]
    counts_padding = not is_volume and context.era in standalone((2, 0, 4), (2, 1, 5))
    config["padding"] = "valid"
    if layer.kind.startswith("Max"):
        surround(layer, before=[_border(layer, sides, fill=-np.inf)])
    elif counts_padding:
        surround(layer, before=[_border(layer, sides)])
    else:
        sides, is_first = _border(layer, sides).config["sides"], config.get("data_format") == "channels_first"
        window = {"pool_size": sizes, "strides": config["strides"]}
        replace_by(layer, "AverageInside", sides=sides, channels_first=is_first, **window)
    return True


def _per_axis(config: dict[str, Any], key: str) -> list[int]:
    value = config.get(key, 1)
    return list(value) if isinstance(value, (list, tuple)) else [value] * len(config["kernel_size"])


def _border(owner: Layer, sides: Sides, fill: float = 0.0, has_steps: bool = False) -> Layer:
    """A layer that pads the owner's spatial axes or, with negative amounts, crops them."""
    channels_first = owner.config.get("data_format") == "channels_first"
    sides = [(0, 0), *sides] if channels_first else [*sides, (0, 0)]
    return new_layer(owner, "PadOrCrop", sides=[(0, 0)] * (2 if has_steps else 1) + sides, fill=fill)


def _surround(holder: Layer, before: Sequence[Layer] = (), after: Sequence[Layer] = ()) -> None:
    """Put layers around the one whose weights are with `holder`: itself, or the layer that it wraps."""
    while holder.kind == "TimeDistributed":  # the chain goes inside, where it sees one step at a time
        inner = holder.inner["layer"]
        inner.weights, holder.weights, holder = holder.weights, [], inner
    surround(holder, before, after)
