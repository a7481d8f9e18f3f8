"""Write what the benchmark converts besides the files of models.py: sources.py FUNCTION PATH [ARGUMENT]"""

import copy
import inspect
import json
import shutil
import sys
from pathlib import Path

import h5py
import models
import numpy as np
import tensorflow as tf
from peers import load

_BLOCK = 5  # layers of models.chain


def saved_model(path, file):
    model = load(file)
    if models.IS_REFERENCE:
        tf.saved_model.simple_save(tf.keras.backend.get_session(), str(path), {"x": model.input}, {"y": model.output})
    else:
        model.save(str(path), save_format="tf")


def builder(path, file):
    """A folder with weights.h5, and a net.py whose `build` makes the model."""
    name = Path(file).stem
    keras = models.keras_for(name)
    package = "tensorflow.keras" if keras is getattr(tf, "keras", None) else keras.__name__
    applications = [one for one in dir(keras.applications) if one.lower() == name and one != name]
    definition = "" if applications else inspect.getsource(models.MODELS[name])
    call = f"keras.applications.{applications[0]}(weights=None)" if applications else f"{name}(keras)"
    path.mkdir()
    (path / "net.py").write_text(f"import {package} as keras\n{definition}\ndef build():\n    return {call}\n")
    load(file).save_weights(str(path / "weights.h5"))


def small_models(path):
    """Forty: five kinds in turn, in eight widths."""
    keras = models.keras_for("small")
    layers = keras.layers
    kinds = (
        lambda n: [layers.Dense(n, activation="relu", input_shape=(20,)), layers.Dropout(0.2), layers.Dense(n)],
        lambda n: [
            layers.Conv2D(n, 3, activation="relu", input_shape=(28, 28, 1)),
            layers.BatchNormalization(),
            layers.MaxPooling2D(),
            layers.Conv2D(n, 3, activation="relu"),
            layers.Flatten(),
        ],
        lambda n: [layers.LSTM(n, input_shape=(30, 6))],
        lambda n: [layers.Embedding(1000, n, input_length=40), layers.Conv1D(n, 5), layers.GlobalMaxPooling1D()],
        lambda n: [layers.Bidirectional(layers.GRU(n), input_shape=(30, 6))],
    )
    path.mkdir()
    for number in range(40):
        keras.backend.clear_session()
        body = kinds[number % len(kinds)](8 + 4 * (number // len(kinds)))
        keras.Sequential([*body, layers.Dense(4, activation="softmax")]).save(str(path / f"{number:02}.h5"))


def deep_model(path, count):
    """Repeat the one block of a saved model. Keras's own time to save grows with the square of the depth."""
    model = models.chain(models.keras_for("chain"), 1, 16)
    config = json.loads(model.to_json())
    start, *block = config["config"]["layers"]
    values = {layer.name: list(zip(layer.weights, layer.get_weights())) for layer in model.layers}
    model.save(str(path))
    with h5py.File(path, "r+") as file:
        root, entries = file["model_weights"], [start]
        for name in (one["name"] for one in block):
            del root[name]
        for first in range(0, int(count), _BLOCK):
            names = {one["name"]: f"layer_{first + place}" for place, one in enumerate(block)}
            names[start["name"]] = entries[-1]["name"]
            for entry in copy.deepcopy(block):
                _write_weights(root.create_group(names[entry["name"]]), values[entry["name"]])
                entry["name"] = entry["config"]["name"] = names[entry["name"]]
                for inbound in entry["inbound_nodes"][0]:
                    inbound[0] = names[inbound[0]]
                entries.append(entry)
        config["config"].update(layers=entries, output_layers=[[entries[-1]["name"], 0, 0]])
        file.attrs["model_config"] = json.dumps(config).encode()
        root.attrs["layer_names"] = np.array([one["name"] for one in entries], "S")


def _write_weights(group, weights):
    names = [f"{group.name.rpartition('/')[2]}/{weight.name.rpartition('/')[2]}" for weight, _ in weights]
    group.attrs["weight_names"] = np.array(names, "S") if names else []
    for name, (_, value) in zip(names, weights):
        group[name] = value


if __name__ == "__main__":
    function, finished, *arguments = sys.argv[1:]
    unfinished = Path(finished).with_name(f"unfinished-{Path(finished).name}")
    shutil.rmtree(unfinished, ignore_errors=True)
    {one.__name__: one for one in (saved_model, builder, small_models, deep_model)}[function](unfinished, *arguments)
    unfinished.rename(finished)
