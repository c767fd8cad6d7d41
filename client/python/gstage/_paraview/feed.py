"""The steps of a stream or a recording, as rank 0 reads them."""

import contextlib
from typing import Any, NamedTuple

from .. import _references
from .._browse import Browser, Timeline
from .._follow import Follower
from .._meshes import time_of
from ..errors import Error, Invalid
from ..step import Step
from .problems import Problems

WAIT_SECONDS = 2.0


class Place(NamedTuple):
    """The properties that say what is read."""

    stream: str = ""
    directory: str = ""
    recording: str = ""
    run: str = ""


class Opened(NamedTuple):
    """A step. Pickled, it lets another rank read for as long as rank 0 has the step open."""

    step: Step
    time: float
    slider_time: float

    def __reduce__(self) -> tuple[Any, ...]:
        """A whole step cannot be pickled if its writers disagree about one of its variables."""
        sound = []
        for name in self.step:
            with contextlib.suppress(Error):
                sound.append(self.step[name].name)
        opened = _references.refer(self.step._open, sound)
        vars(copy := object.__new__(Step)).update(vars(self.step), _open=opened)
        return Opened, (copy, self.time, self.slider_time)


class Feed:
    """It connects at the first `update`, when all properties have been set."""

    def __init__(self, place: Place, problems: Problems) -> None:
        self.place, self._problems = place, problems
        self._follower: Follower | Browser | None = None
        self._timeline: Timeline | None = None

    @property
    def step(self) -> Step | None:
        return self._follower.step if self._follower else None

    @property
    def samples(self) -> set[int]:
        """The numbers of some recorded steps, which stand for the others."""
        return self._timeline.samples if self._timeline else set()

    def _connect(self) -> None:
        stream, directory, recording, run = self.place
        if run and not (recording and run.isdecimal()):
            raise Invalid(f"Run is {run!r}, but has to be the id of a run in the Recording")
        if recording:
            self._follower = Browser(stream, recording, int(run) if run else None)
            self._timeline = Timeline(self._follower)
        else:
            self._follower = Follower(stream, directory)
        if not self.advance(0 if recording else WAIT_SECONDS):
            self._problems.add(self._follower.trouble or f"stream {stream!r} has no step yet")

    def update(self) -> list[float]:
        """Returns the times for the slider, of which a live stream has none."""
        if self.place.stream and not self._follower:
            with self._problems.caught():
                self._connect()
        return self._timeline.update() if self._timeline else []

    def advance(self, seconds: float) -> bool:
        """Takes note of newer steps, and returns whether there were any within `seconds`."""
        if not self._follower or not self._follower.has_news(seconds):
            return False
        with self._problems.caught():
            self._follower.advance()
        return True

    def seek(self, number: int) -> Step:
        assert isinstance(self._follower, Browser)
        return self._follower.open(number)

    def open(self, wanted_time: float) -> Opened | None:
        """The recorded step at that time, or else the live step that is open."""
        slider_time = None
        with self._problems.caught():
            slider_time = self._timeline.open(wanted_time) if self._timeline else None
        if not (step := self.step):
            return None
        time = float(step.number)
        with self._problems.caught():
            time = time_of(step)
        return Opened(step, time, time if slider_time is None else slider_time)

    def close(self) -> None:
        if self._follower:
            self._follower.close()
