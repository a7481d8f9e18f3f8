"""Ops that give an image file the pixels that Keras's `load_img` gives it. All of them are in TensorFlow 1.15."""

from __future__ import annotations

import functools
from typing import Any, Callable

import tensorflow as tf

_LUMA = (19595, 38470, 7471)  # Pillow's shares of red, green and blue in grey, of 65,536
_GIF_HEADER = 13
_GIF_CONTROL = {0: 0x21, 1: 0xF9, 2: 4, 7: 0}  # the fixed bytes of the block that names a frame's clear colour
_BMP_MASKED = 3
_BMP_USUAL_MASKS = (0xFF0000, 0xFF00, 0xFF)
_BMP_FILE_HEADER, _BMP_INFO_HEADER = 14, 40


def pixels_of(file: Any, height: int, width: int, channels: int, resizing: str) -> Any:
    """The float pixels of a JPEG, PNG, GIF, BMP or WebP file."""

    def resized(pixels: Any, adds_steps: bool = True) -> Any:
        pixels.set_shape([None, None, channels])
        if resizing == "bilinear":
            return tf.compat.v1.image.resize_bilinear(pixels[None], [height, width], half_pixel_centers=True)[0]
        for axis, size in enumerate((height, width)):
            pixels = tf.gather(pixels, _nearest(tf.shape(pixels)[axis], size, adds_steps), axis=axis)
        return tf.cast(pixels, tf.float32)

    def of_8_bits() -> Any:
        colours = _colours(file, 4 if channels == 4 else 3)
        return resized(_grey(colours) if channels == 1 else colours)

    def of_16_bit_grey() -> Any:
        grey = tf.cast(tf.io.decode_png(file, 1, tf.uint16), tf.int32)
        if channels == 1:
            return resized(grey, adds_steps=False)
        return resized(_opaque(tf.tile(tf.minimum(grey, 255), [1, 1, 3]), channels))

    is_16_bit_grey = _starts_with(file, b"\x89PNG") & tf.equal(_bytes_at(file, 24, 2), b"\x10\x00")
    pixels = tf.cond(is_16_bit_grey, of_16_bit_grey, of_8_bits)
    pixels.set_shape([height, width, channels])
    return pixels


def _nearest(length: Any, size: int, adds_steps: bool) -> Any:
    """Pillow adds up its steps, but multiplies for 16 bits. Their rounding decides between two nearest pixels."""
    # TensorFlow would multiply by the inverse of a constant divisor, which rounds otherwise.
    step = tf.cast(length, tf.float64) / tf.cast(tf.minimum(size, size + length), tf.float64)
    if adds_steps:
        places = tf.cumsum(step * tf.constant([0.5] + [1.0] * (size - 1), tf.float64))
    else:
        places = step * tf.constant([place + 0.5 for place in range(size)], tf.float64)
    return tf.cast(places, tf.int32)


def _grey(colours: Any) -> Any:
    return (tf.reduce_sum(tf.cast(colours, tf.int32) * _LUMA, -1, keepdims=True) + 2**15) // 2**16


def _colours(file: Any, channels: int) -> Any:
    def either(start: bytes, decode: Callable[[], Any], otherwise: Callable[[], Any]) -> Callable[[], Any]:
        return lambda: tf.cond(_starts_with(file, start), decode, otherwise)

    def jpeg() -> Any:
        return _opaque(tf.io.decode_jpeg(file, 3, dct_method="INTEGER_ACCURATE"), channels)

    decode = jpeg
    for start, decoder in ((b"RIFF", _webp), (b"BM", _bmp), (b"GIF8", _gif), (b"\x89PNG", _png)):
        decode = either(start, functools.partial(decoder, file, channels), decode)
    return decode()


def _opaque(colours: Any, channels: int) -> Any:
    return tf.pad(colours, [[0, 0], [0, 0], [0, 1]], constant_values=255) if channels == 4 else colours


def _png(file: Any, channels: int) -> Any:
    colours = tf.io.decode_png(file, channels)
    if channels == 3:
        return colours
    # Where a file has no alpha, TensorFlow adds the highest value of the file's own depth, which may be 1.
    highest = 2 ** tf.minimum(_number_at(file, 24, 1), 8) - 1
    is_opaque = tf.reduce_all(tf.equal(tf.cast(colours[..., 3], tf.int32), highest))
    return tf.cond(is_opaque, lambda: _opaque(colours[..., :3], 4), lambda: colours)


def _webp(file: Any, channels: int) -> Any:
    """A TensorFlow that knows WebP reads it through this op too, as frames. Its own op would not load on the others."""
    first = tf.gather(tf.io.decode_png(file), 0)
    colours = tf.reshape(first, tf.stack([tf.shape(first)[0], tf.shape(first)[1], -1]))
    return tf.pad(colours, [[0, 0], [0, 0], [0, 1]], constant_values=255)[..., :channels]


def _gif(file: Any, channels: int) -> Any:
    """TensorFlow gives no alpha, and 2 blackens the clear colour. So it gets the file with that colour made solid."""
    data = tf.io.decode_raw(tf.strings.join([file, bytes(32)]), tf.uint8)
    palette, entries = _GIF_HEADER, _gif_entries(_number_at(file, 10, 1))
    marks = [tf.equal(data[place : place - 9], value) for place, value in _GIF_CONTROL.items()]
    is_control = tf.reduce_all(marks, 0) & (tf.equal(data[8:-1], ord(",")) | tf.equal(data[8:-1], ord("!")))
    control = tf.argmax(tf.cast(is_control, tf.int32), output_type=tf.int32)  # the first, or else 0
    flags, clear = _number_at(file, control + 3, 1), _number_at(file, control + 6, 1)

    def with_a_clear_colour() -> Any:
        solid = _with_byte(file, control + 3, flags - 1)
        colours = tf.io.decode_gif(solid)[0]
        if channels == 3:
            return colours
        own = _gif_entries(_number_at(file, control + 17, 1))  # of a palette that the frame brings along
        has_own = tf.equal(data[control + 8], ord(",")) & (own > 0)
        red = tf.compat.v2.where(has_own, control + 18, palette) + 3 * clear
        is_listed = clear < tf.compat.v2.where(has_own, own, entries)
        # The clear pixels are those that change with its entry in the palette.
        marked = tf.cond(is_listed, lambda: _with_byte(solid, red, 255 - _number_at(file, red, 1)), lambda: solid)
        is_solid = tf.equal(tf.io.decode_gif(marked)[0, :, :, :1], colours[..., :1])
        return tf.concat([colours, tf.cast(tf.cast(is_solid, tf.int32) * 255, tf.uint8)], -1)

    has_clear_colour = (control > 0) & tf.equal(flags % 2, 1)
    return tf.cond(has_clear_colour, with_a_clear_colour, lambda: _opaque(tf.io.decode_gif(file)[0], channels))


def _gif_entries(flags: Any) -> Any:
    return flags // 128 * 2 ** (flags % 8 + 1)


def _bmp(file: Any, channels: int) -> Any:
    """TensorFlow's own op ignores the palette, and in 1.15 takes no other depth than that of its first file."""
    start, header, width, height, compression = (_number_at(file, place, 4) for place in (10, 14, 18, 22, 30))
    bits, masks = _number_at(file, 28, 2), [_number_at(file, 54 + 4 * place, 4) for place in range(4)]
    is_masked = tf.equal(compression, _BMP_MASKED) & tf.reduce_all(tf.equal(masks[:3], _BMP_USUAL_MASKS))
    is_known = (tf.equal(compression, 0) | is_masked) & tf.reduce_any(tf.equal(bits, (1, 4, 8, 24, 32)))
    is_known &= (header >= _BMP_INFO_HEADER) & (width > 0) & tf.not_equal(height, 0)
    with tf.control_dependencies([tf.Assert(is_known, ["A BMP file must be uncompressed, and not of 16 bits."])]):
        count, stride = tf.abs(height), (width * bits + 31) // 32 * 4
    rows = tf.reshape(tf.io.decode_raw(_part(file, start, count * stride), tf.uint8), [count, stride])
    rows = tf.cond(height > 0, lambda: rows[::-1], lambda: rows)

    def from_palette() -> Any:
        palette = tf.reshape(tf.io.decode_raw(_bytes_at(file, _BMP_FILE_HEADER + header, 1024), tf.uint8), [256, 4])
        indices = tf.cast(rows, tf.int32)[..., None] // 2 ** tf.range(8 - bits, -1, -bits) % 2**bits
        return _opaque(tf.gather(palette[:, 2::-1], tf.reshape(indices, [count, -1])[:, :width]), channels)

    def direct() -> Any:
        values = tf.reshape(rows[:, : width * bits // 8], [count, width, bits // 8])
        has_alpha = is_masked & (header >= _BMP_INFO_HEADER + 16) & tf.not_equal(masks[3], 0)
        with_alpha = functools.partial(tf.gather, values, [2, 1, 0, 3][:channels], axis=2)
        return tf.cond(has_alpha, with_alpha, lambda: _opaque(values[..., 2::-1], channels))

    return tf.cond(bits <= 8, from_palette, direct)


def _with_byte(file: Any, place: Any, value: Any) -> Any:
    byte = _part(bytes(range(256)), value, 1)
    rest = _part(file, place + 1, tf.strings.length(file))
    return tf.strings.join([_part(file, 0, place), byte, rest])


def _part(text: Any, start: Any, count: Any) -> Any:
    """A loaded graph may no longer know that these are scalars, and Substr insists."""
    return tf.strings.substr(*(tf.reshape(one, []) for one in (text, start, count)))


def _starts_with(file: Any, start: bytes) -> Any:
    return tf.equal(_part(file, 0, len(start)), start)


def _bytes_at(file: Any, start: Any, count: int) -> Any:
    """Zeros stand for what lies past the end."""
    found = _part(file, tf.minimum(start, tf.strings.length(file)), count)
    return _part(tf.strings.join([found, bytes(count)]), 0, count)


def _number_at(file: Any, start: Any, count: int) -> Any:
    return tf.cast(
        tf.io.decode_raw(_bytes_at(file, start, count), {1: tf.uint8, 2: tf.int16, 4: tf.int32}[count])[0], tf.int32
    )
