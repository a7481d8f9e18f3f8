"""The errors that k2sm raises. Only the command line prints them."""

from __future__ import annotations

import contextlib
from typing import Any, Iterator


class K2smError(Exception):
    """A job that cannot be done: why, what to do about it, and for which file."""

    exit_code = 3

    def __init__(self, cause: str, remedy: str = "", file: str | None = None) -> None:
        super().__init__(cause)
        self.cause = cause
        self.remedy = remedy
        self.file = file

    def __str__(self) -> str:
        where = f"{self.file}: " if self.file else ""
        return f"{where}{self.cause} {self.remedy}".strip()

    def __reduce__(self) -> tuple[Any, ...]:
        """Cross between processes, whatever a subclass's constructor takes."""
        return Exception.__new__, (type(self), *self.args), vars(self)


class UsageError(K2smError):
    """Options that make no sense, alone, together, or for this model."""

    exit_code = 2


class MismatchError(K2smError):
    """The export's numbers differ from Keras's, so nothing was published."""

    exit_code = 1

    def __init__(self, cause: str, remedy: str, verification: Any) -> None:
        super().__init__(cause, remedy)
        self.verification = verification


class InternalError(K2smError):
    """A bug of k2sm's own. `where` names the rule or pass."""

    def __init__(self, error: BaseException, where: str = "") -> None:
        detail = " ".join(str(error).split())[:500]
        super().__init__(
            f"Internal error{where and f' in {where}'}: {type(error).__name__}: {detail}",
            "Please report it, with the output of --debug.",
        )


def as_known(error: BaseException) -> K2smError:
    """Give any exception a cause and a remedy."""
    if isinstance(error, MemoryError):
        return K2smError(
            "There is not enough memory.", "Verification holds up to two copies of the weights; try --no-verify."
        )
    return error if isinstance(error, K2smError) else InternalError(error)


@contextlib.contextmanager
def ours(where: str) -> Iterator[None]:
    """Report whatever goes wrong here, and is no refusal, as a bug in `where`."""
    try:
        yield
    except (K2smError, MemoryError, OSError):
        raise
    except Exception as error:
        raise InternalError(error, where) from error


@contextlib.contextmanager
def about(file: object) -> Iterator[None]:
    """Name `file` in the errors that name none yet."""
    try:
        yield
    except K2smError as error:
        error.file = error.file or str(file)
        raise
