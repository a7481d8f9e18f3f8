"""Start what an export will be compared with, so that it runs beside the job. Needs no TensorFlow."""

from __future__ import annotations

from contextlib import ExitStack
from pathlib import Path
from typing import Any

from k2sm.options import SharedOptions


def start_witnesses(path: Path, options: SharedOptions, resources: ExitStack) -> list[Any]:
    return []
