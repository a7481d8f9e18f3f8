"""The two ways in which Keras gives no answer."""

from __future__ import annotations

USE_PYTHON = "Pass --python with the environment that trained the model, or --expected with outputs recorded there."


class Unavailable(Exception):
    """This Keras cannot judge the file at all: why, and what would close the gap. Both are sentences."""

    def __init__(self, reason: str, remedy: str = USE_PYTHON) -> None:
        super().__init__(reason)
        self.reason = reason
        self.remedy = remedy


class BatchRefused(Exception):
    """Keras raised an error on these inputs, and may take others. The text is Keras's."""
