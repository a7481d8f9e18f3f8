"""Weights of Keras 1 with code, against what Keras 1.2.2 predicted."""

import numpy as np
import pytest

import k2sm
from support import ROOT, served

OLD = ROOT / "tests" / "fixtures" / "builders"
RELEASE = {"keras1-release": "1.2.2"}


def convert(weights, folder, call=None, **options):
    architecture = f"{OLD / 'keras1_nets.py'}:{call or weights.partition('_')[2]}"
    return k2sm.convert(OLD / f"{weights}.h5", folder / "export", architecture=architecture, **options)


def error_of(report, weights):
    with np.load(OLD / f"{weights}.npz") as recorded:
        inputs = [recorded[key] for key in sorted(recorded) if key != "outputs"]
        return np.abs(served(report, inputs)[0] - recorded["outputs"]).max()


@pytest.mark.parametrize("weights", ["keras1_images", "keras1_branches", "keras1_merges", "theano_images"])
def test_code_means_what_it_did_to_keras_1(weights, tmp_path):
    report = convert(weights, tmp_path, assume=RELEASE if "images" in weights else {})

    assert error_of(report, weights) < 2e-5


def test_batch_normalization_depends_on_the_release(tmp_path):
    with pytest.raises(k2sm.K2smError, match="--assume keras1-release="):
        convert("keras1_images", tmp_path)

    report = convert("keras1_images", tmp_path, assume={"keras1-release": "1.1.2"}, quick=True)

    assert error_of(report, "keras1_images") > 1e-4  # its epsilon was 1e-5


def test_a_layer_that_rules_cannot_reach_is_refused(tmp_path):
    with pytest.raises(k2sm.K2smError, match="MaxPooling2D inside a Lambda"):
        convert("theano_images", tmp_path, "hidden_pooling", assume=RELEASE)
