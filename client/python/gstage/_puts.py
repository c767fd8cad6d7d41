"""Handing arrays to a writer's open step."""

import bisect
import collections
import ctypes
import functools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import numpy.typing as npt

from . import _arrays, _native, _shards, _streams, _text, _xarray_puts
from ._arrays import Described, Found, Shape, ShapeLike, as_shape
from ._conversions import Conversions
from ._failures import FOREIGN, guarded, reraise
from .errors import Invalid, raise_status

#: Takes the place of `joined` for a local block, which is joined too.
_LOCAL: Any = object()


class _CudaSpan:
    """Reserved GPU memory. Arrays that are made from it keep it, and so its hold, alive."""

    def __init__(self, address: int, hold: object, shape: Shape, dtype: np.dtype[Any]) -> None:
        interface = {"shape": shape, "typestr": dtype.str, "data": (address, False), "version": 3}
        self.__cuda_array_interface__, self._hold = interface, hold


def _placement(
    name: str, ndim: int, shape: ShapeLike | None, start: ShapeLike | None
) -> tuple[Shape | None, Shape | None]:
    whole = None if shape is None else as_shape(shape, "shape")
    corner = None if start is None else as_shape(start, "start")
    for what, given in (("shape", whole), ("start", corner)):
        if given is not None and len(given) != ndim:
            raise Invalid(f"{name!r} has {ndim} dimensions, but {what} is {given}")
    return whole, corner


class Puts:
    """The part of a writer that takes arrays, and keeps them alive until they are copied."""

    def __init__(self) -> None:
        self._handle = 0
        self._step = -1
        self._conversions = Conversions()
        self._is_only_rank = False
        self._rank = 0
        self._labeller = _xarray_puts.Labeller()
        self._in_flight: collections.deque[tuple[int, object]] = collections.deque()
        self._span_streams: tuple[int, list[object]] = (-1, [])  # and their step

    def put(
        self,
        name: Any,
        array: Any = None,
        *,
        shape: Any = None,
        start: Any = None,
        joined: Any = False,
        static: bool = False,
        stream: Any = None,
        local: bool = False,
        ghosts: Any = None,
        overlap: str | None = None,
    ) -> None:
        """Copies an array into the open step. It waits only if the daemon has no room.

        An `xarray.Dataset`, or a `DataArray` that has a name, can be the only argument. Their
        coordinates and attributes go with them, and `shape`, `start` and `joined` can then name
        dimensions, as in `start={"x": 40}` or `joined="particle"`.

        Args:
            name: The name of the variable.
            array: A NumPy, CuPy, PyTorch or JAX array, anything else with DLPack or an array
                interface, a number, or a string.
            shape: The shape of the global array of which this is one block. By default the array
                is the whole variable.
            start: The index of the block's first element in the global array; by default 0.
            joined: In place of `shape` and `start`, let the ranks' blocks follow each other along
                axis 0, as for particles.
            static: Make it part of every later step too, until this rank puts it again.
            stream: The GPU stream for the copy; by default the current one of the array's library.
                The copy follows the work that is queued on either, and precedes later work there.
            local: As `joined`, but each block can have a shape of its own.
            ghosts: The ghost layers at the ends of each block's axes: one number, one for each
                axis, or a pair for each. They are no part of the global array.
            overlap: "first" or "last": the block that wins where several have an element. This and
                `ghosts` set attributes of the variable, so they hold for later puts too.
        """
        if type(array) is not np.ndarray:
            if array is None and _xarray_puts.is_labelled(name):
                name, array = None, name
            if _shards.is_sharded(array) or _xarray_puts.is_labelled(array):
                options = {"joined": joined, "static": static, "stream": stream}
                options |= {"local": local, "ghosts": ghosts, "overlap": overlap}
                self.put_many({name: array}, shape=shape, start=start, **options)
                return
        try:
            if ghosts is not None or overlap is not None:
                self._declare_overlaps(name, ghosts, overlap)
            joined = _LOCAL if local else joined
            request, found = self._request(name, array, shape, start, joined, static, stream)
            if found and found.crossing:
                with _streams.in_order([found.crossing]):
                    _native.put(self._handle, request, False)
            else:
                _native.put(self._handle, request, False)
        except FOREIGN as error:
            reraise(error, f"putting {name!r}")
            raise

    @guarded
    def put_many(
        self,
        arrays: Mapping[str, Any],
        *,
        shape: Any = None,
        start: Any = None,
        joined: Any = False,
        static: bool = False,
        stream: Any = None,
        local: bool = False,
        ghosts: Any = None,
        overlap: str | None = None,
    ) -> None:
        """Puts several arrays, given by name. This is the fast way for many small GPU arrays.

        The options are those of `put`, and apply to every array. If it raises an error, that
        error's `done` is the number of arrays that are in the step.
        """
        made: list[tuple[Any, Found | None]] = []
        ends = []  # of each array's requests
        labelled: dict[int, str] = {}  # the names of xarray's variables, by their requests
        done = 0
        named: Any = {None: arrays} if _xarray_puts.is_labelled(arrays) else arrays
        joined = _LOCAL if local else joined
        try:
            for name, array in named.items():
                if _xarray_puts.is_labelled(array):
                    if local or ghosts is not None or overlap is not None:
                        raise Invalid("xarray's arrays cannot be local, overlap or have ghosts")
                    place = _xarray_puts.Placement(array, shape, start, joined, self._rank)
                    describe = functools.partial(self._conversions.put_attribute, self._handle)
                    puts = self._labeller.prepare(self._step, name, array, place, describe)
                    labelled.update(enumerate((put.name for put in puts), len(made)))
                    made += [self._request(*put, static, stream) for put in puts]
                elif _shards.is_sharded(array):
                    whole = _shards.Block(array, *_placement(name, array.ndim, shape, start))
                    for block in _shards.blocks_of(name, whole, joined, self._is_only_rank):
                        made.append(self._request(name, *block, joined, static, stream))
                else:
                    made.append(self._request(name, array, shape, start, joined, static, stream))
                self._declare_overlaps(name, ghosts, overlap)
                ends.append(len(made))
            crossings = (found.crossing for _, found in made if found and found.crossing)
            with _streams.in_order(crossings):
                status, text, done = _native.put_many(self._handle, [each for each, _ in made])
            if status:
                raise_status(status, text, bisect.bisect_right(ends, done))
        except BaseException:
            self._labeller.forget(name for number, name in labelled.items() if number >= done)
            raise

    @guarded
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
        stream: Any = None,
        local: bool = False,
        ghosts: Any = None,
        overlap: str | None = None,
    ) -> Any:
        """Adds an array to the open step, and returns its memory to be filled before the step ends.

        This saves the copy of a put. If the returned array is still alive when the step ends, it is
        copied after all, and stays usable. The options not listed here are as for `put`.

        Args:
            name: The name of the variable.
            count: The shape of the returned array.
            dtype: The type of its elements.
            gpu: Return GPU memory, as an object for `cupy.asarray` or `torch.as_tensor`, in place
                of a NumPy array.
            stream: The GPU stream that fills it. Without one, the end of the step waits for all
                work on the GPU.
        """
        counts, element = as_shape(count, "count"), np.dtype(dtype).newbyteorder("=")
        handle = _streams.handle_of(stream) if gpu and stream is not None else 0
        memory = _arrays.GPU if gpu else _arrays.HOST
        stored = self._conversions.reserve(self._handle, name, element)
        described = Described(0, _arrays.type_of(stored), counts, None, memory, handle)
        whole, corner = _placement(name, len(counts), shape, start)
        self._declare_overlaps(name, ghosts, overlap)
        request = (name, described, whole, corner, joined, static, local)
        span = _native.put(self._handle, request, True)
        assert span
        if handle:
            self._keep_stream(stream)
        if gpu:
            return _CudaSpan(*span, counts, element)
        address, hold = span
        raw: Any = (ctypes.c_char * (math.prod(counts) * element.itemsize)).from_address(address)
        raw.hold = hold  # every view of the array keeps `raw` alive
        return np.ndarray(counts, element, raw if address else None)

    def _declare_overlaps(self, name: str, ghosts: Any, overlap: str | None) -> None:
        for attribute, value in (("gstage_ghosts", ghosts), ("gstage_overlap", overlap)):
            if value is not None:
                self._conversions.put_attribute(self._handle, name, attribute, value)

    def _keep_stream(self, stream: object) -> None:
        """Keeps a span's stream alive, since the end of the step queues work on it."""
        if self._span_streams[0] != self._step:
            self._span_streams = (self._step, [])
        self._span_streams[1].append(stream)

    def _request(
        self,
        name: str,
        array: Any,
        shape: ShapeLike | None,
        start: ShapeLike | None,
        joined: bool,
        static: bool,
        stream: Any,
    ) -> tuple[Any, Found | None]:
        """Returns the request, and what must stay alive during the call."""
        if type(array) is str:
            text, owner = _text.encode(array)
            request = (name, text, *_placement(name, 1, shape, start), joined, static, False)
            return request, Found(text, owner, None)
        described: Described | tuple[object, int] | None = _arrays.as_buffer(array)
        if described is None or name in self._conversions.meanings:
            array, shape, start = self._conversions.convert(
                self._handle, self._step, name, (array, shape, start), joined
            )
            described = _arrays.as_buffer(array)
        found = None
        if stream is not None or described is None:
            found = _arrays.find(array, stream)
            described = found.described
            # The call waits for the copy if the stream is hidden. To keep such an array for longer
            # would stop JAX from donating it.
            is_waited_for = found.crossing and found.crossing.used_on is None
            if described.memory == _arrays.GPU and not is_waited_for:
                self._in_flight.append((self._step, found.owner))
        whole = corner = None
        if shape is not None or start is not None:
            ndim = len(described.shape) if isinstance(described, Described) else array.ndim
            whole, corner = _placement(name, ndim, shape, start)
        return (name, described, whole, corner, joined, static, joined is _LOCAL), found

    def _release_copied(self) -> None:
        """Drops the references to GPU arrays whose copies are known to be done."""
        if not self._in_flight:
            return
        stored = (
            math.inf if _native.copies_done(self._handle) else _native.progress(self._handle)[1]
        )
        while self._in_flight and self._in_flight[0][0] < stored:
            self._in_flight.popleft()
