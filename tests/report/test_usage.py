"""The snippet that `inspect` prints runs the signature that its request names, as the installed TensorFlow does it."""

import pytest

import k2sm
from support import IS_REFERENCE, SAMPLES


@pytest.mark.parametrize("keys", [["house", "district"], ["it's a/b", "1"], ["house", "class"]])
def test_the_snippet_calls_the_signature_by_its_name_and_keys(tmp_path, capsys, keys):
    names = {"signature": "appraise", "tags": ["serve", "small"], "input_key": keys, "output_key": ["cost", "b/c"]}
    k2sm.convert(SAMPLES / "housing.h5", tmp_path / "export", verify=False, **names)
    usage = k2sm.inspect(tmp_path / "export")["usage"]

    exec(usage["python"], {})

    assert "'cost': array([[" in capsys.readouterr().out
    assert "appraise" in usage["rest"]
    assert "['appraise']" in usage["python"]
    assert ("Session" in usage["python"]) == (IS_REFERENCE or "class" in keys)
