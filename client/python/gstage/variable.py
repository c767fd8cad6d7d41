"""A variable of a step, and reading it by NumPy's rules of slicing."""

import functools
import math
import operator
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from . import (
    _arrays,
    _attributes,
    _dask,
    _dtypes,
    _html,
    _labels,
    _missing,
    _native,
    _references,
    _text,
    _xarray,
    device_array,
)
from ._answers import Answers, Statistics, WithStatistics
from ._arrays import Described, Shape
from ._failures import FOREIGN, WrongType, guarded, reraise
from ._open_step import OpenStep
from .errors import Invalid, OutOfBounds
from .region import Region

_Request = tuple[str, Shape, Shape, bytes | None, Described | tuple[object, int], int]


def _expand(key: Any, shape: Shape, name: str) -> list[range | int | None]:
    """Turns an index into a range or an integer for each axis, and None for each new axis."""
    if isinstance(key, Region):  # Unlike a slice, a region is not cut down to fit.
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


def _fetched(argument: Any) -> Any:
    """The argument of a NumPy function, with its variables read."""
    if type(argument) in (list, tuple):
        return type(argument)(map(_fetched, argument))
    return np.asarray(argument) if isinstance(argument, Variable) else argument


class Variable(WithStatistics):
    """An array of a step, which `step[name]` gives. Indexing it, as in `u[0, ::2]`, fetches data.

    Everything else comes with the step's index, and costs no transfer. NumPy's functions accept a
    variable, and read all of it. A variable can be pickled, without its data, and read by other
    processes for as long as its reader has the step open.

    Attributes:
        name (str): Its name in the step.
        shape (tuple[int, ...]): Its shape, over the blocks of all ranks.
        static (bool): Whether it was put once for this and all later steps.
        joined (bool): Whether its blocks follow each other along axis 0, in the order of the ranks.
        local (bool): Whether it is joined from blocks that each have a shape of their own.
        overlaps (bool): Whether its blocks have ghost layers, or share elements.
        is_text (bool): Whether it is a string, or a list with a string for each put.
        nbytes (int): The size of its blocks as they were put.
        stored_bytes (int): The size of its blocks in the daemons' stores, after compression.
        error_bound (float): No value is further than this from what was put; 0.0 if lossless.
        missing (tuple): The fill values that mark places without data.
    """

    shape: Shape
    nbytes: int

    def __init__(self, step: OpenStep, name: str) -> None:
        self._step, self.name = step, name
        (
            self._type,
            self.shape,
            span,
            self.static,
            self.joined,
            self.nbytes,
            self.stored_bytes,
            self.error_bound,
            self.missing,
            dtype_text,
            self.local,
            self.overlaps,
        ) = step.find_variable(name)
        # A type that the C API lacks travels as integers. For strings and structured types these
        # are the bytes of each element, along one more axis, whose size is in `_byte_axis`.
        self._encoded: np.dtype[Any] | None = None
        self._byte_axis: Shape = ()
        self.is_text = self._type == _arrays.STRING
        if self.is_text:
            self._sizes = [shape[0] for _, shape, *_ in step.call(_native.regions, name, "blocks")]
            self._encoded, self.missing = np.dtype((str, max(*self._sizes, 1))), ()
            self.shape = (len(self._sizes),) if self.joined else ()
        elif dtype_text:
            self._encoded = _dtypes.check_stored(dtype_text, self.dtype, self.shape)
            if _dtypes.is_opaque(self._encoded):
                self.shape, self._byte_axis = self.shape[:-1], self.shape[-1:]
            self.missing = ()
        if not self.overlaps:
            self._range = span

    @functools.cached_property
    def _range(self) -> tuple[Any, Any, int]:
        return self._step.call(_native.find_range, self.name)

    @property
    def min(self) -> Any:
        """Its least value, without NaN and missing values; None if it has no range."""
        return self._value(self._range[0])

    @property
    def max(self) -> Any:
        """Its greatest value, likewise."""
        return self._value(self._range[1])

    @property
    def nan_count(self) -> int:
        """The number of NaNs in it."""
        return self._range[2]

    def _value(self, stored: Any) -> Any:
        """Converts a minimum or maximum from the type that travels to the type that was put."""
        if self._encoded is None or stored is None:
            return stored
        if self._byte_axis:
            return None
        return _attributes.plain(np.array(stored).astype(self._encoded))

    @property
    def dtype(self) -> np.dtype[Any]:
        """The NumPy type of its elements, as they were put."""
        return _arrays.dtype_of(self._type) if self._encoded is None else self._encoded

    @property
    def ndim(self) -> int:
        """The number of its axes."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of its elements."""
        return math.prod(self.shape)

    @functools.cached_property
    def _has_holes(self) -> bool:
        if self.is_text:
            return False
        if self.overlaps:
            return sum(math.prod(piece.shape) for piece in self.pieces) < self.size
        return self.nbytes < self.size * self.dtype.itemsize

    @functools.cached_property
    def _attributes(self) -> dict[str, Any]:
        found = self._step.attributes_of(self.name)
        return _missing.with_implied(found, self.missing, self.dtype) if self.missing else found

    @property
    def attrs(self) -> dict[str, Any]:
        """Its attributes as they stand at this step, by name."""
        return _attributes.all_plain(self._attributes)

    @property
    def _answers(self) -> Answers:
        return Answers(self._step, self.name, self._type, self._encoded)

    @functools.cached_property
    def _statistics(self) -> Statistics:
        return self._answers.statistics()

    @guarded
    def histogram(self, bins: Any = 10, range: Any = None) -> tuple[Any, Any]:
        """Returns counts and edges, as `numpy.histogram` would of the values that a read gives.

        The daemons count, and only the bins travel. NaN and missing values are left out.

        Args:
            bins: The number of bins of equal width, or all their edges.
            range: The outer edges of such bins. By default they are the extremes of the values.
        """
        return self._answers.histogram(bins, range)

    @property
    def blocks(self) -> list[Region]:
        """One region for each put, sorted by rank and then in the order of the puts."""
        blocks = self._regions(_native.regions, "blocks")
        for block in blocks:
            block._block_of = self.name
        return blocks

    @functools.cached_property
    def _blocks(self) -> list[Region]:
        return self.blocks

    @functools.cached_property
    def _interiors(self) -> list[Region]:
        return self._regions(_native.regions, "interiors")

    @property
    def pieces(self) -> list[Region]:
        """Regions that do not overlap, and that make up the global array.

        Each lies in one block, and has that block's range. Unless the variable `overlaps`, they are
        its blocks.
        """
        return self._regions(_native.regions, "pieces")

    @guarded
    def ghosts_of(self, block: Region | int) -> tuple[tuple[int, int], ...]:
        """The numbers of ghost layers at the low and the high end of each of a block's axes."""
        index = self._block_index(block.block if isinstance(block, Region) else block)
        outer, inner = self._blocks[index].slices, self._interiors[index].slices
        return tuple(
            (i.start - o.start, o.stop - i.stop) for o, i in zip(outer, inner, strict=True)
        )

    def _block_index(self, block: Any) -> int:
        count = len(self._blocks)
        if not -count <= operator.index(block) < count:
            raise OutOfBounds(f"{self.name!r} has no block {block}, since it has {count}")
        return operator.index(block) % count

    def _is_own_block(self, key: Any) -> bool:
        """A block of an earlier step counts, if this step has it in the same place."""
        if not isinstance(key, Region) or key._block_of != self.name or key.block is None:
            return False
        return key.block < len(self._blocks) and self._blocks[key.block][:2] == key[:2]

    @guarded
    def tiles(self, low: Any = None, high: Any = None) -> list[Region]:
        """Lists the tiles that may hold a value from `low` to `high`, without fetching data.

        Either bound may be left out. Without both, it lists all tiles. `read_many` fetches them.
        """
        if low is None and high is None:
            bounds = math.nan, math.nan
        else:
            bounds = self._bound(low, -math.inf), self._bound(high, math.inf)
        return self.blocks if self.is_text else self._regions(_native.tiles, *bounds)

    def _bound(self, given: Any, otherwise: float) -> Any:
        if given is None:
            return otherwise
        if self._byte_axis or self.is_text:
            raise Invalid(f"{self.name!r} is of type {self.dtype}, which has no ranges")
        if self._encoded is not None and self._encoded.kind in "Mm":
            return int(np.array(given).astype(self._encoded).view(np.int64))
        return given

    def _regions(self, function: Callable[..., Any], *arguments: Any) -> list[Region]:
        regions, ndim, answers = [], self.ndim, self._answers
        for start, shape, span, rank, block in self._step.call(function, self.name, *arguments):
            if self._encoded is None:
                region = Region(start, shape, span[0], span[1], span[2], rank)
            elif self.is_text:
                region = Region((block,)[:ndim], (1,)[:ndim], None, None, 0, rank)
            elif any(start[ndim:]):  # Tiles that differ only along the byte axis are listed once.
                continue
            else:
                low, high = self._value(span[0]), self._value(span[1])
                region = Region(start[:ndim], shape[:ndim], low, high, 0, rank)
            region.block, region._answers = block, answers
            regions.append(region)
        return regions

    def _element(self, fill: Any) -> bytes:
        """The C API fills with one stored element, which for a structured type is one byte."""
        try:
            with np.errstate(over="raise", invalid="raise"):
                element = np.array(fill, np.uint8 if self._byte_axis else self.dtype).reshape(())
            if element.dtype.kind not in "iub" or element == fill:
                return element.tobytes()
        except (ValueError, ArithmeticError, TypeError):
            pass
        raise Invalid(f"the fill value {fill!r} does not fit {self.name!r}, which is {self.dtype}")

    def _stored_view(self, out: Any, shape: Shape) -> Any:
        """Views `out` as the integers that travel. Of such types, GPU arrays have only bool."""
        if not isinstance(out, np.ndarray):
            is_boolean = self.dtype == bool and _dtypes.has_booleans(out)
            return _dtypes.booleans_as_bytes(out) if is_boolean else out
        if (out.dtype, out.shape) != (self.dtype, shape):
            raise Invalid(
                f"the selection of {self.name!r} is {self.dtype} with shape {shape}, "
                f"but out is {out.dtype} with shape {out.shape}"
            )
        return _dtypes.stored_view(out)

    def _on_gpu(self, shape: Shape, gpu: int) -> tuple[Described, Any]:
        is_boolean = self._encoded is not None
        if is_boolean and self.dtype != bool:
            raise Invalid(f"{self.name!r} is of type {self.dtype}, which GPU arrays cannot hold")
        array = device_array.DeviceArray(shape, self._type, is_boolean, gpu)
        return device_array.describe_new(array), array

    def _read_text(self, key: Any, out: Any, gpu: int | None, block: int | None) -> Any:
        if gpu is not None:
            raise Invalid(f"{self.name!r} is text, which GPU arrays cannot hold")
        blocks = np.arange(len(self._sizes)).reshape(self.shape)
        if block is not None and self.joined:
            blocks = blocks[block : block + 1]
        _expand(key, blocks.shape, self.name)  # refuses what other variables do
        chosen = np.asarray(blocks[key.slices if isinstance(key, Region) else key])
        texts = _text.fetch(self._step, self.name, chosen.ravel().tolist(), self._sizes)
        result = np.array(texts, self.dtype).reshape(chosen.shape)
        if out is None:
            return result
        self._stored_view(out, result.shape)  # checks it
        np.copyto(out, result)
        return out

    def _plan(
        self, key: Any, out: Any, fill: Any, gpu: int | None, block: Any = None
    ) -> tuple[_Request | None, Any]:
        """Returns a request, and the array that it fills. Strings are fetched at once."""
        if block is not None:
            block = self._block_index(block)
        elif self.overlaps and self._is_own_block(key):
            key, block = ..., key.block
        if self.is_text:
            return None, self._read_text(key, out, gpu, block)
        if key is Ellipsis and fill is block is gpu is None and self._encoded is None:
            out = _arrays.new_result(self.shape, self.dtype) if out is None else out
            if (
                (plain := _arrays.as_buffer(out))
                and out.shape == self.shape
                and out.flags.writeable
            ):
                return (self.name, (), (), None, plain, -1), out
        parts = _expand(key, self.shape if block is None else self._blocks[block].shape, self.name)
        shape = tuple(1 if p is None else len(p) for p in parts if not isinstance(p, int))
        if gpu is None or out is not None:
            out = _arrays.new_result(shape, self.dtype) if out is None else out
            stored = out if self._encoded is None else self._stored_view(out, shape)
            to, _ = _arrays.describe(stored, writable=True)
        else:
            to, out = self._on_gpu(shape, gpu)
        parts += map(range, self._byte_axis)
        shape += self._byte_axis
        if to.shape != shape:
            raise Invalid(f"the selection of {self.name!r} has shape {shape}, but out {to.shape}")
        out_strides = iter(to.strides or _dense_strides(shape, _arrays.itemsize_of(to.type)))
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
        return (self.name, start, step, raw_fill, to, -1 if block is None else block), out

    def read(
        self,
        key: Any = ...,
        *,
        out: Any = None,
        fill: Any = None,
        masked: bool = False,
        device: Any = None,
        block: int | None = None,
    ) -> Any:
        """Fetches a selection, and returns it. `variable[key]` is short for `variable.read(key)`.

        Args:
            key: Integers, slices, `...` and None, as in NumPy; or a `Region`.
            out: A host or GPU array of the selection's shape and type to read into, with any
                strides. By default the result is a new NumPy array.
            fill: The value for places that no rank wrote. Without it, they raise `Hole`.
            masked: Return a masked array in which missing values, NaN and NaT are masked.
            device: "cuda" for the current GPU, or such as "cuda:1". The result is then a new
                `DeviceArray`, which CuPy, PyTorch and JAX take without a copy.
            block: The index of a block. The key then selects from that block as it was put.
        """
        try:
            gpu = None if device is None else device_array.gpu_named(device)
            if gpu is not None and (masked or out is not None):
                raise Invalid("`device` cannot be combined with `out` or `masked`")
            request, result = self._plan(key, out, fill, gpu, block)
            self._step.call(_native.read_many, [request] if request else [])
            if gpu is not None:
                device_array.settle([result])
                return result
            if masked:
                return _missing.masked(result, self.missing)
        except FOREIGN as error:
            reraise(error, f"reading {self.name!r}")
            raise
        return result[()] if out is None and not result.ndim else result

    @guarded
    def read_many(self, keys: Iterable[Any], *, fill: Any = None, device: Any = None) -> list[Any]:
        """Fetches several selections in one round trip, and returns an array for each.

        The arguments are as for `read`. This is the fast way to read many tiles or blocks.
        """
        return read_together(self._step, [(self, key, None) for key in keys], fill, device)

    def __getitem__(self, key: Any) -> Any:
        return self.read(key)

    def __len__(self) -> int:
        if not self.shape:
            raise WrongType(f"{self.name!r} is a scalar, which has no length")
        return self.shape[0]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.asarray(self.read(), dtype)

    def __array_function__(
        self, function: Callable[..., Any], types: Any, arguments: Any, options: dict[str, Any]
    ) -> Any:
        """Without this, np.max would take the attribute `max` for a method."""
        if function in (np.shape, np.ndim, np.size) and len(arguments) == 1 and not options:
            return getattr(self, function.__name__)
        return function(*_fetched(arguments), **{k: _fetched(v) for k, v in options.items()})

    @guarded
    def to_xarray(self, *, lazy: bool = False) -> Any:
        """Reads the variable into an `xarray.DataArray`, in which missing values are NaN.

        One that was put comes back identical. Otherwise its dimensions and coordinates come from
        the attributes `dims`, `origin` and `spacing`.

        Args:
            lazy: Leave the values in a Dask array, as `to_dask` gives it.
        """
        return _xarray.data_array(self, lazy)

    @guarded
    def to_dask(self, *, fill: Any = None) -> Any:
        """Returns a Dask array whose chunks follow the writers' blocks. It fetches nothing yet.

        Compute it while the step is open. Later it gives the same values, or raises `StepGone` or
        `DaemonLost`. That of a recording can be computed at any time.

        Args:
            fill: The value for places that no rank wrote. Without it, they raise `Hole`.
        """
        return _dask.array_of(self, fill)

    def __reduce__(self) -> tuple[Any, ...]:
        return _references.reduce(self, _labels.companions(self))

    def _repr_html_(self) -> str | None:
        return _html.of_variable(self)

    def __repr__(self) -> str:
        kind = _arrays.TYPE_NAMES[self._type] if self._encoded is None else self._encoded
        span = "with overlaps" if self.overlaps else f"{self.min} to {self.max}"
        return f"<gstage.Variable {self.name!r} {kind} {self.shape}, {span}>"


def read_together(
    step: OpenStep, selections: list[tuple[Variable, Any, Any]], fill: Any, device: Any
) -> list[Any]:
    """Fetches selections in one round trip. Each is a variable, a key, and an `out` or None."""
    gpu = device_array.gpu_named(device)
    plans = [variable._plan(key, out, fill, gpu) for variable, key, out in selections]
    step.call(_native.read_many, [request for request, _ in plans if request])
    results = [result for _, result in plans]
    if gpu is not None:
        device_array.settle(results)
    return results
