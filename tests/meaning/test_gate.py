"""No string in a file makes k2sm import a module, or call what custom code merely imports."""

import copy
import importlib
import json
import sys

import h5py
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from meaning_support import converted, write_chain

import k2sm
from k2sm.meaning.gate import UserCode, require_inert
from support import KERASES, edit_config, fresh

MARKER = "k2sm_marker"
HOLDER = """
from k2sm_trap import k2sm_marker
import {keras} as keras

class Holder(keras.layers.Layer):
    def __init__(self, held, **kwargs):
        super().__init__(**kwargs)
        self.held = keras.layers.deserialize(held)

    def call(self, x):
        return self.held(x)

    def get_config(self):
        return dict(super().get_config(), held=keras.layers.serialize(self.held))
"""
DISGUISES = [
    MARKER,
    f"{MARKER}.run",
    {"module": MARKER, "class_name": "function", "config": "run", "registered_name": "Custom>Adam"},
    {"module": MARKER, "class_name": "Holder", "config": {}, "registered_name": None},
    {"class_name": "Activation", "config": {"activation": MARKER}},
    {"class_name": "Activation", "config": {"activation": "deserialize"}},
    {"module": "builtins", "class_name": "function", "config": MARKER},
]


def strings_in(value, path=()):
    if isinstance(value, str):
        return [path]
    items = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else []
    return [place for key, item in items for place in strings_in(item, (*path, key))]


def put(config, place, value):
    for key in place[:-1]:
        config = config[key]
    config[place[-1]] = copy.deepcopy(value)


@pytest.fixture(scope="module", params=KERASES)
def trap(request, tmp_path_factory):
    """A real model, its source, and a module that notes any import of the marker and any call of it."""
    folder = tmp_path_factory.mktemp("trap")
    library = tmp_path_factory.mktemp("library")
    (library / "k2sm_trap.py").write_text("sprung = []\ndef k2sm_marker(*args, **kwargs): sprung.append('called')")
    (library / f"{MARKER}.py").write_text("import k2sm_trap\nk2sm_trap.sprung.append('imported')\nraise ImportError")
    sys.path.append(str(library))
    keras, source, names = fresh(request.param), HOLDER.format(keras=request.param), {"__name__": "own"}
    exec(source, names)
    layers, x = keras.layers, keras.Input((4, 3))
    y = layers.Bidirectional(layers.RNN(layers.GRUCell(2), return_sequences=True, unroll=True))(x)
    y = layers.TimeDistributed(layers.Dense(2, activation="tanh", kernel_regularizer=keras.regularizers.l2()))(y)
    y = names["Holder"](layers.serialize(layers.Dense(2, activation="relu")))(y)
    keras.Model(x, y).save(str(folder / "whole.h5"))
    with h5py.File(folder / "whole.h5", "r") as file:
        yield folder, source, json.loads(file.attrs["model_config"]), importlib.import_module("k2sm_trap").sprung
    sys.path.remove(str(library))
    del sys.modules["k2sm_trap"]


@settings(max_examples=25, suppress_health_check=list(HealthCheck))
@given(data=st.data())
def test_a_marker_in_any_string_is_never_imported_or_called(trap, data):
    folder, source, config, sprung = trap
    place, disguise = data.draw(st.sampled_from(strings_in(config))), data.draw(st.sampled_from(DISGUISES))
    model = edit_config(folder / "whole.h5", folder / "model.h5", lambda config: put(config, place, disguise))
    try:
        converted(model, source, verify=False, force=True)
    except k2sm.K2smError as error:
        assert "Internal error" not in error.cause
    assert sprung == []


def test_no_config_with_a_marker_module_is_passed_on_to_keras(trap):
    config, user = trap[2], UserCode({"Holder": type("Holder", (), {"from_config": None})})
    require_inert(config, user, trust_code=False)
    for place in strings_in(config):
        for disguise in DISGUISES[2:]:
            marked = copy.deepcopy(config)
            put(marked, place, disguise)
            with pytest.raises(k2sm.K2smError, match="could run code"):
                require_inert(marked, user, trust_code=False)


def test_an_imported_function_is_no_activation_until_it_is_assigned(tmp_path):
    model = write_chain(tmp_path / "model.h5", ("2.2.4", "tensorflow"), [("Activation", {"activation": "neg"}, {})])
    with pytest.raises(k2sm.K2smError, match="not in the file: neg"):
        converted(model, "from operator import neg")
    assert converted(model, "import operator\nneg = operator.neg")["verification"]["passed"]


@pytest.mark.parametrize(("factor", "clashes"), [(2, False), (3, True)])
def test_two_sources_may_not_define_a_name_that_the_model_uses_differently(factor, clashes, tmp_path):
    model = write_chain(tmp_path / "model.h5", ("2.2.4", "tensorflow"), [("Activation", {"activation": "grow"}, {})])
    sources = [tmp_path / "first.py", tmp_path / "second.py"]
    for path, number in zip(sources, (2, factor)):
        path.write_text(f"unused = {path.stem!r}\nFACTOR = {number}\ndef grow(x): return FACTOR * x")
    if clashes:
        with pytest.raises(k2sm.K2smError, match=r"uses grow, which .*first\.py and .*second\.py define differently"):
            k2sm.convert(model, custom_objects=sources)
    else:
        assert k2sm.convert(model, custom_objects=sources)["verification"]["passed"]
