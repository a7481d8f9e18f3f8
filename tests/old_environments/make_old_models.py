"""Run in an old environment: `make_old_models.py PACKAGE FOLDER` saves models, and what they predict."""

import importlib
import os
import sys

import numpy as np
import tensorflow as tf

package, folder = sys.argv[1:]
keras = importlib.import_module(package)
layers = keras.layers
random = np.random.RandomState(0)

CUSTOM_CODE = """
from {package}.layers import Layer


class Scale(Layer):
    def call(self, inputs, mask=None):
        return inputs * FACTOR


FACTOR = 3.0
"""


def save(name, start, end, steps):
    model = keras.models.Model(start, end)
    model.set_weights([random.normal(0, 0.5, weight.shape) for weight in model.get_weights()])
    model.compile("sgd", "mse")
    model.save(os.path.join(folder, name + ".h5"))
    np.savez(os.path.join(folder, name + ".npz"), steps=steps, expected=model.predict(steps, batch_size=len(steps)))


with open(os.path.join(folder, "old_layers.py"), "w") as file:
    file.write(CUSTOM_CODE.format(package=package))
sys.path.insert(0, folder)
Scale = importlib.import_module("old_layers").Scale
steps = random.normal(size=(2, 4, 3)).astype("float32")

start = layers.Input((5,))
inner = keras.models.Model(start, layers.Dense(2, name="last")(layers.Dense(4, name="first")(start)), name="inner")
start = layers.Input((4, 3))
shifted = layers.Lambda(lambda x: tf.multiply(x, 2) + 1, name="shifted")(layers.LSTM(5, name="lstm")(start))
save("with_lambda", start, inner(shifted), steps)

start = layers.Input((4, 3))
save("with_custom_code", start, layers.Dense(2, name="dense")(Scale(name="scale")(layers.Flatten()(start))), steps)

start = layers.Input(batch_shape=(2, 4, 3))
before = layers.Activation("tanh", name="before")(start)
save("stateful", start, layers.SimpleRNN(2, stateful=True, name="rnn")(before), steps)
