"""An architecture that is found beside the weights counts as one that was given."""

import k2sm
from support import assert_serves_predictions, normal


def test_a_change_to_it_makes_the_export_out_of_date(keras, tmp_path):
    model = keras.Sequential([keras.layers.Dense(2, activation="relu", input_shape=(3,))])
    model.save_weights(str(tmp_path / "weights.h5"))
    (tmp_path / "model.json").write_text(model.to_json())
    k2sm.convert(tmp_path / "weights.h5", tmp_path / "export")
    assert k2sm.convert(tmp_path / "weights.h5", tmp_path / "export")["up_to_date"]

    changed = keras.models.model_from_json(model.to_json().replace("relu", "tanh"))
    changed.set_weights(model.get_weights())
    (tmp_path / "model.json").write_text(changed.to_json())
    report = k2sm.convert(tmp_path / "weights.h5", tmp_path / "export")
    assert_serves_predictions(report, changed, [normal(4, 3)])
