import os

os.environ.update(TF_CPP_MIN_LOG_LEVEL="3", TF_ENABLE_ONEDNN_OPTS="0", CUDA_VISIBLE_DEVICES="-1")

import hypothesis
import pytest

import support
from k2sm.check.references.native import reusing_children
from k2sm.jobs import witnesses

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
hypothesis.settings.load_profile("seeded")


@pytest.fixture
def keras():
    """The stack's Keras 2, with fresh automatic names."""
    return support.fresh(support.KERASES[0])


@pytest.fixture(params=support.KERASES)
def each_keras(request):
    """Both Kerases of the stack, in turn."""
    return support.fresh(request.param)


@pytest.fixture(scope="session", autouse=True)
def own_build_alone():
    """A second Keras costs a process and a load for each model, so a test must ask for it with `real_keras`."""
    every = witnesses.interpreters
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(witnesses, "interpreters", lambda options: [one for one in every(options) if one])
        yield every


@pytest.fixture(scope="module")
def reused_children():
    with reusing_children():
        yield


@pytest.fixture
def real_keras(own_build_alone, reused_children, monkeypatch):
    """Compare with Keras's own loader, as k2sm does by default."""
    monkeypatch.setattr(witnesses, "interpreters", own_build_alone)
