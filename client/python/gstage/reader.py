"""The analysis side: readers."""

import threading
import weakref
from collections.abc import Iterator
from typing import Literal, NamedTuple, Self

from . import _native
from ._common import Communicator, Directory, encode_directory, encode_timeout
from ._failures import guarded
from .errors import EndOfStream, Invalid, raise_status
from .step import Step

_MODES = ("all", "latest")


class Traffic(NamedTuple):
    """Bytes received since the reader was opened."""

    index_bytes: int
    data_bytes: int


class Reader:
    """Reads a stream; iterating gives its steps. With `comm`, all but reads is collective.

    Threads that share a reader take turns.
    """

    @guarded
    def __init__(
        self,
        stream: str,
        mode: Literal["all", "latest"] = "all",
        name: str | None = None,
        timeout: float | None = 120,
        *,
        every: int = 1,
        skip_ended: bool = False,
        threads: int = 0,
        comm: Communicator | None = None,
        directory: Directory = None,
    ) -> None:
        if mode not in _MODES or every < 1:
            raise Invalid(f"mode must be one of {_MODES}, and every 1 or more")
        self._gather = None if comm is None else lambda mine: b"".join(comm.allgather(mine))
        rank, size = (0, 1) if comm is None else (comm.Get_rank(), comm.Get_size())
        self._lock = threading.RLock()
        self._step: weakref.ref[Step] | None = None
        #: After the end of a run: its `number` of steps, and those `missed` at its end.
        self.end: Step | None = None
        self._handle = _native.reader_open(
            stream,
            encode_directory(directory),
            encode_timeout(timeout),
            _MODES.index(mode),
            name,
            every,
            skip_ended,
            threads,
            rank,
            size,
            self._gather,
        )
        self._finalizer = weakref.finalize(self, _close, self._handle, self._lock, self._gather)
        self._finalizer.atexit = comm is None  # type: ignore[misc]

    def _leave_step(self) -> None:
        step = self._step() if self._step else None
        if step is not None:
            step._reader = None

    def _open(self, number: int) -> Step:
        with self._lock:
            self._leave_step()
            status, text, fields = _native.open_step(self._handle, number)
            step = Step(self, fields)
            if status:
                step._reader, self.end = None, step
                raise_status(status, text)
            self._step = weakref.ref(step)
            return step

    def next_step(self) -> Step:
        """Finishes the open step and waits for the next. After an end, waits for the next run."""
        return self._open(-1)

    @guarded
    def seek(self, number: int) -> Step:
        """Opens any step of the current run that is still kept, or is still to come."""
        if number < 0:
            raise Invalid(f"step numbers count from 0, so {number} is none")
        return self._open(number)

    def __iter__(self) -> Iterator[Step]:
        while True:
            try:
                step = self.next_step()
            except EndOfStream:
                return
            yield step

    @property
    def traffic(self) -> Traffic:
        with self._lock:
            return Traffic(*_native.traffic(self._handle))

    def close(self) -> None:
        """Leaves an open step unfinished, so that a named reader gets it again."""
        with self._lock:
            self._leave_step()
            self._handle = 0
            self._finalizer()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *unused: object) -> None:
        self.close()


def _close(handle: int, lock: "threading.RLock", gather: object) -> None:
    """`gather` must outlive the handle. At exit, a daemon thread can still be inside a call."""
    if lock.acquire(blocking=False):
        try:
            _native.reader_close(handle)
        finally:
            lock.release()
