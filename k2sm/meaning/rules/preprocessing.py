"""Rules for the preprocessing layers of tf.keras and Keras 3."""

from __future__ import annotations

import copy
import re
from typing import Any

import numpy as np

from k2sm.errors import K2smError
from k2sm.meaning import catalogue
from k2sm.meaning.gate import entries_in, names_code, require_inert
from k2sm.meaning.releases import from_tf_keras, keras3, tf_keras
from k2sm.meaning.rules.context import Context
from k2sm.meaning.rules.rule import Departs, rule
from k2sm.meaning.vocabularies import FILE_COLUMN, LOOKUPS, SAME_FILE, read_tokens
from k2sm.source.description import (
    ConfigError,
    Layer,
    leaves,
)
from k2sm.source.topology import dtype_name
from k2sm.writers import TF_KERAS

_ENCODERS = ("CategoryEncoding", "Discretization", "Hashing", "HashedCrossing", *LOOKUPS)
_OUTPUT_MODES = {"binary": "multi_hot", "tf-idf": "tf_idf"}
_MARK_IS_TEXT = "Keras takes it for part of the first token, and so does the export."
_NO_SALT = [0xDECAFCAFFE, 0xDECAFCAFFE]
_UNREAD_BY_LOOKUPS = ("vocabulary_dtype", "has_input_vocabulary", "has_static_table", "encoding")


def _become_replace_by(layer: Layer, stand_in: str, **options: Any) -> None:
    """Random layers have many settings, which all describe what they do in training."""
    layer.stand_in = stand_in
    layer.config.reset(dtype=layer.config.get("dtype"), **options)
    layer.weights = [weight for weight in layer.weights if weight.dtype.kind == "f"]  # the others seed it


@rule(catalogue.AUGMENTATIONS, from_tf_keras(), departs=Departs.NEVER)
def inert_augmentation(layer: Layer, context: Context) -> bool:
    """Random augmentation does nothing at inference."""
    if context.may_train(layer):
        return False
    _become_replace_by(layer, "Unchanged", casts=True)
    return True


@rule("RandomCrop", from_tf_keras(), departs=Departs.ALWAYS)
def fixed_crop(layer: Layer, context: Context) -> bool:
    """At inference RandomCrop resizes, crops or does nothing, depending on the release."""
    if context.may_train(layer):
        return False
    size, version = {key: layer.config[key] for key in ("height", "width")}, context.era.version
    if (3, 6) <= version < (3, 8) or layer.config.get("data_format") == "channels_first":
        raise K2smError(
            f"Layer '{layer.name}' is a RandomCrop of {context.era.writer}, whose crop k2sm cannot repeat.",
            "Replace it with CenterCrop or Resizing, and save the model again.",
        )
    if version >= (3, 8):
        _become_replace_by(layer, "Unchanged", casts=True)
    else:
        _become_replace_by(layer, "CropAndResize" if version >= (2, 7) else "ResizeAndCrop", **size)
    return True


@rule("Normalization", tf_keras((2, 10), (2, 13)), departs=Departs.ALWAYS)
def unsaved_inversion(layer: Layer, context: Context) -> bool:
    """tf.keras 2.10 to 2.12 can invert a Normalization, and does not save that it did."""
    text = "tf.keras 2.10 to 2.12 does not save Normalization's `invert`; it is taken to be False."
    if context.assume("inverted-normalization", "no", text) == "yes":
        layer.config["invert"] = True
    return True


@rule("Discretization", keras3(before=(3, 16)), departs=Departs.ELSEWHERE)
def truncating_bins(layer: Layer, context: Context) -> bool:
    """Up to Keras 3.15, a Discretization with an integer dtype casts its input to it."""
    if not (dtype_name(layer.config.get("dtype")) or "").startswith("int"):
        return False
    context.note(f"Layer '{layer.name}' drops its input's fractions before it bins them, as its Keras did.")
    layer.config["truncates"] = True
    return True


@rule(_ENCODERS, from_tf_keras(), departs=Departs.NEVER)
def plain_encoding(layer: Layer, context: Context) -> bool:
    """Categories are encoded with ops that TensorFlow 1.15 has, in the writer's shape and dtype."""
    config, version, layer.stand_in = layer.config, context.era.version, layer.kind
    for key in ("sparse", "ragged"):
        if config.pop(key, False):
            _require_inner(layer, context, key)
    mode = config["output_mode"] = _OUTPUT_MODES.get(config.get("output_mode", ""), config.get("output_mode", "int"))
    if mode not in ("int", "one_hot", "multi_hot", "count") and (mode != "tf_idf" or layer.kind not in LOOKUPS):
        raise K2smError(
            f"Layer '{layer.name}' has the output mode {mode}, which k2sm does not support in a {layer.kind}.",
            "Apply that step outside the model.",
        )
    saved = dtype_name(config.pop("dtype", None)) or ""
    is_lookup = layer.kind in LOOKUPS
    if mode == "int" or (is_lookup and mode != "tf_idf" and version >= (3, 4)):
        config["output_dtype"] = saved if saved.startswith("int") else "int64"
    else:
        config["output_dtype"] = saved if saved.startswith("float") else context.era.floatx
    if layer.kind == "CategoryEncoding":
        config["num_tokens"] = config.pop("max_tokens", None) or config["num_tokens"]
    config["keeps_unit_axis"] = (3,) <= version < (3, 4) and layer.kind in ("CategoryEncoding", "Discretization")
    return True


def _require_inner(layer: Layer, context: Context, kind: str) -> None:
    """Zeros that are spelled out change nothing for a Dense layer; padding might."""
    readers = [call.layer for call in context.every_call() if any(port.call.layer is layer for port in call.ports())]
    if kind == "ragged" or not readers or any(one.kind not in ("Dense", "Concatenate") for one in readers):
        raise K2smError(
            f"Layer '{layer.name}' gives a {kind} tensor, and an export holds dense tensors only.",
            f"Save the model with {kind}=False.",
        )


@rule("Hashing", tf_keras(before=(2, 6)), departs=Departs.ELSEWHERE)
def unsalted_hash(layer: Layer, context: Context) -> bool:
    """Up to TensorFlow 2.5, a Hashing without a salt saves a default salt that it does not use."""
    if leaves(layer.config["salt"]) != _NO_SALT:
        return False
    layer.config["salt"] = None
    return True


@rule("Discretization", from_tf_keras(), departs=Departs.ALWAYS)
def bin_boundaries(layer: Layer, context: Context) -> bool:
    """Discretization's edges come from its config or, once adapted, from its weights."""
    config, stored = layer.config, [weight.read() for weight in layer.weights]
    edges = config.pop("bins", config.get("bin_boundaries"))
    count, _ = config.pop("num_bins", None), config.pop("epsilon", None)
    if context.era.version[:2] == (2, 5):
        (edges,) = stored
    elif edges is None and context.era.writer.family == TF_KERAS and stored and count:
        (summary,) = stored
        edges = _quantiles(summary, count)
    if edges is None:
        raise _state_not_saved(layer, "bin boundaries")
    edges = list(_plain(edges))
    # TensorFlow 2.4 and 2.5 end the list with infinity, and put a value on an edge into the bin below it.
    is_closed = context.era.version < (2, 6) and edges[-1:] == [np.inf]
    config.update(bin_boundaries=edges[:-1] if is_closed else edges, includes_upper_edge=is_closed)
    layer.weights = []
    return True


def _quantiles(summary: np.ndarray, count: int) -> np.ndarray:
    """The edges that `adapt` chose, from its record of values and their weights."""
    values, weights = summary
    if len(values) * (1.0 / count) < 1:
        return values[:-1]
    shares, total = np.arange(0.0, 1.0, 1.0 / count) + 1.0 / count, weights.cumsum()
    return np.interp(shares, total / total[-1], values).astype(np.float32)[:-1]


@rule(LOOKUPS, from_tf_keras(), departs=Departs.NEVER)
def inline_vocabulary(layer: Layer, context: Context) -> bool:
    """A lookup layer's vocabulary, from its config, its archive or --vocabulary, goes into the export."""
    config = layer.config
    if layer.kind == "TextVectorization":
        config.update(mask_token="", oov_token="[UNK]", num_oov_indices=1)
    if str(config.get("encoding") or "utf-8").lower() not in ("utf-8", "utf8"):
        raise K2smError(f"Layer '{layer.name}' holds {config['encoding']} text.", "Save it with UTF-8 tokens.")
    has_mask_token = config.get("mask_token") is not None and config["output_mode"] == "int"
    special = [config["mask_token"]] if has_mask_token else []
    special += [config.get("oov_token")] * config["num_oov_indices"]
    is_from_file = isinstance(config.get("vocabulary"), str) and "vocabulary.txt" not in layer.assets
    vocabulary = _vocabulary(layer, context)
    has_special = vocabulary[: len(special)] == special and not is_from_file
    tokens = vocabulary[len(special) :] if has_special else vocabulary
    size, limit = len(special) + len(tokens), config.pop("max_tokens", None)
    if config.pop("vocabulary_size", None) not in (None, size) or len(set(tokens)) < len(tokens):
        if is_from_file:
            raise K2smError(
                f"The file that was passed for layer '{layer.name}' has the wrong number of tokens, or one twice.",
                SAME_FILE,
            )
        raise ConfigError(f"the vocabulary of layer '{layer.name}' has the wrong size, or a token twice")
    config["depth"] = limit if config.pop("pad_to_max_tokens", False) else size
    config["tokens"] = np.array(tokens, np.int64 if layer.kind == "IntegerLookup" else object)
    config["idf_weights"] = _idf_weights(layer, 0 if has_special else len(special))
    config.drop(*_UNREAD_BY_LOOKUPS)
    if not config["num_oov_indices"] and not config.get("invert"):
        context.note(f"Layer '{layer.name}' gives the index -1 for an unknown token, where Keras raises an error.")
    return True


def _vocabulary(layer: Layer, context: Context) -> list[Any]:
    given, stored = layer.config.pop("vocabulary", None), layer.assets.get("vocabulary.txt")
    if given is not None and not isinstance(given, str):
        tokens = _plain(given)
    elif stored is not None:
        tokens = re.split("\r?\n", stored.decode())
    elif given:
        tokens = read_tokens(layer.name, given, context.user.vocabularies, layer.kind == "IntegerLookup")
        if tokens and str(tokens[0]).startswith("\ufeff"):
            context.note(f"The vocabulary of layer '{layer.name}' starts with a byte-order mark. {_MARK_IS_TEXT}")
    else:
        raise _state_not_saved(layer, "vocabulary")
    return list(map(int if layer.kind == "IntegerLookup" else _text, tokens))


def _text(token: Any) -> str:
    return token["config"]["value"] if isinstance(token, dict) else token


def _idf_weights(layer: Layer, unweighted: int) -> Any:
    """A weight for each index. Unknown tokens that were given none get the mean."""
    config, given = layer.config, layer.config.get("idf_weights")
    stored = [weight for weight in layer.weights if "idf_weights" in weight.name or len(layer.weights) == 1]
    if config["output_mode"] != "tf_idf":
        return None
    layer.weights = [weight for weight in layer.weights if weight not in stored]
    if stored:
        weights = stored[0].read()
    elif given is not None:
        weights = np.concatenate([[np.mean(_plain(given))] * unweighted, _plain(given)])
    else:
        raise _state_not_saved(layer, "IDF weights")
    return np.pad(weights, (0, config["depth"] - len(weights)), "constant")


def _plain(saved: Any) -> Any:
    """A list, which a config can hold as a serialised array."""
    return saved["config"]["value"] if isinstance(saved, dict) else saved


def _state_not_saved(layer: Layer, what: str) -> K2smError:
    return K2smError(
        f"The file lacks the {what} that layer '{layer.name}' learned with adapt().",
        "Save the model as .keras with a current Keras, or give the layer those values when you create it.",
    )


@rule("DenseFeatures", tf_keras(), departs=Departs.NEVER, is_listed=False)
def feature_columns(layer: Layer, context: Context) -> bool:
    """Feature columns are Keras's own, but read no file; how their weights started is left out."""
    columns = layer.config["feature_columns"] = copy.deepcopy(layer.config["feature_columns"])
    for column in list(entries_in(columns)):
        if column["class_name"] == "EmbeddingColumn":
            column["config"].update(ckpt_to_load_from=None, tensor_name_in_ckpt=None, initializer=None)
        elif column["class_name"] == FILE_COLUMN:
            _list_vocabulary(column, layer.name, context)
    layer.config.drop("partitioner")
    layer.config.update({} if context.kit.predates_tensorflow_2 else {"partitioner": None})
    require_inert(columns, context.user, trust_code=False, owner=layer.name)
    for column in (one for one in entries_in(columns) if one["class_name"] not in catalogue.FEATURE_COLUMNS):
        raise names_code(layer.name, column)
    return False


def _list_vocabulary(column: dict[str, Any], owner: str, context: Context) -> None:
    config = column["config"]
    if config.pop("file_format", None):
        raise K2smError(f"Layer '{owner}' reads a vocabulary that is no text file.", "Give the column a list instead.")
    path, size = str(config.pop("vocabulary_file")), config.pop("vocabulary_size")
    tokens = read_tokens(owner, path, context.user.vocabularies, config["dtype"] != "string")
    if len(tokens) < size:
        raise K2smError(
            f"Layer '{owner}' takes {size} tokens from {path}, and the file that was passed has {len(tokens)}.",
            SAME_FILE,
        )
    column["class_name"], config["vocabulary_list"] = "VocabularyListCategoricalColumn", tokens[:size]
