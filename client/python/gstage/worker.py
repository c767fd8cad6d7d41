"""Workers, which share the steps of many streams."""

import contextlib
from collections.abc import Iterator

from . import _native
from ._common import Directory, encode_directory, encode_timeout
from ._failures import guarded
from .errors import BadState, EndOfStream, Invalid
from .reader import Reader
from .step import Step

_MOST_EXPECTED = 2**20


class Worker(Reader):
    """One of a group of workers. Iterating over it gives each `Step` that is dealt to it.

    The group follows every stream that matches the pattern, and each step goes to one worker that
    is free. `step.stream` says where it is from. A step is finished when the loop goes on to the
    next, or by `step.finish()`. If the loop is left, by `break` or an exception, or the process
    dies, the open step is dealt again.

    Args:
        pattern: The streams' names, with `*`, `?` and `[]` as in a shell.
        group: Workers that give the same name share the steps. By default it is the pattern.
        expect: How many streams there are going to be. The iteration ends once that many have ended
            and all their steps are finished, or raises `WriterLost` then if some were cut short.
            Without it, the worker goes on waiting for more.
        timeout: The seconds that one call may wait before it raises `Timeout`; None for no limit.
        age: A worker that has started before its group's last end comes to that end too, and a
            later one waits for new streams. It counts as started this many seconds ago; by default
            with its process, or at the group's last end in that process.
        threads: How many threads decode. By default there is one for each CPU, up to 16.
        directory: The directory in which daemons leave their addresses. By default it is
            `GSTAGE_DIR`, or else the user's own.

    Attributes:
        end (Step | None): After the end, its `number` is how many streams have ended, and its
            `missed` how many steps at their ends no worker got.
    """

    @guarded
    def __init__(
        self,
        pattern: str,
        group: str | None = None,
        expect: int | None = None,
        timeout: float | None = 120,
        *,
        age: float = 0,
        threads: int = 0,
        directory: Directory = None,
    ) -> None:
        if expect is not None and not 0 < expect <= _MOST_EXPECTED:
            raise Invalid(f"expect is {expect}; it must be from 1 to {_MOST_EXPECTED}, or None")
        seconds = encode_timeout(timeout)
        path = encode_directory(directory)
        handle = _native.worker_open(pattern, group, expect or 0, path, seconds, threads, age)
        self._adopt(handle, pattern, seconds, None)

    def _open(self, number: int, timeout: float) -> Step:
        with self._lock:
            step = super()._open(number, timeout)
            step.stream = _native.step_stream(self._connection.handle)
            return step

    def return_step(self) -> None:
        """Leaves the open step unfinished, so that it is dealt again, perhaps to this worker."""
        with self._lock:
            _native.return_step(self._connection.handle)
            self._connection.leave_step()

    def __iter__(self) -> Iterator[Step]:
        while True:
            try:
                step = self.next_step()
            except EndOfStream:
                return
            try:
                yield step
            except GeneratorExit:
                with contextlib.suppress(BadState):  # It has been finished, or the worker closed.
                    step._open.call(_native.return_step)
                    step._open.leave()
                raise
