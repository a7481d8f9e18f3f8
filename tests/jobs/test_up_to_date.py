"""An export is up to date only if a fresh run would give the same bytes."""

import json
import shutil

import numpy as np
import pytest

import k2sm
from k2sm.export import fingerprint, manifest
from support import ROOT, SAMPLES, contents, served

MODEL = SAMPLES / "housing.h5"
SCALE = """
import pathlib, keras
class Scale(keras.layers.Layer):
    def call(self, x):
        return x * float(pathlib.Path(__file__).with_name("factor.txt").read_text())
"""


@pytest.mark.parametrize("change", ["code", "numpy"])
def test_another_toolchain_converts_again(tmp_path, monkeypatch, change):
    package = tmp_path / "k2sm"
    package.mkdir()
    (package / "errors.py").write_text("")
    monkeypatch.setattr(fingerprint, "_PACKAGE", package)
    monkeypatch.setattr(fingerprint, "toolchain_sha256", fingerprint.toolchain_sha256.__wrapped__)

    def is_up_to_date():
        return k2sm.convert(MODEL, tmp_path / "export", verify=False)["up_to_date"]

    assert [is_up_to_date(), is_up_to_date()] == [False, True]
    if change == "code":
        (package / "errors.py").write_text("LATER = True")
    else:
        monkeypatch.setattr(np, "__version__", np.__version__ + ".post1")
    assert [is_up_to_date(), is_up_to_date()] == [False, True]


def test_custom_code_is_run_again_and_judged_by_its_result(keras, tmp_path):
    scale, path = type("Scale", (keras.layers.Layer,), {}), tmp_path / "model.h5"
    keras.Sequential([keras.layers.Activation("relu", input_shape=(1,)), scale()]).save(str(path))
    (tmp_path / "scale.py").write_text(SCALE)

    def convert(factor, output="export", **options):
        (tmp_path / "factor.txt").write_text(factor)
        return k2sm.convert(path, tmp_path / output, custom_objects=tmp_path / "scale.py", verify=False, **options)

    reports = [convert(factor) for factor in ("2", "2.0", "50")]
    assert [report["up_to_date"] for report in reports] == [False, True, False]
    assert served(reports[-1], [[[1]]])[0] == 50

    assert [convert("2", "served", model_version=1)["up_to_date"] for _ in range(2)] == [False, True]
    before = contents(tmp_path / "served")
    with pytest.raises(k2sm.K2smError, match="never overwritten"):
        convert("50", "served", model_version=1)
    assert contents(tmp_path / "served") == before


def test_an_export_that_recorded_outputs_vouched_for_is_never_up_to_date(tmp_path):
    plain = k2sm.convert(SAMPLES / "shapes.h5", tmp_path / "export", quick=True)
    images = np.random.RandomState(0).uniform(size=(4, 32, 32, 3)).astype("float32")
    np.save(tmp_path / "x.npy", images)
    np.save(tmp_path / "y.npy", served(plain, [images])[0])
    recorded = {"inputs": tmp_path / "x.npy", "expected": tmp_path / "y.npy"}
    runs = [
        k2sm.convert(SAMPLES / "shapes.h5", tmp_path / "export", quick=True, **options)
        for options in (recorded, recorded, {}, {})
    ]
    assert [report["up_to_date"] for report in runs] == [False, False, False, True]


def test_a_manifest_of_format_1_is_typed_and_names_changed_files(tmp_path):
    folder = tmp_path / "export"
    shutil.copytree(ROOT / "tests/fixtures/exports/format-1/current-variables-int8", folder)
    stored = json.loads((folder / manifest.PATH).read_text())
    recorded = manifest.load(folder)
    assert (recorded.options.quantize, recorded.options.assume, recorded.toolchain_sha256) == ("int8", {}, None)
    assert all(recorded.to_json()[key] == value for key, value in stored.items() if key not in ("format", "options"))
    assert recorded.changed_files(folder) == []

    (folder / "saved_model.pb").write_bytes(b"")
    (folder / "variables/variables.index").unlink()
    (folder / "labels.txt").write_text("cat")
    assert recorded.changed_files(folder) == ["saved_model.pb", "variables/variables.index"]
    for damage in ({"options": []}, {"inputs": [1]}, {"files": 3}, {"options": {"seed": "x"}}):
        assert manifest.Manifest.from_json({**stored, **damage}) is None
