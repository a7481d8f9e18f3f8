"""The keys of a signature."""

import numpy as np
import pytest

import k2sm
from k2sm.export.keys import signature_keys
from support import normal, saved, served


@pytest.fixture
def keyed(each_keras, tmp_path):
    """A model of dictionaries, whose sorted keys are not in the order of its layers."""
    keras = each_keras
    if keras.__version__ == "2.3.1":
        pytest.skip("standalone Keras takes no dictionaries")
    inputs = {"title": keras.Input((2,)), "body": keras.Input((2,))}
    rest = keras.layers.Subtract()([inputs["title"], inputs["body"]])
    model = keras.Model(inputs, {"rest": rest, "doubled": keras.layers.Add()([rest, rest])})
    return saved(model, tmp_path / ("model.keras" if keras.__version__[0] == "3" else "model.h5"))


def test_dictionary_keys_are_the_signatures_and_can_be_renamed(keyed):
    report = k2sm.convert(keyed, input_key="title=heading", output_key="rest=left", input_shape={"body": [3, 2]})
    feeds = {"heading": normal(3, 2), "body": np.ones((3, 2))}
    results = served(report, [feeds[end["key"]] for end in report["inputs"]])
    results = dict(zip((end["key"] for end in report["outputs"]), results))
    np.testing.assert_allclose(results["left"], feeds["heading"] - 1, atol=1e-6)
    np.testing.assert_allclose(results["doubled"], 2 * results["left"], atol=1e-6)


@pytest.mark.parametrize(
    ("chosen", "cause"),
    [
        (["title", "body"], "would move the key 'title'"),
        (["nothing=x"], "no input with the key 'nothing'"),
        (["title=body"], "the same key"),
        (["title=x", "y"], "or give none so"),
    ],
)
def test_keys_that_would_mislead_are_refused(chosen, cause):
    with pytest.raises(k2sm.UsageError, match=cause):
        signature_keys("input", ["a", "b"], [], chosen, ["body", "title"])


def test_two_keys_can_change_places_by_name():
    assert signature_keys("input", ["a", "b"], [], ["a=b", "b=a"]) == ["b", "a"]
