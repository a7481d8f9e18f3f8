"""Train the sample models on generated data, and save them beside this script.

Run it on the reference stack: both stacks convert what keras 2.3.1 writes.
"""

from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from keras import layers

FOLDER = Path(__file__).parent
TRAINING, HELD_OUT = 3000, 500

IMAGE_SIZE = 32
SHAPES = ("circle", "square", "triangle")

# A word's index is its token. Token 0 pads a review, and the model masks it.
WORDS = ("", "not", "good", "great", "fun", "bad", "dull", "awful", "the", "film", "plot", "cast", "was", "and", "very")
POLARITY = {"good": 1, "great": 1, "fun": 1, "bad": -1, "dull": -1, "awful": -1}
MAX_WORDS = 16

DISTRICT_PRICES = np.array([0.6, 0.8, 1.0, 1.3, 1.7])


def draw_shape(shape, random):
    """A bright shape of any colour, size and place on a dark, noisy ground, with pixels from 0 to 1."""
    radius = random.uniform(6, 11)
    centre = random.uniform(radius, IMAGE_SIZE - radius, 2)
    y, x = (np.indices((IMAGE_SIZE, IMAGE_SIZE)) - centre[:, None, None]) / radius
    inside = {
        "circle": x**2 + y**2 < 1,
        "square": np.maximum(abs(x), abs(y)) < 0.85,
        "triangle": (y < 1) & (2 * abs(x) < y + 1),
    }[shape]
    image = np.where(inside[..., None], random.uniform(0.5, 1, 3), random.uniform(0, 0.3, 3))
    return np.clip(image + random.normal(0, 0.05, image.shape), 0, 1)


def shapes(count, random):
    labels = random.randint(len(SHAPES), size=count)
    images = np.array([draw_shape(SHAPES[label], random) for label in labels])

    image = features = keras.Input((IMAGE_SIZE, IMAGE_SIZE, 3), name="image")
    for block, filters in enumerate((8, 16, 32), start=1):
        features = layers.Conv2D(filters, 3, padding="same", use_bias=False, name=f"conv_{block}")(features)
        features = layers.BatchNormalization(momentum=0.9, name=f"norm_{block}")(features)
        features = layers.Activation("relu", name=f"relu_{block}")(features)
        features = layers.MaxPooling2D(name=f"pool_{block}")(features)
    features = layers.GlobalAveragePooling2D(name="features")(features)
    features = layers.Dropout(0.1, name="dropout")(features)
    model = keras.Model(image, layers.Dense(len(SHAPES), activation="softmax", name="shape")(features), name="shapes")
    model.compile(keras.optimizers.Adam(3e-3), "sparse_categorical_crossentropy", ["accuracy"])
    return model, [images], [labels]


def write_review(random):
    """One or three clauses such as "the plot was not very dull", and whether most of them are praise."""
    words, score = [], 0
    for _ in range(random.choice([1, 3])):
        adjective, is_negated = random.choice(list(POLARITY)), random.rand() < 0.3
        words += ["and"] if words else ["the", random.choice(["film", "plot", "cast"]), "was"]
        words += ["not"] * is_negated + ["very"] * (random.rand() < 0.3) + [adjective]
        score += -POLARITY[adjective] if is_negated else POLARITY[adjective]
    return [WORDS.index(word) for word in words] + [0] * (MAX_WORDS - len(words)), score > 0


def sentiment(count, random):
    reviews, labels = zip(*(write_review(random) for _ in range(count)))

    tokens = keras.Input((None,), dtype="int32", name="tokens")
    embedded = layers.Embedding(len(WORDS), 8, mask_zero=True, name="embedding")(tokens)
    summary = layers.LSTM(16, name="lstm")(embedded)
    model = keras.Model(tokens, layers.Dense(1, activation="sigmoid", name="positive")(summary), name="sentiment")
    model.compile(keras.optimizers.Adam(1e-2), "binary_crossentropy", ["accuracy"])
    return model, [np.array(reviews)], [np.array(labels, float)]


def housing(count, random):
    measures = random.normal(size=(count, 3))
    area, age, distance = measures.T
    districts = random.randint(len(DISTRICT_PRICES), size=count)
    prices = DISTRICT_PRICES[districts] * np.exp(0.3 * area - 0.1 * age - 0.1 * distance)
    sells_fast = prices + 0.3 * distance < 1

    house = keras.Input((3,), name="house")
    district = keras.Input((1,), dtype="int32", name="district")
    place = layers.Flatten(name="place")(layers.Embedding(len(DISTRICT_PRICES), 4, name="embedding")(district))
    hidden = layers.Dense(32, activation="relu", name="hidden")(layers.Concatenate(name="joined")([house, place]))
    outputs = [layers.Dense(1, name="price")(hidden), layers.Dense(1, activation="sigmoid", name="sells_fast")(hidden)]
    model = keras.Model([house, district], outputs, name="housing")
    model.compile(keras.optimizers.Adam(1e-2), ["mse", "binary_crossentropy"], {"price": "mae", "sells_fast": "acc"})
    return model, [measures, districts[:, None]], [prices, sells_fast.astype(float)]


def train_and_save(task):
    keras.backend.clear_session()
    np.random.seed(0)  # Keras draws its initialisers' seeds and its shuffling from here
    tf.compat.v1.set_random_seed(0)
    model, inputs, targets = task(TRAINING + HELD_OUT, np.random.RandomState(0))
    history = model.fit(inputs, targets, epochs=10, validation_split=HELD_OUT / (TRAINING + HELD_OUT), verbose=0)
    model.save(str(FOLDER / f"{model.name}.h5"))
    held_out = {name: round(float(values[-1]), 3) for name, values in history.history.items() if "val_" in name}
    print(f"{model.name}.h5: {held_out}")


if __name__ == "__main__":
    for task in (shapes, sentiment, housing):
        train_and_save(task)
