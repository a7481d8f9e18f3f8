"""--python against real old releases of Keras. tools/test_old_keras.sh makes their environments, and runs this."""

import json
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from support import cli, served

sys.path.insert(0, str(Path(__file__).parents[1] / "check" / "native"))
from native_support import native

ENVIRONMENTS = os.environ.get("K2SM_OLD_ENVIRONMENTS")
RELEASES = {
    "keras-1.2.2": ("keras", "keras 1.2.2"),
    "keras-2.0.8-py2": ("keras", "keras 2.0.8"),
    "keras-2.2.4": ("keras", "keras 2.2.4"),
    "tfkeras-2.4": ("tensorflow.keras", "tf.keras 2.4.4"),
}

pytestmark = pytest.mark.skipif(not ENVIRONMENTS, reason="run `make test-old-keras`")


@pytest.fixture(scope="module", params=RELEASES)
def old(request, tmp_path_factory):
    """An old environment, and a folder of models that it saved."""
    python, folder = Path(ENVIRONMENTS, request.param, "bin", "python"), tmp_path_factory.mktemp(request.param)
    package, description = RELEASES[request.param]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOME", str(folder))  # the oldest Kerases look for keras.json nowhere else
        patch.delenv("PYTHONPATH", raising=False)
        subprocess.run([python, Path(__file__).with_name("make_old_models.py"), package, folder], check=True)
        yield SimpleNamespace(python=python, folder=folder, description=description)


def assert_close(got, want):
    np.testing.assert_allclose(got, want, rtol=0, atol=1e-5)


def test_predictions_layers_and_replacements(old):
    recorded = np.load(old.folder / "with_lambda.npz")
    steps = [recorded["steps"]]
    with native(old.folder / "with_lambda.h5", old.python) as keras:
        assert (keras.description, keras.shared) == (old.description, [])
        assert_close(keras.run(steps), [recorded["expected"]])
        layers = keras.layer_outputs(steps)
        assert set(layers) == {"lstm", "shifted", "inner/first", "inner/last"}
        assert_close(layers["shifted"], [layers["lstm"][0] * 2 + 1])
        assert_close(keras.run([0 * steps[0]], {"inner/first": layers["inner/first"]}), [recorded["expected"]])
    with native(old.folder / "with_lambda.h5", old.python, output_layer=["inner/first"]) as keras:
        assert_close(keras.run(steps), layers["inner/first"])


def converted(old, model, export, *options):
    result = cli("convert", old.folder / model, export, "--python", old.python, "--json", *options)
    return result.code, json.loads(result.out)


def test_convert_with_a_lambda(old, tmp_path, real_keras):
    code, report = converted(old, "with_lambda.h5", tmp_path / "export")
    assert code == 0
    assert "python" in report["verification"]["references"]
    assert report["verification"]["keras_gap"] is None  # also where the installed Keras cannot load the file
    recorded = np.load(old.folder / "with_lambda.npz")
    assert_close(served(report, [recorded["steps"]]), [recorded["expected"]])


def test_convert_with_custom_code(old, tmp_path):
    overwrites = f"open({str(tmp_path / 'witness')!r}, 'w').close()\n"
    (tmp_path / "definitions.py").write_text((old.folder / "old_layers.py").read_text() + overwrites)
    (tmp_path / "train.py").write_text("from definitions import Scale\n" + overwrites)
    options = ("--custom-objects", tmp_path / "train.py")
    code, report = converted(old, "with_custom_code.h5", tmp_path / "export", *options)
    assert code == 0
    assert "python" in report["verification"]["references"]
    assert not (tmp_path / "witness").exists()
    recorded = np.load(old.folder / "with_custom_code.npz")
    assert_close(served(report, [recorded["steps"]]), [recorded["expected"]])


def test_a_script_that_imports_another_trains_in_neither(old, tmp_path):
    training = "\nopen(__file__ + '.ran', 'w')\n"
    (tmp_path / "network.py").write_text((old.folder / "old_layers.py").read_text() + training)
    (tmp_path / "train.py").write_text("from network import Scale" + training)
    code, report = converted(old, "with_custom_code.h5", tmp_path / "export", "--custom-objects", tmp_path / "train.py")
    assert code == 0
    assert "python" in report["verification"]["references"]
    assert not list(tmp_path.glob("*.ran"))


def test_a_disagreement_names_the_layer_and_publishes_nothing(old, tmp_path):
    planted = tmp_path / "planted.py"
    planted.write_text((old.folder / "old_layers.py").read_text() + "import sys\nFACTOR += 'k2sm' in sys.modules\n")
    code, report = converted(old, "with_custom_code.h5", tmp_path / "export", "--custom-objects", planted)
    assert (code, report["verification"]["first_diverging_layer"]) == (1, "scale")
    assert not (tmp_path / "export").exists()


def test_states(old):
    recorded = np.load(old.folder / "stateful.npz")
    steps, zeros = recorded["steps"], np.zeros((2, 2), "float32")
    with native(old.folder / "stateful.h5", old.python) as keras:
        assert_close(keras.run([0 * steps, zeros], {"before": [np.tanh(steps)]}), [recorded["expected"]] * 2)
        assert_close(keras.run([steps, zeros]), [recorded["expected"]] * 2)
        assert not np.array_equal(keras.run([steps, zeros + 1])[0], recorded["expected"])
