"""The simulation's side."""

import contextlib
import secrets
import warnings
import weakref
from types import TracebackType
from typing import Any, NamedTuple, Self

from . import _native
from ._common import Communicator, Directory, encode_directory, encode_timeout
from ._failures import guarded
from ._puts import Puts
from .errors import Error, Timeout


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

    Leaving its `with` block by an exception tells readers that the writer was lost. With
    `best_effort`, steps are skipped and counted while there is no daemon or no room, and no call
    waits for a reader or fails for such a reason.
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
        best_effort: bool = False,
    ) -> None:
        super().__init__()
        self._skipped = 0
        if comm is not None:
            rank, size = comm.Get_rank(), comm.Get_size()
            run = comm.allgather(run or 2**52 + secrets.randbits(52))[0]
        self._is_only_rank = size == 1
        failure = None
        try:
            self._handle = _native.writer_open(
                stream,
                encode_directory(directory),
                encode_timeout(timeout),
                rank,
                size,
                run,
                best_effort,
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
        return Progress(*_native.progress(self._handle)[:3])

    @property
    def skipped(self) -> int:
        """The number of steps that a best-effort writer has given up, also once it is closed."""
        return _native.progress(self._handle)[3] if self._handle else self._skipped

    @property
    def lost_static(self) -> list[str]:
        """The static variables that the daemon lacks, and that have to be put again."""
        return _native.lost_static(self._handle)

    def close(self, *, abort: bool = False) -> None:
        """Flushes and ends the stream. With `abort`, readers learn that the run failed.

        After a `Timeout` the writer is still there, and closing it again waits again.
        """
        is_ours = True
        try:
            if self._handle and not abort:
                is_ours = _native.writer_finish(self._handle)
        except Timeout:
            raise
        except Error:
            with contextlib.suppress(Error):
                self._free()
            raise
        if abort:
            self._free()
        elif is_ours:
            with contextlib.suppress(Error):  # The steps are stored, whatever became of the daemon.
                self._free()
        else:
            self._forget()

    def _forget(self) -> int:
        self._skipped = self.skipped
        handle, self._handle = self._handle, 0
        self._finalizer.detach()
        return handle

    def _free(self) -> None:
        try:
            _native.writer_abort(self._forget())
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
