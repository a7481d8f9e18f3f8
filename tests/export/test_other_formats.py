"""What --format onnx and tflite refuse before they need their packages."""

import sys

import pytest

from k2sm.stack import extras
from support import SAMPLES, cli

MODEL = SAMPLES / "shapes.h5"
ONNX_START, TFLITE_START = b"\x08\x08\x12\x07tf2onnx", b"\x1c\x00\x00\x00TFL3"


@pytest.mark.parametrize(
    ("output", "options", "remedy"),
    [
        ("m.onnx", [], "--format onnx"),
        ("m.TFLITE", [], "--format tflite"),
        ("m.onnx", ["--format", "tflite"], "--format onnx"),
        ("m.tflite", ["--format", "graph-def"], "--format tflite"),
    ],
)
def test_an_output_that_disagrees_with_the_format_is_a_usage_error(tmp_path, output, options, remedy):
    result = cli("convert", MODEL, tmp_path / output, *options)

    assert result.code == 2
    assert f"Pass {remedy}" in result.err
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("form", ["onnx", "tflite"])
@pytest.mark.parametrize(
    "option",
    [
        *(["--as-text"], ["--keep-variables"], ["--warmup"], ["--fuse"], ["--target", "1.15"], ["--tags", "gpu"]),
        *(["--model-version", "1"], ["--image-input", "0to1"], ["--labels", "labels.txt"]),
    ],
    ids=lambda option: option[0],
)
def test_an_option_that_the_format_cannot_honour_is_a_usage_error(tmp_path, form, option):
    result = cli("convert", MODEL, tmp_path / f"m.{form}", "--format", form, *option)

    assert result.code == 2
    assert f"{option[0]} cannot be combined with --format {form}" in result.err


def test_onnx_is_not_quantised(tmp_path):
    result = cli("convert", MODEL, tmp_path / "m.onnx", "--format", "onnx", "--quantize", "int8")

    assert (result.code, "--quantize cannot be combined" in result.err) == (2, True)


@pytest.mark.parametrize(("form", "start"), [("onnx", ONNX_START), ("tflite", TFLITE_START)])
def test_without_its_packages_each_command_says_what_to_install(tmp_path, monkeypatch, form, start):
    monkeypatch.setitem(extras._PACKAGES, form, {"no_such_module": "no-such-package"})
    file = tmp_path / "given"
    file.write_bytes(start)
    remedy = "Python 3.10 to 3.14" if form == "tflite" and sys.version_info < (3, 9) else f"[{form}]"

    for command in (
        ["convert", MODEL, tmp_path / "new", "--format", form],
        ["inspect", file],
        ["verify", MODEL, file, "--quick"],
    ):
        result = cli(*command)
        assert (result.code, remedy in " ".join(result.err.split())) == (3, True)


@pytest.mark.parametrize(("start", "what"), [(ONNX_START, "ONNX"), (TFLITE_START, "TensorFlow Lite model")])
def test_such_a_file_is_no_model_to_convert(tmp_path, start, what):
    (tmp_path / "m.h5").write_bytes(start)

    result = cli("convert", tmp_path / "m.h5")

    assert (result.code, what in result.err, "not a Keras file" in result.err) == (3, True, True)
