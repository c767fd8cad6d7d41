"""What writers and readers share."""

import os
from typing import Any, Protocol

from .errors import Invalid

Directory = str | os.PathLike[str] | None


class Communicator(Protocol):
    """The part of an mpi4py communicator that gstage uses."""

    def Get_rank(self) -> int: ...
    def Get_size(self) -> int: ...
    def allgather(self, sendobj: Any) -> list[Any]: ...


def encode_directory(directory: Directory) -> bytes:
    return os.fsencode(directory or "")


def encode_timeout(timeout: float | None) -> float:
    """None waits for ever, and 0 not at all."""
    if timeout is None:
        return float("inf")
    if not timeout >= 0:
        raise Invalid(f"the timeout is {timeout}; it must be 0 or more seconds, or None")
    return max(timeout, 1e-9)
