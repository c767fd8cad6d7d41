"""xarray's engine "gstage", which opens a recorded run. Opening reads each step's index."""

import dataclasses
import os
import warnings
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import xarray
from xarray.core import indexing

from . import _native, _timeline, _xarray
from ._command import RecordedSteps
from ._recorded_array import Piece, RecordedArray, blank_of, common_dtype
from ._references import RecordedRun
from ._timeline import STEP, TIME
from ._xarray import Layout
from .errors import Conflict, Invalid, NotFound, Timeout, WriterLost
from .reader import Reader, streams
from .step import Step


class _Lazy(xarray.backends.BackendArray):
    def __init__(self, array: RecordedArray) -> None:
        self._array, self.shape, self.dtype = array, array.shape, array.dtype

    def __getitem__(self, key: Any) -> Any:
        support = indexing.IndexingSupport.OUTER
        return indexing.explicit_indexing_adapter(key, self.shape, support, self._array.read)


class _Changes:
    """The values that attributes and placed axes have in each step, by their names."""

    def __init__(self) -> None:
        self.first: dict[Any, Any] = {}
        self.changing: dict[Any, dict[int, Any]] = {}  # by the step's place
        self._places: dict[Any, list[int]] = {}

    def note(self, place: int, values: Mapping[Any, Any]) -> None:
        for name, value in values.items():
            first = self.first.setdefault(name, value)
            if name in self.changing:
                self.changing[name][place] = value
            elif first is value or _timeline.is_same(first, value):
                self._places.setdefault(name, []).append(place)
            else:
                self.changing[name] = dict.fromkeys(self._places.pop(name), first) | {place: value}

    @property
    def constant(self) -> dict[Any, Any]:
        return {name: value for name, value in self.first.items() if name not in self.changing}


@dataclasses.dataclass
class _Track:
    """A variable through the steps."""

    layout: Layout  # in the first step that has it
    may_be_constant: bool
    chunks: dict[int, Any]
    pieces: dict[int, Piece] = dataclasses.field(default_factory=dict)  # by the step's place
    dtypes: set[np.dtype[Any]] = dataclasses.field(default_factory=set)
    attrs: _Changes = dataclasses.field(default_factory=_Changes)
    axes: _Changes = dataclasses.field(default_factory=_Changes)
    has_holes: bool = False


def _padded(arrays: Mapping[int, Any], count: int) -> Any:
    """Stacks arrays, some of which may be short or absent."""
    shape = tuple(np.max([each.shape for each in arrays.values()], axis=0).astype(int))
    has_gaps = len(arrays) < count or any(each.shape != shape for each in arrays.values())
    dtype = common_dtype({each.dtype for each in arrays.values()}, has_gaps)
    stack: Any = np.full((count, *shape), blank_of(dtype), dtype)
    for place, each in arrays.items():
        stack[place, *map(slice, each.shape)] = each[()]
    return stack


def _block_chunks(layout: Layout) -> dict[int, Any]:
    pieces = [] if layout.variable.joined else layout.variable.pieces
    edges = [
        sorted({0, size, *(piece.start[axis] for piece in pieces)})
        for axis, size in enumerate(layout.variable.shape)
    ]
    is_grid = np.prod([len(each) - 1 for each in edges]) == len(pieces)
    return {axis: tuple(np.diff(e).tolist()) for axis, e in enumerate(edges) if is_grid}


class _Survey:
    """What the indexes of a run's steps say."""

    def __init__(self, run: RecordedRun, dropped: set[str]) -> None:
        self._run, self._dropped = run, dropped
        self._numbers: list[int] = []
        self._stamps: dict[int, Any] = {}
        self._own_times: list[int | None] = []
        self._tracks: dict[str, _Track] = {}
        self._attrs = _Changes()
        self._sizes: dict[str, int] = {}

    def add(self, step: Step) -> None:
        place = len(self._numbers)
        layouts = _xarray.layouts_of(step[name] for name in step if name not in self._dropped)
        attrs = _xarray.stream_attrs(step._stream_attributes)
        self._numbers.append(step.number)
        self._own_times.append(_timeline.own_times(layouts))
        self._stamps[place] = _timeline.stamp(attrs, step.number)
        self._attrs.note(place, attrs)
        for name, layout in layouts.items():
            variable = layout.variable
            try:
                has_holes = variable._has_holes
            except Conflict as error:
                text = f"step {step.number}: {error}. To go on, leave it out with drop_variables"
                raise Conflict(text) from None
            if name not in self._tracks:
                self._tracks[name] = _Track(layout, True, _block_chunks(layout))
            track = self._tracks[name]
            first = track.layout
            if len(layout.dims) != len(first.dims) or (layout.labels and layout.dims != first.dims):
                raise Invalid(
                    f"{name!r} has the dimensions {first.dims} at first, and {layout.dims} in step "
                    f"{step.number}; leave it out with drop_variables"
                )
            digest = step._open.call(_native.recorded_digest, name)
            track.pieces[place] = Piece(step.number, digest, variable.shape)
            track.dtypes.add(_xarray.restored_dtype(variable.dtype, layout.missing, layout.form))
            track.may_be_constant &= _timeline.may_be_constant(name, layout)
            track.has_holes |= has_holes
            track.attrs.note(place, layout.attrs)
            track.axes.note(place, {layout.dims.index(d): at for d, at in layout.axes.items()})

    def _is_constant(self, name: str, track: _Track) -> bool:
        """Equal values have different digests if they were divided or compressed differently."""
        first, *others = {piece.digest: piece for piece in track.pieces.values()}.values()
        if not track.may_be_constant or any(each.shape != first.shape for each in others):
            return False
        dtype = common_dtype(track.dtypes, track.has_holes)
        values = (RecordedArray(self._run, name, dtype, [p]).read(()) for p in (first, *others))
        known = next(values) if others else None
        return not others or all(_timeline.is_same(known, each) for each in values)

    def _array(self, name: str, track: _Track, along: str) -> tuple[list[str], RecordedArray]:
        dims = _timeline.dims_of(track.layout)
        if self._is_constant(name, track):
            dtype = common_dtype(track.dtypes, track.has_holes)
            return dims, RecordedArray(self._run, name, dtype, [next(iter(track.pieces.values()))])
        pieces = [track.pieces.get(place) for place in range(len(self._numbers))]
        axis = dims.index(TIME) if TIME in dims else None
        cuts = {tuple(n for a, n in enumerate(p.shape) if a != axis) for p in pieces if p}
        dtype = common_dtype(track.dtypes, track.has_holes or None in pieces or len(cuts) > 1)
        lengths = [1 if axis is None else count or 0 for count in self._own_times]
        array = RecordedArray(self._run, name, dtype, pieces, lengths, axis)
        return [along, *dims] if axis is None else dims, array

    def _distinct(self, dim: str, size: int) -> str:
        return next(d for d in _timeline.numbered(dim) if self._sizes.setdefault(d, size) == size)

    def _add_changes(self, to: dict[str, Any], prefix: str, attrs: _Changes, along: str) -> None:
        for name, values in attrs.changing.items():
            cells = {place: _timeline.as_cell(value) for place, value in values.items()}
            free = _timeline.unused(f"{prefix}{name}", {*to, *self._tracks, *self._sizes})
            to[free] = along, _padded(cells, len(self._numbers))

    def dataset(self, decode_times: bool) -> Any:
        if not (count := len(self._numbers)):
            raise NotFound(f"run {self._run.run} of {self._run.stream!r} has no whole step")
        along = TIME if self._own_times == [None] * count else STEP
        self._sizes[along] = count
        number_name = _timeline.unused(STEP, self._tracks)
        coords: dict[str, Any] = {number_name: (along, np.array(self._numbers, np.int64))}
        if along == TIME and TIME not in self._tracks:
            coords[TIME] = TIME, _padded(self._stamps, count)
            self._attrs.changing.pop(TIME, None)
            self._attrs.first.pop(TIME, None)
        arrays: dict[str, Any] = {}
        for name, track in self._tracks.items():
            given, array = self._array(name, track, along)
            dims = list(map(self._distinct, given, array.shape))
            own = dims[len(dims) - len(track.layout.dims) :]
            chunks = {own[axis]: sizes for axis, sizes in track.chunks.items()}
            chunks = {d: n for d, n in chunks.items() if sum(n) == self._sizes[d]} | {along: 1}
            lazy = indexing.LazilyIndexedArray(_Lazy(array))
            made: Any = xarray.Variable(
                dims, lazy, track.attrs.constant, {"preferred_chunks": chunks}
            )
            if name == TIME and decode_times and not track.layout.labels:
                made = xarray.coders.CFDatetimeCoder().decode(made, name)
            (coords if _timeline.is_coordinate(name, track.layout) else arrays)[name] = made
            for axis, values in track.axes.constant.items():
                coords.setdefault(own[axis], (own[axis], values))
            for axis, values in track.axes.changing.items():
                coords[own[axis]] = (along, own[axis]), _padded(values, count)
        for name, track in self._tracks.items():
            self._add_changes(coords, f"{name}_", track.attrs, along)
        self._add_changes(coords, "", self._attrs, along)
        made = xarray.Dataset(arrays, coords, self._attrs.constant)
        return _xarray.with_indexes(made, {name: t.layout for name, t in self._tracks.items()})


def _choose(directory: str, stream: str | None, run: int | None) -> RecordedRun:
    runs = {s["name"]: [r["run"] for r in s["runs"]] for s in streams(recording=directory)}
    if stream is None and len(runs) > 1:
        raise Invalid(f"{directory} has the streams {sorted(runs)}; choose one with stream=")
    stream = next(iter(runs), None) if stream is None else stream
    if stream is None or stream not in runs:
        raise NotFound(f"{directory} has the streams {sorted(runs)}, and not {stream or 'any'!r}")
    if run is None and len(runs[stream]) > 1:
        raise Invalid(
            f"{stream!r} has the runs {runs[stream]}, the oldest first; choose one with run="
        )
    if run is not None and run not in runs[stream]:
        raise NotFound(f"{stream!r} has the runs {runs[stream]}, and not {run}")
    return RecordedRun(directory, stream, runs[stream][0] if run is None else run)


def _steps_so_far(reader: Reader) -> Iterator[Step]:
    """The reader does not wait, so a run that goes on ends here."""
    try:
        yield from RecordedSteps(warnings.warn).of(reader)
    except Timeout:
        pass
    except WriterLost as error:
        warnings.warn(str(error), stacklevel=2)


class Backend(xarray.backends.BackendEntrypoint):
    description = "Opens a run that gstage has recorded, with time as a dimension"

    def guess_can_open(self, filename_or_obj: Any) -> bool:
        try:
            return any(Path(filename_or_obj).glob("[0-9a-f]" * 16 + ".journal"))
        except (TypeError, OSError, ValueError):
            return False

    def open_dataset(
        self,
        filename_or_obj: Any,
        *,
        drop_variables: str | Iterable[str] | None = None,
        decode_times: bool = True,
        stream: str | None = None,
        run: int | None = None,
    ) -> Any:
        chosen = _choose(os.path.realpath(os.path.expanduser(filename_or_obj)), stream, run)
        dropped = {drop_variables} if isinstance(drop_variables, str) else set(drop_variables or ())
        survey = _Survey(chosen, dropped)
        with Reader(chosen.stream, timeout=0, recording=chosen.directory, run=chosen.run) as reader:
            for step in _steps_so_far(reader):
                survey.add(step)
        return survey.dataset(decode_times)
