"""convert, inspect and verify of a project, from another folder than the file's."""

import json
import shutil

import pytest

import k2sm
from support import SAMPLES, cli, edit_weight, python

PROJECT = """
quick: true
exports:
  served/housing:
    model: housing.h5
    model-version: next
  served/both:
    meta-graphs:
      serve:
        signatures: {house: housing.h5, shape: shapes.h5}
      serve,small: {model: shapes.h5, quantize: float16}
"""


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(SAMPLES, "deploy")
    (tmp_path / "deploy/k2sm.yaml").write_text(PROJECT)
    return "deploy/k2sm.yaml"


def test_a_project_builds_what_is_out_of_date_and_verifies_each_part(tmp_path, project):
    served = tmp_path / "deploy/served"

    housing, both = k2sm.convert(project, jobs=1)["models"]

    assert (housing["export"], both["export"]) == (str(served / "housing/1"), str(served / "both"))
    assert [(part["tags"], part["signatures"]) for part in both["parts"]] == [
        (["serve"], ["house"]),
        (["serve"], ["shape"]),
        (["serve", "small"], ["serving_default"]),
    ]
    assert cli("convert", project).out.endswith("In all: 2 up to date.\n")

    layer = k2sm.inspect(SAMPLES / "housing.h5")["outputs"][0]["name"]
    edit_weight(SAMPLES / "housing.h5", tmp_path / "deploy/housing.h5", layer, "bias", lambda bias: bias + 1)
    (newer,) = k2sm.convert(project, "served/housing")["models"]
    assert newer["export"] == str(served / "housing/2")

    result = cli("verify", project, "--jobs", 1, "--json")
    report = json.loads(result.out)
    assert (result.code, report["passed"]) == (1, False)
    assert [one["passed"] for one in report["models"]] == [True, False, True, True]
    assert report["models"][1]["place"] == {"tags": ["serve"], "signature": "house"}


def test_an_export_that_is_not_there_fails_verification(project):
    result = cli("verify", project, "served/housing")
    assert result.code == 3
    assert "served/housing/1: This export is not there." in result.err


def test_inspect_lists_each_part_without_tensorflow(project):
    result = python("-c", "import sys; sys.modules['tensorflow'] = None; import k2sm.__main__", "inspect", project)

    rows = [" ".join(line.split()) for line in result.stdout.splitlines()]
    assert (result.returncode, len(rows)) == (0, 5)
    assert rows[4].startswith("deploy/served/both (serve,small: serving_default) deploy/shapes.h5 hdf5")
