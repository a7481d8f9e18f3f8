"""A file that changes while it is read is reported as that, whatever else went wrong."""

import os
import shutil

import pytest

import k2sm
from k2sm.jobs import entries, preparing
from support import SAMPLES, cli


@pytest.fixture(scope="module")
def export(tmp_path_factory):
    return k2sm.convert(SAMPLES / "housing.h5", tmp_path_factory.mktemp("changed") / "export", verify=False)["export"]


def before_reading(monkeypatch, change):
    for owner, name in ((preparing, "read"), (entries, "describe_keras_file")):
        read = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *given, read=read: change() or read(*given))


@pytest.mark.parametrize("job", ["convert", "verify", "inspect"])
@pytest.mark.parametrize(
    "change", [lambda path: os.truncate(path, 900), os.unlink, lambda path: os.utime(path, (1, 1))]
)
def test_a_changed_model_is_the_cause(tmp_path, monkeypatch, export, job, change):
    model = shutil.copyfile(SAMPLES / "housing.h5", tmp_path / "model.h5")
    before_reading(monkeypatch, lambda: change(model))
    arguments = {"convert": [tmp_path / "new", "--quick"], "verify": [export, "--quick"], "inspect": []}[job]

    result = cli(job, model, *arguments)

    assert result.code == 3
    assert "The file changed" in " ".join(result.err.split())
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize("job", [k2sm.convert, k2sm.inspect])
def test_a_changed_architecture_is_named(keras, tmp_path, monkeypatch, job):
    model = keras.Sequential([keras.layers.Dense(2, input_shape=(3,))])
    model.save_weights(str(tmp_path / "weights.h5"))
    architecture = tmp_path / "model.json"
    architecture.write_text(model.to_json())
    before_reading(monkeypatch, lambda: os.truncate(architecture, 50))

    with pytest.raises(k2sm.K2smError, match="changed") as raised:
        job(tmp_path / "weights.h5", architecture=architecture)
    assert raised.value.file == str(architecture)
