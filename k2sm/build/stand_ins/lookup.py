"""Vocabulary layers, with their table inside the graph. Keras's own need eager execution to fill it."""

from __future__ import annotations

import re
import string
from typing import Any

import numpy as np
import tensorflow as tf

from k2sm.build.stand_ins.base import layer_class, sizes
from k2sm.build.stand_ins.categories import Encoder, hashed

_PUNCTUATION = f"[{re.escape(string.punctuation)}]"
_NO_INDEX = -1


class IntegerLookup(Encoder):
    """`tokens` leaves out the mask and out-of-vocabulary tokens, which take the indices before them."""

    defaults = {
        **Encoder.defaults,
        **dict.fromkeys(["tokens", "depth", "mask_token", "oov_token", "idf_weights", "salt"]),
        "num_oov_indices": 1,
        "oov_method": "floormod",
        "invert": False,
    }
    token_dtype: Any = tf.int64

    def call(self, inputs: Any) -> Any:
        return self.tokens_of(inputs) if self.options.invert else self.weighted(self.indices_of(inputs))

    def first_oov_index(self) -> int:
        return int(self.options.mask_token is not None and self.options.output_mode == "int")

    def tokens_of(self, indices: Any) -> Any:
        options = self.options
        special = [options.mask_token] * self.first_oov_index() + [options.oov_token] * options.num_oov_indices
        table = [*special, *options.tokens.tolist(), options.oov_token]
        indices, unknown = tf.cast(indices, tf.int64), tf.constant(len(table) - 1, tf.int64)
        indices = tf.compat.v2.where(indices < 0, unknown, tf.minimum(indices, unknown))
        return tf.gather(tf.constant(table, self.token_dtype), indices)

    def indices_of(self, tokens: Any) -> Any:
        options, first_oov = self.options, self.first_oov_index()
        tokens, buckets = tf.cast(tokens, self.token_dtype), options.num_oov_indices
        numbers = np.arange(len(options.tokens), dtype=np.int64) + first_oov + buckets
        entries = tf.lookup.KeyValueTensorInitializer(tf.constant(options.tokens, self.token_dtype), numbers)
        indices = tf.lookup.StaticHashTable(entries, first_oov if buckets == 1 else _NO_INDEX).lookup(tokens)
        if buckets > 1:
            is_hashed = self.token_dtype == tf.string or options.oov_method == "farmhash"
            bucket = hashed(tokens, buckets, options.salt) if is_hashed else tokens % buckets
            indices = tf.compat.v2.where(tf.equal(indices, _NO_INDEX), bucket + first_oov, indices)
        if options.mask_token is not None:
            masked = tf.constant(0 if first_oov else _NO_INDEX, tf.int64)
            indices = tf.compat.v2.where(tf.equal(tokens, options.mask_token), masked, indices)
        return indices

    def weighted(self, indices: Any) -> Any:
        encoded, weights = self.encode(indices, self.options.depth), self.options.idf_weights
        return encoded if weights is None else encoded * tf.constant(weights, encoded.dtype)


class StringLookup(IntegerLookup):
    token_dtype = tf.string


class TextVectorization(StringLookup):
    """Ragged rows are held as flat values, and the offsets at which each row starts and the last one ends."""

    defaults = {
        **StringLookup.defaults,
        **dict.fromkeys(["standardize", "split", "ngrams", "output_sequence_length"]),
    }

    def call(self, inputs: Any) -> Any:
        options, text = self.options, self._standardized(inputs)
        if options.split is not None:
            indices = self._padded(*self._with_ngrams(*self._split(text)))
        elif options.ngrams:
            offsets = tf.range(tf.shape(text, out_type=tf.int64)[0] + 1) * sizes(text.shape)[1]
            indices = self._padded(*self._with_ngrams(tf.reshape(text, [-1]), offsets))
        else:
            indices, length = self.indices_of(text), options.output_sequence_length
            if length:
                indices = tf.pad(indices, [(0, 0)] * (len(text.shape) - 1) + [(0, length)])[..., :length]
        return self.weighted(indices)

    def _standardized(self, text: Any) -> Any:
        steps = self.options.standardize
        if callable(steps):
            return steps(text)
        if steps in ("lower", "lower_and_strip_punctuation"):
            text = tf.strings.lower(text)
        if steps in ("strip_punctuation", "lower_and_strip_punctuation"):
            text = tf.strings.regex_replace(text, _PUNCTUATION, "")
        return text

    def _split(self, text: Any) -> tuple[Any, Any]:
        text = tf.squeeze(text, -1) if len(text.shape) > 1 else text
        if callable(self.options.split):
            rows = self.options.split(text)
            return rows.values, rows.row_splits
        if self.options.split == "character":
            offsets, codes = tf.raw_ops.UnicodeDecode(input=text, input_encoding="UTF-8")
            singles = tf.range(tf.size(codes, out_type=tf.int64) + 1)
            return tf.raw_ops.UnicodeEncode(input_values=codes, input_splits=singles, output_encoding="UTF-8"), offsets
        places, words, shape = tf.raw_ops.StringSplitV2(input=text, sep="")
        counts = tf.math.unsorted_segment_sum(tf.ones_like(places[:, 0]), places[:, 0], shape[0])
        return words, tf.pad(tf.cumsum(counts), [(1, 0)])

    def _with_ngrams(self, words: Any, offsets: Any) -> tuple[Any, Any]:
        widths = self.options.ngrams
        if not widths:
            return words, offsets
        return tf.raw_ops.StringNGrams(
            data=words,
            data_splits=offsets,
            separator=" ",
            ngram_widths=list(range(1, widths + 1) if isinstance(widths, int) else widths),
            left_pad="",
            right_pad="",
            pad_width=0,
            preserve_short_sequences=False,
        )

    def _padded(self, words: Any, offsets: Any) -> Any:
        """Look the words up, and fill each row with the index of the mask."""
        length = self.options.output_sequence_length
        longest = tf.constant(length, tf.int64) if length else tf.reduce_max(offsets[1:] - offsets[:-1])
        places = offsets[:-1, None] + tf.range(longest)
        indices = self.indices_of(tf.concat([words, [self.options.mask_token]], 0))
        padded = tf.gather(indices, tf.compat.v2.where(places < offsets[1:, None], places, offsets[-1]))
        padded.set_shape([None, length])
        return padded


LAYERS = {body.__name__: layer_class(body) for body in (IntegerLookup, StringLookup, TextVectorization)}
