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
    """Closes a writer that is collected, or open at exit, so that its ended steps are not lost."""
    try:
        _native.writer_abort(handle)
    except Error as error:
        warnings.warn(f"a gstage.Writer was never closed: {error}", ResourceWarning, stacklevel=1)


class Writer(Puts):
    """Writes a stream: a sequence of steps, each of which holds named arrays.

    Use it in a `with` block, and write each step in a `with writer.step()` block. If the writer's
    block raises, readers get the ended steps and then `WriterLost`. Opening waits for a daemon.

    Args:
        stream: The name by which readers find the stream.
        comm: An mpi4py communicator whose ranks write the stream together. Opening is then
            collective, and no other call is.
        rank: Without `comm`, this process's number among those that write the stream.
        size: Without `comm`, the number of those processes.
        run: A number for this run that is the same on all ranks. By default one is chosen.
        timeout: The seconds that one call may wait before it raises `Timeout`; None for no limit.
        directory: The directory in which daemons leave their addresses. By default it is
            `GSTAGE_DIR`, or else the user's own.
        best_effort: Skip and count steps while there is no daemon or no room. No call then waits
            for a reader, or fails for such a reason.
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
        self._rank, self._is_only_rank = rank, size == 1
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
        """Begins a step, and returns it for a `with` block that ends it."""
        self.begin_step()
        return WriterStep(self)

    def begin_step(self) -> None:
        """Begins a step. `step` does this too, and is the usual way.

        After `DaemonLost`, this waits for a new daemon and carries on with the same run.
        """
        _native.begin_step(self._handle)
        self._step += 1
        self._release_copied()

    def end_step(self) -> None:
        """Hands the open step to the daemon. It does not wait for other ranks.

        After a `Timeout` the step is still open, and this can be called again.
        """
        _native.end_step(self._handle)
        self._release_copied()

    def cancel_step(self) -> None:
        """Ends the open step without delivering it. Readers are told that they missed it."""
        _native.cancel_step(self._handle)

    def put_attribute(self, name: str, value: Any, *, variable: str | None = None) -> None:
        """Sets an attribute, from the open step on, or from the next if none is open.

        Args:
            name: The attribute's name.
            value: A number or a string, or a list or an array of them, of up to 16 MiB.
            variable: The name of the variable that it describes, as in
                `put_attribute("units", "K", variable="t")`. By default it describes the stream.
        """
        self._conversions.put_attribute(self._handle, variable, name, value)

    def flush(self) -> None:
        """Waits until the ended steps are in the daemon's store, where they outlive the process."""
        _native.flush(self._handle)
        self._release_copied()

    def flush_to_disk(self) -> None:
        """Waits until the ended steps are on the daemon's disk, where they outlive the daemon.

        The daemon needs `disk.directory` in its configuration. A step that its readers have
        finished is not written, unless the stream is recorded.
        """
        _native.flush_to_disk(self._handle)
        self._release_copied()

    @property
    def on_disk(self) -> int:
        """The number of steps that are on the daemon's disk, or have no more need of it."""
        return _native.progress(self._handle)[4]

    @property
    def progress(self) -> Progress:
        """How many steps have come how far, as the named tuple `(ended, stored, delivered)`.

        A step is stored once the daemon has it, and delivered once it is owed to no reader.
        """
        return Progress(*_native.progress(self._handle)[:3])

    @property
    def skipped(self) -> int:
        """The number of steps that a best-effort writer has given up, also once it is closed."""
        return _native.progress(self._handle)[3] if self._handle else self._skipped

    @property
    def lost_static(self) -> list[str]:
        """The names of the static variables that have to be put again.

        The daemon lacks them because it was restarted, or because their step was given up.
        """
        return _native.lost_static(self._handle)

    def close(self, *, abort: bool = False) -> None:
        """Waits until the ended steps are stored, and ends the stream.

        After a `Timeout` the writer is still there, and closing it again waits again.

        Args:
            abort: Say that the run has failed, so that readers get `WriterLost` after its steps.
        """
        is_finished = True
        try:
            if self._handle and not abort:
                is_finished = _native.writer_finish(self._handle)
        except Timeout:
            raise
        except Error:
            with contextlib.suppress(Error):
                self._free()
            raise
        if abort:
            self._free()
        elif is_finished:
            with contextlib.suppress(Error):  # The steps are stored, whatever became of the daemon.
                self._free()
        else:  # A call that is still under way on this writer is going to free it.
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
    """An open step, which `Writer.step` returns. Leaving its `with` block ends the step.

    If the block raises, the step is cancelled, so that no reader gets half of it.

    Attributes:
        put (Callable): The writer's `put`, which copies an array into the step.
        put_many (Callable): The writer's `put_many`, which copies several.
        reserve (Callable): The writer's `reserve`, which returns an array to fill in place.
        put_attribute (Callable): The writer's `put_attribute`.
    """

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
