"""Of a training script or a notebook, only what the model needs is run."""

import json
import textwrap

import pytest

from k2sm.errors import K2smError
from k2sm.meaning.era import Era
from k2sm.usercode.loader import load_custom_objects
from k2sm.writers import TF_KERAS, Writer

TRAINING = """
open(__file__ + ".ran", "w")
x_train = load_data()
model = Sequential([Dense(FACTOR)])
relu = Activation("relu")(x_train)
model.fit(x_train)
model.save("model.h5")
plt.show()
"""


@pytest.fixture
def load(tmp_path):
    def run(source, name="train.py", **neighbours):
        for module, text in {name: source, **{f"{key}.py": text for key, text in neighbours.items()}}.items():
            (tmp_path / module).write_text(textwrap.dedent(text))
        era = Era(Writer(TF_KERAS, (2, 4, 0), "tensorflow"))
        user = load_custom_objects([str(tmp_path / name)], era, ["grow"], ["relu"])
        assert not list(tmp_path.glob("*.ran"))
        return user

    return run


@pytest.mark.parametrize(
    "definitions",
    [
        "FACTOR = 6",
        "FACTOR = 2\nFACTOR *= 3",
        "SETTINGS = {}\nSETTINGS['k'] = 6\nFACTOR = SETTINGS['k']",
        "SIZES = [1]\nfor n in (2, 3): SIZES.append(n)\nFACTOR = sum(SIZES)",
        "FACTOR = 1\ndef set_up():\n    global FACTOR\n    FACTOR = 6\nset_up()",
        "S = {}\ndef fill(settings): settings.update(k=6)\nfill(S)\nFACTOR = S['k']",
        "class C:\n    k = 1\nC.k = 6\nFACTOR = C.k",
        "from helper import SIX as FACTOR",
        "import helper\nFACTOR = helper.SIX",
        "from helper import *\nFACTOR = SIX",
        "from helper import EARLY, LATE\nFACTOR = EARLY * LATE",
        "from helper import LATE, EARLY\nFACTOR = EARLY * LATE",
        "try:\n    from keras.no_such import FACTOR\nexcept ImportError:\n    FACTOR = 6",
        "try:\n    from no_such_package import FACTOR\nexcept ImportError:\n    FACTOR = 6",
        "FACTOR = 6\nif __name__ == '__main__':\n    FACTOR = 7",
    ],
)
def test_a_definition_gets_all_that_it_depends_on_and_nothing_else_runs(load, definitions):
    source = f"import no_such_plots as plt, os\n{definitions}\ndef grow(x): return FACTOR * x\n{TRAINING}"
    helper = f"SIX = 6\nLATE = 2\nEARLY = LATE\nLATE = 3\n{TRAINING}"
    user = load(source, helper=helper)
    assert user["grow"](1) == 6
    assert "relu" not in user


@pytest.mark.parametrize(
    "registration",
    [
        "@keras.utils.register_keras_serializable(name='grow')\ndef other(x): return 6 * x",
        "def other(x): return 6 * x\nkeras.utils.get_custom_objects().update(grow=other)",
    ],
)
def test_a_neighbour_that_is_only_imported_still_registers(load, registration):
    assert load("import helper" + TRAINING, helper=f"import keras\n{registration}{TRAINING}")["grow"](1) == 6


@pytest.mark.parametrize("training", ["history = model.fit()", "def train(): return model.fit()\nhistory = train()"])
def test_a_definition_that_depends_on_training_is_refused_by_line(load, training):
    source = f"import keras\nmodel = keras.Sequential()\n{training}\ndef grow(x): return history.loss * x"
    with pytest.raises(K2smError, match=rf"at line {2 + len(training.splitlines())} of train\.py that trains"):
        load(source)


def test_a_missing_package_is_named_when_it_is_used(load):
    grow = load("from no_such_package import FLAG\ndef grow(x): return x if FLAG else -x")["grow"]
    with pytest.raises(K2smError, match="no_such_package is not installed"):
        grow(1)


def test_a_notebook_is_a_script(load):
    cells = [
        "%matplotlib inline\n!ls\nFACTOR = 6",
        "%%bash\nfor x in y; do",
        "def grow(x): return FACTOR * x",
        TRAINING,
    ]
    notebook = {"cells": [{"cell_type": "code", "source": cell.splitlines(True)} for cell in cells]}
    assert load(json.dumps(notebook), "net.ipynb")["grow"](1) == 6


def test_moved_modules_are_followed(load):
    source = """
        from keras.src.saving import register_keras_serializable
        from keras.preprocessing.sequence import pad_sequences
        from tensorflow.python.keras.utils import tf_utils

        def grow(x):
            return tf_utils.smart_cond(False, list, lambda: pad_sequences([[x]], 2).tolist())
    """
    assert load(source)["grow"](1) == [[0, 1]]


def test_arithmetic_names_the_missing_package(load):
    with pytest.raises(K2smError, match="no_such_package is not installed"):
        load("import no_such_package\nFACTOR = 2 * no_such_package.SIZE\ndef grow(x): return FACTOR * x")


def test_leaky_relu_takes_keras_3s_argument(load):
    user = load("from keras.layers import LeakyReLU\ndef grow(x): return LeakyReLU(negative_slope=x).get_config()")
    assert user["grow"](0.25)["alpha"] == 0.25
