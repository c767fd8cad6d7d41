"""The simulation's side."""

import collections
import contextlib
import ctypes
import math
import time
import warnings
import weakref
from collections.abc import Mapping
from types import TracebackType
from typing import Any, NamedTuple, Self

import numpy as np
import numpy.typing as npt

from . import _arrays, _native
from ._arrays import Described, Shape, ShapeLike, as_shape
from ._common import Communicator, Directory, encode_directory, encode_timeout
from .errors import Error, Invalid, raise_status


class Progress(NamedTuple):
    """Counts of steps: ended here, stored by the daemon, and owed to no reader any more."""

    ended: int
    stored: int
    delivered: int


class _CudaSpan:
    def __init__(self, address: int, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
        interface = {"shape": shape, "typestr": dtype.str, "data": (address, False), "version": 3}
        self.__cuda_array_interface__ = interface


def _close_forgotten(handle: int) -> None:
    """At exit or collection: the steps that were ended must not be lost."""
    try:
        _native.writer_abort(handle)
    except Error as error:
        warnings.warn(f"a gstage.Writer was never closed: {error}", ResourceWarning, stacklevel=1)


def _placement(
    name: str, ndim: int, shape: ShapeLike | None, start: ShapeLike | None
) -> tuple[Shape | None, Shape | None]:
    whole = None if shape is None else as_shape(shape, "shape")
    corner = None if start is None else as_shape(start, "start")
    for what, given in (("shape", whole), ("start", corner)):
        if given is not None and len(given) != ndim:
            raise Invalid(f"{name!r} has {ndim} dimensions, but {what} is {given}")
    return whole, corner


class Writer:
    """Writes a stream. With `comm`, opening is collective, and nothing else is.

    Leaving its `with` block by an exception tells readers that the writer was lost.
    """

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
    ) -> None:
        self._handle = 0
        self._step = -1
        self._in_flight: collections.deque[tuple[int, object]] = collections.deque()
        if comm is not None:
            rank, size = comm.Get_rank(), comm.Get_size()
            run = max(comm.allgather(run or time.time_ns() // 1000))
        failure = None
        try:
            self._handle = _native.writer_open(
                stream, encode_directory(directory), encode_timeout(timeout), rank, size, run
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

    def put(
        self,
        name: str,
        array: Any,
        *,
        shape: ShapeLike | None = None,
        start: ShapeLike | None = None,
        joined: bool = False,
        static: bool = False,
        stream: Any = None,
    ) -> None:
        """Copies an array or a number into the open step.

        `shape` and `start` make it a block of a global array; `joined` blocks follow each other
        along axis 0. A GPU array is copied in the order of `stream`, by default its library's
        current one, and is kept alive until then.
        """
        request, array = self._request(name, array, shape, start, joined, static, stream)
        _native.put(self._handle, request, False)

    def put_many(
        self,
        arrays: Mapping[str, Any],
        *,
        shape: ShapeLike | None = None,
        start: ShapeLike | None = None,
        joined: bool = False,
        static: bool = False,
        stream: Any = None,
    ) -> None:
        """Puts arrays that are placed alike: the fast way for many small ones on a GPU.

        After an error, its `done` counts the arrays that are in the step.
        """
        made = [
            self._request(name, array, shape, start, joined, static, stream)
            for name, array in arrays.items()
        ]
        status, text, done = _native.put_many(self._handle, [request for request, _ in made])
        if status:
            raise_status(status, text, done)

    def reserve(
        self,
        name: str,
        count: ShapeLike,
        dtype: npt.DTypeLike,
        *,
        shape: ShapeLike | None = None,
        start: ShapeLike | None = None,
        joined: bool = False,
        static: bool = False,
        gpu: bool = False,
        stream: Any = 0,
    ) -> Any:
        """Returns memory to fill before the step ends, and not to touch afterwards.

        That is a NumPy array; or, with `gpu`, an object for `cupy.asarray` or `torch.as_tensor`,
        to be filled on `stream`.
        """
        counts, element = as_shape(count, "count"), np.dtype(dtype).newbyteorder("=")
        memory, handle = (_arrays.GPU, _arrays.stream_handle(stream)) if gpu else (_arrays.HOST, 0)
        described = Described(0, _arrays.type_of(element), counts, None, memory, handle)
        whole, corner = _placement(name, len(counts), shape, start)
        address = _native.put(self._handle, (name, described, whole, corner, joined, static), True)
        if gpu:
            return _CudaSpan(address, counts, element)
        raw = (ctypes.c_char * (math.prod(counts) * element.itemsize)).from_address(address)
        return np.frombuffer(raw if address else bytearray(), element).reshape(counts)

    def put_attribute(self, name: str, value: Any, *, variable: str | None = None) -> None:
        """Sets a number, string, or list of either, from the open (or else the next) step on."""
        values = np.asarray(value)
        if values.dtype.kind == "U":
            strings = [value] if isinstance(value, str) else values.ravel().tolist()
            if any("\0" in text for text in strings):
                raise Invalid(f"attribute {name!r} contains a NUL character")
            type_code, raw = _arrays.STRING, "\0".join(strings).encode()
        else:
            element = np.dtype(np.uint8) if values.dtype == bool else values.dtype.newbyteorder("=")
            type_code, raw = _arrays.type_of(element), values.astype(element).tobytes()
        _native.put_attribute(self._handle, variable, name, type_code, raw)

    def flush(self) -> None:
        """Waits until the ended steps are the daemon's, and so outlive this process."""
        _native.flush(self._handle)
        self._release_copied()

    @property
    def progress(self) -> Progress:
        return Progress(*_native.progress(self._handle))

    def close(self, *, abort: bool = False) -> None:
        """Flushes and ends the stream. With `abort`, readers learn that the run failed."""
        handle, self._handle = self._handle, 0
        self._finalizer.detach()
        try:
            (_native.writer_abort if abort else _native.writer_close)(handle)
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

    def _request(
        self,
        name: str,
        array: Any,
        shape: ShapeLike | None,
        start: ShapeLike | None,
        joined: bool,
        static: bool,
        stream: Any,
    ) -> tuple[Any, object]:
        """Returns the request, and what must stay alive during the call."""
        described: Described | tuple[object, int] | None = _arrays.as_buffer(array)
        if described is None:
            described, array = _arrays.describe(array, stream)
            if described.memory == _arrays.GPU:
                self._in_flight.append((self._step, array))
        whole = corner = None
        if shape is not None or start is not None:
            ndim = len(described.shape) if isinstance(described, Described) else array.ndim
            whole, corner = _placement(name, ndim, shape, start)
        return (name, described, whole, corner, joined, static), array

    def _release_copied(self) -> None:
        if not self._in_flight:
            return
        stored = math.inf if _native.copies_done(self._handle) else self.progress.stored
        while self._in_flight and self._in_flight[0][0] < stored:
            self._in_flight.popleft()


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
