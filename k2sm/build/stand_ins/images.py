"""Image preprocessing as it behaves at inference."""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from k2sm.build.stand_ins.base import StandIn, layer_class, size_of, sizes


def resize(images: Any, height: Any, width: Any, method: str = "bilinear") -> Any:
    resized = tf.compat.v2.image.resize(images, [height, width], method)
    return tf.cast(resized, images.dtype) if images.dtype.is_floating else resized


def crop_centre(images: Any, height: Any, width: Any) -> Any:
    top, left = (size_of(images, -3) - height) // 2, (size_of(images, -2) - width) // 2
    cropped = images[..., top : top + height, left : left + width, :]
    known = [size if isinstance(size, int) else None for size in (height, width)]
    cropped.set_shape([*sizes(images.shape)[:-3], *known, None])
    return cropped


def crop_and_resize(images: Any, height: int, width: int, method: str = "bilinear") -> Any:
    """Resize the largest centred window that has the target's proportions."""
    rows, columns = size_of(images, -3), size_of(images, -2)
    window = tf.minimum(rows, columns * height // width), tf.minimum(columns, rows * width // height)
    return resize(crop_centre(images, *window), height, width, method)


class Unchanged(StandIn):
    """Identity, and random augmentation outside training, which only casts."""

    defaults = {"casts": False}

    def call(self, inputs: Any) -> Any:
        return self.as_float(inputs) if self.options.casts else tf.nest.map_structure(tf.identity, inputs)


class Rescaling(StandIn):
    defaults = {"scale": 1.0, "offset": 0.0}

    def call(self, inputs: Any) -> Any:
        return self.as_float(inputs) * self.as_float(self.options.scale) + self.as_float(self.options.offset)


class Resizing(StandIn):
    defaults = {"height": 0, "width": 0, "interpolation": "bilinear", "crop_to_aspect_ratio": False}

    def call(self, inputs: Any) -> Any:
        options = self.options
        change = crop_and_resize if options.crop_to_aspect_ratio else resize
        return change(self.as_float(inputs), options.height, options.width, options.interpolation)


class UpSampling2D(StandIn):
    defaults = {"size": (2, 2), "interpolation": "nearest", "data_format": "channels_last"}

    def call(self, inputs: Any) -> Any:
        rows, columns = self.options.size
        return resize(inputs, size_of(inputs, 1) * rows, size_of(inputs, 2) * columns, self.options.interpolation)


class CenterCrop(StandIn):
    defaults = {"height": 0, "width": 0}

    def call(self, inputs: Any) -> Any:
        images, target = self.as_float(inputs), (self.options.height, self.options.width)
        spare = [size_of(images, axis) - size for axis, size in zip((-3, -2), target)]
        if all(isinstance(one, int) for one in spare):
            return (crop_centre if min(spare) >= 0 else crop_and_resize)(images, *target)
        fits = tf.minimum(*spare) >= 0
        return tf.cond(fits, lambda: crop_centre(images, *target), lambda: crop_and_resize(images, *target))


class CropAndResize(StandIn):
    defaults = CenterCrop.defaults

    def call(self, inputs: Any) -> Any:
        return crop_and_resize(self.as_float(inputs), self.options.height, self.options.width)


class ResizeAndCrop(StandIn):
    """Scale an image until it just covers the target, then keep its centre."""

    defaults = CenterCrop.defaults

    def call(self, inputs: Any) -> Any:
        height, width = self.options.height, self.options.width
        rows, columns = size_of(inputs, -3), size_of(inputs, -2)
        covering = tf.maximum(height, width * rows // columns), tf.maximum(width, height * columns // rows)
        return crop_centre(resize(self.as_float(inputs), *covering), height, width)


LAYERS = {body.__name__: layer_class(body) for body in (Unchanged, CropAndResize, ResizeAndCrop)}
