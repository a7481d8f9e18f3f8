"""oneDNN has kernels that a plain CPU build lacks, and rounds differently. A process cannot switch it off again."""

from __future__ import annotations

import importlib
import os
import sys

from k2sm.stack.installed import is_reference_stack

WITHOUT_ONEDNN = {"TF_ENABLE_ONEDNN_OPTS": "0"}


def may_use_onednn() -> bool:
    """Whether TensorFlow uses oneDNN in this process, or might once it is imported."""
    if not sys.modules.get("tensorflow"):
        return not WITHOUT_ONEDNN.items() <= os.environ.items() and not is_reference_stack()
    if is_reference_stack():
        return False
    return importlib.import_module("tensorflow.python.util._pywrap_util_port").IsMklEnabled()
