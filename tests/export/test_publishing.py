"""Nothing is lost: not the previous export, and not the user's own files."""

import errno
import os
import shutil
import signal
from pathlib import Path

import pytest

import k2sm
from k2sm.jobs import shaping
from k2sm.stack import system
from support import SAMPLES, cli, contents, edit_weight, python

SIGNAL_BEFORE_PUBLISHING = """
import os, sys
from k2sm.export.publishing import Destination
from k2sm.cli import main
number = int(sys.argv.pop())
Destination.publish = lambda *arguments: os.kill(os.getpid(), number)
main()
"""
FULL_DISK = """
import resource, signal
from k2sm.cli import main
import k2sm.jobs.exporting, k2sm.stack
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))
main()
"""


@pytest.fixture
def model(tmp_path):
    return Path(shutil.copyfile(SAMPLES / "shapes.h5", tmp_path / "model.h5"))


@pytest.fixture
def export(model):
    return Path(k2sm.convert(model, model.parent / "export", verify=False)["export"])


def names_in(folder):
    return sorted(path.name for path in folder.iterdir())


def test_a_previous_export_is_replaced_without_asking(model, export):
    assert k2sm.convert(model, export, output_key="scores")["outputs"][0]["key"] == "scores"
    assert k2sm.inspect(export)["meta_graphs"][0]["signatures"]["serving_default"]["outputs"][0]["key"] == "scores"
    assert names_in(model.parent) == ["export", "model.h5"]


@pytest.mark.parametrize(
    "alter",
    [lambda export: (export / "labels.txt").write_text("cat"), lambda export: shutil.rmtree(export / "assets.extra")],
    ids=["added-file", "other-tool"],
)
def test_what_may_be_the_users_needs_force(model, export, alter):
    alter(export)
    before = contents(export)
    with pytest.raises(k2sm.K2smError, match="--force"):
        k2sm.convert(model, export, verify=False)
    assert contents(export) == before
    k2sm.convert(model, export, verify=False, force=True)
    assert sorted(contents(export)) == ["assets.extra/k2sm.json", "saved_model.pb"]


def test_other_folders_and_files_are_refused_even_with_force(model, export, tmp_path):
    (tmp_path / "photos").mkdir()
    (tmp_path / "photos" / "cat.jpg").write_bytes(b"cat")
    shutil.copyfile(model, export / "model.h5")
    (tmp_path / "link.h5").symlink_to(export / "model.h5")
    before = contents(tmp_path)
    for arguments in (
        [model, tmp_path / "photos"],
        [model, tmp_path],
        [model, model],
        [model, model, "--format", "graph-def"],
        [model, tmp_path / "photos" / "cat.jpg", "--format", "graph-def"],
        [export / "model.h5", export],
        [tmp_path / "link.h5", export],
    ):
        assert cli("convert", *arguments, "--force").code == 3
    assert contents(tmp_path) == before


def test_a_link_to_the_export_stays_a_link(model, export):
    link = model.parent / "current"
    link.symlink_to(export)
    k2sm.convert(model, link)
    assert link.is_symlink()
    assert k2sm.verify(export)["passed"]


def test_a_mismatch_leaves_the_previous_export(model, export):
    before = contents(export)
    result = cli("convert", model, export, "--quantize", "int8", "--atol", "0")
    assert result.code == 1
    assert "differ" in result.err
    assert contents(export) == before
    assert names_in(model.parent) == ["export", "model.h5"]


def test_a_full_disk_leaves_the_previous_export(model, export):
    before = contents(export)
    result = python("-c", FULL_DISK, "convert", model, export)
    assert result.returncode == 3
    assert os.strerror(errno.EFBIG) in result.stderr
    assert contents(export) == before
    assert names_in(model.parent) == ["export", "model.h5"]


def test_ctrl_c_leaves_the_previous_export(model, export):
    before = contents(export)
    # A shell starts background jobs with Ctrl-C ignored.
    script = f"import signal; signal.signal(signal.SIGINT, signal.SIG_DFL)\n{SIGNAL_BEFORE_PUBLISHING}"
    result = python("-c", script, "convert", model, export, int(signal.SIGINT))
    assert result.returncode == 130
    assert "Traceback" not in result.stderr
    assert contents(export) == before
    assert names_in(model.parent) == ["export", "model.h5"]


def test_a_kill_leaves_the_previous_export_and_the_next_run_clears_up(model, export):
    before = contents(export)
    assert python("-c", SIGNAL_BEFORE_PUBLISHING, "convert", model, export, int(signal.SIGKILL)).returncode == -9
    assert contents(export) == before
    assert len(names_in(model.parent)) == 3
    k2sm.convert(model, export)
    assert names_in(model.parent) == ["export", "model.h5"]


@pytest.mark.parametrize("fails", [False, True])
def test_without_an_atomic_swap_the_previous_export_comes_back(model, export, monkeypatch, fails):
    def rename(source, target):
        if fails and source.name == "new" and not target.exists():
            raise OSError(errno.EIO, "Input/output error")
        real_rename(source, target)

    real_rename, before = os.rename, contents(export)
    monkeypatch.setattr(system, "exchange", lambda one, other: False)
    monkeypatch.setattr(os, "rename", rename)

    assert cli("convert", model, export).code == (3 if fails else 0)
    assert (contents(export) == before) == fails
    assert names_in(model.parent) == ["export", "model.h5"]


def test_a_file_that_changes_meanwhile_is_not_published(model, monkeypatch):
    optimise = shaping.optimise
    monkeypatch.setattr(shaping, "optimise", lambda graph: os.utime(model, (1, 1)) or optimise(graph))
    with pytest.raises(k2sm.K2smError, match="changed"):
        k2sm.convert(model)
    assert names_in(model.parent) == ["model.h5"]


def test_versions_count_up_and_are_never_overwritten(model, tmp_path):
    served = tmp_path / "served"
    assert k2sm.convert(model, served, model_version=9, verify=False)["export"] == str(served / "9")
    assert k2sm.convert(model, served, model_version="next", verify=False)["export"] == str(served / "10")
    with pytest.raises(k2sm.K2smError, match="never overwritten"):
        k2sm.convert(model, served, model_version=9)
    assert names_in(served) == ["10", "9"]


def test_an_unchanged_export_is_only_touched(model, export):
    first = k2sm.convert(model, export)
    os.utime(export / "saved_model.pb", (1, 1))

    again = k2sm.convert(model, export)

    assert again == {**first, "up_to_date": True}
    assert (export / "saved_model.pb").stat().st_mtime >= model.stat().st_mtime


def test_any_change_converts_again(model, export, tmp_path):
    (tmp_path / "mine.py").write_text("UNUSED = True")
    layer = next(layer["name"] for layer in k2sm.inspect(model)["layers"] if layer["class"] == "Dense")
    for change in (
        lambda: None,
        lambda: edit_weight(SAMPLES / "shapes.h5", model, layer, "bias", lambda bias: bias + 1),
        lambda: (export / "saved_model.pb").write_bytes(b""),
    ):
        change()
        runs = [k2sm.convert(model, export, verify=False, custom_objects=tmp_path / "mine.py") for _ in range(2)]
        assert [report["up_to_date"] for report in runs] == [False, True]
