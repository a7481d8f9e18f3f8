"""What a script can count on: the exit code, signals, and that nothing in the working folder runs."""

import contextlib
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from support import ROOT, SAMPLES, python

MODEL = SAMPLES / "housing.h5"
# Stands in for TensorFlow's import, inside a staging folder.
BUSY = """
import ctypes, os, pathlib, signal, sys, tempfile, time
from k2sm import api, cli
from k2sm.export import staging
from k2sm.stack import signals

def swallowing():
    while True:
        try:
            time.sleep(60)
        except BaseException:
            pass

def in_c():
    lock = ctypes.create_string_buffer(256)
    while True:
        ctypes.CDLL(None).pthread_mutex_lock(lock)

def keeping_the_interpreter():
    lock = ctypes.create_string_buffer(256)
    while True:
        ctypes.PyDLL(None).pthread_mutex_lock(lock)

def job(path, **options):
    with staging.place_in(pathlib.Path(path)) as staged:
        staged.mkdir()
        tempfile.mkdtemp()
        os.write(ready, b"!")
        globals()[busy]()

ready, busy, tempfile.tempdir = int(sys.argv.pop()), sys.argv.pop(), sys.argv[2]
api.inspect, signals._GRACE_SECONDS = job, 1 if busy == "keeping_the_interpreter" else 60
signal.signal(signal.SIGINT, signal.SIG_DFL)  # a shell starts background jobs with it ignored
signal.signal(signal.SIGHUP, signal.SIG_DFL)
cli.main()
"""


def start(*arguments, **options):
    environment = {**os.environ, "PYTHONPATH": str(ROOT)}
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
    return subprocess.Popen([sys.executable, *map(str, arguments)], env=environment, text=True, **options)


def stop(folder, busy, number):
    reading, writing = os.pipe()
    process = start("-c", BUSY, "inspect", folder, "--json", busy, writing, pass_fds=[writing], start_new_session=True)
    os.close(writing)
    with open(reading, "rb", buffering=0) as ready:
        assert ready.read(1) == b"!"
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(0.1)  # lets it get busy
        process.send_signal(number)
        out, err = process.communicate(timeout=50)
        assert ready.read() == b"", "a child outlives it"
    return process, out, err


@pytest.mark.parametrize(
    ("busy", "number"), [("swallowing", signal.SIGINT), ("swallowing", signal.SIGHUP), ("in_c", signal.SIGTERM)]
)
def test_a_signal_stops_the_run_and_leaves_nothing(tmp_path, busy, number):
    process, out, err = stop(tmp_path, busy, number)
    assert process.returncode == json.loads(out)["error"]["exit_code"] == 128 + number
    assert err == "Error: Stopped by a signal; there is no partial export.\n"
    assert not list(tmp_path.iterdir())
    with pytest.raises(ProcessLookupError):
        os.killpg(process.pid, 0)


def test_a_signal_stops_c_code_that_keeps_the_interpreter(tmp_path):
    process, _, _ = stop(tmp_path, "keeping_the_interpreter", signal.SIGTERM)
    assert process.returncode in (-signal.SIGKILL, 128 + signal.SIGTERM)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("arguments", [["--help"], ["inspect", MODEL], ["inspect", MODEL, "--json"]], ids=len)
def test_a_closed_pipe_is_no_mismatch(arguments):
    reading, writing = os.pipe()
    os.close(reading)
    process = start("-m", "k2sm", *arguments, stdout=writing)
    os.close(writing)
    assert process.communicate()[1] == ""
    assert process.returncode == 141


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a full disk")
@pytest.mark.parametrize(
    ("rest", "code"),
    [(">/dev/full", 3), (">/dev/full 2>&1", 3), (">&-", 3), ("-q <&- >&- 2>&-", 0), ("--nonsense 2>/dev/full", 2)],
)
def test_output_that_cannot_be_written_is_no_mismatch(rest, code):
    command = ["sh", "-c", f'"$0" -m k2sm inspect "$1" {rest}', sys.executable, str(MODEL)]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == code
    assert "Traceback" not in result.stderr


def test_a_broken_installation_is_no_mismatch():
    result = python("-c", "import sys; sys.modules['h5py'] = None; from k2sm.cli import main; main()", "inspect", MODEL)
    assert result.returncode == 3
    assert "h5py" in result.stderr


def test_what_the_output_cannot_encode_is_spelled_out():
    result = python("-m", "k2sm", "inspect", "模型.h5", env={"PYTHONIOENCODING": "ascii", "PYTHONUTF8": "1"})
    assert result.returncode == 3
    assert r"\u6a21\u578b.h5" in result.stderr


def test_nothing_in_the_working_folder_runs_but_the_custom_objects(tmp_path):
    for name in ("pandas", "PIL", "jax", "pydot", "numpy", "click", "json", "typing", "__future__", "mine"):
        (tmp_path / f"{name}.py").write_text(f"def linear(x, ran=open('{name}.ran', 'w').close()): return x")
    result = python("-m", "k2sm", "convert", MODEL, "export", "--quick", "--custom-objects", "mine", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert [path.name for path in tmp_path.glob("*.ran")] == ["mine.ran"]
