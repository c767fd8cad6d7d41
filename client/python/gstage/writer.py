"""The simulation's side."""

import contextlib
import time
import warnings
import weakref
from types import TracebackType
from typing import Any, NamedTuple, Self

from . import _native
from ._common import Communicator, Directory, encode_directory, encode_timeout
from ._failures import guarded
from ._puts import Puts
from .errors import Error


class Progress(NamedTuple):
    """Counts of steps: ended here, stored by the daemon, and owed to no reader any more."""

    ended: int
    stored: int
    delivered: int


def _close_forgotten(handle: int) -> None:
    """At exit or collection: the steps that were ended must not be lost."""
    try:
        _native.writer_abort(handle)
    except Error as error:
        warnings.warn(f"a gstage.Writer was never closed: {error}", ResourceWarning, stacklevel=1)


class Writer(Puts):
    """Writes a stream. With `comm`, opening is collective, and nothing else is.

    Leaving its `with` block by an exception tells readers that the writer was lost.
    """

    @guarded
    def __init__(
        self,
        stream: str,
        *,
        comm: Communicator | None = None,
        rank: int = 0,
        size: int = 1,
        run: int = 0,
        timeout: float | None = 120,
        directory: Directory = None,
    ) -> None:
        super().__init__()
        if comm is not None:
            rank, size = comm.Get_rank(), comm.Get_size()
            run = max(comm.allgather(run or time.time_ns() // 1000))
        self._is_only_rank = size == 1
        failure = None
        try:
            self._handle = _native.writer_open(
                stream, encode_directory(directory), encode_timeout(timeout), rank, size, run
            )
        except Error as error:
            failure = error
        failures = [f for f in (comm.allgather(failure) if comm is not None else [failure]) if f]
        if failures:
            _native.writer_abort(self._handle)
            raise failures[0]
        self._finalizer = weakref.finalize(self, _close_forgotten, self._handle)

    def step(self) -> "WriterStep":
        """Begins a step, which its `with` block ends."""
        self.begin_step()
        return WriterStep(self)

    def begin_step(self) -> None:
        _native.begin_step(self._handle)
        self._step += 1
        self._release_copied()

    def end_step(self) -> None:
        _native.end_step(self._handle)
        self._release_copied()

    def cancel_step(self) -> None:
        """Ends the open step without delivering it. Readers are told that they missed it."""
        _native.cancel_step(self._handle)

    def put_attribute(self, name: str, value: Any, *, variable: str | None = None) -> None:
        """Sets a value or an array of values, from the open (or else the next) step on."""
        self._conversions.put_attribute(self._handle, variable, name, value)

    def flush(self) -> None:
        """Waits until the ended steps are the daemon's, and so outlive this process."""
        _native.flush(self._handle)
        self._release_copied()

    @property
    def progress(self) -> Progress:
        return Progress(*_native.progress(self._handle))

    def close(self, *, abort: bool = False) -> None:
        """Flushes and ends the stream. With `abort`, readers learn that the run failed."""
        handle, self._handle = self._handle, 0
        self._finalizer.detach()
        try:
            (_native.writer_abort if abort else _native.writer_close)(handle)
        finally:
            self._in_flight.clear()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: object, trace: TracebackType | None
    ) -> None:
        try:
            self.close(abort=kind is not None)
        except Error:
            if kind is None:
                raise


class WriterStep:
    """An open step. If its `with` block raises, no reader gets the half-written step."""

    def __init__(self, writer: Writer) -> None:
        self._writer = writer
        self.put = writer.put
        self.put_many = writer.put_many
        self.reserve = writer.reserve
        self.put_attribute = writer.put_attribute

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: object, trace: TracebackType | None
    ) -> None:
        if kind is None:
            self._writer.end_step()
        else:
            with contextlib.suppress(Error):
                self._writer.cancel_step()
