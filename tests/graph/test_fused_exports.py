"""--fuse, from the option to a verified export."""

import pytest

import k2sm
from support import assert_serves_predictions, meta_graph_of, normal, saved


@pytest.mark.parametrize(("quantize", "atol"), [(None, 1e-5), ("int8", 0.05)])
def test_a_fused_lstm_gives_keras_predictions(keras, tmp_path, quantize, atol):
    layers = keras.layers
    model = keras.Sequential([layers.LSTM(40, recurrent_activation="sigmoid", input_shape=(None, 32)), layers.Dense(3)])
    path = saved(model, tmp_path / "model.h5")

    report = k2sm.convert(path, tmp_path / "export", fuse=True, quantize=quantize, target="1.15")

    assert "BlockLSTM" in {node.op for node in meta_graph_of(tmp_path / "export").graph_def.node}
    assert not any("could not be paired" in note for note in report["verification"]["notes"])
    assert_serves_predictions(report, model, [normal(2, 5, 32)], atol)
    assert k2sm.verify(path, tmp_path / "export")["passed"]
