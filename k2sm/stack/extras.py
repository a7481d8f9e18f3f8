"""The packages of the extras `onnx` and `tflite`: whether they are installed, and their private APIs."""

from __future__ import annotations

import importlib.util
import sys
from typing import Any

from k2sm.errors import K2smError

# For each extra, the distribution that provides each of its modules.
_PACKAGES = {
    "onnx": {"tf2onnx": "tf2onnx", "onnx": "onnx", "onnxruntime": "onnxruntime"},
    "tflite": {"ai_edge_litert": "ai-edge-litert"},
}


def require_extra(extra: str) -> None:
    if extra == "tflite" and sys.version_info < (3, 9):
        raise K2smError(
            "TFLite files are run in LiteRT, which has no release for Python {}.{}.".format(*sys.version_info),
            'Install k2sm in a new environment under Python 3.10 to 3.14: `python3.14 -m pip install ".[tflite]"`.',
        )
    missing = [name for module, name in _PACKAGES[extra].items() if importlib.util.find_spec(module) is None]
    if missing:
        raise K2smError(
            f"This format needs k2sm's extra `{extra}`. Not installed: {', '.join(missing)}.",
            f'Run `python -m pip install "k2sm[{extra}]"` in this environment.',
        )


def tf2onnx_optimizers() -> dict[str, Any]:
    """All but the one for reshapes, which would write in the stale shapes that the one for transposes leaves."""
    optimizers = importlib.import_module("tf2onnx.optimizer")._get_optimizers()
    return {name: one for name, one in optimizers.items() if name != "reshape_optimizer"}
