"""The analysis side: readers and their steps."""

import functools
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Literal, NamedTuple, Self, TypeVar

import numpy as np

from . import _arrays, _native
from ._common import Communicator, Directory, encode_directory, encode_timeout, need
from .errors import BadState, EndOfStream, Invalid, raise_status
from .variable import Variable

_Result = TypeVar("_Result")
_MODES = ("all", "latest")
_CAUSES = ("skipped", "expired", "dropped", "refused", "daemon lost", "cancelled")


class Traffic(NamedTuple):
    """Bytes received since the reader was opened."""

    index_bytes: int
    data_bytes: int


def _decode_attribute(type_code: int, raw: bytes) -> Any:
    if type_code == _arrays.STRING:
        return np.array(raw.decode(errors="replace").split("\0"), object)
    return np.frombuffer(raw, _arrays.dtype_of(type_code))


def _plain_attribute(values: Any) -> Any:
    if len(values) == 1:
        return values.item()
    return values.tolist() if values.dtype == object else values


class Step(Mapping[str, Variable]):
    """A step's variables by name. It can be used until the reader moves on."""

    def __init__(self, reader: "Reader", fields: tuple[int, ...]) -> None:
        self._reader: Reader | None = reader
        self._lock = reader._lock
        self.run, self.number, self.missed, causes, self.writers = fields[:5]
        self._variable_count, self._attribute_count = fields[5:]
        self._causes = causes

    @property
    def missed_because(self) -> tuple[str, ...]:
        return tuple(cause for bit, cause in enumerate(_CAUSES) if self._causes >> bit & 1)

    def _call(self, function: Callable[..., _Result], *arguments: Any) -> _Result:
        with self._lock:
            if self._reader is None:
                raise BadState(f"the reader has left step {self.number}; read before moving on")
            return function(self._reader._handle, *arguments)

    def __getitem__(self, name: str) -> Variable:
        return Variable(self, name)

    def __iter__(self) -> Iterator[str]:
        return iter(self._call(_native.variable_names))

    def __len__(self) -> int:
        return self._variable_count

    def __bool__(self) -> bool:
        return True

    def __repr__(self) -> str:
        return f"<gstage.Step {self.number} with {len(self)} variables>"

    @functools.cached_property
    def _attributes(self) -> dict[str | None, dict[str, Any]]:
        """By variable, each as a 1-D array of the type that was put; strings are objects."""
        found: dict[str | None, dict[str, Any]] = {}
        for index in range(self._attribute_count):
            owner, name, type_code, raw = self._call(_native.attribute_at, index)
            found.setdefault(owner, {})[name] = _decode_attribute(type_code, raw)
        return found

    def _attrs_of(self, owner: str | None) -> dict[str, Any]:
        found = self._attributes.get(owner, {})
        return {name: _plain_attribute(values) for name, values in found.items()}

    @property
    def attrs(self) -> dict[str, Any]:
        """The stream's attributes as of this step."""
        return self._attrs_of(None)

    def read(
        self, names: Iterable[str] | None = None, *, out: Mapping[str, Any] | None = None
    ) -> dict[str, Any]:
        """Reads whole variables in one round trip, into the arrays of `out` where it has them.

        Without `names`, those are the variables of `out`, or else all.
        """
        if names is None:
            names = self if out is None else out
        given = out or {}
        requests, results = [], {}
        for name in names:
            request, results[name] = Variable(self, name)._plan(..., given.get(name))
            requests.append(request)
        self._call(_native.read_many, requests)
        return results

    def to_xarray(self) -> Any:
        """Reads all variables into an xarray.Dataset."""
        xarray = need("xarray", "to_xarray")
        return xarray.Dataset({name: self[name].to_xarray() for name in self}, attrs=self.attrs)

    def finish(self) -> None:
        """Tells the daemons that this step is no longer owed to the reader."""
        self._call(_native.finish_step)
        self._reader = None


class Reader:
    """Reads a stream; iterating gives its steps. With `comm`, all but reads is collective.

    Threads that share a reader take turns.
    """

    def __init__(
        self,
        stream: str,
        mode: Literal["all", "latest"] = "all",
        name: str | None = None,
        timeout: float | None = 120,
        *,
        every: int = 1,
        skip_ended: bool = False,
        threads: int = 0,
        comm: Communicator | None = None,
        directory: Directory = None,
    ) -> None:
        if mode not in _MODES or every < 1:
            raise Invalid(f"mode must be one of {_MODES}, and every 1 or more")
        self._gather = None if comm is None else lambda mine: b"".join(comm.allgather(mine))
        rank, size = (0, 1) if comm is None else (comm.Get_rank(), comm.Get_size())
        self._lock = threading.RLock()
        self._step: weakref.ref[Step] | None = None
        #: After the end of a run: its `number` of steps, and those `missed` at its end.
        self.end: Step | None = None
        self._handle = _native.reader_open(
            stream,
            encode_directory(directory),
            encode_timeout(timeout),
            _MODES.index(mode),
            name,
            every,
            skip_ended,
            threads,
            rank,
            size,
            self._gather,
        )
        self._finalizer = weakref.finalize(self, _close, self._handle, self._lock, self._gather)
        self._finalizer.atexit = comm is None  # type: ignore[misc]

    def _leave_step(self) -> None:
        step = self._step() if self._step else None
        if step is not None:
            step._reader = None

    def _open(self, number: int) -> Step:
        with self._lock:
            self._leave_step()
            status, text, fields = _native.open_step(self._handle, number)
            step = Step(self, fields)
            if status:
                step._reader, self.end = None, step
                raise_status(status, text)
            self._step = weakref.ref(step)
            return step

    def next_step(self) -> Step:
        """Finishes the open step and waits for the next. After an end, waits for the next run."""
        return self._open(-1)

    def seek(self, number: int) -> Step:
        """Opens any step of the current run that is still kept, or is still to come."""
        if number < 0:
            raise Invalid(f"step numbers count from 0, so {number} is none")
        return self._open(number)

    def __iter__(self) -> Iterator[Step]:
        while True:
            try:
                step = self.next_step()
            except EndOfStream:
                return
            yield step

    @property
    def traffic(self) -> Traffic:
        with self._lock:
            return Traffic(*_native.traffic(self._handle))

    def close(self) -> None:
        """Leaves an open step unfinished, so that a named reader gets it again."""
        with self._lock:
            self._leave_step()
            self._handle = 0
            self._finalizer()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *unused: object) -> None:
        self.close()


def _close(handle: int, lock: "threading.RLock", gather: object) -> None:
    """`gather` must outlive the handle. At exit, a daemon thread can still be inside a call."""
    if lock.acquire(blocking=False):
        try:
            _native.reader_close(handle)
        finally:
            lock.release()
