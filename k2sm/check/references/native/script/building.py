# mypy: allow-untyped-defs
# ruff: noqa: UP010
"""Have the user's code make the model, and Keras load its weights."""

from __future__ import absolute_import

import ast
import contextlib
import sys

_IDLE_METHODS = """compile evaluate evaluate_generator export fit fit_generator load_weights save save_weights summary
    train_on_batch _make_predict_function"""
_IDLE_FUNCTIONS = ("get_file", "plot_model", "set_global_policy")


@contextlib.contextmanager
def only_building(keras):
    """Within this, no Keras that is imported trains, loads, saves or downloads."""
    modules = [one for name, one in list(sys.modules.items()) if "keras" in name and type(one) is type(sys)]
    owners = [(one, _IDLE_FUNCTIONS) for one in modules]
    for model in [keras.module.models.Sequential] + [vars(one).get("Model") for one in modules]:
        owners += [(cls, _IDLE_METHODS.split()) for cls in getattr(model, "__mro__", ())]
    originals = [(owner, name, vars(owner)[name]) for owner, names in owners for name in names if name in vars(owner)]
    for owner, name, _ in originals:
        setattr(owner, name, lambda *args, **kwargs: "")
    try:
        yield
    finally:
        for owner, name, original in originals:
            setattr(owner, name, original)


def made(keras, objects, builder):
    """`objects` holds the names of the user's code, or under "" the model that a provider has made."""
    if "" in objects:
        return objects[""]
    if builder["config"] is not None:
        with keras.module.utils.custom_object_scope(objects):
            return objects[builder["name"]].from_config(builder["config"])
    steps = _steps(ast.parse(builder["expression"], mode="eval").body, objects)
    for _ in range(2):
        if callable(steps[-1]) and not hasattr(type(steps[-1]), "load_weights"):
            steps.append(steps[-1]())
    items = steps[-1].values() if isinstance(steps[-1], dict) else steps[-1]
    held = list(items) if isinstance(steps[-1], (dict, list, tuple)) else steps[-1:]
    held += [value for step in steps for value in getattr(step, "__dict__", {}).values()]
    return next(one for one in held if hasattr(type(one), "load_weights") and hasattr(one, "layers"))


def _steps(node, objects):
    if isinstance(node, ast.Name):
        return [objects[node.id]]
    steps = _steps(node.func if isinstance(node, ast.Call) else node.value, objects)
    if isinstance(node, ast.Attribute):
        steps.append(getattr(steps[-1], node.attr))
    elif isinstance(node, ast.Subscript):
        steps.append(
            steps[-1][ast.literal_eval(node.slice.value if type(node.slice).__name__ == "Index" else node.slice)]
        )
    else:
        keywords = {one.arg: ast.literal_eval(one.value) for one in node.keywords}
        steps.append(steps[-1](*map(ast.literal_eval, node.args), **keywords))
    return steps


def with_weights(keras, model, builder, file, options):
    """A model that has no inputs of its own is called on some, which also makes its weights."""
    whole = model
    if builder["is_one_layer"] or not getattr(model, "built", True):
        inputs = [
            keras.module.layers.Input(batch_shape=tuple(shape), dtype=str(dtype), name=str(name))
            for name, shape, dtype in builder["inputs"]
        ]
        names = [name for name, _, _ in builder["inputs"]]
        outputs = model(dict(zip(names, inputs)) if builder["is_keyed"] else inputs if inputs[1:] else inputs[0])
        if builder["is_one_layer"]:
            whole = keras.module.models.Model(inputs if inputs[1:] else inputs[0], outputs)
    load_weights(model, file, options)
    return whole


def load_weights(model, file, options):
    status = model.load_weights(str(file), **options)
    if hasattr(status, "expect_partial"):  # a checkpoint may hold an optimiser
        status.expect_partial()
