"""The ways in which reading saved code fails."""

from __future__ import annotations

from k2sm.errors import K2smError


class Untranslatable(K2smError):
    """Code that k2sm will not turn into an expression. `cause` names the construct."""


class Malformed(Untranslatable):
    """Bytes that the Python version being tried cannot have written."""

    def __init__(self) -> None:
        super().__init__("Its bytecode is damaged, or is not that of Python 2.7 or 3.4 to 3.15.")


class UsesModel(Untranslatable):
    """Code that uses a model or layer. Keras does not look inside a Lambda for weights to save."""

    def __init__(self, what: str) -> None:
        super().__init__(f"It uses {what}, and Keras saves no weights of a model or layer inside a Lambda.")


class Undecidable(Untranslatable):
    """Code that running would not settle either, since that would use the installed release."""


def changed_meaning(what: str) -> Undecidable:
    return Undecidable(f"The meaning of {what} changed between releases, and the file does not say which it used.")


class NotAllowed(Untranslatable):
    def __init__(self, name: str) -> None:
        super().__init__(f"It uses {ascii(name[:200])[1:-1]}, which is not among the pure functions that k2sm allows.")
