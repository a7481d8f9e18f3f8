"""Files from real Keras releases give their writers' predictions, through the C loader."""

import json

import numpy as np
import pytest

import k2sm
from support import HAS_KERAS_3, IS_REFERENCE, ROOT, served

CASES = sorted(path.parent for path in (ROOT / "tests" / "fixtures").glob("*/*/case.json"))


def spec_of(case):
    return json.loads((case / "case.json").read_bytes())


def needs_a_later_stack(case, spec):
    if IS_REFERENCE:
        return spec.get("stacks") == ["current"]
    return "keras-3." in f"{case.parent.name}/{case.name}" and not HAS_KERAS_3


def numbered(path, prefix):
    with np.load(path) as arrays:
        return [arrays[f"{prefix}_{index}"] for index in range(len(arrays.files))]


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case.parent.name}/{case.name}")
def test_export_gives_the_writers_predictions(case, tmp_path):
    spec = spec_of(case)
    options = {key: case / spec[key] for key in ("architecture", "custom_objects") if spec[key]}
    if needs_a_later_stack(case, spec):
        with pytest.raises(k2sm.K2smError, match=r"Python 3\.10 to 3\.14"):
            k2sm.convert(case / spec["model"], tmp_path / "export", **options)
        return

    report = k2sm.convert(case / spec["model"], tmp_path / "export", target="1.15", **options)

    assert set(spec.get("rules", [])) <= set(report["rules"])
    assert report["random"] == spec["stochastic"]
    inputs = numbered(case / "inputs.npz", "input")
    inputs += [np.zeros([len(inputs[0]), *state["shape"][1:]]) for state in report["inputs"][len(inputs) :]]
    results, expected = served(report, inputs), numbered(case / "expected.npz", "output")
    assert [got.shape for got in results[: len(expected)]] == [want.shape for want in expected]
    if spec["stochastic"]:
        assert not all(map(np.array_equal, results, served(report, inputs)))
    else:
        for got, want in zip(results, expected):
            np.testing.assert_allclose(got, want, rtol=0, atol=spec["atol"])
