"""Models of well-known packages convert with the package's name alone, and match their own `predict`."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from k2sm import stack

# Each with its --custom-objects, by whether it needs the environment of Keras 3.
CASES = {
    False: {
        "pruned": "tensorflow_model_optimization",
        "quantization_aware": "tensorflow_model_optimization",
        "deepfm": "deepctr",
        "segmentation": "segmentation_models",
    },
    True: {
        "tcn": "tcn",
        "bert_backbone": "keras_hub",
        "bert_classifier": "keras_hub",
        "resnet_classifier": "keras_hub",
        "transformers_model": "transformers",
        "transformers_main_layer": "transformers",
        "hub_layer": "tensorflow_hub",
    },
}[stack.has_keras_3()]


def run(*arguments, folder):
    environment = {**os.environ, "HF_HUB_OFFLINE": "1"}
    if folder.name == "deepfm":  # importing deepctr asks the network for its newest release
        (folder / "requests.py").write_text("def get(*args, **kwargs): raise OSError('offline')")
        environment["PYTHONPATH"] = os.pathsep.join([str(folder), os.environ.get("PYTHONPATH", "")])
    return subprocess.run([sys.executable, *arguments], cwd=folder, env=environment, capture_output=True, text=True)


@pytest.mark.parametrize("name", CASES)
def test_the_export_matches_the_live_model(name, tmp_path):
    folder = tmp_path / name
    folder.mkdir()
    made = run(Path(__file__).with_name("package_models.py"), name, folder=folder)
    assert made.returncode == 0, made.stderr
    (model,) = folder.glob("model.*")
    options = ["--custom-objects", CASES[name], "--inputs", "inputs.npz", "--expected", "outputs.npz"]

    result = run(
        "-m", "k2sm", "convert", model, "out", *options, *["--trust-code"] * (name == "hub_layer"), folder=folder
    )

    assert result.returncode == 0, result.stderr
    assert "the outputs that you recorded" in " ".join(result.stdout.split())
