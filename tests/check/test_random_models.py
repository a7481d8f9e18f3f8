"""Seeded random models with wrappers, masks, shared and nested layers, Lambdas and custom layers."""

import numpy as np
import pytest

import k2sm
from support import assert_serves_predictions, saved

WIDTH = 4
CUSTOM = """
import {package} as keras


class Gain(keras.layers.Layer):
    def __init__(self, offset=0.0, **kwargs):
        super().__init__(**kwargs)
        self.offset, self.supports_masking = offset, True

    def build(self, shape):
        self.gain = self.add_weight(name="gain", shape=(int(shape[-1]),), initializer="ones")

    def call(self, x):
        return x * self.gain + self.offset

    def get_config(self):
        return dict(super().get_config(), offset=self.offset)
"""


def blocks(keras, custom, random):
    """Each takes and gives a sequence of WIDTH features."""
    layers = keras.layers

    def dense(**settings):
        return layers.Dense(WIDTH, activation=str(random.choice(["tanh", "elu", "softsign"])), **settings)

    def recurrent(units):
        return getattr(layers, random.choice(["SimpleRNN", "GRU", "LSTM"]))(units, return_sequences=True)

    def shared(x):
        layer = dense()
        return layers.Subtract()([layer(layer(x)), layer(x)])

    def nested(x):
        inner = keras.Input((None, WIDTH))
        return keras.Model(inner, layers.BatchNormalization()(dense()(inner)))(x)

    def scaled(x):
        factor = float(random.uniform(0.5, 2))
        return layers.Lambda(lambda t, by: t * by - t * t / 4, arguments={"by": factor})(x)

    return [
        lambda x: layers.Bidirectional(recurrent(WIDTH // 2))(x),
        lambda x: layers.TimeDistributed(dense())(x),
        lambda x: custom["Gain"](float(random.normal()))(x),
        shared,
        nested,
        scaled,
    ]


@pytest.mark.parametrize("seed", range(2))
def test_the_export_gives_the_live_models_predictions(each_keras, tmp_path, seed, request):
    keras, custom, random = each_keras, {}, np.random.RandomState(seed)
    source = CUSTOM.format(package=request.node.callspec.params["each_keras"])
    (tmp_path / "mine.py").write_text(source)
    exec(source, custom)
    tokens = keras.Input((None,), dtype="int32")
    x = keras.layers.Embedding(9, WIDTH, mask_zero=True)(tokens)
    choices = blocks(keras, custom, random)
    for index in random.permutation(len(choices))[:5]:
        x = choices[index](x)
    model = keras.Model(tokens, [x, keras.layers.SimpleRNN(2)(x)])
    path = saved(
        model, tmp_path / ("model.keras" if getattr(keras, "__version__", "").startswith("3") else "model.h5"), seed
    )

    report = k2sm.convert(path, tmp_path / "export", custom_objects=tmp_path / "mine.py")

    assert_serves_predictions(report, model, [np.int32([[1, 2, 3, 8], [4, 5, 0, 0], [0, 6, 0, 7]])], atol=1e-4)
