"""CUDA streams: keeping gstage's copy of an array in order with its library's work on it."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from . import _native
from .errors import Invalid

LEGACY, PER_THREAD = 1, 2
EVERY = -1  # the stream is not known, so the C library waits for the whole GPU


class Crossing(NamedTuple):
    """An array is copied on one stream, while its library works on another."""

    device: int | None  # if it is known
    address: int
    copied_on: int
    used_on: int | None  # None: the library has ordered its earlier work, but hides its stream


def handle_of(stream: Any) -> int:
    """Returns the handle of a CuPy or PyTorch stream, a `__cuda_stream__`, or a number."""
    handle = getattr(stream, "ptr", None)
    if handle is None:
        handle = getattr(stream, "cuda_stream", None)
    if handle is None:
        handle = stream.__cuda_stream__()[1] if hasattr(stream, "__cuda_stream__") else stream
    try:
        return int(handle) or LEGACY
    except (TypeError, ValueError):
        raise Invalid(f"{stream!r} is not a CUDA stream") from None


@contextlib.contextmanager
def in_order(crossings: Iterable[Crossing]) -> Iterator[None]:
    """Copies that are queued inside follow the libraries' earlier work, and precede their later."""
    distinct = {
        (each.address if each.device is None else each.device, *each[2:]): each
        for each in crossings
    }
    for each in distinct.values():
        if each.used_on is not None:
            _native.stream_order(each.address, each.used_on, each.copied_on)
    try:
        yield
    finally:
        for each in distinct.values():
            if each.used_on is None:
                _native.stream_wait(each.address, each.copied_on)
            else:
                _native.stream_order(each.address, each.copied_on, each.used_on)
