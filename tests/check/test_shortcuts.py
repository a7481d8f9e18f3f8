"""A rule's shortcut is for the export alone, so even --quick judges it."""

import numpy as np
import pytest
import tensorflow as tf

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


@pytest.mark.skipif(not support.HAS_KERAS_3, reason="only Keras 3 takes this shortcut")
def test_code_that_mixes_rows_sees_one_step_at_a_time_however_many_there_are(tmp_path):
    keras = support.fresh("keras")
    centred = keras.layers.Lambda(lambda t: t - tf.reduce_mean(t, 0), output_shape=(4,))
    model = keras.Sequential([keras.Input((None, 4)), keras.layers.TimeDistributed(centred)])
    report = k2sm.convert(support.saved(model, tmp_path / "model.keras"), target="1.15")
    inputs = support.normal(3, 5, 4)
    np.testing.assert_allclose(support.served(report, [inputs])[0], inputs - inputs.mean(0), atol=1e-6)
