"""Which Keras builds a file, for each set of installed releases."""

import pytest

from k2sm import K2smError, stack
from k2sm.stack import installed
from k2sm.writers import KERAS3, STANDALONE, TF_KERAS, Writer
from support import HAS_KERAS_3, python


@pytest.fixture
def install(monkeypatch):
    return lambda **versions: monkeypatch.setattr(installed, "versions", lambda: versions)


def kit_of(family):
    return stack.kit_for(Writer(family, (), "tensorflow"))


@pytest.mark.parametrize(
    ("versions", "inner"),
    [
        ({"tensorflow": "2.10.1", "keras": "2.10.0", "tf_keras": "2.15.0"}, "keras.engine"),
        ({"tensorflow": "2.13.0rc1", "keras": "2.13.1"}, "keras.src.engine"),
        ({"tensorflow": "2.15.0.post1", "keras": "2.15.0"}, "keras.src.engine"),
        ({"tensorflow": "2.19.1", "keras": "3.9.0", "tf_keras": "2.19.0"}, "tf_keras.src.engine"),
    ],
)
def test_keras_2_is_the_one_made_for_this_tensorflow(install, versions, inner):
    install(**versions)
    assert kit_of(STANDALONE).inner_modules(["engine"]) == [inner]


def test_keras_3_files_are_refused_before_tensorflow_2_16(install):
    install(tensorflow="2.15.1", keras="2.15.0")
    with pytest.raises(K2smError, match=r"does not run on TensorFlow 2\.15.*new environment"):
        kit_of(KERAS3)


@pytest.mark.parametrize("tf_keras", [{}, {"tf_keras": "2.15.0"}])
def test_a_missing_or_stale_tf_keras_is_named_with_its_command(install, tf_keras):
    install(tensorflow="2.19.1", keras="3.9.0", **tf_keras)
    assert kit_of(KERAS3).package == "keras"
    with pytest.raises(K2smError, match=r'pip install --no-deps "tf-keras==2\.19\.\*"'):
        kit_of(TF_KERAS)


@pytest.mark.parametrize("version", ["1.14.0", "2.9.3"])
def test_an_unsupported_tensorflow_is_refused(install, version):
    install(tensorflow=version)
    with pytest.raises(K2smError, match=f"TensorFlow {version} is installed"):
        stack.import_tensorflow()


@pytest.mark.skipif(not HAS_KERAS_3, reason="needs Keras 3")
def test_keras_is_not_hidden_while_another_thread_could_import_it():
    script = """
import threading
from k2sm.stack.tensorflow_api import _may_put_off_keras
assert _may_put_off_keras()
threading.Thread(target=threading.Event().wait, daemon=True).start()
assert not _may_put_off_keras()
"""
    result = python("-c", script)
    assert result.returncode == 0, result.stderr
