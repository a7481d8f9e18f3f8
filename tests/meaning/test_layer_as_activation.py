"""keras 2.2.4 saved `Dense(4, activation=LeakyReLU(0.05))` with the name of the class alone."""

import re

import pytest

import k2sm
from support import ROOT

CASE = ROOT / "tests" / "fixtures" / "layer_as_activation"
RECORDED = {"inputs": CASE / "inputs.npz", "expected": CASE / "expected.npz"}


def test_the_refusal_gives_the_code_that_restores_the_slope(tmp_path):
    with pytest.raises(k2sm.K2smError, match="lacks that layer's arguments") as refusal:
        k2sm.convert(CASE / "model.h5", tmp_path / "export")
    with pytest.raises(k2sm.MismatchError):
        k2sm.convert(CASE / "model.h5", tmp_path / "export", **RECORDED)

    (definition,) = re.findall("`(def .*)`", str(refusal.value))
    (tmp_path / "slope.py").write_text("import keras\n" + definition.replace("ARGUMENTS", "0.05"))
    report = k2sm.convert(CASE / "model.h5", tmp_path / "export", custom_objects=tmp_path / "slope.py", **RECORDED)

    assert "expected" in report["verification"]["references"]
