import functools
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from consumer_models import KINDS, WRITERS, Model, make_model

import k2sm

ROUNDING = 1e-4


@dataclass
class Export:
    model: Model
    path: Path
    report: dict

    def feeds(self, by):
        """The model's inputs, by "key" or by "tensor"."""
        return {end[by]: value for end, value in zip(self.report["inputs"], self.model.inputs)}

    def fetches(self, by):
        return [end[by] for end in self.report["outputs"]]

    def assert_matches(self, results, expected=None, tolerance=ROUNDING):
        """Results are in the model's order, or by key. The tolerance is a share of how much the samples differ."""
        results = [results[key] for key in self.fetches("key")] if isinstance(results, dict) else results
        expected = self.model.expected if expected is None else expected
        assert [np.shape(result) for result in results] == [value.shape for value in expected]
        for result, value in zip(results, expected):
            spread = np.ptp(value, axis=0).max()
            assert spread > 0.01, "these inputs cannot tell a right export from a constant"
            np.testing.assert_allclose(result, value, rtol=0, atol=tolerance * spread)


@pytest.fixture(params=WRITERS)
def writer(request):
    return request.param


@pytest.fixture(params=KINDS)
def kind(request):
    return request.param


@pytest.fixture(scope="session")
def convert(tmp_path_factory):
    """convert(writer, kind, **options) makes each model and each export once."""
    model_of = functools.lru_cache(maxsize=None)(
        functools.partial(make_model, folder=tmp_path_factory.mktemp("models"))
    )
    exports = {}

    def convert_once(writer, kind, **options):
        key = repr((writer, kind, options))
        if key not in exports:
            model = model_of(writer, kind)
            path = tmp_path_factory.mktemp("export") / ("model.pb" if "format" in options else "model")
            exports[key] = Export(model, path, k2sm.convert(model.path, path, **options))
        return exports[key]

    return convert_once
