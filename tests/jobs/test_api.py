"""A call leaves its process as it was, and gives what the command line gives."""

import gc
import pickle
import shutil

import h5py
import pytest

import k2sm
from k2sm.errors import InternalError
from k2sm.jobs import isolation
from support import IS_REFERENCE, SAMPLES, cli, contents, python

MODEL = SAMPLES / "shapes.h5"
WITH_ONEDNN = """
import os, sys, k2sm
from k2sm.stack.onednn import may_use_onednn
import tensorflow
steps = []
k2sm.convert(*sys.argv[1:], quick=True, progress=lambda step, done, total: steps.append(step))
print(may_use_onednn(), os.environ["TF_ENABLE_ONEDNN_OPTS"], steps[-1])
"""


@pytest.mark.skipif(IS_REFERENCE, reason="TensorFlow 1.15 has no oneDNN")
def test_a_caller_with_onednn_keeps_it_and_gets_the_command_lines_bytes(tmp_path):
    result = python("-c", WITH_ONEDNN, MODEL, tmp_path / "call", env={"TF_ENABLE_ONEDNN_OPTS": "1"})
    assert result.stdout == "True 1 Verifying\n", result.stderr
    assert cli("convert", MODEL, tmp_path / "command", "--quick").code == 0
    assert contents(tmp_path / "call") == contents(tmp_path / "command")


def test_errors_come_back_from_the_child_process(tmp_path, monkeypatch):
    monkeypatch.setattr(isolation, "may_use_onednn", lambda: True)
    with pytest.raises(k2sm.UsageError, match="nowhere") as raised:
        k2sm.convert(MODEL, tmp_path / "export", output_layer="nowhere")
    assert raised.value.file == str(MODEL)
    for error in (k2sm.MismatchError("cause", "remedy", {"passed": False}), InternalError(KeyError("x"), "a pass")):
        copy = pickle.loads(pickle.dumps(error))
        assert (type(copy), str(copy), vars(copy)) == (type(error), str(error), vars(error))


def test_the_collector_keeps_running(tmp_path):
    states = set()
    k2sm.convert(MODEL, tmp_path / "export", verify=False, progress=lambda *step: states.add(gc.isenabled()))
    assert states == {True}


def test_a_misspelt_keyword_is_named():
    with pytest.raises(TypeError, match=r"^convert\(\) got an unexpected keyword argument 'quantise'"):
        k2sm.convert(MODEL, quantise="int8")


def test_inspect_takes_answers(tmp_path):
    model = shutil.copyfile(MODEL, tmp_path / "model.h5")
    with h5py.File(model, "r+") as file:
        file.attrs["backend"] = b"plaidml"
    assert "backend" in " ".join(k2sm.inspect(model)["assumptions"])
    answered = k2sm.inspect(model, assume={"backend": "theano"})
    assert any("theano" in rule for rule in answered["rules"])
    assert cli("inspect", model, "--assume", "nothing=yes").code == 2
