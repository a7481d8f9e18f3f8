"""A package gives the classes that a model needs, from whichever submodule defines them."""

import sys

import numpy as np
import pytest

import k2sm
import support
from k2sm.errors import K2smError
from k2sm.meaning.era import Era
from k2sm.meaning.gate import UserCode, require_inert
from k2sm.meaning.providers import advice_for
from k2sm.usercode.loader import load_custom_objects
from k2sm.writers import TF_KERAS, Writer

SCALE = """
from tensorflow import keras
class Scale(keras.layers.Layer):
    factor = {}
    def call(self, x): return self.factor * x
def remove(path): pass
"""
NEVER_RUN = "raise SystemExit('an unneeded module ran')\nclass Other: pass"


@pytest.fixture(params=["project", "site-packages"])
def package(request, tmp_path, monkeypatch):
    """Write the modules of a package that is the user's own, or an installed one, and return its name."""
    root = tmp_path / request.param / f"zoo_{abs(hash(tmp_path))}"
    (root / "layers").mkdir(parents=True)
    monkeypatch.syspath_prepend(str(root.parent))

    def write(exports="", **modules):
        (root / "__init__.py").write_text(exports)
        for name, text in {"__init__": "", "other": NEVER_RUN, **modules}.items():
            (root / "layers" / f"{name}.py").write_text(text)
        return root.name

    return write


def load(name, *recorded, wanted=("Scale",)):
    era = Era(Writer(TF_KERAS, (2, 4, 0), "tensorflow"))
    return load_custom_objects([name], era, wanted, [f"{name}.layers.{module}:Scale" for module in recorded])


def saved(keras, folder, class_name):
    cls = type(class_name, (keras.layers.Layer,), {"call": lambda self, x: 3 * x})
    keras.Sequential([keras.layers.Dense(2, input_shape=(2,)), cls()]).save(str(folder / "model.h5"))
    return keras.models.load_model(str(folder / "model.h5"), {class_name: cls}, compile=False)


def test_a_class_in_a_submodule_converts(package, keras, tmp_path):
    x = np.float32([[1, -2], [0.5, 3]])
    np.save(str(tmp_path / "x.npy"), x)
    np.save(str(tmp_path / "y.npy"), saved(keras, tmp_path, "Scale").predict(x))
    options = {"inputs": tmp_path / "x.npy", "expected": tmp_path / "y.npy"}

    k2sm.convert(tmp_path / "model.h5", tmp_path / "out", custom_objects=package(a=SCALE.format(3)), **options)

    assert (tmp_path / "out" / "saved_model.pb").is_file()


@pytest.mark.parametrize("package", ["project"], indirect=True)
def test_python_gets_a_class_in_a_submodule(package, tmp_path, monkeypatch):
    saved(support.fresh("tensorflow.keras" if support.IS_REFERENCE else support.KERASES[0]), tmp_path, "Scale")
    name = package(a=SCALE.format(3))
    monkeypatch.chdir(tmp_path / "project")

    report = k2sm.convert(tmp_path / "model.h5", custom_objects=name, python=sys.executable)

    assert "python" in report["verification"]["references"]


def test_two_definitions_are_refused(package):
    with pytest.raises(K2smError, match=r"Scale, which zoo_\d+.layers.a and zoo_\d+.layers.b both define"):
        load(package(a=SCALE.format(2), b=SCALE.format(3)))


def test_copies_of_one_definition_are_no_clash(package):
    assert load(package(a=SCALE.format(2), b=SCALE.format(2)))["Scale"].factor == 2


def test_the_recorded_module_decides_before_the_export(package):
    name = package("from .layers.a import Scale", a=SCALE.format(2), b=SCALE.format(3))
    assert [load(name, *recorded)["Scale"].factor for recorded in ([], ["b"])] == [2, 3]


def test_a_subclassed_models_config_reaches_the_classes_whose_module_it_names(package):
    name, era = package(a=SCALE.format(2), b=SCALE.format(3)), Era(Writer(TF_KERAS, (2, 15, 0), "tensorflow"))
    assert load_custom_objects([name], era, [], ["Scale", f"{name}.layers.b", "Other"])["Scale"].factor == 3


def test_a_file_reaches_no_function_of_a_submodule(package):
    assert "remove" not in load(package(a=SCALE.format(2)), wanted=("Scale", "remove"))


def test_the_keras_layers_that_a_package_imports_stay_those_of_keras(package):
    exports = "try: from tf_keras.layers import Lambda\nexcept ImportError: from tensorflow.keras.layers import Lambda"
    name = package(exports, a="import tf_keras")
    assert "Lambda" not in load(name, wanted=())


def test_a_missing_class_names_its_package(keras, tmp_path):
    saved(keras, tmp_path, "TCN")
    with pytest.raises(K2smError, match="not in the file: TCN") as refusal:
        k2sm.convert(tmp_path / "model.h5", tmp_path / "out")
    assert "`pip install keras-tcn` and --custom-objects tcn" in refusal.value.remedy


def test_a_recorded_module_decides_the_package():
    assert "keras-hub" in advice_for([("Anything", "keras_hub.src.layers")])
    assert advice_for([("TCN", "my_layers")]) == ""


def with_subclass_from(module):
    return UserCode({"Mine": type("Mine", (type("Theirs", (), {"__module__": module}),), {})})


def test_a_hub_layer_loads_only_a_trusted_local_folder(tmp_path):
    user = with_subclass_from("tensorflow_hub.keras_layer")
    require_inert({"handle": str(tmp_path)}, user, True, "hub")
    with pytest.raises(K2smError, match="lets no model read a file"):
        require_inert({"handle": str(tmp_path)}, user, False, "hub")
    with pytest.raises(K2smError, match="no folder on this machine"):
        require_inert({"handle": f"file://{tmp_path}"}, user, True, "hub")


def test_a_vocabulary_path_is_refused():
    with pytest.raises(K2smError, match="from the file words"):
        require_inert(
            {"num_buckets": 3, "vocabulary_path": "words.csv"}, with_subclass_from("deepctr.layers"), False, "hash"
        )
