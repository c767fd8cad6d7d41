"""The analysis side: readers."""

import json
import os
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
    """The bytes that a reader has received since it was opened, of indexes and of arrays."""

    index_bytes: int
    data_bytes: int


class Reader:
    """Reads a stream. Iterating over it gives each `Step` of one run of the simulation.

    Use it in a `with` block. If that raises, or the program fails, the steps that it has not
    finished are kept for the reader that takes its place. Threads that share a reader take turns.
    Opening it waits for a daemon, but not for the writer.

    Args:
        stream: The name that the writer gave the stream.
        mode: With "all", the reader gets every step, and the writer slows down if it must. With
            "latest", it gets the newest whole step, and never holds up the writer.
        name: A reader with a name resumes after the last step that it finished under that name.
        timeout: The seconds that one call may wait before it raises `Timeout`; None for no limit.
        every: Read only the steps whose number is a multiple of this.
        include_ended: If there is no other run, take the newest that is kept, even if it has ended
            and been read, or belongs to another job.
        skip_ended: Let a viewer pass over a run that had ended, and been read, before it came.
        viewer: Only look. What is kept for an analysis stays kept, and nothing is kept for this
            reader once it is gone. A reader in the mode "latest" is always a viewer.
        threads: How many threads decode. By default there is one for each CPU, up to 16.
        comm: An mpi4py communicator whose ranks read the same steps. Opening, moving to a step,
            finishing it and closing are then collective; reading arrays is not.
        directory: The directory in which daemons leave their addresses. By default it is
            `GSTAGE_DIR`, or else the user's own.
        recording: Read what daemons have recorded in this directory, or are recording there. That
            needs no daemon, and changes no file, so the reader cannot have a name.
        run: The id of the recorded run to begin with. By default it is the oldest, and for a viewer
            the newest.

    Attributes:
        end (Step | None): After the end of a run, its `number` is how many steps the run had, and
            its `missed` how many the reader did not get at the end.
    """

    #: The absolute path of the recording that it reads, and the stream's name.
    _recorded: tuple[str, str] | None = None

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
        recording: Directory = None,
        run: int | None = None,
    ) -> None:
        if mode not in _MODES or every < 1:
            raise Invalid(f"mode must be one of {_MODES}, and every 1 or more")
        if run is not None and (recording is None or not 0 < run < 2**64):
            raise Invalid("run goes with recording, and is an id as `gstage streams` gives it")
        if recording is not None:
            self._recorded = (os.path.realpath(recording), stream)
        recorded = () if recording is None else (encode_directory(recording), run or 0)
        gather = None if comm is None else lambda mine: b"".join(comm.allgather(mine))
        rank, size = (0, 1) if comm is None else (comm.Get_rank(), comm.Get_size())
        seconds = encode_timeout(timeout)
        handle = _native.reader_open(
            stream,
            encode_directory(directory),
            seconds,
            _MODES.index(mode),
            name,
            every,
            skip_ended,
            include_ended,
            viewer,
            threads,
            rank,
            size,
            gather,
            *recorded,
        )
        self._adopt(handle, stream, seconds, gather)

    def _adopt(self, handle: int, stream: str, timeout: float, gather: object) -> None:
        self._stream, self._timeout = stream, timeout
        self._lock = threading.RLock()
        self.end: Step | None = None
        self._connection = Connection(handle, self._lock, gather)
        self._finalizer = weakref.finalize(self, self._connection.forget)
        self._finalizer.atexit = gather is None  # type: ignore[misc]

    def _open(self, number: int, timeout: float) -> Step:
        with self._lock:
            self._connection.leave_step()
            self._connection.is_in_run = True
            status, text, fields = _native.open_step(self._connection.handle, number, timeout)
            step = Step(self, self._connection.handle, self._lock, fields)
            step.stream = self._stream
            if status:
                step._open.leave()
                self.end = step
                self._connection.is_in_run = False
                raise_status(status, text)
            self._connection.step = weakref.ref(step._open)
            return step

    def next_step(self, timeout: float | EllipsisType | None = ...) -> Step:
        """Finishes the open step, waits for the next one, and returns it.

        At the end of a run this raises `EndOfStream`, or `WriterLost` if the simulation failed.
        A further call then waits for the next run.

        Args:
            timeout: Seconds to wait in place of the reader's own timeout. With 0, this raises
                `Timeout` unless a step is ready.
        """
        return self._open(-1, self._timeout if timeout is ... else _seconds(timeout))

    @guarded
    def seek(self, number: int) -> Step:
        """Returns the step of this number in the current run, and waits if it is still to come.

        The open step is left unfinished, and `next_step` later carries on from where it was. A
        step that the daemons no longer keep raises `StepGone`.
        """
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
        """The bytes received so far, as the named tuple `(index_bytes, data_bytes)`."""
        with self._lock:
            return Traffic(*_native.traffic(self._connection.handle))

    def close(self, *, abort: bool = False) -> None:
        """Closes the reader. An open step stays unfinished, so a named reader gets it again.

        Args:
            abort: Say that the reader has failed, so that its steps are kept for the one that takes
                its place.
        """
        with self._lock:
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
def streams(directory: Directory = None, *, recording: Directory = None) -> list[dict[str, Any]]:
    """Lists every stream that the daemons hold, with its runs and who is owed their steps.

    Each item is a stream as `gstage streams --json` prints it. `directory` is as for `Reader`. With
    `recording`, it lists the streams and runs that are recorded there.
    """
    path = encode_directory(directory if recording is None else recording)
    listing = json.loads(_native.streams(path, recording is not None))
    return list(listing["streams"])


@guarded
def discard(stream: str, reader: str | None = None, *, directory: Directory = None) -> int:
    """Gives up the steps of a stream, and returns how many were still owed to a reader.

    Args:
        stream: The stream's name.
        reader: Give up only this reader's claim on the steps. It is a reader's name, or HOST:PID.
        directory: The directory in which daemons leave their addresses. By default it is
            `GSTAGE_DIR`, or else the user's own.
    """
    return _native.discard(encode_directory(directory), stream, reader)
