import importlib

import numpy as np
import pytest
import tensorflow as tf

from k2sm.check.candidates.runner import RunError
from k2sm.check.inputs import trials as trials_module
from k2sm.check.inputs.samples import generate
from k2sm.check.inputs.specs import input_specs
from k2sm.check.inputs.trials import image_trial, synthetic_trials
from k2sm.graph.frozen import Endpoint, FrozenGraph, Signature
from k2sm.graph.session import open_session

tf1 = tf.compat.v1
SEQUENCE, IMAGE, VOLUME = ([None] * rank + [1] for rank in (2, 3, 4))


def specs_for(build, *shapes):
    with tf.Graph().as_default() as graph:
        xs = [tf1.placeholder(tf.float32, shape) for shape in shapes]
        y = build(*xs)
    ends = [[Endpoint(one.name, one.name, "float32", one.shape.as_list()) for one in side] for side in (xs, [y])]
    return input_specs(FrozenGraph(graph.as_graph_def(add_shapes=True), {}, {"": Signature(*ends)}), 0, False), xs, y


def trials_for(build, *shapes, like=()):
    specs, xs, y = specs_for(build, *shapes)

    def run(inputs):
        try:
            return session.run([y], dict(zip(xs, inputs)))
        except tf.errors.OpError as error:
            raise RunError(error.message) from error

    with open_session(y.graph) as session:
        trials = synthetic_trials(specs, 0, 0, run, like)
    assert not trials.set_aside
    for trial in trials.usable:
        assert all(map(np.array_equal, generate(list(specs), trial.recipe), trial.inputs))
    return [[array.shape for array in trial.inputs] for trial in trials.usable]


def halved(x):
    return tf.nn.max_pool(x, 2, 2, "SAME")


def doubled(x):
    return tf1.image.resize_nearest_neighbor(x, tf.shape(x)[1:3] * 2)


def u_net(x, depth=7):
    return tf.concat([x, doubled(u_net(halved(x), depth - 1))], -1) if depth else x


def unpadded_u_net(x, depth=3):
    x = tf.nn.max_pool(x, 3, 1, "VALID")
    crop = 2 ** (depth + 1) - 2
    return x[:, crop:-crop, crop:-crop] + doubled(unpadded_u_net(halved(x), depth - 1)) if depth else x


def deep(x):
    for _ in range(7):
        x = tf.nn.max_pool(x, 3, 2, "VALID")
    return x


MODELS = {
    "crop": (lambda x: tf.reduce_mean(x[:, 5000:-5000], 1), SEQUENCE),
    "crop of one axis": (lambda x: x[:, 5000:-5000], IMAGE),
    "u-net": (u_net, IMAGE),
    "unpadded u-net": (unpadded_u_net, IMAGE),
    "deep": (deep, IMAGE),
    "groups of seven": (lambda x: tf.reshape(x, [tf.shape(x)[0], -1, 7]), SEQUENCE),
    "equal lengths": (tf.add, SEQUENCE, SEQUENCE),
    "one a quarter of the other": (lambda a, b: tf.nn.max_pool1d(a, 4, 4, "SAME") + b, SEQUENCE, SEQUENCE),
    "one longer by six": (lambda a, b: tf.concat([a, b[:, 6:]], -1), SEQUENCE, SEQUENCE),
    "few positions": (lambda x: tf.gather(tf.ones(8), tf.range(tf.shape(x)[1]))[:, None] + x, SEQUENCE),
}


@pytest.mark.parametrize("name", MODELS)
def test_two_valid_sizes_are_found(name):
    shapes = trials_for(*MODELS[name])
    assert len({one[0][1:] for one in shapes}) > 1
    assert max(np.prod(one[0][1:]) for one in shapes) <= 2**24


def test_a_dynamic_volume_stays_small():
    def build(x):
        low = tf.nn.max_pool3d(x, 16, 16, "VALID")
        return tf.reduce_mean(low, [1, 2, 3])

    assert max(np.prod(one[0][1:]) for one in trials_for(build, VOLUME)) < 64**3


def test_the_users_shapes_are_taken():
    shapes = trials_for(lambda a, b: tf.concat([a, b], 1), SEQUENCE, SEQUENCE, like=[[123, 1], [45, 1]])
    assert [shape[1] for shape in shapes[0]] == [123, 45]
    assert shapes[1][0][1] != 123


@pytest.mark.parametrize(("channels", "batches"), [(1, [5, 16, 3, 1]), (2**15, [5, 5, 3, 1]), (2**19, [1, 1])])
def test_batches_are_sized_by_the_activations(channels, batches):
    specs, _, _ = specs_for(lambda x: tf.reduce_sum(x * tf.ones(channels), -1), [None, 100, 1])
    trials = synthetic_trials(specs, 0, 0, lambda inputs: inputs)
    assert [trial.recipe.batch for trial in trials.usable] == batches


def test_one_sample_is_enough_where_two_pass_the_limit(monkeypatch):
    monkeypatch.setattr(trials_module, "MAX_INPUT_ELEMENTS", 150)
    assert {one[0] for one in trials_for(tf.abs, [None, 100])} == {(1, 100)}


@pytest.mark.parametrize(("scaling", "mode"), [("-1to1", "tf"), ("torch", "torch"), ("caffe", "caffe")])
def test_images_are_scaled_as_keras_applications_does(scaling, mode):
    image = Endpoint("x", "x:0", "float32", [None, 4, 5, 3])
    utilities = importlib.import_module("keras.applications.imagenet_utils")
    expected = utilities.preprocess_input(image_trial(image, "none", 0).inputs[0], mode=mode)
    np.testing.assert_allclose(image_trial(image, scaling, 0).inputs[0], expected, atol=1e-4)


def test_a_model_that_takes_only_long_inputs_gets_few():
    batches = trials_for(lambda x: x[:, 5000:-5000], [None, None, 4])

    assert [shapes[0][0] for shapes in batches] == [2, 1, 1]
