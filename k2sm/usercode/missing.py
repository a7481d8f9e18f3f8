"""Stand-ins for what the user's code imports and cannot have. Each fails when it is used, since many never are."""

from __future__ import annotations

from types import ModuleType
from typing import Any

from k2sm.errors import K2smError


class _Unavailable(type):
    _refusal: tuple[str, str]

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        raise K2smError(*cls._refusal)

    __bool__ = __iter__ = __index__ = __float__ = __getitem__ = __int__ = __call__
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __rtruediv__ = __call__

    def __getattr__(cls, name: str) -> Any:
        if name.startswith("_") or name in ("add_weight", "from_config"):  # by which k2sm knows a layer
            raise AttributeError(name)
        return cls


def unavailable(name: str, reason: str, remedy: str = "Rewrite that part of their source.") -> Any:
    """A class that can be imported and subclassed, and refuses any other use."""
    refusal = (f"The custom objects use {name}, but {reason}.", remedy)
    return _Unavailable(name.rpartition(".")[2], (), {"_refusal": refusal})


def missing_module(path: str) -> ModuleType:
    def member(name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        package = path.partition(".")[0]
        return unavailable(f"{path}.{name}", f"{package} is not installed", f"Install {package} beside k2sm.")

    module = ModuleType(path)
    vars(module).update(__getattr__=member, __all__=[])
    return module
