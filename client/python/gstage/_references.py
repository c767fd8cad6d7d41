"""Steps that any process can read: what a pickled variable has in place of its reader.

Such a step names a live step's tiles (see gstage/reference.h), or a step of a recording. Each call
borrows one of the process's idle readers, so that threads read side by side, and connections last
from step to step. To the daemons these are no readers: they claim no run, and hold no step.
"""

import contextlib
import dataclasses
import functools
import hashlib
import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from . import _native
from ._open_step import AttributesByOwner, OpenStep
from .errors import BadState, Error, NotFound, StepGone, raise_status

_Result = TypeVar("_Result")

_TIMEOUT = 120.0
_THREADS = min(len(os.sched_getaffinity(0)), 4)  # A scheduler runs many reads at once.
_ENOUGH_READERS = 4  # With so many idle ones, one is turned to another step and none is added.
_IDLE_SECONDS = 30.0  # An idle reader keeps its connections, and a killed daemon's memory.


@dataclasses.dataclass(frozen=True)
class RecordedRun:
    directory: str
    stream: str
    run: int


@dataclasses.dataclass(frozen=True)
class Address:
    """Where some variables of a step are."""

    number: int
    reference: bytes = dataclasses.field(default=b"", repr=False)
    recorded: RecordedRun | None = None
    #: Of each recorded variable. Another recording may since have taken the path, and the run's id.
    digests: tuple[tuple[str, int], ...] = ()


class _Borrowed:
    """A C reader of references, or of one recorded run."""

    def __init__(self, recorded: RecordedRun | None) -> None:
        self.recorded = recorded
        self.address: Address | None = None  # keeps the bytes that the C reader points into
        self.attribute_count = 0
        self.idle_since = 0.0
        if recorded is None:
            self.handle = _native.reference_reader_open(_TIMEOUT, _THREADS)
            return
        options = (b"", _TIMEOUT, 0, None, 1, False, False, False, _THREADS, 0, 1, None)
        self.handle = _native.reader_open(
            recorded.stream, *options, os.fsencode(recorded.directory), recorded.run
        )

    def turn_to(self, address: Address) -> None:
        if address == self.address:
            return
        if address.recorded is None:
            self.attribute_count = _native.reference_open(self.handle, address.reference)
        elif not self.address or self.address.number != address.number:
            status, text, fields = _native.open_step(self.handle, address.number, _TIMEOUT)
            if status:
                raise_status(status, text)
            self.attribute_count = fields[6]
        for name, digest in address.digests:
            if _native.recorded_digest(self.handle, name) != digest:
                raise StepGone(
                    f"{name!r}, step {address.number}: the recording has been replaced by another"
                )
        self.address = address

    def close(self) -> None:
        _native.reader_close(self.handle, False)


@contextlib.contextmanager
def _closed_on_failure(reader: _Borrowed) -> Iterator[None]:
    try:
        yield
    except BaseException:
        reader.close()
        raise


class _Pool:
    """The idle readers, the one that was used last at the end."""

    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        """A forked process leaves its parent's readers alone."""
        self._lock = threading.Lock()
        self._idle: list[_Borrowed] = []
        self._is_swept = False

    def _take(self, address: Address) -> _Borrowed | None:
        with self._lock:
            fit = [each for each in self._idle if each.recorded == address.recorded]
            ready = [each for each in fit if each.address == address]
            # Opening a recording reads its journals, which costs more than going to another step.
            if ready or len(fit) >= (1 if address.recorded else _ENOUGH_READERS):
                self._idle.remove(taken := ready[-1] if ready else fit[0])
                return taken
        return None

    def _turned_to(self, address: Address) -> _Borrowed:
        """An idle reader may know a recording that has since been replaced. A new one decides."""
        if reader := self._take(address):
            with contextlib.suppress(Error), _closed_on_failure(reader):
                reader.turn_to(address)
                return reader
        with _closed_on_failure(reader := _Borrowed(address.recorded)):
            reader.turn_to(address)
        return reader

    def _give_back(self, reader: _Borrowed) -> None:
        reader.idle_since = time.monotonic()
        with self._lock:
            self._idle.append(reader)
            surplus = self._idle.pop(0) if len(self._idle) > 16 * _ENOUGH_READERS else None
            if not self._is_swept:
                with contextlib.suppress(RuntimeError):  # The interpreter is shutting down.
                    threading.Thread(target=self._sweep, name="gstage", daemon=True).start()
                    self._is_swept = True
        if surplus:
            surplus.close()

    def close_idle(self, seconds: float) -> None:
        """Closes the readers that have been idle for so long."""
        with self._lock:
            due = time.monotonic() - seconds
            old = [each for each in self._idle if each.idle_since <= due]
            self._idle = [each for each in self._idle if each.idle_since > due]
        for each in old:
            each.close()

    def _sweep(self) -> None:
        is_needed = True
        while is_needed:
            time.sleep(_IDLE_SECONDS / 2)
            self.close_idle(_IDLE_SECONDS)
            with self._lock:
                is_needed = self._is_swept = bool(self._idle)

    @contextlib.contextmanager
    def reader_at(self, address: Address) -> Iterator[_Borrowed]:
        reader = self._turned_to(address)
        with _closed_on_failure(reader):
            yield reader
        self._give_back(reader)


_pool = _Pool()
os.register_at_fork(after_in_child=_pool.forget)


class ReferencedStep(OpenStep):
    """Making or unpickling one contacts nobody."""

    def __init__(self, address: Address) -> None:
        self.address = address
        self._number = address.number

    def __reduce__(self) -> tuple[Any, ...]:
        return ReferencedStep, (self.address,)

    @functools.cached_property
    def token(self) -> str:
        """Tells these values from all others."""
        return hashlib.sha256(repr(self.address).encode() + self.address.reference).hexdigest()[:32]

    def call(self, function: Callable[..., _Result], *arguments: Any) -> _Result:
        if function is _native.finish_step:
            raise BadState("a step is finished by its reader, and not through a pickled copy")
        try:
            with _pool.reader_at(self.address) as reader:
                try:
                    return function(reader.handle, *arguments)
                except NotFound as error:  # The reader is none the worse for it.
                    absence = error
            raise absence
        except StepGone as error:
            if self.address.recorded:
                raise
            raise StepGone(
                f"{error}. A step is held only while its reader has it open, so compute or "
                "persist lazy arrays before the reader moves on"
            ) from None

    @functools.cached_property
    def attributes(self) -> AttributesByOwner:
        with _pool.reader_at(self.address) as reader:
            count = reader.attribute_count
        return self._find_attributes(range(count))


def refer(step: OpenStep, names: Iterable[str]) -> ReferencedStep:
    """Returns a step that has at least these variables."""
    if isinstance(step, ReferencedStep):
        return step
    wanted = tuple(dict.fromkeys(names))
    if (recorded := step.recorded) is None:
        return ReferencedStep(Address(step._number, step.call(_native.reference_make, wanted)))
    digests = tuple((name, step.call(_native.recorded_digest, name)) for name in wanted)
    return ReferencedStep(Address(step._number, b"", RecordedRun(*recorded), digests))


def rebuild(kind: type, step: ReferencedStep, facts: dict[str, Any]) -> Any:
    """Makes a variable of another step from what is known of it, without a lookup."""
    variable: Any = object.__new__(kind)
    variable.__dict__.update(facts, _step=step)
    return variable


def reduce(variable: Any, companions: Iterable[str] = ()) -> tuple[Any, tuple[Any, ...]]:
    """What `__reduce__` returns for a variable. `companions` can be read through it too."""
    step = refer(variable._step, [variable.name, *companions])
    left_behind = ("_step", "_blocks", "_interiors")
    facts = {key: value for key, value in vars(variable).items() if key not in left_behind}
    return rebuild, (type(variable), step, facts)


def detached(variable: Any) -> Any:
    """The variable as it would be after pickling."""
    return rebuild(*reduce(variable)[1])
