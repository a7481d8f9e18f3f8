"""The installed k2sm.exe on Windows. tools/test_windows.sh runs these under Wine."""

import ctypes
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from k2sm.errors import K2smError
from k2sm.export.publishing import Destination
from k2sm.stack import system
from support import SAMPLES, contents

pytestmark = pytest.mark.skipif(sys.platform != "win32", reason="see tools/test_windows.sh")

COMMAND = Path(sys.prefix, "Scripts", "k2sm.exe")
NAME = "modèle 模型"
STOPPED_IN_C = """
import ctypes, pathlib, signal, sys, threading
from k2sm import api, cli
from k2sm.export import staging

def job(path, **options):
    with staging.place_in(pathlib.Path(path)) as staged:
        staged.mkdir()
        threading.Timer(0.2, getattr(ctypes.CDLL("ucrtbase"), "raise"), [number]).start()  # as the console does
        ctypes.windll.kernel32.Sleep(100_000)

number, api.inspect = int(getattr(signal, sys.argv.pop())), job
cli.main()
"""


def run(*command, **options):
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
    return subprocess.run(list(map(str, command)), timeout=400, **options)


def report_of(*arguments):
    result = run(COMMAND, *arguments, "--json")
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def names_in(folder):
    return sorted(path.name for path in folder.iterdir())


def publish(output):
    destination = Destination(output, False, True, None, [])
    with destination.staging() as staged:
        staged.mkdir()
        (staged / "saved_model.pb").write_bytes(os.urandom(8))
        return destination.publish(staged)


def test_the_three_commands_under_names_outside_the_code_page(tmp_path):
    folder = tmp_path / NAME
    folder.mkdir()
    model, export = shutil.copyfile(SAMPLES / "shapes.h5", folder / f"{NAME}.h5"), folder / f"{NAME}_savedmodel"

    assert report_of("inspect", model)["parameters"] > 0
    assert report_of("convert", model)["verification"]["passed"]
    assert report_of("convert", model)["up_to_date"]
    assert not report_of("convert", model, "--keep-variables", "--warmup", "--quick")["frozen"]
    assert (export / "variables" / "variables.index").exists()
    assert report_of("verify", model, export, "--quick")["passed"]
    assert names_in(folder) == [model.name, export.name]


def test_the_next_version_in_a_long_path(tmp_path):
    served = tmp_path / ("a" * (180 - len(str(tmp_path))))
    (served / "0007").mkdir(parents=True)
    report = report_of("convert", SAMPLES / "sentiment.h5", served, "--model-version", "next", "--quick")
    assert report["export"] == str(served / "8")
    assert names_in(served) == ["0007", "8"]


def test_a_path_that_is_too_long_is_refused_at_once(tmp_path, monkeypatch):
    monkeypatch.setattr(system, "_has_long_paths", lambda: False)
    with pytest.raises(K2smError, match="LongPathsEnabled"):
        publish(tmp_path / ("a" * 200))


@pytest.mark.parametrize("name", ["CON", "nul.pb", "aux/export", "what?", "a:b", "dot.", "space "])
def test_reserved_names_are_refused(tmp_path, name):
    with pytest.raises(K2smError, match="does not allow"):
        publish(Path(f"{tmp_path}/{name}"))
    assert not names_in(tmp_path)


def test_an_export_that_cannot_be_moved_stays_as_it_was(tmp_path, monkeypatch):
    def rename(source, target):  # Wine moves a folder that holds an open file, and Windows does not
        if source.name == "export":
            raise ctypes.WinError(5)
        real_rename(source, target)

    before, real_rename = contents(publish(tmp_path / "export")), os.rename
    monkeypatch.setattr(os, "rename", rename)
    with pytest.raises(K2smError, match="another program"):
        publish(tmp_path / "export")
    assert contents(tmp_path / "export") == before
    assert names_in(tmp_path) == ["export"]


def test_a_read_only_file_stays_so_and_leaves_nothing_behind(tmp_path):
    graph = publish(tmp_path / "export") / "saved_model.pb"
    graph.chmod(0o444)
    publish(tmp_path / "export")
    assert not os.access(graph, os.W_OK)
    assert names_in(tmp_path) == ["export"]


@pytest.mark.parametrize(("name", "code"), [("SIGINT", 130), ("SIGBREAK", 149)])
def test_ctrl_c_and_ctrl_break_stop_a_c_call(tmp_path, name, code):
    result = run(sys.executable, "-I", "-c", STOPPED_IN_C, "inspect", tmp_path, name)
    assert result.returncode == code, result.stderr
    assert not names_in(tmp_path)


@pytest.mark.parametrize(
    ("encoding", "shown"), [("", r"modèle \u6a21\u578b"), ("cp437", r"modèle \u6a21\u578b"), ("utf-8", NAME)]
)
def test_a_pipe_gets_its_own_encoding(tmp_path, encoding, shown):
    result = run(COMMAND, "inspect", tmp_path / NAME, env={**os.environ, "PYTHONIOENCODING": encoding})
    assert result.returncode == 3
    assert shown in result.stderr.decode(encoding or "mbcs")


def test_nul_is_no_terminal_and_a_closed_pipe_no_mismatch():
    with open(os.devnull, "w") as nul:
        assert not system.is_terminal(nul)
    reading, writing = os.pipe()
    os.close(reading)
    assert run(COMMAND, "inspect", SAMPLES / "housing.h5", stdout=writing).returncode == 141
    os.close(writing)
