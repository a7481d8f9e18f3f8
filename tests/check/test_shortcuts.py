"""A rule's shortcut is for the export alone, so even --quick judges it."""

import pytest

import k2sm
import support
from k2sm.build.stand_ins import wrappers


@pytest.mark.skipif(not support.HAS_KERAS_3, reason="only Keras 3 takes this shortcut")
def test_a_faulty_shortcut_fails_at_its_layer(tmp_path, monkeypatch):
    keras = support.fresh("keras")
    steps = keras.layers.TimeDistributed(keras.layers.Dense(2), name="steps")
    path = support.saved(keras.Sequential([keras.Input((3, 4)), steps]), tmp_path / "model.keras")
    assert k2sm.convert(path, tmp_path / "right", quick=True)["verification"]["passed"]

    folded = wrappers._folded
    monkeypatch.setattr(wrappers, "_folded", lambda sequences: folded(sequences)[::-1])
    with pytest.raises(k2sm.MismatchError) as failure:
        k2sm.convert(path, tmp_path / "wrong", quick=True)
    assert failure.value.verification["first_diverging_layer"] == "steps"
