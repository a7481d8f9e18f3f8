import importlib

import pytest
import tensorflow as tf
from graph_support import frozen, ops_after

import k2sm
from k2sm import stack
from k2sm.graph.capture import is_layer_output
from k2sm.graph.fusing import fuse
from k2sm.graph.nodes import every_node
from k2sm.graph.passes import optimise
from k2sm.graph.recurrent.running import tighten_recurrences
from k2sm.graph.recurrent.unrolling import unroll_recurrences

KERASES = ["keras", "tensorflow.keras"] if stack.is_reference_stack() else ["tf_keras", "keras"]
LOOPS = {"Enter", "While", "StatelessWhile"}
UNITS = 4
backend = importlib.import_module("tensorflow.keras" if stack.is_reference_stack() else "tf_keras").backend


def lstm(weight, gate=tf.sigmoid, peephole=False, features=3):
    kernel, recurrent, bias = weight(features, 4 * UNITS), weight(UNITS, 4 * UNITS), weight(4 * UNITS)

    def step(x, states):
        i, f, c, o = tf.split(tf.nn.bias_add(x @ kernel + states[0] @ recurrent, bias), 4, 1)
        memory = gate(f + states[1] if peephole else f) * states[1] + gate(i) * tf.tanh(c)
        output = gate(o) * tf.tanh(memory)
        return output, [output, memory]

    return step, 2


def gru(weight, resets_after=True, rest=1.0):
    kernel, recurrent, biases = weight(3, 3 * UNITS), weight(UNITS, 3 * UNITS), weight(2, 3 * UNITS)

    def step(x, states):
        (state,), (early, late) = states, tf.unstack(biases)
        new, old = tf.split(x @ kernel + early, 3, 1), tf.split(state @ recurrent + late, 3, 1)
        update, reset = tf.sigmoid(new[0] + old[0]), tf.sigmoid(new[1] + old[1])
        recalled = reset * old[2] if resets_after else (reset * state) @ recurrent[:, 2 * UNITS :]
        output = update * state + (rest - update) * tf.tanh(new[2] + recalled)
        return output, [output]

    return step, 1


def looped(cell, is_masked=False, steps=5, **options):
    """Keras's own loop around a cell, from states that are not zero, with every result read."""

    def build(x, weight):
        step, count = cell(weight)
        states = [x[:, index] @ weight(3, UNITS) for index in range(count)]
        mask = x[:, :, 0] > 0 if is_masked else None
        return backend.rnn(step, x, states, mask=mask, **options)

    return optimise(frozen(build, (8, steps, 3)))


def hard_sigmoid(x):
    return tf.clip_by_value(0.2 * x + 0.5, 0, 1)


CELLS = {
    "lstm": (lstm, "BlockLSTM"),
    "lstm with hard gates": (lambda weight: lstm(weight, hard_sigmoid), "Unpack"),
    "gru": (gru, "Unpack"),
    "gru that resets first": (lambda weight: gru(weight, resets_after=False), "GRUBlockCell"),
}
WAYS = {
    "plain": {"steps": None},
    "masked": {"is_masked": True, "go_backwards": True},
    "masked to zeros": {"is_masked": True, "zero_output_for_mask": True},
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("name", CELLS)
def test_a_loop_is_tightened_or_fused(name, way):
    cell, fused_op = CELLS[name]
    graph = looped(cell, **WAYS[way])

    tightened = ops_after(graph, tighten_recurrences)
    fused = ops_after(graph, fuse)

    assert not tightened["TensorListFromTensor"] + tightened["TensorArrayScatterV3"]
    assert fused[fused_op] or (way == "plain" and name != "lstm")  # it stays inside the loop
    assert any(fused[op] for op in LOOPS) == (way == "plain" and name != "lstm")


@pytest.mark.parametrize(
    ("cell", "steps", "options"),
    [(lstm, 12, {}), (gru, 13, WAYS["masked"]), (lstm, 19, WAYS["masked to zeros"]), (gru, 11, {})],
)
def test_a_loop_of_fixed_length_takes_several_steps_in_a_turn(cell, steps, options):
    graph = looped(cell, steps=steps, **options)

    ops = ops_after(graph, unroll_recurrences)

    assert sum(node.op == "Split" for node in every_node(unroll_recurrences(graph).graph_def)) >= 6
    assert any(ops[op] for op in LOOPS) == (steps >= 12)
    assert set(unroll_recurrences(graph).weights) == set(tighten_recurrences(graph).weights)


def test_a_loop_of_open_length_is_only_tightened():
    graph = looped(gru, steps=None)
    assert ops_after(graph, unroll_recurrences) == ops_after(graph, tighten_recurrences) != ops_after(graph)


def test_each_of_two_stacked_layers_is_fused():
    def build(x, weight):
        for _ in range(2):
            x = backend.rnn(lstm(weight, features=x.shape[2])[0], x, [tf.zeros([2, UNITS])] * 2, input_length=5)[1]
        return x

    assert ops_after(frozen(build, (2, 5, 3)), optimise, fuse)["BlockLSTM"] == 2


@pytest.mark.parametrize(
    "build",
    [
        lambda: looped(lambda weight: lstm(weight, peephole=True)),
        lambda: looped(lambda weight: gru(weight, rest=0.9)),
        lambda: looped(lambda weight: lstm(weight, lambda x: tf.sigmoid(x[::-1]))),
        lambda: looped(lambda weight: lstm(weight, tf.nn.softmax)),
    ],
)
def test_a_cell_that_is_nearly_the_same_is_left_alone(build):
    graph = build()
    assert tighten_recurrences(graph) is graph
    assert fuse(graph) is graph


def widened(weight):
    """A cell of one unit, whose output a product with ones repeats."""
    kernel, recurrent = weight(3, 1), weight(1, 1)

    def step(x, states):
        state = tf.tanh(x @ kernel + states[0] @ recurrent)
        return state * tf.ones([1, 5]), [state]

    return step


def one_gate_for_all_units(weight):
    kernels, recurrent = [weight(3, size) for size in (UNITS, UNITS, 1)], weight(UNITS, 3 * UNITS)

    def step(x, states):
        new, old = [x @ kernel for kernel in kernels], tf.split(states[0] @ recurrent, 3, 1)
        update, reset = tf.sigmoid(new[0] + old[0]), tf.sigmoid(new[1] + old[1])
        output = update * states[0] + (1 - update) * tf.tanh(new[2] + reset * old[2])
        return output, [output]

    return step


def one_sequence_for_all_samples(x, weight):
    (step, _), shared, state = lstm(weight), tf.transpose(x[:1], [1, 0, 2]), x[:, 0] @ weight(3, UNITS)

    def body(index, states):
        return index + 1, step(tf.gather(shared, index), states)[1]

    return tf.while_loop(lambda index, _: index < 5, body, (0, [state, state]))[1]


BROADCASTS = {
    "output": lambda x, weight: backend.rnn(widened(weight), x, [x[:, 0, :1]]),
    "gate": lambda x, weight: backend.rnn(one_gate_for_all_units(weight), x, [tf.zeros([8, UNITS])]),
    "input": one_sequence_for_all_samples,
}


@pytest.mark.parametrize("name", BROADCASTS)
def test_a_cell_that_broadcasts_is_left_alone(name):
    graph = optimise(frozen(BROADCASTS[name], (8, 5, 3)))
    assert tighten_recurrences(graph) is graph


def test_a_loop_in_a_branch_of_tensorflow_1_is_left_alone():
    def build(x, weight):
        _, taken = tf.raw_ops.Switch(data=x, pred=tf.reduce_sum(x) < 1e9)
        return backend.rnn(gru(weight)[0], taken, [tf.zeros([8, UNITS])])

    graph = optimise(frozen(build, (8, 5, 3)))
    assert tighten_recurrences(graph) is graph


@pytest.mark.parametrize("name", KERASES)
def test_keras_layers_are_recognised_and_can_still_be_located(tmp_path, monkeypatch, name):
    keras = importlib.import_module(name)
    layers, graphs = keras.layers, []
    x = keras.Input((None, 3))
    y = layers.LSTM(4, recurrent_activation="sigmoid", dropout=0.1, return_sequences=True, name="a")(
        layers.Masking()(x)
    )
    y, state = layers.GRU(4, return_sequences=True, return_state=True, name="b")(y)
    keras.Model(x, layers.SimpleRNN(4, name="c")(y, initial_state=[state])).save(str(tmp_path / "m.h5"))

    def fused_too(graph):
        graphs.extend([optimise(graph), fuse(optimise(graph))])
        return graphs[-1]

    monkeypatch.setattr("k2sm.jobs.shaping.optimise", fused_too)
    report = k2sm.convert(tmp_path / "m.h5", tmp_path / "export", quick=True)

    before, after = ({name for name in graph.nodes() if is_layer_output(name)} for graph in graphs)
    loops = [node.name for node in graphs[1].graph_def.node if node.op in {*LOOPS, "BlockLSTM"}]
    assert report["verification"]["passed"]
    assert after == before >= {"a/layer_output"}
    assert {name[0] for name in loops} == set("abc")
    assert all("/fused/" in name for name in loops)


def test_a_cell_that_runs_twice_keeps_one_set_of_weights():
    def build(x, weight):
        step, _ = gru(weight)
        return [backend.rnn(step, one, [tf.zeros([2, UNITS])])[0] for one in (x, -x)]

    graph = optimise(frozen(build, (2, 5, 3)))
    ops_after(graph, unroll_recurrences)
    weights = unroll_recurrences(graph).weights.values()
    assert sum(array.size for array in weights if array.shape[0] == 3) == 3 * 3 * UNITS
