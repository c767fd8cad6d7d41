"""A thread that reads a worker's steps into a buffer, from which they are taken at random."""

import random
import threading
import time
import warnings
from collections.abc import Callable, Generator
from typing import Any

from .errors import DaemonLost, EndOfStream, StepGone, Timeout, WriterLost
from .step import Step
from .worker import Worker

# The thread looks this often whether it is to stop.
_SLICE_SECONDS = 0.25


class Prefetcher:
    """It keeps what it has read from one pass to the next, if a pass is left early.

    A sample is drawn from the `shuffle` oldest, and `ahead` more are read meanwhile.
    """

    def __init__(self, shuffle: int, ahead: int, seed: int) -> None:
        self._pool_size = max(shuffle, 1)
        self._capacity = self._pool_size + ahead
        self._random = random.Random(seed)
        self._samples: list[Any] = []
        self._changed = threading.Condition()
        self._is_stopping = False
        self._end: BaseException | None = None
        self._warnings: list[str] = []

    def _note_missed(self, step: Step | None, where: str) -> None:
        if step and step.missed and step.missed_because not in (("dropped",), ("cancelled",)):
            causes = ", ".join(step.missed_because)
            self._warnings.append(f"{step.missed} steps {where} were missed ({causes})")

    def _next_step(self, worker: Worker, timeout: float | None) -> Step | None:
        began = time.monotonic()
        while not self._is_stopping:
            try:
                return worker.next_step(_SLICE_SECONDS)
            except Timeout:
                if timeout is not None and time.monotonic() - began >= timeout:
                    raise
            except DaemonLost as error:
                self._warnings.append(str(error))
        return None

    def _read_one(self, worker: Worker, step: Step, read: Callable[[Step], Any]) -> None:
        self._note_missed(step, f"of stream {step.stream!r} before step {step.number}")
        try:
            sample = read(step)
        except StepGone as error:
            self._warnings.append(str(error))
            sample = None
        except DaemonLost:  # Its daemon may come back.
            worker.return_step()
            return
        with self._changed:
            self._samples += [] if sample is None else [sample]
            self._changed.notify_all()
        step.finish()

    def _has_room(self) -> bool:
        with self._changed:
            self._changed.wait_for(lambda: len(self._samples) < self._capacity or self._is_stopping)
            return not self._is_stopping

    def _fill(self, worker: Worker, read: Callable[[Step], Any], timeout: float | None) -> None:
        """It asks for a step only when it has room, and so holds none that another could take."""
        end: BaseException | None = None
        try:
            while self._has_room() and (step := self._next_step(worker, timeout)):
                self._read_one(worker, step, read)
        except BaseException as error:  # The thread that takes the samples raises it.
            end = error
        has_ended = isinstance(end, EndOfStream | WriterLost)
        if has_ended:
            self._note_missed(worker.end, "at the streams' ends")
        worker.close(abort=end is not None and not has_ended)
        with self._changed:
            self._end = end
            self._changed.notify_all()

    def _draw(self) -> list[Any]:
        """Returns one sample, or none at the end."""
        with self._changed:
            self._changed.wait_for(lambda: len(self._samples) >= self._pool_size or self._end)
            pool = min(len(self._samples), self._pool_size)
            self._changed.notify_all()
            return [self._samples.pop(self._random.randrange(pool))] if pool else []

    def _warn(self) -> None:
        while self._warnings:
            warnings.warn(self._warnings.pop(0), RuntimeWarning, stacklevel=2)

    def run(
        self, worker: Worker, read: Callable[[Step], Any], timeout: float | None
    ) -> Generator[Any, None, None]:
        """Yields samples until the streams have ended. It closes the worker."""
        self._is_stopping = False
        thread = threading.Thread(target=self._fill, args=(worker, read, timeout), daemon=True)
        if self._end:
            worker.close()
        else:
            thread.start()
        try:
            while drawn := self._draw():
                self._warn()
                yield drawn.pop()
        finally:
            with self._changed:
                self._is_stopping = True
                self._changed.notify_all()
            if thread.is_alive():
                thread.join()
        end, self._end = self._end, None
        if isinstance(end, WriterLost):
            self._warnings.append(str(end))
        self._warn()
        if end and not isinstance(end, EndOfStream | WriterLost):
            raise end
