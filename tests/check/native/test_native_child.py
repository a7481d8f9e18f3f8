"""The child process and its pipe. None of this needs Keras."""

import ast
import contextlib
import io
import shutil
import sys
from pathlib import Path

import h5py
import hypothesis
import numpy as np
import pytest
from hypothesis.extra import numpy as arrays
from native_support import native

from k2sm import K2smError
from k2sm.check.references.native import NativeKeras, Unavailable, child, reusing_children
from k2sm.check.references.native.script import wire
from k2sm.check.references.native.staging import GuardedModel, StagedModel
from k2sm.source.reader import read_source
from k2sm.source.shared_file import FileChanged
from support import SAMPLES, python

MODEL = SAMPLES / "shapes.h5"
needs_a_shell = pytest.mark.skipif(sys.platform == "win32", reason="the interpreter is a shell script")


def interpreter(folder, commands):
    path = folder / "python"
    path.write_text(f"#!/bin/sh\n{commands}\n")
    path.chmod(0o755)
    return path


@pytest.fixture
def fake_tensorflow(tmp_path, monkeypatch):
    """Give the child a TensorFlow of this source, and no Keras."""

    def install(source):
        (tmp_path / "site").mkdir()
        (tmp_path / "site" / "tensorflow.py").write_text(source)
        for name in ("keras", "tf_keras"):
            (tmp_path / "site" / f"{name}.py").write_text("raise ImportError('not here')")
        monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))

    return install


def round_trip(message):
    pipe = io.BytesIO()
    wire.send(pipe, message)
    pipe.seek(0)
    return wire.receive(pipe)


@hypothesis.given(
    arrays.arrays(
        arrays.scalar_dtypes().filter(lambda dtype: dtype.kind in "biufc"), arrays.array_shapes(min_dims=0, min_side=0)
    )
)
def test_an_array_crosses_the_pipe_unchanged(array):
    (got,) = round_trip({"arrays": [array.T]})["arrays"]
    assert (got.dtype, got.shape, got.tobytes()) == (array.dtype, array.T.shape, array.T.tobytes())


def test_strings_cross_the_pipe_as_bytes():
    assert round_trip(np.array([[b"\xff\0"], ["é"]], object)).tolist() == [[b"\xff\0"], [b"\xc3\xa9"]]


def test_importing_the_package_imports_no_tensorflow():
    assert (
        python("-c", "import sys, k2sm.check.references.native; sys.exit('tensorflow' in sys.modules)").returncode == 0
    )


def test_the_script_imports_nothing_of_k2sm():
    files = list(Path(wire.__file__).parent.glob("*.py"))
    nodes = [node for file in files for node in ast.walk(ast.parse(file.read_text()))]
    names = {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    names |= {node.module for node in nodes if isinstance(node, ast.ImportFrom) and not node.level}
    assert "numpy" in names
    assert not [name for name in names if name.startswith("k2sm")]


def test_a_missing_interpreter_is_unavailable(tmp_path):
    with native(MODEL, tmp_path / "absent") as reference, pytest.raises(Unavailable, match="cannot be started"):
        reference.wait()
    assert reference.name == "python"


def test_a_file_that_is_saved_again_after_the_guards_is_not_copied(tmp_path):
    path = Path(shutil.copy(MODEL, tmp_path))
    with contextlib.ExitStack() as files:
        guarded = GuardedModel(path, read_source(path, None, files), files)
        path.write_bytes(MODEL.read_bytes() + b"more")
        with pytest.raises(FileChanged):
            StagedModel(guarded, tmp_path)


def test_a_file_that_is_replaced_after_its_reading_meets_the_guards_again(tmp_path):
    path, other = Path(shutil.copy(MODEL, tmp_path)), Path(shutil.copy(MODEL, tmp_path / "other.h5"))
    with h5py.File(other, "r+") as file:
        file["elsewhere"] = h5py.ExternalLink("absent.h5", "/")
    with contextlib.ExitStack() as files:
        source = read_source(path, None, files)
        other.replace(path)
        with pytest.raises(K2smError, match="HDF5 link"):
            GuardedModel(path, source, files)


def test_a_child_that_dies_is_unavailable(fake_tensorflow):
    fake_tensorflow("import os; print('out of luck'); os._exit(7)")
    with native(MODEL) as reference, pytest.raises(Unavailable, match=r"status 7.*out of luck"):
        reference.run([])


def test_a_child_that_hangs_is_unavailable_and_ended(fake_tensorflow, monkeypatch):
    fake_tensorflow("import time; time.sleep(1000)")
    monkeypatch.setattr(child, "PATIENCE_SECONDS", 0.1)
    with native(MODEL) as reference:
        with pytest.raises(Unavailable, match="no answer"):
            reference.wait()
        assert reference._child.process.poll() is not None


def test_a_busy_child_ends_with_its_input(fake_tensorflow):
    fake_tensorflow("import time; time.sleep(1000)")
    with contextlib.ExitStack() as resources:
        process = NativeKeras.start(None, resources)._child.process
        process.stdin.close()
        assert process.wait(timeout=60) == 0


def test_a_busy_child_is_not_kept_and_an_idle_one_only_within_the_block(fake_tensorflow, monkeypatch):
    monkeypatch.setattr("k2sm.check.references.native.reference._SECONDS_OF_A_NEW_CHILD", 0)
    fake_tensorflow("import time; time.sleep(1000)")
    with reusing_children():
        with contextlib.ExitStack() as resources:
            first = NativeKeras.start(None, resources)._child
        with native(MODEL) as reference:
            assert reference._child is first
        assert first.process.poll() is not None
        with contextlib.ExitStack() as resources:
            second = NativeKeras.start(None, resources)._child
        assert second.process.poll() is None
    assert second.process.poll() is not None


def test_a_child_that_is_soon_done_is_waited_for_and_kept(fake_tensorflow, monkeypatch):
    monkeypatch.setattr("k2sm.check.references.native.reference._SECONDS_OF_A_NEW_CHILD", 60)
    fake_tensorflow("import time; time.sleep(0.3)")
    with reusing_children():
        with native(MODEL) as reference:
            pass
        assert child.Child.take(None, one_dnn=False) is reference._child
        reference._child.release()
        other = child.Child.take(None, one_dnn=True)
        other.release()
        assert other is not reference._child
        assert child.Child.take(None, one_dnn=True) is other
        other.stop()


@needs_a_shell
def test_noise_and_the_working_folder_reach_nothing(fake_tensorflow, tmp_path, monkeypatch, capfd):
    fake_tensorflow("import os; os.write(1, b'noise'); os.write(2, b'noise')")
    for name in ("numpy", "json", "tensorflow", "keras"):
        (tmp_path / f"{name}.py").write_text("import os; os._exit(9)")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", f":.:{tmp_path / 'site'}")
    launcher = interpreter(tmp_path, f'printf "Welcome\\nback"; exec "{sys.executable}" "$@"')
    with native(MODEL, launcher) as reference, pytest.raises(Unavailable, match=r"No Keras.*not here"):
        reference.wait()
    assert capfd.readouterr() == ("", "")
