"""Makes a gstage.Error of whatever Python and other libraries raise over an argument."""

import functools
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from .errors import Error, Invalid, TooLarge

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


class WrongType(Invalid, TypeError):
    """An argument is of a type that cannot be used."""


class OutOfMemory(TooLarge, MemoryError):
    """This process has no room for an array."""


class MissingLibrary(Error, ImportError):
    """An optional dependency is not installed."""


_COUNTERPARTS: dict[type[Exception], type[Error]] = {
    TypeError: WrongType,
    AttributeError: WrongType,
    ValueError: Invalid,
    OverflowError: Invalid,
    BufferError: Invalid,
    MemoryError: OutOfMemory,
    ImportError: MissingLibrary,
}
#: For an `except` clause that calls `reraise`. That costs nothing until something fails.
FOREIGN = tuple(_COUNTERPARTS)


def counterpart(error: Exception, subject: str) -> Error:
    """Returns the gstage.Error that stands for an exception of one of the FOREIGN types."""
    kind = next(ours for theirs, ours in _COUNTERPARTS.items() if isinstance(error, theirs))
    return kind(f"{subject}: {str(error) or type(error).__name__}")


def reraise(error: Exception, subject: str) -> None:
    """Raises the error's counterpart, unless it is a gstage.Error. A bare `raise` is to follow."""
    if not isinstance(error, Error):
        raise counterpart(error, subject) from error


def guarded(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Makes a public function raise only gstage.Error. It adds a call, so `put` does without."""

    @functools.wraps(function)
    def call(*arguments: _Arguments.args, **options: _Arguments.kwargs) -> _Result:
        try:
            return function(*arguments, **options)
        except FOREIGN as error:
            reraise(error, function.__qualname__.removesuffix(".__init__").rpartition(".")[2])
            raise

    return call
