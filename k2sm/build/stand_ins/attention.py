"""The attention layers of tf.keras 2, in the ops of TensorFlow 1.15."""

from __future__ import annotations

import functools
import math
import string
from typing import Any, Sequence

import tensorflow as tf

from k2sm import stack
from k2sm.build.stand_ins.base import StandIn, axes_of, finish, layer_class, sizes
from k2sm.stack.behaviours import additive_softmax


def all_of(masks: Sequence[Any]) -> Any:
    """The intersection of those masks that exist, or None."""
    present = [tf.cast(mask, tf.bool) for mask in masks if mask is not None]
    return functools.reduce(tf.logical_and, present) if present else None


def _causal_mask(query: Any, value: Any) -> Any:
    return tf.range(tf.shape(query)[1])[None, :, None] >= tf.range(tf.shape(value)[1])


def _expanded(mask: Any, axis: int) -> Any:
    return None if mask is None else tf.expand_dims(mask, axis)


def _dropped(weights: Any, rate: float, training: Any) -> Any:
    return tf.nn.dropout(weights, rate=rate) if training and rate else weights


def _einsum(equation: str, *operands: Any) -> Any:
    return tf.einsum(equation, *map(tf.convert_to_tensor, operands))


class Softmax(StandIn):
    defaults = {"axis": -1}
    keeps_mask = True

    def call(self, inputs: Any, mask: Any = None) -> Any:
        return additive_softmax(inputs, mask, self.options.axis)


class UnmaskedSoftmax(Softmax):
    def call(self, inputs: Any) -> Any:  # type: ignore[override]
        return super().call(inputs)


class Dot(StandIn):
    """Only the first axis is the batch: the result has each input's other axes in turn."""

    defaults = {"axes": -1, "normalize": False}

    def call(self, inputs: Any) -> Any:
        axes = [self.options.axes] * 2 if isinstance(self.options.axes, int) else self.options.axes
        if self.options.normalize:
            inputs = [tf.math.l2_normalize(one, axis) for one, axis in zip(inputs, axes)]
        left, right = ([*letters[: len(one.shape) - 1]] for letters, one in zip(("cdefgh", "ijklmn"), inputs))
        for letters, axis in zip((left, right), axes):
            letters[axis - 1 if axis > 0 else axis] = "z"
        kept = "".join(letter for letter in left + right if letter != "z")
        product = _einsum(f"b{''.join(left)},b{''.join(right)}->b{kept}", *inputs)
        return product if kept else product[:, None]

    def compute_mask(self, inputs: Any, mask: Any = None) -> None:
        return None


class EinsumDense(StandIn):
    defaults = {"equation": "", "output_shape": (), "bias_axes": None, "activation": None}

    def build(self, input_shape: Any) -> None:
        shape, options = sizes(input_shape), self.options
        given = options.output_shape if isinstance(options.output_shape, (list, tuple)) else [options.output_shape]
        source, kernel, result = options.equation.replace("->", ",").split(",")
        unused = [letter for letter in string.ascii_letters if letter not in options.equation]
        elided = "".join(unused[: len(shape) - len(source.replace("...", ""))])
        named = result.replace("...", "")
        # `output_shape` leaves out the batch, and whatever a leading ellipsis stands for.
        size = dict(zip(named if result.startswith("...") else named[1:], given))
        source, result = source.replace("...", elided), result.replace("...", elided)
        size.update(zip(source, shape))
        options.equation = f"{source},{kernel}->{result}"
        self.kernel = self.weight("kernel", [size[letter] for letter in kernel])
        biased = options.bias_axes or ""
        first = min(map(result.index, biased), default=0)
        spanned = [letter for letter in result[first:] if letter not in elided]
        self.bias = self.weight("bias", [size[one] if one in biased else 1 for one in spanned], bool(biased))

    def call(self, inputs: Any) -> Any:
        return finish(_einsum(self.options.equation, inputs, self.kernel), self.bias, self.options.activation)


class MultiHeadAttention(StandIn):
    defaults = {
        **dict.fromkeys(["num_heads", "key_dim", "value_dim", "output_shape", "attention_axes"]),
        "dropout": 0.0,
        "use_bias": True,
    }
    keeps_mask = True

    def call(
        self,
        query: Any,
        value: Any,
        key: Any = None,
        attention_mask: Any = None,
        return_attention_scores: bool = False,
        training: Any = None,
        use_causal_mask: bool = False,
    ) -> Any:
        options, key = self.options, value if key is None else key
        places = string.ascii_lowercase[: len(query.shape) - 1]
        if not hasattr(self, "query_dense"):
            self._add_projections(places, sizes(query.shape)[-1])
        if min(options.attention_axes or [0]) < 0:
            raise NotImplementedError("negative attention_axes, which count the axis of the heads too")
        axes = axes_of(options.attention_axes or list(range(1, len(places))), len(places) + 1)
        mask = all_of(
            [
                attention_mask,
                _expanded(self.mask_of(query), 2),
                *(_expanded(self.mask_of(one), 1) for one in (value, key)),
                _causal_mask(query, value) if use_causal_mask else None,
            ]
        )
        # The key's attended axes are the query's in upper case; Y counts heads and Z features.
        sources = "".join(letter.upper() if axis in axes else letter for axis, letter in enumerate(places))
        attended = "".join(places[axis] for axis in axes)
        grid = "".join(letter for letter in places if letter not in attended) + f"Y{attended}{attended.upper()}"
        scaled = self.query_dense(query) / math.sqrt(options.key_dim)
        scores = _einsum(f"{sources}YZ,{places}YZ->{grid}", self.key_dense(key), scaled)
        while mask is not None and len(mask.shape) < len(grid):
            mask = tf.expand_dims(mask, -2 * len(axes) - 1)
        scores = additive_softmax(scores, mask, list(range(-len(axes), 0)))
        weights = _dropped(scores, options.dropout, training)
        outputs = self.output_dense(_einsum(f"{grid},{sources}YZ->{places}YZ", weights, self.value_dense(value)))
        return (outputs, scores) if return_attention_scores else outputs

    def mask_of(self, tensor: Any) -> Any:
        return stack.mask_of(tensor)

    def _add_projections(self, places: str, width: int) -> None:
        options, dense = self.options, layer_class(EinsumDense)(self.kit)

        def projection(source: str, result: str, shape: Sequence[int]) -> Any:
            return dense(
                equation=f"{places}{source},{source}{result}->{places}{result}",
                output_shape=[None] * (len(places) - 1) + list(shape),
                bias_axes=result if options.use_bias else None,
                dtype=self.dtype,
            )

        self.query_dense = projection("X", "YZ", [options.num_heads, options.key_dim])
        self.key_dense = projection("X", "YZ", [options.num_heads, options.key_dim])
        self.value_dense = projection("X", "YZ", [options.num_heads, options.value_dim or options.key_dim])
        shape = options.output_shape or width
        shape = shape if isinstance(shape, (list, tuple)) else [shape]
        self.output_dense = projection("YZ", "QRSTUVWX"[: len(shape)], shape)


class UnmaskedMultiHeadAttention(MultiHeadAttention):
    """Up to TensorFlow 2.9 the layer ignores the masks of its inputs, and ends them."""

    def mask_of(self, tensor: Any) -> None:
        return None

    def compute_mask(self, inputs: Any, mask: Any = None) -> None:
        return None


class Attention(StandIn):
    defaults = {"use_scale": False, "score_mode": "dot", "causal": False, "dropout": 0.0}

    def build(self, input_shape: Any) -> None:
        self.scale = self.weight("scale", (), self.options.use_scale)
        self.concat_score_weight = self.weight("concat_score_weight", (), self.options.score_mode == "concat")

    def scores(self, query: Any, key: Any) -> Any:
        scale = 1.0 if self.scale is None else tf.convert_to_tensor(self.scale)
        if self.concat_score_weight is None:
            return tf.matmul(query, key, transpose_b=True) * scale
        return tf.reduce_sum(tf.tanh(_pair_sums(query, key) * scale), -1) * self.concat_score_weight.value()

    def call(
        self,
        inputs: Any,
        mask: Any = None,
        training: Any = None,
        return_attention_scores: bool = False,
        use_causal_mask: bool = False,
    ) -> Any:
        query, value, key = inputs[0], inputs[1], inputs[-1]
        query_mask, value_mask = mask[:2] if mask else (None, None)
        causal = _causal_mask(query, value) if use_causal_mask or self.options.causal else None
        weights = additive_softmax(self.scores(query, key), all_of([_expanded(value_mask, -2), causal]))
        weights = _dropped(weights, self.options.dropout, training)
        outputs = tf.matmul(weights, value)
        if query_mask is not None:
            outputs *= tf.cast(query_mask[..., None], outputs.dtype)
        return (outputs, weights) if return_attention_scores else outputs

    def compute_mask(self, inputs: Any, mask: Any = None) -> Any:
        return mask[0] if mask else None


class AdditiveAttention(Attention):
    defaults = {"use_scale": True, "causal": False, "dropout": 0.0}

    def build(self, input_shape: Any) -> None:
        self.scale = self.weight("scale", sizes(input_shape[1])[-1:], self.options.use_scale)

    def scores(self, query: Any, key: Any) -> Any:
        terms = tf.tanh(_pair_sums(query, key))
        return tf.reduce_sum(terms if self.scale is None else terms * self.scale.value(), -1)


def _pair_sums(query: Any, key: Any) -> Any:
    return tf.expand_dims(query, -2) + tf.expand_dims(key, -3)


LAYERS = {"UnmaskedSoftmax": layer_class(UnmaskedSoftmax)}
