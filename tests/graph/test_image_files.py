"""Image files give the pixels that Keras's `load_img` gives."""

import io

import numpy as np
import pytest
import tensorflow as tf

from k2sm.graph.image_files import pixels_of
from k2sm.graph.session import open_session
from support import IS_REFERENCE

Image = pytest.importorskip("PIL.Image")

MODES = {1: "grayscale", 3: "rgb", 4: "rgba"}
SIZE = (15, 21)
WIDENS = "this Pillow widens 16 bits to 32, which it resizes as it does 8"


def picture(mode, height=22, width=14):
    random = np.random.RandomState(0)
    if mode == "I;16":
        return Image.fromarray((2 ** random.uniform(0, 16, (height, width))).astype("uint16"))
    rgba = Image.fromarray(random.randint(0, 256, (height, width, 4)).astype("uint8"))
    return rgba.convert("RGB").quantize(40) if mode == "P" else rgba.convert(mode)


def encoded(image, kind, **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def png_of_16_bits(channels):
    """Pillow writes none but grey."""
    with tf.Graph().as_default() as graph:
        file = tf.image.encode_png(np.random.RandomState(0).randint(0, 2**16, (22, 14, channels)).astype("uint16"))
    with open_session(graph) as session:
        return session.run(file)


def bmp_with_masks(masks):
    plain, number = encoded(picture("RGBA"), "BMP"), lambda value: value.to_bytes(4, "little")
    header = plain[:10] + number(122) + number(108) + plain[18:30] + number(3) + plain[34:54]
    return header + b"".join(map(number, masks)) + bytes(52) + plain[54:]


def animation():
    frames = [picture("P").transpose(Image.FLIP_LEFT_RIGHT)]
    return encoded(picture("P"), "GIF", save_all=True, append_images=frames, loop=0, duration=50, comment=b"!\xf9\x04")


FILES = {
    **{f"png {mode}": encoded(picture(mode), "PNG") for mode in ("1", "L", "LA", "P", "RGB", "RGBA", "I;16")},
    **{f"png of 16 bits, {channels} channels": png_of_16_bits(channels) for channels in (2, 3, 4)},
    "png of 2 bits": encoded(picture("RGB").quantize(4), "PNG", bits=2),
    "png P with alpha": encoded(picture("P"), "PNG", transparency=bytes(range(0, 240, 6))),
    "png L with a clear value": encoded(picture("L"), "PNG", transparency=picture("L").getpixel((0, 0))),
    "png RGB with a clear colour": encoded(picture("RGB"), "PNG", transparency=picture("RGB").getpixel((0, 0))),
    **{f"jpeg {mode}": encoded(picture(mode), "JPEG") for mode in ("L", "RGB", "CMYK")},
    "jpeg progressive": encoded(picture("RGB"), "JPEG", progressive=True, subsampling=0),
    **{f"gif {mode}": encoded(picture(mode), "GIF") for mode in ("L", "P")},
    "gif with a clear colour": encoded(picture("P"), "GIF", transparency=3),
    "gif with its own palette": encoded(picture("P"), "GIF", transparency=3, include_color_table=True),
    "gif animated": animation(),
    **{f"bmp {mode}": encoded(picture(mode), "BMP") for mode in ("1", "L", "P", "RGB", "RGBA")},
    "bmp with alpha": bmp_with_masks([0xFF0000, 0xFF00, 0xFF, 0xFF000000]),
}
if hasattr(tf.raw_ops, "DecodeWebP"):
    FILES["webp"] = encoded(picture("RGB"), "WEBP")
    FILES["webp with alpha"] = encoded(picture("RGBA"), "WEBP", lossless=True)


def load_img(content, folder, channels, size=None):
    (folder / "image").write_bytes(content)
    if IS_REFERENCE:
        from keras.preprocessing.image import img_to_array, load_img
    else:
        from keras.utils import img_to_array, load_img
    return img_to_array(load_img(str(folder / "image"), color_mode=MODES[channels], target_size=size))


@pytest.fixture(scope="module")
def decode():
    with tf.Graph().as_default() as graph:
        file = tf.compat.v1.placeholder(tf.string, [])
        results = {(channels, "nearest"): pixels_of(file, *SIZE, channels, "nearest") for channels in MODES}
        results[1, "bilinear"] = pixels_of(file, 11, 7, 1, "bilinear")
    with tf.compat.v1.Session(graph=graph) as session:  # with the optimisations that a server has
        yield lambda content, channels, resizing="nearest": session.run(results[channels, resizing], {file: content})


@pytest.mark.parametrize("channels", MODES)
@pytest.mark.parametrize("name", FILES)
def test_a_file_gives_the_pixels_of_load_img(decode, name, channels, tmp_path):
    if channels == 1 and Image.open(io.BytesIO(FILES[name])).mode == "I":
        pytest.skip(WIDENS)
    expected = load_img(FILES[name], tmp_path, channels, SIZE)

    np.testing.assert_allclose(decode(FILES[name], channels), expected, rtol=0, atol=1 if "CMYK" in name else 0)


@pytest.mark.parametrize("mode", ["L", "I;16"])
def test_nearest_picks_the_pixels_of_pillow_at_any_size(decode, mode, tmp_path):
    for length in range(1, 100):
        content = encoded(picture(mode, length, 3 * length - 2), "PNG")
        if Image.open(io.BytesIO(content)).mode != mode:
            pytest.skip(WIDENS)
        np.testing.assert_array_equal(decode(content, 1), load_img(content, tmp_path, 1, SIZE))


@pytest.mark.parametrize("name", ["png RGB", "png I;16"])
def test_bilinear_starts_from_the_same_pixels(decode, name, tmp_path):
    halved = load_img(FILES[name], tmp_path, 1).reshape(11, 2, 7, 2, 1).mean((1, 3))

    np.testing.assert_allclose(decode(FILES[name], 1, "bilinear"), halved, rtol=1e-6)


@pytest.mark.parametrize(
    "content",
    [
        b"",
        b"text",
        encoded(picture("RGB"), "TIFF"),
        encoded(picture("L"), "BMP")[:-9],
        bmp_with_masks([0xFF, 0xFF00, 0, 0]),
    ],
    ids=["empty", "text", "tiff", "bmp cut short", "bmp in another order"],
)
def test_any_other_file_fails_the_request(decode, content):
    with pytest.raises(tf.errors.InvalidArgumentError):
        decode(content, 3)
