import contextlib
import json
import os
import pty
import shutil
import subprocess
import sys

import pytest

from k2sm import api
from k2sm.jobs import entries
from support import ROOT, SAMPLES, cli, edit_config, edit_weight, python

MODEL = SAMPLES / "shapes.h5"
NO_TENSORFLOW = """
import sys
sys.modules["tensorflow"] = None
from k2sm.cli import main
main()
"""


def test_the_process_prints_one_json_object_and_nothing_else(tmp_path):
    (tmp_path / "noisy.py").write_text(
        "import os\ndef relu(x, noise=[print('noise'), os.write(1, b'noise'), os.write(2, b'noise')]):\n"
        "    return (x + abs(x)) / 2"
    )
    (tmp_path / ".keras").mkdir()
    (tmp_path / ".keras" / "keras.json").write_text(
        '{"backend": "theano", "floatx": "float16", "image_data_format": "channels_first"}'
    )
    model = shutil.copyfile(MODEL, tmp_path / "mon modèle.h5")

    result = python(
        "-m", "k2sm", "convert", model, "--json", "--custom-objects", "noisy", cwd=tmp_path, env={"HOME": str(tmp_path)}
    )

    assert (result.returncode, result.stderr) == (0, "")
    report = json.loads(result.stdout)
    assert report["ok"]
    assert report["export"] == str(tmp_path / "mon modèle_savedmodel")
    assert report["inputs"][0]["dtype"] == "float32"


def test_importing_tensorflow_leaves_keras_for_later_and_unharmed():
    script = """
import sys
from k2sm import stack
tf = stack.import_tensorflow()
assert "keras" not in sys.modules
assert tf.keras.optimizers.SGD()
"""
    result = python("-c", script)
    assert result.returncode == 0, result.stderr


def test_quick_answers_never_import_tensorflow(tmp_path):
    assert cli("convert", MODEL, tmp_path / "export").code == 0
    unknown = edit_config(
        MODEL, tmp_path / "custom.h5", lambda config: config["config"]["layers"][-1].update(class_name="Mine")
    )
    for arguments, code, text in (
        (["convert", "--help"], 0, "Examples:"),
        (["inspect", MODEL], 0, "BatchNormalization"),
        (["inspect", unknown], 0, "--custom-objects"),
        (["convert", unknown], 3, "Mine"),
        (["convert", MODEL, tmp_path / "export"], 0, "up to date"),
    ):
        result = python("-c", NO_TENSORFLOW, *arguments)
        assert result.returncode == code
        assert text in (result.stderr if code else result.stdout)


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ("--format graph-def --keep-variables", "no variables"),
        ("--format graph-def --model-version 1", "no versions"),
        ("--no-verify --rtol 0", "only verification"),
        ("--force --model-version 1", "never overwritten"),
        ("--model-version latest", "whole number"),
        ("--input-shape 1,2", "KEY="),
        ("--batch-size 0", "1 or more"),
        ("--atol nan", "finite"),
        ("--quantize int4", "int8"),
        ("--nonsense", "--nonsense"),
        ("--rtol", "requires an argument"),
        ("--image-input -1to1 --format graph-def", "no signatures"),
    ],
)
def test_wrong_usage_says_why_in_json_too(tmp_path, options, reason):
    result = cli("convert", MODEL, tmp_path / "export", "--json", *options.split())
    assert result.code == 2
    assert reason in json.loads(result.out)["error"]["cause"]
    assert reason in result.err


def test_a_failed_verify_exits_1_and_names_the_layer(tmp_path):
    layer = api.inspect(MODEL)["outputs"][0]["name"]
    faulty = edit_weight(MODEL, tmp_path / "faulty.h5", layer, "kernel", lambda kernel: kernel * 1.01)
    quiet = cli("convert", faulty, tmp_path / "export", "--quiet")
    assert (quiet.code, quiet.out, quiet.err) == (0, "", "")

    text, as_json = (cli("verify", MODEL, tmp_path / "export", *options) for options in (["--quiet"], ["--json"]))

    assert text.code == as_json.code == 1
    assert f"First diverging layer: {layer}" in text.out
    assert json.loads(as_json.out)["first_diverging_layer"] == layer


def test_a_bad_file_in_a_folder_shows_in_the_exit_code(tmp_path):
    (tmp_path / "a.h5").write_bytes(b"")
    shutil.copyfile(MODEL, tmp_path / "b.h5")
    result = cli("convert", tmp_path, tmp_path / "out")
    assert result.code == 3
    assert "a.h5: The file is empty" in result.err
    assert (tmp_path / "out" / "b" / "saved_model.pb").exists()


def test_an_internal_error_has_a_traceback_only_with_debug(monkeypatch):
    monkeypatch.setattr(entries, "describe_keras_file", lambda *arguments: 1 / 0)
    plain, debug = cli("inspect", MODEL), cli("inspect", MODEL, "--debug")
    assert plain.code == debug.code == 3
    assert "Traceback" not in plain.err
    assert "Traceback" in debug.err


def on_a_terminal(*arguments):
    master, terminal = pty.openpty()
    environment = {**os.environ, "PYTHONPATH": str(ROOT), "TERM": "xterm", "COLUMNS": "80"}
    process = subprocess.Popen(
        [sys.executable, "-m", "k2sm", *map(str, arguments)], stdout=terminal, stderr=terminal, env=environment
    )
    os.close(terminal)
    chunks = []
    with contextlib.suppress(OSError), open(master, "rb", buffering=0) as screen:  # Linux ends a terminal with EIO
        chunks.extend(iter(lambda: screen.read(4096), b""))
    process.wait()
    return b"".join(chunks).decode()


def test_names_from_a_file_stay_plain_text(tmp_path):
    name = "[red]:smile:\x1b]0;title\x07\u202e"
    path = edit_config(
        MODEL, tmp_path / "model.h5", lambda config: config["config"]["layers"][-1].update(class_name=name)
    )
    piped = cli("inspect", path).out + cli("convert", path).err
    assert "\x1b" not in piped
    for text in (piped, on_a_terminal("inspect", path)):
        assert r"[red]:smile:\x1b]0;title\x07\u202e" in text
        assert "\x07" not in text


def test_a_terminal_shows_progress(tmp_path):
    screen = on_a_terminal("convert", MODEL, tmp_path / "export")
    assert "Importing TensorFlow" in screen
    assert "Verified:" in screen
