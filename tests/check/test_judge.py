"""The tolerance policy, on candidates and references that are plain functions."""

import io

import numpy as np
import pytest

from k2sm.check.comparison import Tolerance, compare
from k2sm.check.inputs.samples import InputSpec
from k2sm.check.judge import Judge
from k2sm.check.runnable import Reference, Runnable
from k2sm.check.scoreboard import Scoreboard
from k2sm.check.verification import Verification
from k2sm.export.keys import Keys
from k2sm.graph.frozen import Endpoint, Signature
from k2sm.report.page import Page
from k2sm.report.verdict import show_verification


class Function(Runnable):
    signature = Signature([Endpoint("x", "", "float32", [None, 400])], [Endpoint("y", "", "float32", None)])

    def __init__(self, function):
        self.function = function

    def run(self, inputs):
        return [self.function(inputs[0])]


class Truth(Function, Reference):
    name, description, layer_names = "source", "the truth", Keys(["x"], ["y"])
    specs = (InputSpec("x", "float32", [None, 400]),)


def verified(truth, candidate, **limits):
    judge = Judge(Scoreboard(["y"], 0), **limits)
    verification = Verification(judge, Truth(truth), Function(candidate))
    verification.on_synthetic_inputs()
    verification.finish()
    return judge.report()


def test_a_signature_and_run_are_enough():
    report = verified(np.sin, lambda x: np.cos(x.astype("float64") - np.pi / 2).astype("float32")).to_json()
    assert (report["verdict"], report["references"]) == ("verified", ["source"])
    assert verified(np.sin, lambda x: np.sin(x) * np.float32(1.001)).verdict == "failed"


def test_a_bug_in_a_candidates_adapter_is_not_a_mismatch():
    with pytest.raises(KeyError):
        verified(np.sin, lambda x: {}["y"])


def test_where_rounding_explains_anything_the_verdict_is_cannot_tell():
    def chaos(factor):
        return lambda x: np.sin(np.float32(factor) * np.where(x == np.round(x), np.nan, x))

    assert verified(chaos(1e8), chaos(1e8)).verdict == "verified"
    assert verified(chaos(1e8), chaos(2e8)).verdict == "cannot tell"
    assert verified(np.sin, lambda x: np.nan_to_num(chaos(1e8)(x))).verdict == "failed"


def test_a_near_tie_may_go_either_way_and_a_clear_choice_may_not():
    def choices(margin):
        def choose(x):
            chosen = (x > 0.5).astype("int64")
            chosen[0, 0] = x[0, 0] == np.round(x[0, 0]) or x[0, 0] + margin > steady.setdefault(len(x), x[0, 0])
            return chosen

        return choose

    steady = {}
    report = verified(choices(np.float32(0)), choices(np.float32(3e-7)))
    assert report.verdict == "verified"
    assert "near-ties" in report.findings.notes[0]
    assert verified(choices(np.float32(-0.01)), choices(np.float32(0.01))).verdict == "failed"


def test_atol_means_the_same_for_integers():
    expected = np.array([1, 2, 3])
    assert compare(expected, np.array([2, 1, 3]), Tolerance(atol=1)).passed
    assert not compare(expected, np.array([200, 90, 0]), Tolerance(atol=1)).passed
    assert not compare(np.array([b"a"], object), np.array([b"b"], object), Tolerance(atol=1)).passed


@pytest.mark.parametrize("is_terminal", [True, False])
def test_the_error_by_layer_is_a_bar_chart_on_a_terminal(is_terminal):
    errors = {"exact": 0.0, "slight": 1e-6, "wrong": 1e-2, "broken": None}
    rows = [{"layer": k, "passed": False, "max_abs_error": e, "max_rel_error": e} for k, e in errors.items()]
    stream = io.StringIO()
    stream.isatty = lambda: is_terminal

    show_verification(Page(stream), {**verified(np.sin, np.cos).to_json(), "layers": rows})

    bars = [line.count("█") for line in stream.getvalue().splitlines() if "differs" in line]
    assert bars == ([0, 6, 18, 24] if is_terminal else [0, 0, 0, 0])
