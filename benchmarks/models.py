"""Write the benchmark's models with the Keras of the stack that runs this: models.py FOLDER NAME..."""

import importlib
import sys
from pathlib import Path

import numpy as np
import tensorflow as tf

IS_REFERENCE = tf.__version__.startswith("1.")


def mlp(keras):
    layers = keras.layers
    return keras.Sequential(
        [layers.Dense(32, activation="relu", input_shape=(16,)), layers.Dense(4, activation="softmax")]
    )


def lstm(keras):
    layers = keras.layers
    steps = keras.Input((120, 16))
    x = layers.LSTM(48)(layers.LSTM(96, return_sequences=True)(steps))
    return keras.Model(steps, layers.Dense(5, activation="softmax")(x))


def gru(keras):
    layers = keras.layers
    steps = keras.Input((80, 200))
    return keras.Model(steps, layers.Dense(5, activation="softmax")(layers.Bidirectional(layers.GRU(64))(steps)))


def bilstm(keras):
    layers = keras.layers
    tokens = keras.Input((100,), dtype="int32")
    x = layers.Embedding(100_000, 256, mask_zero=True)(tokens)
    x = layers.Bidirectional(layers.LSTM(128, return_sequences=True))(x)
    x = layers.Bidirectional(layers.LSTM(128))(x)
    return keras.Model(tokens, layers.Dense(5, activation="softmax")(x))


def transformer(keras, width=256):
    layers = keras.layers
    tokens = keras.Input((128,), dtype="int32")
    x = layers.Embedding(30_000, width)(tokens)
    for _ in range(6):
        if hasattr(layers, "MultiHeadAttention"):
            attended = layers.MultiHeadAttention(4, width // 4)(x, x)
        else:
            attended = layers.Dense(width)(layers.Attention()([layers.Dense(width)(x) for _ in range(3)]))
        x = layers.LayerNormalization()(layers.Add()([x, layers.Dropout(0.1)(attended)]))
        widened = layers.Dense(width)(layers.Dense(4 * width, activation="relu")(x))
        x = layers.LayerNormalization()(layers.Add()([x, layers.Dropout(0.1)(widened)]))
    return keras.Model(tokens, layers.Dense(5, activation="softmax")(layers.GlobalAveragePooling1D()(x)))


def unet(keras):
    layers = keras.layers

    def block(x, filters):
        for _ in range(2):
            x = layers.Activation("relu")(layers.BatchNormalization()(layers.Conv2D(filters, 3, padding="same")(x)))
        return x

    def level(x, filters):
        x = block(x, filters)
        if filters == 128:
            return x
        below = level(layers.MaxPooling2D()(x), 2 * filters)
        return block(layers.Concatenate()([x, layers.UpSampling2D()(below)]), filters)

    image = keras.Input((128, 128, 3))
    return calibrated(keras, keras.Model(image, layers.Conv2D(1, 1, activation="sigmoid")(level(image, 16))))


def tagger(keras):
    layers = keras.layers
    tokens = keras.Input((47,), dtype="int32")
    x = layers.Embedding(5000, 64, mask_zero=True)(tokens)
    x = layers.SimpleRNN(64, return_sequences=True)(layers.GRU(128, return_sequences=True)(x))
    return shifted(keras.Model(tokens, layers.Dense(12, activation="softmax")(x)))


def sensor(keras):
    layers = keras.layers
    steps = keras.Input((256, 6))
    x = layers.LSTM(64)(layers.MaxPooling1D()(layers.Conv1D(32, 5, activation="relu")(steps)))
    return shifted(keras.Model(steps, layers.Dense(6, activation="softmax")(x)))


def attention(keras):
    layers = keras.layers
    x = steps = keras.Input((100, 64))
    for _ in range(2):
        has_heads = hasattr(layers, "MultiHeadAttention")
        attended = layers.MultiHeadAttention(8, 8)(x, x) if has_heads else layers.Attention()([layers.Dense(64)(x), x])
        x = layers.LayerNormalization()(layers.Add()([x, attended]))
        x = layers.LayerNormalization()(layers.Add()([x, layers.Dense(64)(layers.Dense(128, activation="relu")(x))]))
    return shifted(keras.Model(steps, layers.Dense(3)(layers.GlobalAveragePooling1D()(x))))


def autoencoder(keras):
    layers = keras.layers
    x = image = keras.Input((64, 64, 3))
    for filters in (32, 64):
        x = layers.MaxPooling2D()(layers.Conv2D(filters, 3, padding="same", activation="relu")(x))
    for filters in (64, 32):
        x = layers.UpSampling2D()(layers.Conv2D(filters, 3, padding="same", activation="relu")(x))
    return shifted(keras.Model(image, layers.Conv2D(3, 3, padding="same", activation="sigmoid")(x)))


def shifted(model):
    """Move biases off 0 and scales off 1, as training would. A server drops such constants from a frozen graph."""
    model.set_weights([one + np.random.normal(0, 0.02, one.shape) for one in model.get_weights()])
    return model


def chain(keras, blocks, width):
    """Five layers to a block."""
    layers = keras.layers
    x = inputs = keras.Input((width,))
    for _ in range(blocks):
        y = layers.Activation("tanh")(layers.BatchNormalization()(layers.Dense(width)(x)))
        x = layers.Average()([x, layers.Dropout(0.1)(y)])
    return keras.Model(inputs, x)


def application(name):
    return lambda keras: calibrated(keras, getattr(keras.applications, name)(weights=None))


def calibrated(keras, model):
    """Give each BatchNorm the statistics of its real input, as training would, and varied scales and shifts."""
    config = model.get_config()
    for layer in config["layers"]:
        if layer["class_name"] == "BatchNormalization":
            layer["config"]["momentum"] = 0.0
    model = keras.Model.from_config(config)
    norms = [layer for layer in model.layers if isinstance(layer, keras.layers.BatchNormalization)]
    learned = [weight for layer in norms for weight in layer.trainable_weights]
    values = [
        np.random.uniform(0.7, 1.3, w.shape) if "gamma" in w.name else np.random.normal(0, 0.2, w.shape)
        for w in learned
    ]
    batch = np.random.normal(size=(8, *model.input_shape[1:])).astype("float32")
    if norms and IS_REFERENCE:
        keras.backend.batch_set_value(list(zip(learned, values)))
        keras.backend.get_session().run(model.updates, {model.input: batch, keras.backend.learning_phase(): True})
    elif norms:
        for weight, value in zip(learned, values):
            weight.assign(value.astype("float32"))
        model(batch, training=True)
    return model


MODELS = {
    "mlp": mlp,
    "lstm": lstm,
    "gru": gru,
    "bilstm": bilstm,
    "unet": unet,
    "transformer": transformer,
    "tagger": tagger,
    "sensor": sensor,
    "attention": attention,
    "autoencoder": autoencoder,
    **{
        name.lower(): application(name)
        for name in ("MobileNetV2", "ResNet50", "VGG16", "InceptionV3", "DenseNet121", "Xception")
    },
}


def keras_for(name):
    """A name that ends in -keras3 asks for that writer."""
    if IS_REFERENCE:
        return tf.keras if name in ("transformer", "attention") else importlib.import_module("keras")
    return importlib.import_module("keras" if name.endswith("-keras3") else "tf_keras")


if __name__ == "__main__":
    sys.setrecursionlimit(100_000)  # Keras walks a model's layers by recursion
    for name in sys.argv[2:]:
        keras = keras_for(name)
        keras.backend.clear_session()
        np.random.seed(0)
        unfinished = Path(sys.argv[1], f"{name}.unfinished.h5")
        MODELS[name.replace("-keras3", "")](keras).save(str(unfinished))
        unfinished.rename(Path(sys.argv[1], f"{name}.h5"))
