"""What many tests share: the stack's Kerases, small models, and ways to run and damage files."""

import importlib
import io
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import h5py
import numpy as np

from k2sm import stack
from k2sm.cli.running import run

ROOT = Path(__file__).resolve().parents[1]
SAMPLES = ROOT / "sample_models"
IS_REFERENCE = stack.is_reference_stack()
HAS_KERAS_3 = stack.has_keras_3()
# Keras 2 comes first. TensorFlow 2.10 to 2.15 have no other.
if IS_REFERENCE:
    KERASES = ("keras", "tensorflow.keras")
else:
    KERASES = ("tf_keras", "keras") if HAS_KERAS_3 else ("tensorflow.keras",)


def fresh(name):
    keras = importlib.import_module(name)
    keras.backend.clear_session()
    return keras


def saved(model, path, seed=0):
    """Give a model random weights and non-trivial statistics, and save it."""
    random = np.random.RandomState(seed)
    for layer in all_layers(model):
        values = []
        for weight, value in zip(layer.weights, layer.get_weights()):
            if "variance" in weight.name or "gamma" in weight.name:
                values.append(random.uniform(0.5, 1.5, value.shape))
            else:
                fan_in = np.prod(value.shape[: -2 if "depthwise" in weight.name else -1])
                values.append(random.normal(0, 0.3 if value.ndim == 1 else fan_in**-0.5, value.shape))
        layer.set_weights(values)
    model.save(str(path))
    return path


def all_layers(model):
    return [one for layer in model.layers for one in (all_layers(layer) if hasattr(layer, "layers") else [layer])]


def predict(model, inputs):
    outputs = model.predict(inputs if len(inputs) > 1 else inputs[0], batch_size=len(inputs[0]), verbose=0)
    return list(outputs) if isinstance(outputs, (list, tuple)) else [outputs]


def normal(*shape):
    return np.random.RandomState(1).normal(size=shape).astype("float32")


def served(report, inputs):
    """Run a conversion's export through the C loader."""
    import c_loader

    feeds = {
        end["tensor"]: np.asarray(value, end["dtype"].replace("string", "O"))
        for end, value in zip(report["inputs"], inputs)
    }
    return c_loader.run(report["export"], feeds, [end["tensor"] for end in report["outputs"]], report["tags"])


def assert_serves_predictions(report, model, inputs, atol=1e-5):
    results, expected = served(report, inputs), predict(model, inputs)
    assert len(results) == len(expected)
    for got, want in zip(results, expected):
        assert got.shape == want.shape
        np.testing.assert_allclose(got, want, rtol=0, atol=atol)


def cli(*arguments):
    """Run a command line in this process."""
    out, err = io.StringIO(), io.StringIO()
    code = run([str(argument) for argument in arguments], out, err)
    return SimpleNamespace(code=code, out=out.getvalue(), err=err.getvalue())


def python(*arguments, **options):
    """Run this Python with the checkout's k2sm."""
    environment = {**os.environ, "PYTHONPATH": str(ROOT), **options.pop("env", {})}
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, env=environment, timeout=300, **options)


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def edit_config(source, target, change):
    """Copy an .h5 file, and let `change` alter its parsed config."""
    shutil.copyfile(source, target)
    with h5py.File(target, "r+") as file:
        config = json.loads(file.attrs["model_config"])
        change(config)
        file.attrs["model_config"] = json.dumps(config).encode()
    return target


def layer_entry(config, name):
    return next(layer for layer in config["config"]["layers"] if layer["config"]["name"] == name)


def edit_weight(source, target, layer, role, change):
    """Copy an .h5 file, with `change(array)` in place of one weight."""
    shutil.copyfile(source, target)
    with h5py.File(target, "r+") as file:
        group = file["model_weights"][layer]
        names = [name.decode() if isinstance(name, bytes) else name for name in group.attrs["weight_names"]]
        name = next(name for name in names if name.rpartition("/")[2].partition(":")[0] == role)
        values = change(group[name][()])
        del group[name]
        group[name] = values
    return target


def edit_export(folder, change):
    """Let `change` alter the first MetaGraph of a SavedModel, parsed by protobuf itself."""
    from tensorflow.core.protobuf import saved_model_pb2

    file = Path(folder) / "saved_model.pb"
    proto = saved_model_pb2.SavedModel.FromString(file.read_bytes())
    change(proto.meta_graphs[0])
    file.write_bytes(proto.SerializeToString())


def meta_graph_of(folder):
    from tensorflow.core.protobuf import saved_model_pb2

    (meta_graph,) = saved_model_pb2.SavedModel.FromString(Path(folder, "saved_model.pb").read_bytes()).meta_graphs
    return meta_graph
