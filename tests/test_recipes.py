"""Run what docs/recipes.md shows."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys

import numpy as np
import tensorflow as tf

import c_loader
import k2sm
from support import ROOT, SAMPLES

RECIPES = (ROOT / "docs" / "recipes.md").read_text(encoding="utf-8")


def install_k2sm_command(folder, monkeypatch):
    """Put this checkout on PATH as `k2sm`, whether or not it is installed."""
    folder.mkdir()
    command = folder / "k2sm"
    python, root = shlex.quote(sys.executable), shlex.quote(str(ROOT))
    command.write_text(f'#!/bin/sh\nPYTHONPATH={root} exec {python} -m k2sm "$@"\n')
    command.chmod(0o755)
    monkeypatch.setenv("PATH", str(folder), prepend=os.pathsep)


def make(folder, *arguments):
    # The make that runs these tests would pass its own flags down.
    environment = {name: value for name, value in os.environ.items() if name not in ("MAKEFLAGS", "MAKELEVEL")}
    return subprocess.run(["make", "-j", *arguments], cwd=folder, env=environment, capture_output=True, text=True)


def test_pattern_rule_converts_in_parallel_and_only_what_changed(tmp_path, monkeypatch):
    install_k2sm_command(tmp_path / "bin", monkeypatch)
    (tmp_path / "Makefile").write_text(re.search(r"```make\n(.*?)```", RECIPES, re.S).group(1))
    models, exports = tmp_path / "models", tmp_path / "exports"
    models.mkdir()
    for name in ("housing", "shapes"):
        shutil.copy(SAMPLES / f"{name}.h5", models)

    first = make(tmp_path)
    assert first.returncode == 0, first.stderr
    assert sorted(os.listdir(exports)) == ["housing", "shapes"]
    for name in ("housing", "shapes"):
        assert k2sm.verify(models / f"{name}.h5", exports / name)["passed"]

    second = make(tmp_path)
    assert second.returncode == 0
    assert "k2sm" not in second.stdout

    graph = exports / "shapes" / "saved_model.pb"
    os.utime(graph, (0, 0))
    refreshed = make(tmp_path).stdout
    assert "up to date" in refreshed
    assert "housing" not in refreshed
    assert "k2sm" not in make(tmp_path).stdout

    before = graph.read_bytes()
    (models / "shapes.h5").write_bytes(b"not a model")
    os.utime(graph, (0, 0))
    assert make(tmp_path).returncode != 0
    assert graph.read_bytes() == before


def test_project_rules_build_all_or_one_export(tmp_path):
    (tmp_path / "Makefile").write_text(re.findall(r"```make\n(.*?)```", RECIPES, re.S)[1])
    for name in ("cats.h5", "encoder.h5", "decoder.h5"):
        (tmp_path / name).touch()
    (tmp_path / "served/cats").mkdir(parents=True)
    assert make(tmp_path, "-n").stdout == "k2sm convert k2sm.yaml\n"
    assert make(tmp_path, "-n", "served/cats").stdout == "k2sm convert k2sm.yaml served/cats\n"


def test_serving_request_fits_the_published_version(tmp_path):
    request = json.loads(re.search(r"^curl .* -d '(.*)'$", RECIPES, re.M).group(1))["inputs"]

    report = k2sm.convert(SAMPLES / "housing.h5", tmp_path / "housing", model_version="next", warmup=True)

    assert list(request) == [end["key"] for end in report["inputs"]]
    feeds = {end["tensor"]: np.array(request[end["key"]], end["dtype"]) for end in report["inputs"]}
    (price,) = c_loader.run(tmp_path / "housing" / "1", feeds, ["price:0"])
    np.testing.assert_allclose(price, [[1.3 * np.exp(0.15 + 0.1 - 0.02)]], rtol=0.1)  # the formula that it learnt


def test_keys_name_the_nodes_of_a_graph_def(tmp_path):
    names = {"input_key": ["in0", "in1"], "output_key": ["out0", "out1"]}

    k2sm.convert(SAMPLES / "housing.h5", tmp_path / "model.pb", format="graph-def", **names)

    graph = tf.compat.v1.GraphDef.FromString((tmp_path / "model.pb").read_bytes())
    assert {"in0", "in1", "out0", "out1"} <= {node.name for node in graph.node}


def test_kept_variables_are_a_checkpoint(tmp_path):
    k2sm.convert(SAMPLES / "housing.h5", tmp_path / "export", keep_variables=True)

    shapes = [shape for _, shape in tf.train.list_variables(str(tmp_path / "export" / "variables" / "variables"))]

    assert sorted(shapes) == [[1], [1], [5, 4], [7, 32], [32], [32, 1], [32, 1]]
