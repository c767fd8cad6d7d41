"""One exception for each status of the C API."""

from typing import NoReturn


class Error(Exception):
    """The base of all gstage errors."""

    done = 0
    """After `put_many`, the number of its arrays that are in the step."""

    def __str__(self) -> str:
        return Exception.__str__(self)


class Timeout(Error, TimeoutError):
    """The deadline passed. The same call can be made again."""


class EndOfStream(Error):
    """The writer closed, and no step is left."""


class WriterLost(Error):
    """A rank went away without finishing, and no whole step is left."""


class DaemonLost(Error):
    """A daemon died or stopped answering."""


class Invalid(Error, ValueError):
    """An argument is wrong."""


class BadState(Error):
    """The call is out of order, such as a put with no open step, or a read of a left step."""


class NotFound(Error, KeyError):
    """There is no such variable or attribute."""


class OutOfBounds(Error, IndexError):
    """A block or a selection reaches outside the shape."""


class Hole(Error):
    """Part of the selection was written by no rank."""


class Conflict(Error):
    """Blocks overlap, or ranks disagree on a type or shape."""


class TooLarge(Error):
    """An array, a step or an attribute exceeds a memory budget or a fixed limit."""


class Refused(Error):
    """The daemon turned the client down."""


class StepGone(Error):
    """The daemon no longer keeps the step."""


class Corrupt(Error):
    """A message or a tile is damaged."""


class GpuError(Error):
    """The GPU or its driver failed."""


_BY_STATUS = (
    *(Error, Timeout, EndOfStream, WriterLost, DaemonLost, Invalid, BadState, NotFound),
    *(OutOfBounds, Hole, Conflict, TooLarge, Refused, StepGone, Corrupt, GpuError, Error, Error),
)


def raise_status(status: int, text: bytes, done: int = 0) -> NoReturn:
    """Raises the exception for a status of the C API. The native module calls this."""
    error = _BY_STATUS[status](text.decode(errors="replace"))
    error.done = done
    try:
        raise error
    finally:
        del error  # a cycle through this frame would keep the callers' arrays alive
