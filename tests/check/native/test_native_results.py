"""The installed Keras, as a reference, gives what the live model gives."""

import json

import h5py
import numpy as np
import pytest
from native_support import native

from k2sm.check.references.native import BatchRefused, Unavailable, reusing_children
from support import IS_REFERENCE, ROOT, SAMPLES, edit_config, layer_entry, normal, predict, saved


@pytest.fixture(scope="module", autouse=True)
def one_child(tmp_path_factory):
    """It starts under a keras.json that would change the numbers."""
    home = tmp_path_factory.mktemp("keras_home")
    settings = {"floatx": "float16", "image_data_format": "channels_first", "backend": "theano", "epsilon": 0.1}
    (home / "keras.json").write_text(json.dumps(settings))
    with reusing_children():
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("KERAS_HOME", str(home))
            with native(SAMPLES / "shapes.h5") as first:
                first.wait()
        yield


def assert_close(results, expected):
    assert [one.shape for one in results] == [np.shape(one) for one in expected]
    for got, want in zip(results, expected):
        np.testing.assert_allclose(got, want, rtol=0, atol=1e-5)


def dense(layer, values):
    kernel, bias = layer.get_weights()
    return values @ kernel + bias


@pytest.fixture
def nested(each_keras, tmp_path):
    """Two inputs, a nested model, and a layer that is called twice."""
    layers, Model = each_keras.layers, each_keras.Model
    start = layers.Input((4,))
    inner = Model(start, layers.Dense(3, name="last")(layers.Dense(5, name="first")(start)), name="inner")
    left, right = layers.Input((4,), name="left"), layers.Input((3,), name="right")
    twice = layers.Dense(3, name="twice")
    deep = twice(inner(left))
    model = Model([left, right], [layers.Subtract(name="gap")([twice(right), deep]), deep])
    return model, saved(model, tmp_path / "model.h5"), [normal(2, 4), normal(2, 3)]


def test_outputs_layers_and_replacements(nested):
    model, path, inputs = nested
    inner, twice = model.get_layer("inner"), model.get_layer("twice")
    first = dense(inner.get_layer("first"), inputs[0])
    with native(path) as keras:
        assert (keras.name, keras.shared) == ("keras", [])
        assert_close(keras.submit(inputs).result(), predict(model, inputs))

        layers = keras.layer_outputs(inputs)
        assert set(layers) == {"inner/first", "inner/last", "twice", "gap"}
        assert_close(layers["inner/first"], [first])
        assert_close(layers["twice"], [dense(twice, layers["inner/last"][0]), dense(twice, inputs[1])])

        ones = np.ones((2, 3), "float32")
        assert_close(keras.run(inputs, {"twice": [ones, 3 * ones]}), [2 * ones, ones])
        after = keras.layer_outputs(inputs, {"inner/first": [2 * first]})
        assert_close(after["inner/first"] + after["inner/last"], [first, dense(inner.get_layer("last"), 2 * first)])

        with pytest.raises(BatchRefused):
            keras.run([normal(2, 9), inputs[1]])
        assert_close(keras.run(inputs), predict(model, inputs))


def test_cut_inside_a_nested_model_drops_an_input(nested):
    model, path, inputs = nested
    inner = model.get_layer("inner")
    first = dense(inner.get_layer("first"), inputs[0])
    with native(path, output_layer=["inner", "first"]) as keras:
        assert_close(keras.run(inputs[:1]), [dense(inner.get_layer("last"), first), first])
        assert "inner/first" in keras.layer_outputs(inputs[:1])


def test_a_replaced_layer_keeps_its_mask(each_keras, tmp_path):
    layers = each_keras.layers
    start = layers.Input((3, 2))
    model = each_keras.Model(start, layers.SimpleRNN(2)(layers.Masking(name="masking")(start)))
    steps = normal(1, 3, 2)
    steps[:, -1] = 0
    filled = steps + 0
    filled[:, -1] = 9
    with native(saved(model, tmp_path / "model.h5")) as keras:
        assert_close(keras.run([steps], {"masking": [filled]}), predict(model, [steps]))


def test_states_go_in_and_come_out(each_keras, tmp_path):
    layers = each_keras.layers
    start = layers.Input(batch_shape=(2, 1, 3))
    recurrent = layers.SimpleRNN(4, stateful=True)
    model = each_keras.Model(start, recurrent(layers.Activation("linear", name="before")(start)))
    path, step, state = saved(model, tmp_path / "model.h5"), normal(2, 1, 3), normal(2, 4)
    kernel, recurrent_kernel, bias = recurrent.get_weights()
    after = np.tanh(step[:, 0] @ kernel + state @ recurrent_kernel + bias)
    with native(path) as keras:
        assert_close(keras.run([0 * step, state], {"before": [step]}), [after, after])
        assert_close(keras.run([step, state]), [after, after])
    with native(path, batch_size=1) as keras:
        assert_close(keras.run([step[:1], state[:1]]), [after[:1], after[:1]])


def test_architecture_and_another_input_shape(each_keras, tmp_path):
    layers = each_keras.layers
    start = layers.Input((3, 2), name="steps")
    model = each_keras.Model(start, layers.Dense(2, name="dense")(start))
    (tmp_path / "model.json").write_text(model.to_json())
    model.save_weights(str(tmp_path / "model.weights.h5"))
    (tmp_path / "model.weights.h5").rename(tmp_path / "weights")
    longer = normal(1, 5, 2)
    with native(
        tmp_path / "weights", architecture=tmp_path / "model.json", input_shape={"steps": (None, 5, 2)}
    ) as keras:
        assert_close(keras.run([longer]), [dense(model.get_layer("dense"), longer)])


@pytest.mark.skipif(IS_REFERENCE, reason="needs TensorFlow 2's lookups")
def test_dictionaries_and_strings(each_keras, tmp_path):
    layers = each_keras.layers
    word, number = layers.Input((1,), dtype="string", name="a_word"), layers.Input((1,), name="z_number")
    outputs = {
        "y": layers.StringLookup(vocabulary=["é", "b"])(word),
        "x": layers.Rescaling(2.0)(number),
        "z": layers.Identity()(word),
    }
    each_keras.Model({"word": word, "number": number}, outputs).save(str(tmp_path / "model.keras"))
    words = np.array([[b"b"], ["é".encode()]], object)
    with native(tmp_path / "model.keras") as keras:
        results = keras.run([np.float32([[1], [2]]), words])
    assert [one.tolist() for one in results] == [[[2], [4]], [[2], [1]], words.tolist()]


def test_a_lambda_is_translated_and_said_to_be_shared(each_keras, tmp_path):
    layers = each_keras.layers
    start = layers.Input((3,))
    model = each_keras.Model(start, layers.Lambda(lambda x: x * 2 + 1, name="affine")(start))
    with native(saved(model, tmp_path / "model.h5")) as keras:
        assert_close(keras.run([normal(2, 3)]), [normal(2, 3) * 2 + 1])
        assert keras.shared == ["k2sm supplied the code of 'affine'."]


def test_the_code_of_a_layer_that_is_cut_off_never_runs(keras, tmp_path):
    layers, witness = keras.layers, tmp_path / "witness"
    start = layers.Input((3,))
    kept = layers.Activation("relu", name="kept")(start)
    writes = layers.Lambda(lambda x, path: open(path, "w").close() or x, arguments={"path": str(witness)})
    path = saved(keras.Model(start, writes(kept)), tmp_path / "model.h5")
    witness.unlink()
    with native(path, output_layer=["kept"]) as reference:
        assert_close(reference.run([normal(2, 3)]), [np.maximum(normal(2, 3), 0)])
    assert not witness.exists()


@pytest.mark.skipif(IS_REFERENCE, reason="needs TensorFlow 2's op layers")
def test_an_allowed_op_is_keras_own_and_no_other_reaches_it(keras, tmp_path):
    start = keras.layers.Input((3,))
    path = saved(keras.Model(start, abs(start * 2)), tmp_path / "plain.h5")
    names = {"function": "io.write_file"}
    path = edit_config(
        path, tmp_path / "model.h5", lambda config: config["config"]["layers"][-1]["config"].update(names)
    )
    with native(path, output_layer=["tf.math.multiply"]) as reference:
        assert_close(reference.run([normal(2, 3)]), [2 * normal(2, 3)])
        assert reference.shared == []


def test_what_k2sm_reads_as_a_tuple_hides_no_module(keras, tmp_path):
    model = keras.Sequential([keras.layers.Dense(2, input_shape=(3,), name="dense")])
    named = {"module": "this", "class_name": "s", "config": {}}
    hiding = {"class_name": "__tuple__", "items": [None, 3], "config": {"value": [named]}}
    path = edit_config(
        saved(model, tmp_path / "plain.h5"),
        tmp_path / "model.h5",
        lambda config: layer_entry(config, "dense")["config"].update(batch_input_shape=hiding),
    )
    with native(path) as reference, pytest.raises(Unavailable, match=r"this\.s"):
        reference.wait()


def test_a_module_that_an_initializer_names_is_not_imported(keras, tmp_path):
    model = keras.Sequential([keras.layers.Dense(2, input_shape=(3,), name="dense")])
    named = {"module": "this", "class_name": "s", "config": {}, "registered_name": "s"}
    path = edit_config(
        saved(model, tmp_path / "plain.h5"),
        tmp_path / "model.h5",
        lambda config: layer_entry(config, "dense")["config"].update(kernel_initializer=named),
    )
    with native(path) as reference, pytest.raises(Unavailable, match="not given to Keras's loader"):
        reference.wait()


def test_a_layer_that_this_keras_lacks_is_the_reason():
    path = ROOT / "tests" / "fixtures" / "keras-1.2.2-tf-1.1" / "merged_sequentials" / "model.h5"
    with native(path) as reference:
        for ask in (reference.wait, lambda: reference.run([normal(1, 3)])):
            with pytest.raises(Unavailable, match=r"cannot load the file") as caught:
                ask()
            assert "--python" in caught.value.remedy


def test_the_users_file_is_left_alone(keras, tmp_path):
    model = keras.Sequential([keras.layers.Dense(2, input_shape=(3,))])
    path = tmp_path / "model.keras"
    saved(model, tmp_path / "model.h5").rename(path)
    before = path.read_bytes()
    with native(path) as reference:
        assert_close(reference.run([normal(2, 3)]), predict(model, [normal(2, 3)]))
    assert path.read_bytes() == before
    h5py.File(path, "r+").close()  # the child lives on, and holds no lock


CUSTOM = """
from keras.layers import Layer
{imports}

class Scale(Layer):
    def call(self, inputs):
        return inputs * {factor}
"""


def test_custom_code_is_imported_plainly_if_it_can_be_and_reaches_no_later_model(keras, tmp_path):
    class Scale(keras.layers.Layer):
        pass

    path = saved(keras.Sequential([Scale(input_shape=(3,))]), tmp_path / "model.h5")
    code = tmp_path / "layers.py"
    plain = "import os; FACTOR = len([print('noise'), os.write(1, b'more')])"
    old = "from keras.initializations import get; FACTOR = 3 * callable(get)"
    for imports, factor, shared in ((plain, 2, 0), (old, 3, 1)):
        code.write_text(CUSTOM.format(imports=imports, factor="FACTOR"))
        with native(path, custom_objects=[code]) as reference:
            assert_close(reference.run([normal(2, 3)]), [factor * normal(2, 3)])
            assert len(reference.shared) == shared
            child = reference._child
        assert child.process.poll() is not None


def test_keras_runs_only_the_needed_statements_of_a_script_and_its_neighbours(keras, tmp_path):
    class Scale(keras.layers.Layer):
        pass

    path = saved(keras.Sequential([Scale(input_shape=(3,))]), tmp_path / "model.h5")
    training = "\nopen(__file__ + '.ran', 'w')\n"
    (tmp_path / "settings.py").write_text("FACTOR = 4" + training)
    (tmp_path / "train.py").write_text(CUSTOM.format(imports="import settings", factor="settings.FACTOR") + training)
    with native(path, custom_objects=[tmp_path / "train.py"]) as reference:
        assert_close(reference.run([normal(2, 3)]), [4 * normal(2, 3)])
        assert reference.shared == ["k2sm chose which statements of the custom objects to run."]
    assert not list(tmp_path.glob("*.ran"))


def test_a_loader_that_waits_for_a_missing_call_is_not_waited_for(keras, tmp_path):
    x = y = keras.Input((3,))
    for name in "abcdef":
        y = keras.layers.Dense(3, name=name)(y)

    def renumber(config):
        layer_entry(config, "f")["inbound_nodes"][0][0][1] = 7

    path = edit_config(saved(keras.Model(x, y), tmp_path / "whole.h5"), tmp_path / "model.h5", renumber)
    with native(path) as reference, pytest.raises(Unavailable, match="cannot finish wiring"):
        reference.wait()


def test_a_call_that_asks_for_training_keeps_it_and_others_infer(each_keras, tmp_path):
    layers = each_keras.layers
    start = layers.Input((4,))
    trained = layers.BatchNormalization(epsilon=1e-3)(start, training=True)
    inferred = layers.Dropout(0.5)(layers.BatchNormalization(epsilon=1e-3)(start))
    path, values = tmp_path / "model.h5", normal(6, 4) + 3
    each_keras.Model(start, [trained, inferred]).save(str(path))
    with native(path) as keras:
        by_batch = (values - values.mean(0)) / np.sqrt(values.var(0) + 1e-3)
        assert_close(keras.run([values]), [by_batch, values / np.sqrt(1 + 1e-3)])


@pytest.mark.skipif(not IS_REFERENCE, reason="only there does the learning phase outrank predict")
def test_a_learning_phase_that_custom_code_sets_holds_after_a_plain_model(keras, tmp_path):
    start = keras.layers.Input((200,))
    plain, own, code = tmp_path / "plain.h5", tmp_path / "own.h5", tmp_path / "phase.py"
    keras.Model(start, keras.layers.Dropout(0.5)(start)).save(str(plain))
    keras.Model(start, keras.layers.Dropout(0.5)(keras.layers.Activation("relu")(start))).save(str(own))
    own.write_bytes(own.read_bytes().replace(b'"relu"', b'"mine"'))
    code.write_text("import keras\ndef mine(x):\n    keras.backend.set_learning_phase(1)\n    return x\n")
    ones = np.ones((1, 200), "float32")
    with native(plain) as reference:
        assert_close(reference.run([ones]), [ones])
    with native(own, custom_objects=[str(code)]) as reference:
        assert set(reference.run([ones])[0].ravel()) == {0, 2}
