"""A file that shows a sign against its plain reading is refused until something settles it."""

import json

import numpy as np
import pytest
from meaning_support import converted, write_chain

import k2sm
from k2sm.meaning.assumptions import Assumptions, Unsettled
from support import IS_REFERENCE, ROOT, fresh, saved, served

CASES = ROOT / "tests" / "fixtures" / "doubts"
DOUBTS = [
    ("loop_closure", "loop-variable", "counted", "last"),
    ("json_from_a_later_keras", "rnn-defaults", "weights", "architecture"),
    ("frozen_weights_thawed_json", "weight-order", "numbers", "saved"),
]


def convert(case, tmp_path, **options):
    architecture = next((CASES / case).glob("*.json"), None)
    return k2sm.convert(next((CASES / case).glob("*.h5")), tmp_path / "export", architecture=architecture, **options)


def recorded(case):
    return {"inputs": CASES / case / "inputs.npz", "expected": CASES / case / "expected.npz"}


@pytest.mark.parametrize(("case", "name", "right", "wrong"), DOUBTS)
def test_a_doubt_is_refused_and_assume_settles_it(case, name, right, wrong, tmp_path):
    with pytest.raises(k2sm.K2smError, match=f"--assume {name}=.*--inputs with --expected"):
        convert(case, tmp_path)
    report = convert(case, tmp_path, assume={name: right})
    inputs, expected = (np.load(path) for path in recorded(case).values())
    np.testing.assert_allclose(served(report, [inputs["input_0"]])[0], expected["output_0"], atol=1e-5)
    with pytest.raises(k2sm.MismatchError):
        convert(case, tmp_path, assume={name: wrong}, **recorded(case))


def test_recorded_outputs_settle_a_doubt_or_name_the_other_choice(tmp_path):
    assert convert("frozen_weights_thawed_json", tmp_path, **recorded("frozen_weights_thawed_json"))["verification"]
    with pytest.raises(k2sm.MismatchError) as raised:
        convert("loop_closure", tmp_path, **recorded("loop_closure"))
    assert "--assume loop-variable=counted" in f"{raised.value} {json.dumps(raised.value.verification)}"


@pytest.mark.parametrize(("assume", "cause"), [({"colour": "red"}, "knows no"), ({"tensorflow": "3"}, "one of: 1, 2")])
def test_an_unknown_answer_is_a_usage_error(assume, cause, tmp_path):
    with pytest.raises(k2sm.UsageError, match=cause):
        convert("loop_closure", tmp_path, assume=assume)


SCALED = "import keras\nclass Scaled(keras.layers.Layer):\n  def __init__(self, {}, **kw): super().__init__(**kw)\n"


def test_arguments_that_a_config_lacks_are_reported_or_refused(tmp_path):
    model = write_chain(tmp_path / "model.h5", ("2.2.4", "tensorflow"), [("Scaled", {}, {})])
    call = "  def call(self, x): return x + 0"
    (assumption,) = converted(model, SCALED.format("factor=2, kernel_initializer=None") + call)["assumptions"]
    assert "lacks factor; the defaults" in assumption
    with pytest.raises(k2sm.K2smError, match="lacks factor: Scaled had no get_config"):
        converted(model, SCALED.format("factor") + call)


@pytest.mark.skipif(IS_REFERENCE, reason="needs Keras 3")
@pytest.mark.parametrize(("interpolation", "differs"), [("bicubic", True), ("bilinear", False)])
def test_a_keras_3_archive_names_no_backend(interpolation, differs, tmp_path):
    keras = fresh("keras")
    model = keras.Sequential([keras.Input((8, 8, 1)), keras.layers.Resizing(5, 5, interpolation)])
    report = k2sm.inspect(saved(model, tmp_path / "model.keras"))
    assert report["writer"] == f"keras {keras.__version__}"
    assert any("keras3-backend" in text for text in report["assumptions"]) == differs


def test_a_bug_in_a_rule_is_ours(monkeypatch, keras, tmp_path):
    from k2sm.meaning.rules import kernels

    model = saved(keras.Sequential([keras.layers.BatchNormalization(input_shape=(2,))]), tmp_path / "model.h5")
    monkeypatch.setattr(kernels, "_wrapped", lambda layer: {}["oops"])
    with pytest.raises(k2sm.K2smError, match="Internal error in the rule channels_first: KeyError"):
        k2sm.convert(model)


def test_the_writers_environment_settles_only_what_its_loader_can_know():
    assumptions = Assumptions(has_python=True)
    assert assumptions.doubt("tensorflow", "2", "Either.") == "2"
    with pytest.raises(Unsettled) as refusal:
        assumptions.doubt("loop-variable", "last", "Either.")
    assert "--python" not in refusal.value.remedy
