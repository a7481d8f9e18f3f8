"""Each MetaGraph and signature of a project's export, after a move, through TensorFlow's own loaders."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import c_loader
import k2sm
from support import KERASES, fresh, normal, predict, saved

PROJECT = """
keep-variables: true
exports:
  made:
    meta-graphs:
      serve:
        signatures:
          cats: {model: cats.h5, labels: cats.txt}
          dogs: {model: dogs.h5}
      serve,small:
        signatures:
          cats: {model: cats.h5, labels: cats.txt, quantize: float16}
"""
NAMES = np.array(["Sphynx", "Korat", "Мейн-кун"])


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder, expected = tmp_path_factory.mktemp("project"), {}
    for seed, name in enumerate(["cats", "dogs"]):
        keras = fresh(KERASES[0])
        x = keras.Input((5, 4))
        model = keras.Model(x, keras.layers.Dense(3, activation="softmax")(keras.layers.LSTM(8)(x)))
        saved(model, folder / f"{name}.h5", seed)
        (expected[name],) = predict(model, [normal(4, 5, 4)])
    (folder / "cats.txt").write_text("\n".join(NAMES), encoding="utf-8")
    (folder / "k2sm.yaml").write_text(PROJECT)
    (report,) = k2sm.convert(folder / "k2sm.yaml")["models"]
    return shutil.move(folder / "made", folder / "moved"), report["parts"], expected


def through_c_loader(path, part, scratch):
    feeds = {part["inputs"][0]["tensor"]: normal(4, 5, 4)}
    return c_loader.run(path, feeds, [end["tensor"] for end in part["outputs"]], part["tags"])


def through_saved_model_load(path, part, scratch):
    loaded = tf.saved_model.load(str(path), part["tags"])
    results = loaded.signatures[part["signatures"][0]](inputs=tf.constant(normal(4, 5, 4)))
    return [results[end["key"]].numpy() for end in part["outputs"]]


def through_saved_model_cli(path, part, scratch):
    np.save(scratch / "x.npy", normal(4, 5, 4))
    place = ["--dir", path, "--tag_set", ",".join(part["tags"]), "--signature_def", part["signatures"][0]]
    program = [Path(sys.executable).with_name("saved_model_cli"), "run", *place]
    subprocess.run([*program, "--inputs", f"inputs={scratch}/x.npy", "--outdir", scratch], check=True)
    return [np.load(scratch / f"{end['key']}.npy", allow_pickle=True) for end in part["outputs"]]


@pytest.mark.parametrize("run", [through_c_loader, through_saved_model_load, through_saved_model_cli])
@pytest.mark.parametrize("number", range(3))
def test_each_gives_kerass_numbers(project, number, run, tmp_path):
    path, parts, expected = project
    part = parts[number]
    wanted = expected[part["signatures"][0]]

    output, *labelled = run(path, part, tmp_path)

    np.testing.assert_allclose(output, wanted, atol=1e-3 if part["options"]["quantize"] else 1e-6)
    assert len(labelled) == (2 if part["options"]["labels"] else 0)
    for labels in labelled[:1]:
        assert [name.decode() for name in labels[:, 0]] == NAMES[wanted.argmax(1)].tolist()
