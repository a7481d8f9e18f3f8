"""The two ways in which reading saved code fails."""

from __future__ import annotations

from k2sm.errors import K2smError


class Untranslatable(K2smError):
    """Code that k2sm will not turn into an expression. `cause` names the construct."""


class Malformed(Untranslatable):
    """Bytes that the Python version being tried cannot have written."""

    def __init__(self) -> None:
        super().__init__("Its bytecode is damaged, or is not that of Python 2.7 or 3.4 to 3.14.")
