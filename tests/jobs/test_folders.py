"""In a folder, each model is converted whatever lies beside it."""

import shutil

import h5py
import numpy as np

import k2sm
from support import SAMPLES


def test_a_folder_converts_each_model_and_goes_on_after_a_bad_one(tmp_path):
    folder = tmp_path / "models"
    folder.mkdir()
    (folder / "a.h5").write_bytes(b"<html>")
    (folder / "b é.net").write_bytes((SAMPLES / "housing.h5").read_bytes())
    (folder / "notes.txt").write_text("not a model")

    bad, good = k2sm.convert(folder, tmp_path / "out")["models"]

    assert "HTML" in bad["error"]["cause"]
    assert good["export"] == str(tmp_path / "out" / "b é")
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["b é"]
    assert k2sm.verify(good["export"])["passed"]


def test_no_other_file_stands_in_a_models_way(tmp_path):
    shutil.copyfile(SAMPLES / "housing.h5", tmp_path / "a.h5")
    np.savez(tmp_path / "a.npz", np.zeros(3))
    with h5py.File(tmp_path / "a.mat", "w") as file:
        file["samples"] = np.zeros(3)
    (tmp_path / "a.keras").write_text("<html>")
    (tmp_path / "a.txt").touch(mode=0)
    (tmp_path / "a.log").symlink_to("nowhere")

    report = k2sm.convert(tmp_path, tmp_path / "out", verify=False)

    good, bad = report["models"]
    assert good["export"] == str(tmp_path / "out" / "a")
    assert "HTML" in bad["error"]["cause"]
    assert str(tmp_path / "a.mat") in [one["file"] for one in report["skipped"]]


def test_two_models_of_one_name_do_not_overwrite_each_other(tmp_path):
    for name in ("a.h5", "a.net"):
        shutil.copyfile(SAMPLES / "housing.h5", tmp_path / name)
    reports = k2sm.convert(tmp_path, tmp_path / "out")["models"]
    assert [report["error"]["cause"] for report in reports] == ["Another model in this folder is also named a."] * 2
