"""Every patch finds its target in the installed Keras, and leaves the process as it was."""

from contextlib import ExitStack
from types import SimpleNamespace

import numpy as np
import pytest
import tensorflow as tf

from k2sm import stack
from k2sm.stack.behaviours import BEHAVIOURS
from k2sm.writers import KERAS3, STANDALONE, TF_KERAS, Writer
from support import HAS_KERAS_3, IS_REFERENCE


def kit_of(family):
    return stack.kit_for(Writer(family, (), "tensorflow"))


def test_a_patch_whose_target_is_gone_fails():
    owner = SimpleNamespace(renamed=1)
    with ExitStack() as undo, pytest.raises(AttributeError, match="has no original to patch"):
        stack.patch(undo, owner, "original", 2)
    assert vars(owner) == {"renamed": 1}


def test_a_patch_of_an_inherited_attribute_is_undone():
    base = type("Base", (), {"value": 1})
    derived = type("Derived", (base,), {})
    with ExitStack() as undo:
        stack.patch(undo, derived, "value", 2)
        assert (base.value, derived.value) == (1, 2)
    assert "value" not in vars(derived)


@pytest.mark.parametrize("family", [STANDALONE, TF_KERAS, KERAS3] if HAS_KERAS_3 else [STANDALONE, TF_KERAS])
def test_building_overrides_the_users_settings_and_restores_them(family):
    kit = kit_of(family)
    with kit.building("float64", "channels_first"):
        assert (kit.keras.backend.floatx(), kit.keras.backend.image_data_format()) == ("float64", "channels_first")
    assert (kit.keras.backend.floatx(), kit.keras.backend.image_data_format()) == ("float32", "channels_last")


@pytest.mark.skipif(not HAS_KERAS_3, reason="needs Keras 3")
@pytest.mark.parametrize("name", BEHAVIOURS)
def test_each_behaviour_finds_its_target_and_is_undone(name):
    kit = kit_of(KERAS3)
    classes = [one for one in vars(kit.keras.layers).values() if isinstance(one, type)]

    def members():
        return [dict(vars(one)) for one in classes]

    before = members()
    with ExitStack() as undo:
        BEHAVIOURS[name](kit, undo)
        assert members() != before
    assert members() == before


@pytest.mark.skipif(IS_REFERENCE, reason="tf.keras 1.15 has one base class")
def test_building_leaves_the_callers_layer_classes_eager_and_makes_no_instances():
    kit = kit_of(TF_KERAS)
    layers, made = kit.keras.layers, []

    class Counted(layers.Dense):
        def __new__(cls, *args, **kwargs):
            made.append(cls)
            return super().__new__(cls)

    layer, ancestry = Counted(1, kernel_initializer="ones"), Counted.__mro__
    with kit.building("float32"), tf.Graph().as_default():
        Counted(1)
        assert Counted.__mro__ != ancestry

    assert Counted.__mro__ == ancestry
    assert len(made) == 2
    assert layer(tf.ones([1, 3])).numpy() == 3


@pytest.mark.skipif(not IS_REFERENCE, reason="needs keras 2.3")
def test_keras_2_3_draws_the_same_seeds_without_numpys_global_state():
    kit = kit_of(STANDALONE)

    def graph_with_noise():
        with kit.building("float32"), tf.Graph().as_default() as graph:
            kit.keras.backend.random_normal([2])
            return graph.as_graph_def(), np.random.rand()

    np.random.seed(7)
    (first, drawn), (second, drawn_next) = graph_with_noise(), graph_with_noise()

    assert first == second
    assert [drawn, drawn_next] == list(np.random.RandomState(7).rand(2))
