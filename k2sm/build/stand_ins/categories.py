"""Layers that put values into categories. Keras's own count with ops that TensorFlow 1.15 lacks."""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from k2sm.build.stand_ins.base import StandIn, layer_class, sizes


class Encoder(StandIn):
    """A layer that ends by encoding indices as its `output_mode` says."""

    defaults = {"output_mode": "int", "output_dtype": "int64", "keeps_unit_axis": False}

    def encode(self, indices: Any, depth: int, weights: Any = None) -> Any:
        mode, dtype, shape = self.options.output_mode, self.options.output_dtype, sizes(indices.shape)
        if mode == "int":
            return tf.cast(indices, dtype)
        indices = tf.cast(indices, tf.int64)
        if mode == "one_hot":
            is_column = len(shape) > 1 and shape[-1] == 1 and not self.options.keeps_unit_axis
            return tf.one_hot(tf.squeeze(indices, -1) if is_column else indices, depth, dtype=dtype)
        if len(shape) > 2:
            raise ValueError(f"{mode} output needs an input of at most two dimensions")
        rows = tf.shape(indices, out_type=tf.int64)[0] if len(shape) == 2 else tf.constant(1, tf.int64)
        starts = tf.range(rows)[:, None] * depth if len(shape) == 2 else 0
        # A negative slot is dropped.
        slots = tf.compat.v2.where((indices >= 0) & (indices < depth), indices + starts, -tf.ones_like(indices))
        weights = tf.ones_like(indices, dtype) if weights is None else tf.cast(weights, dtype)
        counts = tf.math.unsorted_segment_sum(weights, slots, rows * depth)
        counts = tf.reshape(counts, [-1, depth] if len(shape) == 2 else [depth])
        return tf.minimum(counts, 1) if mode == "multi_hot" else counts


def hashed(values: Any, buckets: int, salt: Any = None) -> Any:
    if values.dtype != tf.string:
        values = tf.as_string(tf.cast(values, tf.int64))
    if salt is None:
        return tf.strings.to_hash_bucket_fast(values, buckets)
    return tf.strings.to_hash_bucket_strong(values, buckets, [salt, salt] if isinstance(salt, int) else list(salt))


class CategoryEncoding(Encoder):
    defaults = {**Encoder.defaults, "num_tokens": 0}

    def call(self, inputs: Any, count_weights: Any = None) -> Any:
        return self.encode(inputs, self.options.num_tokens, count_weights)


class Discretization(Encoder):
    defaults = {**Encoder.defaults, "bin_boundaries": (), "includes_upper_edge": False, "truncates": False}

    def call(self, inputs: Any) -> Any:
        edges = [float(edge) for edge in self.options.bin_boundaries]
        if self.options.truncates:
            inputs = tf.cast(tf.cast(inputs, tf.int64), inputs.dtype)
        if self.options.includes_upper_edge:
            mirrored = tf.raw_ops.Bucketize(input=-inputs, boundaries=[-edge for edge in reversed(edges)])
            return self.encode(len(edges) - mirrored, len(edges) + 1)
        return self.encode(tf.raw_ops.Bucketize(input=inputs, boundaries=edges), len(edges) + 1)


class Hashing(Encoder):
    defaults = {**Encoder.defaults, "num_bins": 1, "salt": None, "mask_value": None}

    def call(self, inputs: Any) -> Any:
        options = self.options
        if options.mask_value is None or options.num_bins == 1:
            return self.encode(hashed(inputs, options.num_bins, options.salt), options.num_bins)
        is_kept = tf.cast(tf.not_equal(inputs, options.mask_value), tf.int64)
        return self.encode((hashed(inputs, options.num_bins - 1, options.salt) + 1) * is_kept, options.num_bins)


class HashedCrossing(Encoder):
    defaults = {**Encoder.defaults, "num_bins": 1}

    def call(self, inputs: Any) -> Any:
        crossed = tf.sparse.cross_hashed([tf.reshape(one, [-1, 1]) for one in inputs], self.options.num_bins)
        return self.encode(tf.reshape(crossed.values, [-1, 1][: len(inputs[0].shape)]), self.options.num_bins)


LAYERS = {body.__name__: layer_class(body) for body in (CategoryEncoding, Discretization, Hashing, HashedCrossing)}
