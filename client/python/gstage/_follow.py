"""Following a stream's newest step from a program that must not wait, such as a window."""

import contextlib
import functools
import threading
import time

from ._common import Directory
from .errors import DaemonLost, EndOfStream, Error, Timeout, WriterLost
from .reader import Reader
from .step import Step

_WATCH_SECONDS = 2.0
_READ_SECONDS = 10.0


class Follower:
    """Goes on across runs and daemons.

    A thread waits for steps with a reader of its own. So the caller's reader moves on only when
    there is a newer step, and until then more can be read of the one that it has.
    """

    def __init__(
        self, stream: str, directory: Directory = None, include_ended: bool = False
    ) -> None:
        self._open = functools.partial(
            Reader, stream, "latest", directory=directory, include_ended=include_ended
        )
        self.reader: Reader | None = None
        self.step: Step | None = None
        #: Why no step is coming, as of the last wait.
        self.trouble: Error | None = None
        self._newest: tuple[int, int] | None = None
        self._runs_seen: set[int] = set()
        self._news = threading.Event()
        self._closed = threading.Event()
        threading.Thread(target=self._watch, daemon=True).start()

    def _watch(self) -> None:
        reader = None
        while not self._closed.is_set():
            try:
                reader = reader or self._open(timeout=_WATCH_SECONDS, threads=1)
                step = reader.next_step()
            except Timeout as error:
                if not self._newest:
                    self.trouble = error
            except Error as error:
                self.trouble = error
                self._closed.wait(0.2)
            else:
                self._newest, self.trouble = (step.run, step.number), None
                self._news.set()
        if reader:
            reader.close()

    def _is_new(self, run: int, number: int) -> bool:
        if self.step and run == self.step.run:
            return number > self.step.number
        return not self.step or run not in self._runs_seen

    def has_news(self, seconds: float = 0) -> bool:
        """Whether there is a newer step than `self.step`, waiting up to `seconds` for one."""
        deadline = time.monotonic() + seconds
        while True:
            self._news.clear()
            if self._newest and self._is_new(*self._newest):
                return True
            if not self._news.wait(deadline - time.monotonic()):
                return False

    def advance(self) -> None:
        """Takes the newest step, after `has_news`."""
        self.reader = self.reader or self._open(timeout=_READ_SECONDS)
        if self.step:
            self._runs_seen.add(self.step.run)
        self.step = None
        for _ in range(2):  # an earlier run's end, or an earlier daemon's, can come first
            with contextlib.suppress(EndOfStream, WriterLost, DaemonLost):
                self.step = self.reader.next_step()
                return
        self.step = self.reader.next_step()

    def close(self) -> None:
        self._closed.set()
        if self.reader:
            self.reader.close()
