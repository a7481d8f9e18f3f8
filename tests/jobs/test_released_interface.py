"""The commands and calls in the manual of release 0.1.0 still run. Add to these; do not change them."""

import json
import shutil

import numpy as np
import pytest

import k2sm
from support import SAMPLES, cli, normal, predict, saved

SESSIONS = {
    "readme": """
        convert sample_models/shapes.h5 export
        inspect export
        verify sample_models/shapes.h5 export
        inspect sample_models/sentiment.h5
        convert sample_models/shapes.h5 served/shapes --model-version next --warmup --image-input 0to1
        verify served/shapes/1
        convert sample_models/shapes.h5 shapes.pb --format graph-def --quantize int8
        convert sample_models exports
    """,
    "manual": """
        convert model.h5
        convert weights.h5 export --architecture model.json
        convert model.h5 models/cats --model-version next --warmup
        convert model.h5 model.pb --format graph-def --quantize int8
        convert model.h5 frozen.pb --format graph-def
        convert model.h5 --custom-objects functions.py
        inspect model.h5
        inspect model_savedmodel
        verify model.h5 model_savedmodel
        verify model_savedmodel
        verify model.h5 frozen.pb --inputs x.npy --expected y.npy
    """,
}
REPORT_KEYS = """
    model export up_to_date inputs outputs state_inputs form tags signatures frozen random writer built_with rules
    assumptions notes nodes bytes tensorflow_1_15 source_sha256 options versions verification
"""


@pytest.fixture(autouse=True)
def clone(keras, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(SAMPLES, "sample_models")
    model = keras.Sequential([keras.layers.Dense(4, input_shape=(3,))])
    saved(model, "model.h5")
    model.save_weights("weights.h5")
    (tmp_path / "model.json").write_text(model.to_json())
    (tmp_path / "functions.py").write_text("def double(x):\n    return 2 * x\n")
    np.save("x.npy", normal(5, 3))
    np.save("y.npy", predict(model, [normal(5, 3)])[0])


@pytest.mark.parametrize("session", SESSIONS)
def test_released_commands_run(session):
    for command in SESSIONS[session].strip().splitlines():
        result = cli(*command.split())
        assert (command, result.code, result.err) == (command, 0, "")


def test_released_calls_return_their_dictionaries():
    report = k2sm.convert("sample_models/shapes.h5", "export", quantize="float16")

    assert set(REPORT_KEYS.split()) <= report.keys()
    assert json.loads(json.dumps(report)) == report
    assert report["inputs"] == [{"key": "inputs", "tensor": "inputs:0", "dtype": "float32", "shape": [None, 32, 32, 3]}]
    assert report["verification"]["outputs"][0]["passed"]
    assert k2sm.inspect("export")["findings"] == []
    assert k2sm.verify("sample_models/shapes.h5", "export")["passed"]
    assert k2sm.verify("export")["passed"]
