"""What writers and readers share."""

import importlib
import os
from typing import Any, Protocol

from ._failures import MissingLibrary
from .errors import Invalid

Directory = str | os.PathLike[str] | None


class Communicator(Protocol):
    """The part of an mpi4py communicator that gstage uses."""

    def Get_rank(self) -> int: ...
    def Get_size(self) -> int: ...
    def allgather(self, sendobj: Any) -> list[Any]: ...


def need(module: str, purpose: str) -> Any:
    """Imports an optional dependency, or says what to install."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        package = module.partition(".")[0]
        text = f"{purpose} needs {package}: pip install {package} ({error})"
        raise MissingLibrary(text) from error


def encode_directory(directory: Directory) -> bytes:
    return os.fsencode(directory or "")


def encode_timeout(timeout: float | None) -> float:
    """None waits for ever, and 0 not at all."""
    if timeout is None:
        return float("inf")
    if not timeout >= 0:
        raise Invalid(f"the timeout is {timeout}; it must be 0 or more seconds, or None")
    return max(timeout, 1e-9)
