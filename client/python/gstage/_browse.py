"""Going to and fro among the steps of a recorded run, in a program that must not wait."""

import bisect
import math
import time

from ._common import Directory
from ._meshes import time_of
from .errors import Error, NotFound
from .reader import Reader, streams
from .step import Step

_READ_SECONDS = 10.0
_LIST_SECONDS = 1.0
_MOST_TIMES = 5000
_MOST_SAMPLES = 32


class Browser:
    """Has the calls of a `Follower`, whose newest step is here the last that has been recorded.

    Args:
        run: The id of a run. By default it is the stream's newest.
    """

    def __init__(self, stream: str, recording: Directory, run: int | None = None) -> None:
        self._stream, self._recording, self._run = stream, recording, run
        self.reader: Reader | None = None
        self.step: Step | None = None
        self.trouble: Error | None = None
        #: Of the run's whole steps.
        self.numbers: list[int] = []
        self._has_ended = False
        self._listed_at = -_LIST_SECONDS
        self._seen = 0
        self._chosen = -1  # the number of the step that is open, or has failed to open

    def _list_steps(self) -> None:
        listed = streams(recording=self._recording)
        runs = [run for s in listed if s["name"] == self._stream for run in s["runs"]]
        runs = [run for run in runs if self._run in (None, run["run"])]
        if not runs:  # A reader says why.
            with Reader(self._stream, recording=self._recording, run=self._run) as reader:
                reader.next_step(0)
            return
        found = runs[-1]
        self.numbers = [number for first, end in found["kept"] for number in range(first, end)]
        self._has_ended = found["state"] == "ended"
        if not self.numbers:
            raise NotFound(f"run {found['run']} has no whole step; its state is {found['state']!r}")
        self._run = found["run"]

    def has_news(self, seconds: float = 0) -> bool:
        """Whether steps have been recorded since the last `advance`, waiting up to `seconds`."""
        deadline = time.monotonic() + seconds
        while not self._has_ended and len(self.numbers) == self._seen:
            if (due := self._listed_at + _LIST_SECONDS) > deadline:
                break
            time.sleep(max(due - time.monotonic(), 0))
            try:
                self.trouble = None
                self._list_steps()
            except Error as error:
                self.trouble = error
            self._listed_at = time.monotonic()
        return len(self.numbers) != self._seen

    def advance(self) -> None:
        """Takes note of the new steps. It opens the last, unless an earlier one has been chosen."""
        is_at_end = not self._seen or self._chosen == self.numbers[self._seen - 1]
        self._seen = len(self.numbers)
        if is_at_end:
            self.open(self.numbers[-1])

    def open(self, number: int) -> Step:
        if not self.step or self.step.number != number:
            self.reader = self.reader or Reader(
                self._stream, timeout=_READ_SECONDS, recording=self._recording, run=self._run
            )
            self.step, self._chosen = None, number
            self.step = self.reader.seek(number)
        return self.step

    def move(self, steps: int) -> None:
        """Goes so many steps forwards, or backwards, as far as there are any."""
        if self.numbers:
            index = bisect.bisect_left(self.numbers, self._chosen) + steps
            self.trouble = None
            self.open(self.numbers[min(max(index, 0), len(self.numbers) - 1)])

    def close(self) -> None:
        if self.reader:
            self.reader.close()


class Timeline:
    """The times of a browser's steps, for a slider."""

    def __init__(self, browser: Browser) -> None:
        self._browser = browser
        self._times: list[float] = []
        self._uses_numbers = False
        self._samples: dict[frozenset[str], int] = {}

    @property
    def samples(self) -> set[int]:
        """The numbers of the first step, and of some whose variables differ from earlier ones."""
        return {*self._browser.numbers[:1], *self._samples.values()}

    def update(self) -> list[float]:
        """The steps' own times are taken if they rise, and are not too many to read quickly."""
        new = self._browser.numbers[len(self._times) :]
        self._uses_numbers |= len(new) > _MOST_TIMES
        for number in new:
            if self._uses_numbers:
                break
            try:
                step = self._browser.open(number)
                if len(self._samples) < _MOST_SAMPLES:
                    self._samples.setdefault(frozenset(step), number)
                time_there = time_of(step)
            except Error:
                time_there = math.nan
            self._uses_numbers = (
                not (self._times[-1] if self._times else -math.inf) < time_there < math.inf
            )
            self._times.append(time_there)
        if self._uses_numbers:
            self._times = list(map(float, self._browser.numbers))
        return self._times

    def open(self, wanted: float) -> float:
        """Opens the last step up to that time, or else the first. Returns the step's time."""
        index = max(bisect.bisect_right(self._times, wanted) - 1, 0)
        self._browser.open(self._browser.numbers[index])
        return self._times[index]
