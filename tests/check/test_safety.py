"""The graphs here are only checked, never run."""

import pytest
import tensorflow as tf

from k2sm import K2smError, stack
from k2sm.check.candidates.safety import require_harmless, unknown_ops
from k2sm.export.reading import read_export
from k2sm.graph.frozen import Endpoint, FrozenGraph, Signature
from k2sm.graph.inlining import inline_calls
from k2sm.graph.nodes import make_const, make_node
from k2sm.stack import pure_ops

tf1 = tf.compat.v1


def graph_of(*nodes, functions=(), inputs=(), outputs=(), initializers=()):
    graph_def = tf1.GraphDef(node=nodes, library={"function": list(functions)})
    ends = [[Endpoint(name, f"{name}:0", "float32", None) for name in side] for side in (inputs, outputs)]
    return FrozenGraph(graph_def, {}, {"serving_default": Signature(*ends)}, list(initializers))


def function(name, op, **attributes):
    return {"signature": {"name": name}, "node_def": [{"name": "inner", "op": op}], "attr": attributes}


def calling(name, **attributes):
    return make_node("y", "PartitionedCall", f=tf1.AttrValue(func={"name": name, "attr": attributes}))


def test_the_lists_are_disjoint_and_pure_ops_have_no_state():
    lists = [value for name, value in vars(pure_ops).items() if isinstance(value, frozenset) and name != "HARMLESS"]
    assert sum(map(len, lists)) == len(pure_ops.HARMLESS)
    stateful = {one.name for one in filter(None, map(stack.op_definition, pure_ops.PURE)) if one.is_stateful}
    assert stateful <= {"TensorListResize"}  # which 1.15 alone marks so


@pytest.mark.parametrize("op", ["ReadFile", "MatchingFiles", "ImmutableConst", "DecodeProtoV2", "PrintV2", "Abort"])
def test_an_unlisted_op_is_refused_where_it_is_needed(op):
    graph = graph_of(make_node("aside", op), make_node("y", "NoOp"))
    require_harmless(graph, ["y"], None)
    with pytest.raises(K2smError, match=f"{op}.*does not run"):
        require_harmless(graph, ["aside"], None)


IMPLEMENTS = {"api_implements": tf1.AttrValue(s=b"lstm")}
HIDDEN = {
    "behind an input": graph_of(make_node("x", "WriteFile"), make_node("y", "NoOp"), inputs=["x"]),
    "in a body": graph_of(calling("f"), functions=[function("f", "g"), function("g", "WriteFile")]),
    "as the function itself": graph_of(calling("WriteFile")),
    "in a function's attribute": graph_of(
        calling("f", then=tf1.AttrValue(func={"name": "g"})),
        functions=[function("f", "NoOp"), function("g", "WriteFile")],
    ),
    "in a list of branches": graph_of(
        make_node("y", "Case", branches=tf1.AttrValue(list={"func": [{"name": "f"}]})),
        functions=[function("f", "WriteFile")],
    ),
    "behind a harmless function of its name": graph_of(
        make_node("y", "WriteFile"), functions=[function("WriteFile", "NoOp")]
    ),
    "in a function of an op's name": graph_of(make_node("y", "NoOp"), functions=[function("Relu", "WriteFile")]),
    "in a twin": graph_of(calling("f"), functions=[function("f", "WriteFile"), function("f", "NoOp")]),
    "in another implementation": graph_of(
        calling("f"), functions=[function("f", "NoOp", **IMPLEMENTS), function("g", "WriteFile", **IMPLEMENTS)]
    ),
}


@pytest.mark.parametrize("place", HIDDEN)
def test_a_hidden_write_is_refused(place):
    with pytest.raises(K2smError, match="does not run"):
        require_harmless(HIDDEN[place], ["y"], None)


def restoring(prefix=b"model", source="prefix", **ends):
    constants = [make_const("prefix", prefix), make_const("other", b"model")]
    return graph_of(*constants, make_node("restore", "RestoreV2", [source]), **ends)


@pytest.mark.parametrize(
    "change", [{"source": "other"}, {"prefix": b"elsewhere"}, {"outputs": ["restore"]}, {"initializers": ["restore"]}]
)
def test_only_the_exports_checkpoint_is_restored(change):
    require_harmless(restoring(), ["restore"], "prefix:0")
    with pytest.raises(K2smError, match="from outside the export"):
        require_harmless(restoring(**change), ["restore"], "prefix:0")


def test_a_table_is_filled_only_from_the_exports_assets(tmp_path):
    fill = make_node("fill", "InitializeTableFromTextFileV2", ["table", "path"])
    graph = graph_of(make_node("table", "HashTableV2"), make_const("path", b"words.txt"), fill)

    require_harmless(graph, ["fill"], None, tmp_path, {"path:0": "words.txt"})
    for assets in ({}, {"other:0": "words.txt"}, {"path:0": "../words.txt"}, {"path:0": str(tmp_path / "words.txt")}):
        with pytest.raises(K2smError, match="from outside the export"):
            require_harmless(graph, ["fill"], None, tmp_path, assets)


@pytest.mark.skipif(stack.is_reference_stack(), reason="TensorFlow 2 writes these")
def test_a_saved_module_with_variables_and_assets_is_accepted(tmp_path):
    (tmp_path / "words.txt").write_text("a\nb\n")
    module = tf.Module()
    lines = tf.lookup.TextFileInitializer(str(tmp_path / "words.txt"), tf.string, -2, tf.int64, -1)
    module.table, module.scale = tf.lookup.StaticHashTable(lines, -1), tf.Variable(2, dtype=tf.int64)
    serve = tf.function(lambda x: module.table.lookup(x) * module.scale, autograph=False)
    tf.saved_model.save(module, str(tmp_path / "e"), serve.get_concrete_function(tf.TensorSpec([None], tf.string)))
    (saved,) = read_export(tmp_path / "e").meta_graphs
    graph = inline_calls(saved.graph)
    roots, prefix = [*graph.roots(), saved.saver.restore_op_name], saved.saver.filename_tensor_name

    require_harmless(graph, roots, prefix, tmp_path / "e", {"asset_path_initializer:0": "words.txt"})
    with pytest.raises(K2smError, match="from outside the export"):
        require_harmless(graph, roots, prefix, tmp_path / "e", {})


def test_unknown_ops_are_found_in_functions_that_nothing_calls():
    graph = graph_of(make_node("y", "f"), functions=[function("f", "Relu"), function("g", "HorovodAllreduce")])
    assert unknown_ops(graph) == ["HorovodAllreduce"]
