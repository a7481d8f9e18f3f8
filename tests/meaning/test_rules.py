"""The table of rules, and the refusals and assumptions of those for tf.keras and Keras 3.

Their numbers are checked by test_fixtures.py, against the predictions of the real releases.
"""

import json

import numpy as np
import pytest

from k2sm import K2smError, stack
from k2sm.arrays import LazyArray
from k2sm.meaning.assumptions import Assumptions
from k2sm.meaning.era import Era
from k2sm.meaning.gate import UserCode, UserFunction
from k2sm.meaning.plan import make_plan
from k2sm.meaning.rules import RULES
from k2sm.source.description import Call, Layer, Model, Port, Source, input_call
from k2sm.writers import KERAS3, TF_KERAS, Writer
from support import ROOT

# Tested in test_doubts.py, since they refuse a file as it stands.
DOUBTS = {"changed_rnn_defaults", "lambdas_from_a_loop", "renumbered_weights"}
LOOKUP = {"num_oov_indices": 1, "oov_token": "[UNK]", "mask_token": None, "output_mode": "int", "vocabulary": ["a"]}
BINS = {"bin_boundaries": [0.0], "output_mode": "int"}
RNN = {"return_sequences": False, "return_state": True}


@pytest.fixture(autouse=True)
def latest_keras(monkeypatch):
    monkeypatch.setattr(
        stack.installed, "versions", lambda: {"tensorflow": "2.22.1", "tf_keras": "2.22.1", "keras": "3.16.0"}
    )


def layer(class_name, *weights, inner=None, **config):
    described = Layer("it", class_name, config)
    described.weights = [LazyArray.of(np.ones(2, "float32"), name) for name in weights]
    described.inner.update(inner or {})
    return described


def ruled(version, *layers, assume=None, **kwargs):
    """Plan a chain of layers, each called with `kwargs`."""
    calls = [input_call("x", (None, 2), "float32")]
    for one in layers:
        calls.append(Call(one, [Port(calls[-1])], dict(kwargs)))
    model = Model("model", list(layers), calls[:1], calls[1:], [Port(calls[-1])])
    source = Source(None, Writer(KERAS3 if version >= (3,) else TF_KERAS, version, "tensorflow"), model)
    return make_plan(source, Era.of(source, Assumptions(assume or {})), UserCode())


def test_each_rule_has_its_own_name_and_a_fixture():
    names = [rule.name for rule in RULES]
    cases = [json.loads(path.read_bytes()) for path in (ROOT / "tests" / "fixtures").glob("*/*/case.json")]
    assert len(set(names)) == len(names)
    listed = {rule.name for rule in RULES if rule.is_listed}
    assert listed - {name for case in cases for name in case.get("rules", [])} == DOUBTS


@pytest.mark.parametrize(
    ("version", "described", "cause"),
    [
        ((2, 15), layer("StringLookup", **{**LOOKUP, "vocabulary": __file__}), "lets no model read a file"),
        ((3, 16), layer("StringLookup", **{**LOOKUP, "vocabulary": None}), "lacks the vocabulary"),
        ((3, 16), layer("StringLookup", **{**LOOKUP, "output_mode": "tf_idf"}), "lacks the IDF weights"),
        ((3, 16), layer("StringLookup", **LOOKUP, vocabulary_size=5), "wrong size"),
        ((3, 16), layer("StringLookup", **LOOKUP, encoding="latin-1"), "holds latin-1 text"),
        ((3, 16), layer("StringLookup", **LOOKUP, sparse=True), "gives a sparse tensor"),
        ((3, 16), layer("TextVectorization", output_mode="int", ragged=True), "gives a ragged tensor"),
        ((3, 16), layer("Discretization", bin_boundaries=None), "lacks the bin boundaries"),
        ((2, 4), layer("CategoryEncoding", max_tokens=3, output_mode="tf-idf"), "output mode tf_idf"),
        ((3, 6), layer("RandomCrop", height=2, width=2), "RandomCrop"),
        ((3, 1), layer("UpSampling2D", interpolation="bilinear", data_format="channels_first"), "wrong axes"),
        ((3, 11), layer("MultiHeadAttention", attention_axes=[-2]), "negative attention_axes"),
        ((3, 15), layer("Activation", activation="sparsemax"), "sparsemax"),
        ((3, 16), layer("Dense", dtype="float8_from_float32"), "is quantised"),
        ((3, 16), layer("Dense", "kernel", "lora_kernel_a", "lora_kernel_b"), "LoRA factors"),
        (
            (2, 2, 4),
            layer("Bidirectional", inner={"layer": layer("GRU", time_major=True, return_sequences=True)}),
            "time-major",
        ),
        (
            (2, 15),
            layer(
                "Bidirectional",
                inner={"layer": layer("ConvLSTM2D", data_format="channels_first", **RNN)},
                merge_mode="concat",
            ),
            "joins its outputs",
        ),
    ],
)
def test_what_cannot_be_repeated_is_refused_by_layer(version, described, cause):
    with pytest.raises(K2smError, match=cause) as raised:
        ruled(version, described)
    assert "'it'" in raised.value.cause
    assert raised.value.remedy


@pytest.mark.parametrize(
    ("version", "described", "assumption"),
    [
        ((2, 2, 4), layer("UpSampling2D", size=[2, 2]), "taken to be nearest"),
        ((2, 2, 4), layer("Activation", activation="swish"), "the usual one"),
        ((2, 10), layer("Attention", use_scale=False), "`causal`"),
        ((2, 12), layer("Normalization", axis=-1), "`invert`"),
        ((3, 3), layer("LayerNormalization", "gamma", gamma_initializer=1, scale=True, center=False), "`rms_scaling`"),
        ((3, 11), layer("Discretization", dtype="int64", **BINS), "fractions"),
        ((3, 16), layer("StringLookup", **{**LOOKUP, "num_oov_indices": 0}), "index -1"),
    ],
)
def test_what_the_file_cannot_say_is_reported(version, described, assumption):
    plan = ruled(version, described)
    (text,) = [*map(str, plan.assumptions), *plan.notes]
    assert assumption in text


@pytest.mark.parametrize(("version", "is_random"), [((2, 15), True), ((3, 15), False), ((3, 16), True)])
def test_a_saved_training_argument_counts_where_predict_obeyed_it(version, is_random):
    plan = ruled(version, layer("Dropout", rate=0.5), layer("RandomFlip"), training=True)
    dropout, flip = plan.source.model.calls
    assert dropout.kwargs.get("training", False) == is_random
    assert (flip.layer.stand_in is None) == is_random
    assert bool(plan.assumptions) != is_random


def test_an_older_keras_3_than_the_writer_is_reported_and_refuses_what_has_changed(monkeypatch):
    monkeypatch.setattr(
        stack.installed, "versions", lambda: {"tensorflow": "2.22.1", "tf_keras": "2.22.1", "keras": "3.12.4"}
    )
    assert "older Keras" in ruled((3, 16), layer("Dense")).assumptions[0].text
    assert not ruled((3, 12, 9), layer("Dense")).assumptions
    with pytest.raises(K2smError, match=r"Keras 3\.16 or later"):
        ruled((3, 16), layer("Dense", activation="sparsemax"))


def test_a_key_is_dropped_only_at_the_value_that_changes_nothing():
    plain, kept = (layer("GlobalMaxPooling2D", keepdims=value) for value in (False, True))
    ruled((2, 15), plain, kept)
    assert (plain.config, kept.config) == ({}, {"keepdims": True})


@pytest.mark.parametrize(("version", "name"), [((2, 2, 4), UserFunction("gelu")), ((2, 4), "gelu")])
def test_an_early_gelu_is_asked_of_the_user(version, name):
    activation = layer("Activation", activation="gelu")
    ruled(version, activation)
    assert activation.config["activation"] == name


@pytest.mark.parametrize(("wrapper", "axis"), [("TimeDistributed", -3), ("UsersWrapper", None)])
def test_channels_are_moved_only_outside_keras_own_wrappers(wrapper, axis):
    convolution = layer("Conv2D", data_format="channels_first")
    outer = layer(wrapper, inner={"layer": convolution})
    ruled((2, 15), outer)
    assert outer.channel_axis == axis
    assert convolution.config["data_format"] == ("channels_last" if axis else "channels_first")


def test_a_sparse_encoding_that_only_dense_layers_read_is_made_dense():
    encoding = layer("CategoryEncoding", num_tokens=3, output_mode="count", sparse=True)
    ruled((2, 15), encoding, layer("Dense"))
    assert "sparse" not in encoding.config
