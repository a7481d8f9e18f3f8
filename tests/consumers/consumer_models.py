"""A CNN, an RNN and a multi-output model from each of three writers, with inputs and what Keras predicts for them."""

import functools
from dataclasses import dataclass
from pathlib import Path

import keras
import numpy as np
import tf_keras

from support import SAMPLES, predict, saved

SAMPLE_FILES = {"cnn": "shapes.h5", "rnn": "sentiment.h5", "multi": "housing.h5"}
KERASES = {"tf_keras": (tf_keras, ".h5"), "keras3": (keras, ".keras")}
WRITERS = ("sample", *KERASES)
KINDS = tuple(SAMPLE_FILES)
BATCH, STEPS = 4, 7


@dataclass
class Model:
    path: Path
    keras_model: object
    inputs: list

    @functools.cached_property
    def expected(self):
        return predict(self.keras_model, self.inputs)


def make_model(writer, kind, folder):
    random = np.random.RandomState(0)
    build, make_inputs = {"cnn": (cnn, images), "rnn": (rnn, tokens), "multi": (multi, houses)}[kind]
    if writer == "sample":
        path = SAMPLES / SAMPLE_FILES[kind]
        return Model(path, tf_keras.models.load_model(path, compile=False), make_inputs(random))
    package, suffix = KERASES[writer]
    model = build(package)
    return Model(saved(model, folder / f"{writer}_{kind}{suffix}"), model, make_inputs(random))


def cnn(package):
    layers, image = package.layers, package.Input((32, 32, 3))
    stem = layers.ReLU(6.0)(layers.BatchNormalization()(layers.Conv2D(8, 3, strides=2, padding="same")(image)))
    branch = layers.LeakyReLU(0.2)(layers.BatchNormalization()(layers.DepthwiseConv2D(3, padding="same")(stem)))
    features = layers.MaxPooling2D()(layers.Add()([stem, layers.Conv2D(8, 1)(branch)]))
    # This BatchNorm follows no kernel that it could be folded into.
    features = layers.Conv2D(16, 3, activation="swish")(layers.BatchNormalization()(features))
    features = layers.Dropout(0.5)(layers.Flatten()(layers.AveragePooling2D(2)(features)))
    return package.Model(image, layers.Dense(5, activation="softmax")(features))


def rnn(package):
    layers, words = package.layers, package.Input((None,), dtype="int32")
    sequence = layers.LayerNormalization()(layers.Embedding(15, 8, mask_zero=True)(words))
    sequence = layers.Bidirectional(layers.LSTM(16, return_sequences=True))(sequence)
    return package.Model(words, layers.Dense(2)(layers.GRU(16)(sequence)))


def multi(package):
    layers = package.layers
    house, district = package.Input((3,), name="house"), package.Input((1,), dtype="int32", name="district")
    place = layers.Flatten()(layers.Embedding(5, 4)(district))
    hidden = layers.BatchNormalization()(layers.Dense(256, activation="relu")(layers.Concatenate()([house, place])))
    # The names are not in alphabetical order, which is how several consumers sort them.
    outputs = [layers.Dense(1, name="price")(hidden), layers.Dense(3, activation="softmax", name="buyer")(hidden)]
    return package.Model([house, district], outputs)


def images(random):
    """Faint blocks of colour, about which the trained sample is unsure. On noise its softmax is saturated."""
    blocks = random.uniform(0, 0.4, (BATCH, 4, 4, 3))
    return [(blocks.repeat(8, 1).repeat(8, 2) + random.uniform(0, 0.05, (BATCH, 32, 32, 3))).astype("float32")]


def tokens(random):
    lengths = np.array([STEPS, 5, 3, 1])
    return [(random.randint(1, 15, (BATCH, STEPS)) * (np.arange(STEPS) < lengths[:, None])).astype("int32")]


def houses(random):
    return [random.normal(size=(BATCH, 3)).astype("float32"), random.randint(5, size=(BATCH, 1)).astype("int32")]
