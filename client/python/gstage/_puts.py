"""Handing arrays to a writer's open step."""

import collections
import ctypes
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import numpy.typing as npt

from . import _arrays, _native
from ._arrays import Described, Shape, ShapeLike, as_shape
from .errors import Invalid, raise_status


class _CudaSpan:
    def __init__(self, address: int, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
        interface = {"shape": shape, "typestr": dtype.str, "data": (address, False), "version": 3}
        self.__cuda_array_interface__ = interface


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
        self._in_flight: collections.deque[tuple[int, object]] = collections.deque()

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
        stored = (
            math.inf if _native.copies_done(self._handle) else _native.progress(self._handle)[1]
        )
        while self._in_flight and self._in_flight[0][0] < stored:
            self._in_flight.popleft()
