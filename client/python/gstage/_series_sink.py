"""Steps as one dataset that grows along time, for Zarr and NetCDF. See _timeline.py.

Neither format can change an array's type or axes. So a variable that does, or a coordinate or
static variable that changes, goes on under a numbered name.
"""

import collections
import dataclasses
import hashlib
import itertools
import math
from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

import numpy as np

from . import _cf, _missing, _timeline, _xarray
from ._arrays import Shape
from ._command import uninterrupted
from ._timeline import STEP, TIME
from ._transfer import Selection
from .errors import Invalid

_CHUNK_BYTES = 4 << 20
_LEAST_ROWS = 256  # of a chunk along a dimension that grows
_NAT = np.iinfo(np.int64).min


@dataclasses.dataclass
class Column:
    """An array of the dataset."""

    name: str
    dims: tuple[str, ...]
    dtype: np.dtype[Any]
    chunks: Shape
    fill: Any
    attrs: dict[str, Any]
    declares_fill: bool  # Integers without gaps have no fill value, or xarray would make floats.


class Write(NamedTuple):
    column: Column
    box: tuple[slice, ...]
    values: Any


class Batch(NamedTuple):
    """What a step adds to the dataset."""

    sizes: dict[str, int]  # of all dimensions, afterwards
    growing: set[str]  # the dimensions that are unlimited
    columns: list[Column]  # all, those that are new included
    described: dict[str, Column]  # those that are new, or whose attributes have changed
    writes: list[Write]
    attrs: dict[str, Any] | None  # of the dataset, if they have changed


class Store(Protocol):
    def append(self, batch: Batch) -> None:
        """If this fails, the dataset is left as it was."""

    def close(self) -> None: ...


class _Item(NamedTuple):
    """A variable of a step, or what is made into one."""

    dims: list[str]
    values: Any
    attrs: Mapping[Any, Any] = {}
    is_coordinate: bool = True
    may_be_constant: bool = False
    is_joined: bool = False
    missing: tuple[Any, ...] = ()
    form: dict[str, Any] = {}  # noqa: RUF012


@dataclasses.dataclass
class _Use:
    """A column of a variable, and which values it can hold."""

    column: Column
    kind: Any
    shape: Shape
    free: set[int]  # the axes that can have any length
    digest: bytes | None  # of a constant's values
    has_fill_as_value: bool = False


def _chunks(shape: list[int], itemsize: int) -> Shape:
    """Halves the longest axis until a chunk is small, so that a plane crosses few."""
    chunks = [max(size, 1) for size in shape]
    while math.prod(chunks) * itemsize > _CHUNK_BYTES:
        longest = chunks.index(max(chunks))
        chunks[longest] = -(-chunks[longest] // 2)
    return tuple(chunks)


def _digest(values: Any) -> bytes:
    raw = repr(values.tolist()).encode() if values.dtype == object else values.tobytes()
    return hashlib.sha256(raw).digest()


class SeriesSink:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._sizes: dict[str, int] = {}
        self._growing: set[str] = set()
        self._columns: dict[str, Column] = {}
        self._uses: dict[Any, list[_Use]] = {}
        self._attrs: dict[str, Any] = {}
        # Attributes by owner and name: each as it was first, with that step's place.
        self._first: dict[Any, tuple[Any, int]] = {}
        self._changing: set[Any] = set()
        self._coordinates: list[str] = []
        self._along = ""
        self._written: collections.Counter[str] = collections.Counter()  # elements, by column
        self.steps = 0

    def _items(self, selection: Selection) -> tuple[dict[Any, _Item], dict[Any, Any]]:
        """Fetches the step. Returns its items, and its attributes by owner and name."""
        step, layouts = selection.step, _xarray.layouts_of(selection.variables)
        own_times = _timeline.own_times(layouts)
        self._along = self._along or (TIME if own_times is None else STEP)
        if own_times is not None and self._along == TIME:
            raise Invalid(f"step {step.number} has a dimension {TIME!r}, and the first had none")
        stream = _xarray.stream_attrs(step._stream_attributes)
        items: dict[Any, _Item] = {}
        for name, layout in layouts.items():
            variable = layout.variable
            out = np.empty(variable.shape, variable.dtype)
            items[name] = _Item(
                _timeline.dims_of(layout),
                variable.read(out=out, fill=selection.fill_for(variable)),
                layout.attrs | ({"gstage_error_bound": b} if (b := variable.error_bound) else {}),
                _timeline.is_coordinate(name, layout),
                _timeline.may_be_constant(name, layout),
                variable.joined and not variable.static,
                variable.missing,
                layout.form,
            )
            items |= {
                dim: _Item([dim], at, may_be_constant=True) for dim, at in layout.axes.items()
            }
        if self._along == TIME and TIME not in items:
            items[TIME] = _Item([], _timeline.stamp(stream, step.number))
            stream.pop(TIME, None)
        items[None, STEP] = _Item([], np.array(step.number, np.int64))
        attrs = {(None, name): value for name, value in stream.items()}
        for owner, item in items.items():
            attrs |= {(owner, name): value for name, value in item.attrs.items()}
        return items, attrs

    def _dimension(self, given: str, size: int, grows: bool) -> str:
        for name in _timeline.numbered(_cf.name_of(given)):
            if name not in self._sizes:
                self._sizes[name] = 0 if grows else size
                self._growing |= {name} if grows else set()
            if grows == (name in self._growing) and (grows or self._sizes[name] == size):
                return name
        raise AssertionError

    def _new_column(
        self, key: Any, item: _Item, values: Any, free: set[int], is_constant: bool
    ) -> Column:
        """The dimensions of the `free` axes grow."""
        given = [*item.dims, "byte"][: values.ndim]
        dims = [self._dimension(d, values.shape[a], a in free) for a, d in enumerate(given)]
        lengths = list(values.shape)
        for axis in free if len(free) == 1 else ():
            if dims[axis] != TIME or len(dims) == 1:
                lengths[axis] = max(lengths[axis], _LEAST_ROWS)
        if not is_constant and TIME not in dims:
            dims.insert(0, self._dimension(self._along, 0, True))
            lengths.insert(0, 1 if lengths else _LEAST_ROWS)
        wanted = _cf.name_of(key if isinstance(key, str) else "_".join(str(k) for k in key if k))
        name = _timeline.unused(wanted, self._columns)
        is_real = values.dtype.kind in "iuf"
        fill = item.missing[0] if item.missing and is_real else _cf.usual_fill(values.dtype)
        fill = _NAT if item.values.dtype.kind in "Mm" else fill
        self._coordinates += [name] if item.is_coordinate and dims != [name] else []
        chunks = _chunks(lengths, values.dtype.itemsize)
        attrs = {"gstage_name": key} if isinstance(key, str) and name != key else {}
        column = Column(name, tuple(dims), values.dtype, chunks, fill, attrs, False)
        return self._columns.setdefault(name, column)

    def _choose(self, key: Any, item: _Item, values: Any, meaning: Any, batch: Batch) -> _Use:
        """Finds a column that can hold the values, or adds one. In that, each axis grows whose
        length has changed, so a variable has few columns however often it changes."""
        uses = self._uses.setdefault(key, [])
        digest = _digest(values) if item.may_be_constant and len(uses) < 2 else None
        free = {a for a, dim in enumerate(item.dims) if dim == TIME or (item.is_joined and not a)}
        for use in reversed(uses):
            if use.kind != (values.dtype, values.ndim, meaning):
                continue
            free |= {a for a, size in enumerate(values.shape) if size != use.shape[a]}
            if free <= use.free and use.digest in (None, digest):
                return use
            free |= use.free
        digest = None if uses else digest
        column = self._new_column(key, item, values, free, digest is not None)
        changing = {name for owner, name in self._changing if owner == key}
        column.attrs |= _cf.attributes({k: v for k, v in item.attrs.items() if k not in changing})
        column.attrs |= meaning
        batch.described[column.name] = column
        uses.append(_Use(column, (values.dtype, values.ndim, meaning), values.shape, free, digest))
        return uses[-1]

    def _place(
        self, key: Any, item: _Item, batch: Batch, starts: dict[str, int], remark: Any
    ) -> None:
        values, meaning = _cf.encode(item.values, item.form)
        use = self._choose(key, item, values, meaning, batch)
        column, first = use.column, self._uses[key][0].column
        if column is not first:
            remark(f"{first.name!r} has changed, and goes on as {column.name!r}")
        if use.digest and column.name in self._written:
            return
        self._written[column.name] += values.size
        if values.dtype.kind in "iuf" and not meaning and not use.has_fill_as_value:
            use.has_fill_as_value = column.fill not in item.missing and column.fill in values
        if item.missing and item.missing != (column.fill,):
            values = np.where(_missing.find(values, item.missing), column.fill, values)
            values = values.astype(column.dtype, copy=False)
        if item.missing or (item.values.dtype.kind in "Mm" and _NAT in values):
            self._declare_fill(column, batch)
        values = values.reshape((1,) * (len(column.dims) - values.ndim) + values.shape)
        corner = [starts.get(dim, 0) for dim in column.dims]
        box = tuple(slice(at, at + size) for at, size in zip(corner, values.shape, strict=True))
        for dim, part in zip(column.dims, box, strict=True):
            self._sizes[dim] = max(self._sizes[dim], part.stop)
        batch.writes.append(Write(column, box, values))

    def _declare_fill(self, column: Column, batch: Batch) -> None:
        if not column.declares_fill and column.dtype.kind in "iuf":
            column.declares_fill = True
            batch.described[column.name] = column

    def _place_attributes(self, attrs: dict[Any, Any], batch: Batch, remark: Any) -> None:
        """One that changes becomes a variable in its place, which the steps so far get too."""
        for key, value in attrs.items():
            owner, name = key
            first, since = self._first.setdefault(key, (value, self.steps))
            is_new, cells = since == self.steps, {self.steps: value}
            if name in _missing.DECLARING:
                continue
            if key not in self._changing:
                if not is_new and _timeline.is_same(first, value):
                    continue
                columns = [use.column for use in self._uses.get(owner, ())]
                batch.described.update({column.name: column for column in columns})
                for held in [c.attrs for c in columns] if owner else [self._attrs]:
                    if is_new:
                        held.update(_cf.attributes({name: value}) | held)
                    else:
                        held.pop(_cf.name_of(name), None)
                if is_new:
                    continue
                self._changing.add(key)
                cells = dict.fromkeys(range(since, self.steps), first) | cells
            for place, each in cells.items():
                item = _Item([], _timeline.as_cell(each))
                self._place((*key, ""), item, batch, {self._along: place}, remark)

    def _mark_gaps(self, batch: Batch, remark: Any) -> None:
        """Integers get a fill value once a step leaves some of their places unwritten."""
        for column in self._columns.values():
            size = math.prod(self._sizes[dim] for dim in column.dims)
            if column.dtype.kind in "iu" and self._written[column.name] < size:
                self._declare_fill(column, batch)
        for use in itertools.chain.from_iterable(self._uses.values()):
            if use.has_fill_as_value and use.column.declares_fill:
                remark(
                    f"{use.column.name!r} has gaps, and also the value {use.column.fill} that "
                    "marks them; give it a _FillValue that it does not use"
                )

    def write(self, selection: Selection) -> None:
        items, attrs = self._items(selection)
        batch = Batch(self._sizes, self._growing, [], {}, [], None)
        before = (list(self._attrs), len(self._coordinates))
        starts = {TIME: self._sizes.get(TIME, 0), self._along: self.steps}
        self._dimension(self._along, 0, True)
        for key, item in items.items():
            self._place(key, item, batch, starts, selection.remark)
        self._place_attributes(attrs, batch, selection.remark)
        self._mark_gaps(batch, selection.remark)
        self._attrs["coordinates"] = " ".join(n for n in self._coordinates if " " not in n)
        if before != (list(self._attrs), len(self._coordinates)):
            batch = batch._replace(attrs=self._attrs)
        batch.columns.extend(self._columns.values())
        with uninterrupted():
            self._store.append(batch)
            self.steps += 1

    def close(self) -> None:
        with uninterrupted():
            self._store.close()
