import os

os.environ.update(TF_CPP_MIN_LOG_LEVEL="3", TF_ENABLE_ONEDNN_OPTS="0", CUDA_VISIBLE_DEVICES="-1")

import hypothesis
import pytest

import support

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
