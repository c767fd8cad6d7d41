"""The analysis side: readers."""

import json
import threading
import weakref
from collections.abc import Iterator
from types import EllipsisType, TracebackType
from typing import Any, Literal, NamedTuple, Self

from . import _native
from ._common import Communicator, Directory, encode_directory, encode_timeout
from ._failures import guarded
from ._unclosed import Connection
from .errors import EndOfStream, Invalid, raise_status
from .step import Step

_MODES = ("all", "latest")


class Traffic(NamedTuple):
    """Bytes received since the reader was opened."""

    index_bytes: int
    data_bytes: int


class Reader:
    """Reads a stream; iterating gives its steps. With `comm`, all but reads is collective.

    Threads that share a reader take turns. If its `with` block raises, or its program fails, its
    steps are kept for the reader that takes its place.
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
        include_ended: bool = False,
        skip_ended: bool = False,
        viewer: bool = False,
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
        self._timeout = encode_timeout(timeout)
        self._handle = _native.reader_open(
            stream,
            encode_directory(directory),
            self._timeout,
            _MODES.index(mode),
            name,
            every,
            skip_ended,
            include_ended,
            viewer,
            threads,
            rank,
            size,
            self._gather,
        )
        self._connection = Connection(self._handle, self._lock, self._gather)
        self._finalizer = weakref.finalize(self, self._connection.forget)
        self._finalizer.atexit = comm is None  # type: ignore[misc]

    def _leave_step(self) -> None:
        step = self._step() if self._step else None
        if step is not None:
            step._reader = None

    def _open(self, number: int, timeout: float) -> Step:
        with self._lock:
            self._leave_step()
            self._connection.is_in_run = True
            status, text, fields = _native.open_step(self._handle, number, timeout)
            step = Step(self, fields)
            if status:
                step._reader, self.end = None, step
                self._connection.is_in_run = False
                raise_status(status, text)
            self._step = weakref.ref(step)
            return step

    def next_step(self, timeout: float | EllipsisType | None = ...) -> Step:
        """Finishes the open step and waits for the next. After an end, waits for the next run.

        `timeout` is the reader's own unless it is given. With 0, this polls.
        """
        return self._open(-1, self._timeout if timeout is ... else _seconds(timeout))

    @guarded
    def seek(self, number: int) -> Step:
        """Opens any step of the current run that is still kept, or is still to come."""
        if number < 0:
            raise Invalid(f"step numbers count from 0, so {number} is none")
        return self._open(number, self._timeout)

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

    def close(self, *, abort: bool = False) -> None:
        """Leaves an open step unfinished, so that a named reader gets it again.

        With `abort`, the reader has failed, and its steps are kept for one that takes its place.
        """
        with self._lock:
            self._leave_step()
            self._handle = 0
            if self._finalizer.detach():
                self._connection.close(abort)

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: object, trace: TracebackType | None
    ) -> None:
        has_succeeded = isinstance(error, SystemExit) and not error.code
        self.close(abort=kind not in (None, GeneratorExit) and not has_succeeded)


_seconds = guarded(encode_timeout)


@guarded
def streams(directory: Directory = None) -> list[dict[str, Any]]:
    """Every stream that the daemons hold, with its runs and who is owed their steps."""
    found: list[dict[str, Any]] = json.loads(_native.streams(encode_directory(directory)))[
        "streams"
    ]
    return found


@guarded
def discard(stream: str, reader: str | None = None, *, directory: Directory = None) -> int:
    """Gives up a stream's steps, or one reader's claim on them. Returns how many were owed."""
    return _native.discard(encode_directory(directory), stream, reader)
