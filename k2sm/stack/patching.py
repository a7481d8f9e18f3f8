"""Changes to other libraries that last until an ExitStack closes."""

from __future__ import annotations

import contextlib
import os
from typing import Any, Iterator


def patch(undo: contextlib.ExitStack, owner: Any, name: str, value: Any) -> None:
    """Replace an attribute until `undo` closes. It must exist: under a name that is gone, nothing would read it."""
    if not hasattr(owner, name):
        raise AttributeError(f"{owner!r} has no {name} to patch")
    if name in vars(owner):
        undo.callback(setattr, owner, name, vars(owner)[name])
    else:
        undo.callback(delattr, owner, name)
    setattr(owner, name, value)


@contextlib.contextmanager
def environment(name: str, value: str) -> Iterator[None]:
    before = os.environ.get(name)
    os.environ[name] = value
    try:
        yield
    finally:
        if before is None:
            del os.environ[name]
        else:
            os.environ[name] = before
