"""TensorFlow's and Keras's own ways to load a SavedModel, on every form of the export."""

import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from consumer_models import KINDS, WRITERS
from loaders import through_c_loader, through_saved_model_load

from support import meta_graph_of, predict


@pytest.fixture(params=[through_c_loader, through_saved_model_load], ids=["c_loader", "saved_model_load"])
def run(request):
    return request.param


@pytest.mark.parametrize("form", [{}, {"keep_variables": True}, {"as_text": True}], ids=["frozen", "variables", "text"])
def test_exact_forms(convert, writer, kind, form, run):
    export = convert(writer, kind, **form)

    export.assert_matches(run(export.path, "serving_default", export.feeds("key")))


@pytest.mark.parametrize(("quantize", "tolerance"), [("float16", 0.01), ("int8", 0.1)])
def test_quantized_forms(convert, writer, kind, quantize, tolerance, run):
    export = convert(writer, kind, quantize=quantize)

    export.assert_matches(run(export.path, "serving_default", export.feeds("key")), tolerance=tolerance)
    nodes = meta_graph_of(export.path).graph_def.node
    assert quantize in {tf.as_dtype(node.attr["dtype"].type).name for node in nodes if node.op == "Const"}


def test_image_signature_decodes_resizes_and_scales(convert, writer, run):
    export = convert(writer, "cnn", image_input="0to1")
    pixels = np.uint8(export.model.inputs[0] * 255)
    larger = np.uint8(tf.image.resize(pixels, [45, 60]))
    files = [tf.io.encode_png(pixels[0]), tf.io.encode_png(larger[1]), *map(tf.io.encode_jpeg, (pixels[2], larger[3]))]
    decoded = [tf.io.decode_jpeg(file, dct_method="INTEGER_ACCURATE") for file in files]
    resized = np.stack([tf.image.resize(image, [32, 32]) for image in decoded])

    results = run(export.path, "serving_image", {"image_bytes": np.array([file.numpy() for file in files], object)})

    export.assert_matches(results, predict(export.model.keras_model, [resized / 255]))
    export.assert_matches(run(export.path, "serving_default", export.feeds("key")))


def test_keras3_tfsm_layer(convert, writer, kind):
    export = convert(writer, kind)
    (_, first), *others = sorted(export.feeds("key").items())

    layer = keras.layers.TFSMLayer(str(export.path), call_endpoint="serving_default")

    export.assert_matches(layer(first, **dict(others)))


def saved_model_cli(command, export, *arguments):
    program = [Path(sys.executable).with_name("saved_model_cli"), command, "--dir", export.path, *arguments]
    finished = subprocess.run(program, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr
    return finished.stdout


def test_saved_model_cli_shows_the_signature(convert):
    export = convert("sample", "multi")

    shown = saved_model_cli("show", export, "--all")

    assert "signature_def['serving_default']" in shown
    for tensor in [*export.feeds("tensor"), *export.fetches("tensor")]:
        assert f"name: {tensor}" in shown


# Each run imports TensorFlow anew, so each writer and each kind takes part once.
@pytest.mark.parametrize(("writer", "kind"), list(zip(WRITERS, KINDS)))
def test_saved_model_cli_runs(convert, writer, kind, tmp_path):
    export = convert(writer, kind)
    np.savez(tmp_path / "inputs.npz", **export.feeds("key"))
    inputs = ";".join(f"{key}={tmp_path}/inputs.npz[{key}]" for key in export.feeds("key"))

    signature = ["--tag_set", "serve", "--signature_def", "serving_default"]
    saved_model_cli("run", export, *signature, "--inputs", inputs, "--outdir", tmp_path)

    export.assert_matches([np.load(tmp_path / f"{key}.npy") for key in export.fetches("key")])
