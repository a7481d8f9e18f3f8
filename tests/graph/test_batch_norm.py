import pytest
import tensorflow as tf
from graph_support import frozen, ops_after, tf1
from hypothesis import given, settings
from hypothesis import strategies as st

import k2sm
import support
from k2sm.graph.passes import optimise

LINEAR = {
    "convolution": lambda x, weight: tf.nn.bias_add(tf.nn.conv2d(x, weight(3, 3, 3, 6), 1, "SAME"), weight(6)),
    "dilated": lambda x, weight: tf.nn.atrous_conv2d(x, weight(2, 2, 3, 6), 2, "SAME"),
    "depthwise": lambda x, weight: tf.nn.depthwise_conv2d(x, weight(3, 3, 3, 2), [1, 1, 1, 1], "VALID"),
    "transposed": lambda x, weight: tf.nn.conv2d_transpose(x, weight(2, 2, 6, 3), [2, 12, 12, 6], 2),
    "dense": lambda x, weight: tf.tensordot(x, weight(3, 6), 1) + weight(6),
}


def fused(x, weight):
    return tf1.nn.fused_batch_norm(x, *(weight(6) for _ in range(4)), epsilon=0.1, is_training=False)[0]


def arithmetic(x, weight):
    return tf.nn.batch_normalization(x, *(weight(6) for _ in range(4)), 0.1)


@pytest.mark.parametrize("norm", [fused, arithmetic])
@pytest.mark.parametrize("linear", LINEAR)
def test_batch_norm_becomes_one_bias(linear, norm):
    ops = ops_after(frozen(lambda x, weight: norm(LINEAR[linear](x, weight), weight), (2, 6, 6, 3)), optimise)
    assert ops["BiasAdd"] == 1
    assert not [op for op in ops if op.startswith(("Mul", "Add", "Sub", "Rsqrt", "FusedBatchNorm"))]


def test_a_shared_kernel_is_left_alone():
    def build(x, weight):
        kernel = weight(1, 1, 3, 6)
        return [fused(tf.nn.conv2d(x, kernel, 1, "SAME"), weight), tf.nn.conv2d(-x, kernel, 1, "SAME")]

    assert ops_after(frozen(build), optimise)["Mul"] == 1


def test_a_tensor_that_is_read_elsewhere_is_left_alone():
    def build(x, weight):
        y = LINEAR["convolution"](x, weight)
        return [fused(y, weight), y]

    assert ops_after(frozen(build), optimise)["Mul"] == 1


@pytest.mark.parametrize("step", [lambda y, w: y * w(6, 1, 1), lambda y, w: w(6) / (y * y + 1), lambda y, w: w(6) - y])
def test_what_is_no_scale_per_channel_is_left_alone(step):
    ops = ops_after(frozen(lambda x, weight: step(LINEAR["convolution"](x, weight), weight)), optimise)
    assert ops["Mul"] + ops["RealDiv"] + ops["Sub"] >= 1


STEPS = {
    "conv": lambda layers, x: layers.Conv2D(4, 3, padding="same")(x),
    "bare_conv": lambda layers, x: layers.Conv2D(4, 2, padding="same", use_bias=False, dilation_rate=2)(x),
    "depthwise": lambda layers, x: layers.DepthwiseConv2D(3, padding="same")(x),
    "separable": lambda layers, x: layers.SeparableConv2D(4, 3, padding="same")(x),
    "dense": lambda layers, x: layers.Dense(4)(x),
    "norm": lambda layers, x: layers.BatchNormalization()(x),
    "row_norm": lambda layers, x: layers.BatchNormalization(axis=2, scale=False)(x),
    "relu": lambda layers, x: layers.Activation("relu")(x),
    "dropout": lambda layers, x: layers.Dropout(0.5)(x),
    "swap": lambda layers, x: layers.Permute((2, 1, 3))(x),
    "shared": lambda layers, x: (lambda conv: conv(layers.BatchNormalization()(conv(x))))(layers.Conv2D(4, 1)),
    "residual": lambda layers, x: layers.Add()([x, layers.BatchNormalization()(x)]),
}


@settings(max_examples=15)
@given(
    st.sampled_from(support.KERASES),
    st.lists(st.tuples(st.sampled_from(sorted(STEPS)), st.booleans()), min_size=2, max_size=6),
    st.integers(0, 6),
)
def test_random_models_keep_their_numbers(tmp_path_factory, keras_name, steps, second_output):
    keras = support.fresh(keras_name)
    tensors = [keras.Input((4, 4, 4))]
    for step, is_normalised in steps:
        tensors.append(STEPS[step](keras.layers, tensors[-1]))
        tensors += [STEPS["norm"](keras.layers, tensors[-1])] if is_normalised else []
    model = keras.Model(tensors[0], [tensors[-1], *tensors[1:-1][second_output:][:1]])

    report = k2sm.convert(support.saved(model, tmp_path_factory.mktemp("random") / "model.h5"))

    support.assert_serves_predictions(report, model, [support.normal(3, 4, 4, 4)], atol=5e-5)
