"""A variable of a step, and reading it by NumPy's rules of slicing."""

import math
import operator
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from . import _arrays, _geometry, _native
from ._arrays import Described, Shape
from ._common import need
from .errors import Invalid, OutOfBounds

if TYPE_CHECKING:
    from .step import Step

_Request = tuple[str, Shape, Shape, bytes | None, Described | tuple[object, int]]


class Region(NamedTuple):
    """A block (one put) or a tile. It can be used as an index: `variable[region]`."""

    start: Shape
    shape: Shape
    min: float | None
    max: float | None
    nan_count: int
    rank: int

    @property
    def slices(self) -> tuple[slice, ...]:
        return tuple(slice(s, s + n) for s, n in zip(self.start, self.shape, strict=True))


def _expand(key: Any, shape: Shape, name: str) -> list[range | int | None]:
    """One entry for each axis, and None for each new one."""
    if isinstance(key, Region):  # unlike a slice, it is not cut down to fit
        return [range(part.start, part.stop) for part in key.slices]
    parts = list(key if type(key) is tuple else (key,))
    gaps = [i for i, part in enumerate(parts) if part is Ellipsis] or [len(parts)]
    missing = len(shape) - sum(part is not None and part is not Ellipsis for part in parts)
    if missing < 0 or len(gaps) > 1:
        raise OutOfBounds(f"too many indices for {name!r} of shape {shape}")
    parts[gaps[0] : gaps[0] + 1] = [slice(None)] * missing
    sizes = iter(shape)
    expanded: list[range | int | None] = []
    for part in parts:
        if part is None or isinstance(part, slice):
            expanded.append(part and range(next(sizes))[part])
        elif isinstance(part, bool) or np.ndim(part) or not hasattr(part, "__index__"):
            raise Invalid(f"{name!r} takes integers, slices and ... as indices, not {part!r}")
        elif -(size := next(sizes)) <= operator.index(part) < size:
            expanded.append(operator.index(part) % size)
        else:
            raise OutOfBounds(f"index {part} is out of bounds for {name!r} of shape {shape}")
    return expanded


def _dense_strides(shape: Shape, itemsize: int) -> Shape:
    return tuple(itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


class Variable:
    """Its shape, type and range come from the index; only indexing it fetches data."""

    def __init__(self, step: "Step", name: str) -> None:
        self._step, self.name = step, name
        (
            self._type,
            self.shape,
            (self.min, self.max, self.nan_count),
            self.static,
            self.joined,
            self.nbytes,
            self.stored_bytes,
            self.error_bound,
            self._missing,
            self._encoded,
        ) = step._call(_native.find_variable, name)

    @property
    def dtype(self) -> np.dtype[Any]:
        return _arrays.dtype_of(self._type)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def attrs(self) -> dict[str, Any]:
        return self._step._attrs_of(self.name)

    @property
    def blocks(self) -> list[Region]:
        """By rank, then in the order of their puts."""
        return self._regions()

    def tiles(self, low: float | None = None, high: float | None = None) -> list[Region]:
        """The tiles that can hold a value from `low` to `high`; without bounds, all."""
        if low is None and high is None:
            return self._regions(math.nan, math.nan)
        return self._regions(-math.inf if low is None else low, math.inf if high is None else high)

    def _regions(self, *bounds: float) -> list[Region]:
        found = self._step._call(_native.regions, self.name, *bounds)
        return [Region(start, shape, *span, rank) for start, shape, span, rank in found]

    def _element(self, fill: Any) -> bytes:
        try:
            element = np.array(fill, self.dtype).reshape(())
            if element.dtype.kind not in "iu" or element == fill:
                return element.tobytes()
        except (ValueError, OverflowError, TypeError):
            pass
        raise Invalid(f"the fill value {fill!r} does not fit {self.name!r}, which is {self.dtype}")

    def _plan(self, key: Any, out: Any = None, fill: Any = None) -> tuple[_Request, Any]:
        if key is Ellipsis and fill is None:
            out = np.empty(self.shape, self.dtype) if out is None else out
            if (
                (plain := _arrays.as_buffer(out))
                and out.shape == self.shape
                and out.flags.writeable
            ):
                return (self.name, (), (), None, plain), out
        parts = _expand(key, self.shape, self.name)
        shape = tuple(1 if p is None else len(p) for p in parts if not isinstance(p, int))
        if out is None:
            out = np.empty(shape, self.dtype)
        to, _ = _arrays.describe(out, writable=True)
        if to.shape != shape:
            raise Invalid(f"the selection of {self.name!r} has shape {shape}, but out {to.shape}")
        itemsize = 2 if _arrays.TYPE_NAMES[to.type] == "bfloat16" else self.dtype.itemsize
        out_strides = iter(to.strides or _dense_strides(shape, itemsize))
        address = to.address
        axes = []
        for part in parts:
            if isinstance(part, int):
                axes.append((part, 1, 1, 0))
                continue
            stride = next(out_strides)
            if part and part.step < 0:  # read forwards, into a reversed destination
                address += stride * (len(part) - 1)
                axes.append((part[-1], -part.step, len(part), -stride))
            elif part is not None:
                axes.append((part.start, part.step, len(part), stride) if part else (0, 1, 0, 0))
        start, step, count, strides = zip(*axes, strict=True) if axes else ((),) * 4
        raw_fill = None if fill is None else self._element(fill)
        to = Described(address, to.type, count, strides, to.memory, to.stream)
        return (self.name, start, step, raw_fill, to), out

    def read(self, key: Any = ..., *, out: Any = None, fill: Any = None) -> Any:
        """Fetches a selection, into `out` (a host or GPU array) if that is given.

        Places that no rank wrote get `fill`; without it they are an error.
        """
        request, result = self._plan(key, out, fill)
        self._step._call(_native.read_many, [request])
        return result[()] if out is None and not result.ndim else result

    def read_many(self, keys: Iterable[Any], *, fill: Any = None) -> list[Any]:
        """Fetches several selections, such as tiles or blocks, in one round trip."""
        plans = [self._plan(key, None, fill) for key in keys]
        self._step._call(_native.read_many, [request for request, _ in plans])
        return [result for _, result in plans]

    def __getitem__(self, key: Any) -> Any:
        return self.read(key)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a scalar has no length")
        return self.shape[0]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.asarray(self.read(), dtype)

    def to_xarray(self) -> Any:
        """Reads it into an xarray.DataArray, by the attributes dims, origin and spacing."""
        xarray = need("xarray", "to_xarray")
        axes = _geometry.axes_of(self)
        dims = [axis.name or f"{self.name}_{number}" for number, axis in enumerate(axes)]
        coords = {
            dim: axis.origin + axis.spacing * np.arange(axis.size)
            for dim, axis in zip(dims, axes, strict=True)
            if axis.is_placed
        }
        attrs = {name: value for name, value in self.attrs.items() if name != "dims"}
        return xarray.DataArray(self.read(), coords, dims, self.name, attrs)

    def __repr__(self) -> str:
        kind = _arrays.TYPE_NAMES[self._type]
        return f"<gstage.Variable {self.name!r} {kind} {self.shape}, {self.min} to {self.max}>"
