"""In a folder, each model is converted whatever lies beside it."""

import shutil

import h5py
import numpy as np
import pytest

import k2sm
from k2sm.jobs import folders
from support import SAMPLES, cli, contents, python


def test_a_folder_converts_each_model_and_goes_on_after_a_bad_one(tmp_path):
    folder = tmp_path / "models"
    folder.mkdir()
    (folder / "a.h5").write_bytes(b"<html>")
    (folder / "b é.net").write_bytes((SAMPLES / "housing.h5").read_bytes())
    (folder / "notes.txt").write_text("not a model")

    bad, good = k2sm.convert(folder, tmp_path / "out", jobs=1, quick=True)["models"]

    assert "HTML" in bad["error"]["cause"]
    assert good["export"] == str(tmp_path / "out" / "b é")
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["b é"]
    assert k2sm.verify(good["export"])["passed"]


def test_no_other_file_stands_in_a_models_way(tmp_path, planned):
    shutil.copyfile(SAMPLES / "housing.h5", tmp_path / "a.h5")
    np.savez(tmp_path / "a.npz", np.zeros(3))
    with h5py.File(tmp_path / "a.mat", "w") as file:
        file["samples"] = np.zeros(3)
    (tmp_path / "a.keras").write_text("<html>")
    (tmp_path / "a.txt").touch(mode=0)
    (tmp_path / "a.log").symlink_to("nowhere")

    exports, skipped = planned(tmp_path)

    assert exports == {"a.h5": "out/a", "a.keras": "out/a"}  # the second is refused before it writes
    assert list(skipped) == ["a.mat"]


def test_two_models_of_one_name_do_not_overwrite_each_other(tmp_path):
    for name in ("a.h5", "a.net"):
        shutil.copyfile(SAMPLES / "housing.h5", tmp_path / name)
    reports = k2sm.convert(tmp_path, tmp_path / "out")["models"]
    assert [report["error"]["cause"] for report in reports] == ["Another model in this folder is also named a."] * 2


def put(folder, *names, source=SAMPLES / "housing.h5"):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, folder / name)


def touch(folder, *names):
    put(folder, *names, source=SAMPLES / "README.md")


@pytest.fixture
def planned(monkeypatch):
    """Convert nothing, and give each model's export and options, and what was skipped."""

    def run_all(items, jobs, progress):
        return [{**item.about, "export": str(item.arguments[1]), "options": item.arguments[2]} for item in items]

    def plan(folder, output="out", **options):
        monkeypatch.chdir(folder)
        report = k2sm.convert(".", output, **options)
        plan.options = {one["model"]: one.get("options") for one in report["models"]}
        exports = {one["model"]: one.get("export") or one["error"]["cause"] for one in report["models"]}
        return exports, {one["file"]: one["cause"] for one in report["skipped"]}

    monkeypatch.setattr(folders, "run_all", run_all)
    return plan


def test_each_form_is_found_once_in_any_subfolder(tmp_path, planned):
    put(tmp_path, "a.h5", "deep/er/b.hdf5", "deep/no extension", "s/net_00000.weights.h5", "u.keras/model.weights.h5")
    touch(tmp_path, "u.keras/config.json", "u.keras/metadata.json", "v1.2/saved_model.pb", "run/checkpoint")
    touch(tmp_path, "v1.2/variables/variables.index", "v1.2/variables/variables.data-00000-of-00001")
    touch(tmp_path, "run/cp.ckpt.index", "run/cp.ckpt.data-00000-of-00001", "run/lone.index")
    (tmp_path / "s/net.weights.json").write_text('{"weight_map": {"/layers": ["net_00000.weights.h5"]}}')

    assert planned(tmp_path, architecture="net.py:build") == (
        {
            "a.h5": "out/a",
            "deep/er/b.hdf5": "out/deep/er/b",
            "deep/no extension": "out/deep/no extension",
            "run/cp.ckpt": "out/run/cp.ckpt",
            "s/net.weights.json": "out/s/net.weights",
            "u.keras": "out/u",
            "v1.2": "out/v1.2",
        },
        {},
    )
    assert (planned.options["a.h5"].architecture, planned.options["v1.2"].architecture) == ("net.py:build", None)


def test_what_is_no_model_is_listed_and_a_damaged_model_is_not_among_it(tmp_path, planned):
    put(tmp_path, "a.h5", ".git/b.h5", "venv/lib/c.h5", "out/d.h5")
    touch(tmp_path, "venv/pyvenv.cfg", "old/1/saved_model.pb", "old/1/assets.extra/k2sm.json", "a.onnx", "sub/bad.h5")
    touch(tmp_path, "cp.index", "cp.data-00000-of-00001")
    (tmp_path / "sub/loop").symlink_to(tmp_path)
    with h5py.File(tmp_path / "sub/data.h5", "w") as file:
        file["samples"] = np.zeros(3)

    assert planned(tmp_path) == (
        {"a.h5": "out/a", "sub/bad.h5": "out/sub/bad"},
        {
            "a.onnx": "This is neither a Keras file nor a SavedModel.",
            "cp": "A checkpoint holds no architecture, which --architecture gives.",
            "old/1": "This is an export of k2sm's.",
            "out": "This is OUTPUT.",
            "sub/data.h5": "This HDF5 file was not written by Keras 1 or later.",
            "sub/loop": "This is a link to a folder.",
            "venv": "This folder holds installed packages.",
        },
    )


def test_weights_in_a_subfolder_count_when_their_architecture_is_there(keras, tmp_path, planned):
    model = keras.Sequential([keras.layers.Dense(2, input_shape=(3,))])
    model.save_weights(str(tmp_path / "w.h5"))
    put(tmp_path, "alone/w.h5", "paired/w.h5", source=tmp_path / "w.h5")
    (tmp_path / "paired/w.json").write_text(model.to_json())

    exports, skipped = planned(tmp_path)

    assert list(exports) == ["paired/w.h5", "w.h5"]
    assert skipped == {"alone/w.h5": "The file holds weights but no architecture."}


def test_a_file_in_the_folder_keeps_its_export_whatever_the_subfolders_hold(tmp_path, planned):
    put(tmp_path, "a.h5", "a/inner.h5", "b.h5", "sub/c.h5", "sub/c.hdf5")
    touch(tmp_path, "b/saved_model.pb")
    namesake = "Another model in this folder is also named c."

    exports, skipped = planned(tmp_path)

    assert exports == {"a.h5": "out/a", "b.h5": "out/b", "sub/c.h5": namesake, "sub/c.hdf5": namesake}
    assert "inside that of a.h5" in skipped["a/inner.h5"]
    assert "replace that of b.h5" in skipped["b"]
    assert planned(tmp_path, format="graph-def")[0]["a/inner.h5"] == "out/a/inner.pb"


def test_no_export_replaces_a_model(tmp_path, planned):
    put(tmp_path, "a.h5")
    touch(tmp_path, "b/saved_model.pb")
    exports, skipped = planned(tmp_path, ".", force=True)
    assert (exports, list(skipped)) == ({"a.h5": "a"}, ["b"])


def test_a_folder_of_exports_says_so(tmp_path):
    touch(tmp_path, "1/saved_model.pb", "1/assets.extra/k2sm.json")
    for job in (k2sm.convert, k2sm.inspect):
        with pytest.raises(k2sm.K2smError, match="1 was skipped: This is an export of k2sm's"):
            job(tmp_path)


def test_inspect_gives_one_table_without_tensorflow(tmp_path):
    put(tmp_path, "sub/a.h5")
    touch(tmp_path, "bad.h5", "cp.index", "cp.data-00000-of-00001", "saved/saved_model.pb")
    program = "import sys; sys.modules['tensorflow'] = None; from k2sm.cli import main; main()"

    result = python("-c", program, "inspect", ".", cwd=tmp_path)

    heading, bad, checkpoint, saved, model = (" ".join(line.split()) for line in result.stdout.splitlines())
    assert heading == "model form writer parameters size needs"
    assert bad.endswith("neither a Keras file nor a TensorFlow graph.")
    assert checkpoint.endswith("A checkpoint holds no architecture.")
    assert saved.startswith("saved saved-model")
    assert model.startswith("sub/a.h5 hdf5")
    assert f" {k2sm.inspect(SAMPLES / 'housing.h5')['parameters']} " in model
    assert result.returncode == 3


def test_one_worker_gives_each_model_the_bytes_that_it_gets_alone(tmp_path):
    steps = []
    put(tmp_path, "in/a.h5", "in/sub/b.h5")
    put(tmp_path, "in/shapes.h5", source=SAMPLES / "shapes.h5")

    report = k2sm.convert(tmp_path / "in", tmp_path / "out", jobs=1, progress=lambda *step: steps.append(step))

    assert [one["verification"]["references"] for one in report["models"]] == [["k2sm", "keras"]] * 3
    assert contents(tmp_path / "out/a") == contents(tmp_path / "out/sub/b")
    k2sm.convert(SAMPLES / "housing.h5", tmp_path / "alone")
    assert (tmp_path / "alone/saved_model.pb").read_bytes() == (tmp_path / "out/a/saved_model.pb").read_bytes()
    assert [(done, total) for step, done, total in steps if step.endswith("Done")] == [(1, 3), (2, 3), (3, 3)]
    assert cli("convert", tmp_path / "in", tmp_path / "out", "-j", 2).out.endswith("In all: 3 up to date.\n")
