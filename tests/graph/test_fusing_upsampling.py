import pytest
import tensorflow as tf
from graph_support import frozen, ops_after

import k2sm
from k2sm.graph.fusing_upsampling import convolve_before_upsampling
from k2sm.graph.passes import optimise
from support import assert_serves_predictions, meta_graph_of, normal, saved

resize = tf.compat.v1.image.resize_nearest_neighbor


def doubled(x, factors=(2, 2), **options):
    return resize(x, tf.shape(x)[1:3] * factors, **options)


def convolved(x, weight, size=3, strides=1, padding="SAME", **options):
    return tf.nn.conv2d(x, weight(size, size, x.shape[3], 2), strides, padding, **options)


DECODERS = {
    "alone": lambda x, weight: convolved(doubled(x, half_pixel_centers=True), weight),
    "among others": lambda x, weight: convolved(
        tf.concat([tf.tile(x, [1, 2, 2, 1]), doubled(x), tf.tile(-x, [1, 2, 2, 2]), doubled(x * x)], -1), weight
    ),
}
OTHERS = {
    "tripled": lambda x, weight: convolved(doubled(x, (2, 3)), weight),
    "aligned corners": lambda x, weight: convolved(doubled(x, align_corners=True), weight),
    "twice another image": lambda x, weight: convolved(resize(x[:, 1:], tf.shape(x)[1:3] * (2, 2)), weight),
    "joined along the rows": lambda x, weight: convolved(tf.concat([doubled(x), doubled(-x)], 1), weight),
    "wider kernel": lambda x, weight: convolved(doubled(x), weight, size=5),
    "strided": lambda x, weight: convolved(doubled(x), weight, strides=2),
    "dilated": lambda x, weight: convolved(doubled(x), weight, dilations=2),
    "unpadded": lambda x, weight: convolved(doubled(x), weight, padding="VALID"),
}


@pytest.mark.parametrize("shape", [(None, 3, 5, 3), (None, None, None, 3)])
@pytest.mark.parametrize("name", DECODERS)
def test_the_small_image_is_convolved(name, shape):
    ops = ops_after(frozen(DECODERS[name], shape), optimise, convolve_before_upsampling)
    assert ops["DepthToSpace"] == 1
    assert not ops["ResizeNearestNeighbor"]


@pytest.mark.parametrize("shape", [(None, 3, 5, 3), (None, None, None, 3)])
@pytest.mark.parametrize("name", OTHERS)
def test_other_convolutions_are_left_alone(name, shape):
    graph = optimise(frozen(OTHERS[name], shape))
    assert convolve_before_upsampling(graph) is graph


def test_a_fused_decoder_gives_keras_predictions(each_keras, tmp_path):
    keras = each_keras
    layers = keras.layers
    image = keras.Input((6, 8, 3))
    joined = layers.Concatenate()([image, layers.UpSampling2D()(layers.Conv2D(4, 2, strides=2)(image))])
    model = keras.Model(image, layers.Conv2D(2, 3, padding="same", name="decoder")(joined))

    report = k2sm.convert(saved(model, tmp_path / "model.h5"), tmp_path / "export", fuse=True, quick=True)

    nodes = {node.name: node.op for node in meta_graph_of(tmp_path / "export").graph_def.node}
    assert "DepthToSpace" in nodes.values()
    assert "decoder/layer_output" in nodes
    assert_serves_predictions(report, model, [normal(2, 6, 8, 3)])
