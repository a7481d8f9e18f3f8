"""Tiny models of well-known packages, with random weights.

`python package_models.py NAME` saves one as `model.*`, with `inputs.npz` and its own predictions as `outputs.npz`.
"""

import os
import sys
from pathlib import Path

import numpy as np

RANDOM = np.random.RandomState(0)


def images(size):
    return RANDOM.rand(3, size, size, 3).astype("float32")


def tokens():
    mask = np.ones((3, 6), "int32")
    mask[0, 4:] = 0
    return RANDOM.randint(1, 30, (3, 6)).astype("int32"), mask


def convolutional():
    from tensorflow_model_optimization.python.core.keras.compat import keras

    layers = keras.layers
    steps = [layers.Conv2D(4, 3), layers.BatchNormalization(), layers.ReLU(), layers.Flatten(), layers.Dense(3)]
    return keras.Sequential([keras.Input((6, 6, 3), name="x"), *steps])


def trained(model, callbacks=()):
    model.compile("adam", "mse")
    model.fit(images(6), RANDOM.rand(3, 3), epochs=3, verbose=0, callbacks=list(callbacks))
    return model, {"x": images(6)}


def pruned():
    import tensorflow_model_optimization as tfmot

    sparsity = tfmot.sparsity.keras
    model = sparsity.prune_low_magnitude(convolutional(), sparsity.ConstantSparsity(0.5, 0, frequency=1))
    model, inputs = trained(model, [sparsity.UpdatePruningStep()])
    # The saved kernels are then not sparse, and only the masks make them so.
    for layer in model.layers:
        for weight, _, _ in layer.pruning_vars:
            weight.assign(weight + 0.1)
    return model, inputs


def quantization_aware():
    import tensorflow_model_optimization as tfmot

    return trained(tfmot.quantization.keras.quantize_model(convolutional()))


def tcn():
    import keras
    from tcn import TCN

    x = keras.Input((8, 2), name="x")
    y = TCN(4, dilations=(1, 2), use_batch_norm=True, dropout_rate=0.1)(x)
    return shaken(keras.Model(x, keras.layers.Dense(2)(y))), {"x": RANDOM.randn(3, 8, 2).astype("float32")}


def deepfm():
    from deepctr.feature_column import DenseFeat, SparseFeat, VarLenSparseFeat
    from deepctr.models import DeepFM

    columns = [SparseFeat("user", 30, 4), DenseFeat("price", 1), VarLenSparseFeat(SparseFeat("seen", 30, 4), 6)]
    ids, mask = tokens()
    inputs = {"user": ids[:, :1], "price": RANDOM.rand(3, 1).astype("float32"), "seen": ids * mask}
    return shaken(DeepFM(columns, columns, dnn_hidden_units=(4, 4))), inputs


def segmentation():
    os.environ["SM_FRAMEWORK"] = "tf.keras"
    import segmentation_models

    model = segmentation_models.Unet("efficientnetb0", (32, 32, 3), encoder_weights=None, decoder_filters=(4,) * 5)
    return model, {model.input_names[0]: images(32)}


def bert_backbone():
    import keras_hub

    sizes = {"num_layers": 1, "num_heads": 2, "hidden_dim": 8, "intermediate_dim": 8, "max_sequence_length": 8}
    ids, mask = tokens()
    model = keras_hub.models.BertBackbone(vocabulary_size=30, **sizes)
    return shaken(model), {"token_ids": ids, "segment_ids": 0 * ids, "padding_mask": mask}


def bert_classifier():
    import keras_hub

    backbone, inputs = bert_backbone()
    return shaken(keras_hub.models.BertTextClassifier(backbone, num_classes=3, preprocessor=None)), inputs


def resnet_classifier():
    import keras_hub

    backbone = keras_hub.models.ResNetBackbone([64], [3], [64], [1], [1], "basic_block", image_shape=(16, 16, 3))
    return shaken(keras_hub.models.ResNetImageClassifier(backbone, num_classes=3)), {"input_layer": images(16)}


def transformer(inner):
    import tf_keras as keras
    import transformers

    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
    bert = transformers.TFBertModel(transformers.BertConfig(vocab_size=30, max_position_embeddings=8, **sizes))
    ids, mask = (keras.Input((6,), dtype="int32", name=name) for name in ("ids", "mask"))
    hidden = inner(bert)(ids, attention_mask=mask)[0]
    return shaken(keras.Model([ids, mask], keras.layers.Dense(2)(hidden[:, 0]))), dict(zip(("ids", "mask"), tokens()))


def transformers_model():
    return transformer(lambda model: model)


def transformers_main_layer():
    return transformer(lambda model: model.bert)


def hub_layer():
    import tensorflow as tf
    import tensorflow_hub
    from tensorflow_hub.keras_layer import keras

    handle = str(Path("module").resolve())
    tf.saved_model.save(keras.Sequential([keras.Input((4,)), keras.layers.Dense(3, "tanh")]), handle)
    model = keras.Sequential([keras.Input((4,), name="x"), tensorflow_hub.KerasLayer(handle), keras.layers.Dense(2)])
    # The file's weights then differ from those of the module.
    return shaken(model), {"x": RANDOM.randn(3, 4).astype("float32")}


def shaken(model):
    """Move every weight off its initial value, so that one in the wrong place shows."""
    for weight in model.weights:
        if "float" in str(weight.dtype):
            weight.assign(weight + RANDOM.uniform(0, 0.3, tuple(weight.shape)).astype("float32"))
    return model


def save(name):
    model, inputs = globals()[name]()
    model.save("model.keras" if hasattr(model, "quantize") else "model.h5")
    given = inputs if len(inputs) > 1 else next(iter(inputs.values()))
    model.predict(given, verbose=0)  # a pruned model masks its kernels as it runs
    outputs = model.predict(given, verbose=0)
    np.savez("inputs.npz", **inputs)
    np.savez("outputs.npz", **(outputs if isinstance(outputs, dict) else {"output": outputs}))


if __name__ == "__main__":
    save(sys.argv[1])
