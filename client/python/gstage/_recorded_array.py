"""One variable of many recorded steps, as an array that reads only what is selected."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from . import _labels, _xarray
from ._arrays import Shape
from ._references import Address, RecordedRun, ReferencedStep
from .variable import Variable


class Piece(NamedTuple):
    """The variable in one step."""

    number: int
    digest: int
    shape: Shape


def common_dtype(dtypes: set[np.dtype[Any]], has_gaps: bool) -> np.dtype[Any]:
    """As in xarray's concat, integers become floats if they have gaps."""
    kinds = {"n" if dtype.kind in "biufc" else dtype.kind for dtype in dtypes}
    dtype = np.result_type(*dtypes) if len(kinds) == 1 else np.dtype(object)
    return np.promote_types(dtype, np.float32) if has_gaps and dtype.kind in "biu" else dtype


def blank_of(dtype: np.dtype[Any]) -> Any:
    if dtype.kind in "biuSUTV" and dtype.name != "bfloat16":
        return np.zeros((), dtype)
    return np.array("NaT" if dtype.kind in "Mm" else np.nan, dtype)


def _spans(wanted: Any, size: int, edges: Any) -> list[tuple[slice, slice, Any]]:
    """Cuts the rising indices along an axis into reads. For each it gives what to read, where that
    goes in the result, and which of its elements are wanted. A tile takes part in one at most."""
    if isinstance(wanted, range):
        inside = range(wanted.start, min(wanted.stop, size), wanted.step)
        read = slice(inside.start, inside.stop, inside.step)
        return [(read, slice(len(inside)), None)] if inside else []
    inside = wanted[wanted < size]
    cuts = np.flatnonzero(np.diff(np.searchsorted(edges, inside, "right")) > 1) + 1
    return [
        (slice(inside[a], inside[b - 1] + 1), slice(a, b), inside[a:b] - inside[a])
        for a, b in itertools.pairwise([0, *cuts.tolist(), len(inside)])
        if a < b
    ]


def _fetch(variable: Variable, keys: list[tuple[slice, ...]], dtype: np.dtype[Any]) -> list[Any]:
    """Places that no rank wrote are blank."""
    labels = _labels.of(variable)
    missing, form = ((), labels.get("form", {})) if labels else (variable.missing, {})
    if not variable._has_holes:
        return [_xarray.restored(each, missing, form) for each in variable.read_many(keys)]
    zeros = variable.read_many(keys, fill=0)
    written = [np.zeros(each.shape, bool) for each in zeros]
    for piece, (key, marks) in itertools.product(variable.pieces, zip(keys, written, strict=True)):
        ranges = (range(part.start, part.stop, part.step or 1) for part in key)
        ends = map(np.searchsorted, ranges, ((part.start, part.stop) for part in piece.slices))
        marks[tuple(slice(*pair) for pair in ends)] = True
    restored = (_xarray.restored(each, missing, form).astype(dtype) for each in zeros)
    return [np.where(*both, blank_of(dtype)) for both in zip(written, restored, strict=True)]


class RecordedArray:
    """The pieces follow each other along `axis`, or along a new first one if that is None, and
    have these `lengths` there. Without those, the array is its only piece. A piece that is absent
    or small is padded with blanks."""

    def __init__(
        self,
        run: RecordedRun,
        name: str,
        dtype: np.dtype[Any],
        pieces: Sequence[Piece | None],
        lengths: Sequence[int] | None = None,
        axis: int | None = None,
    ) -> None:
        self._run, self._name, self.dtype, self._pieces = run, name, dtype, pieces
        self._axis, self._has_new_axis = axis or 0, axis is None
        self._starts = None if lengths is None else np.cumsum([0, *lengths])
        shape = [max(sizes) for sizes in zip(*(p.shape for p in pieces if p), strict=True)]
        if lengths is not None:
            shape[self._axis : self._axis + (axis is not None)] = [sum(lengths)]
        self.shape = tuple(shape)

    def _read_piece(self, piece: Piece, wanted: list[Any], out: Any) -> None:
        step = ReferencedStep(Address(piece.number, b"", self._run, ((self._name, piece.digest),)))
        variable = Variable(step, self._name)
        is_sparse = not all(isinstance(each, range) for each in wanted)
        corners = [tile.start for tile in variable.tiles()] if is_sparse else []
        spans = [
            _spans(each, piece.shape[axis], sorted({corner[axis] for corner in corners}))
            for axis, each in enumerate(wanted)
        ]
        reads = list(itertools.product(*spans))
        keys = [tuple(span[0] for span in read) for read in reads]
        is_as_stored = variable.dtype == self.dtype and not (
            variable.missing or variable._has_holes
        )
        if is_as_stored and reads and not is_sparse:
            variable.read(keys[0], out=out[*(span[1] for span in reads[0]), ...])
            return
        for read, values in zip(reads, _fetch(variable, keys, self.dtype), strict=True):
            picked = values
            for axis, (_, _, chosen) in enumerate(read):
                picked = picked if chosen is None else picked.take(chosen, axis)
            out[*(span[1] for span in read), ...] = picked

    def read(self, key: tuple[Any, ...]) -> Any:
        """For each axis, the key has an integer, a rising slice, or an array of rising indices."""
        key += (slice(None),) * (len(self.shape) - len(key))
        wanted = [
            np.asarray(part) if np.ndim(part) else _as_range(part, size)
            for part, size in zip(key, self.shape, strict=True)
        ]
        shape = tuple(map(len, wanted))
        out = np.empty(shape, self.dtype)
        for piece, own, part in self._parts(wanted, out) if out.size else ():
            if piece is None or any(w[-1] >= n for w, n in zip(own, piece.shape, strict=True)):
                part[...] = blank_of(self.dtype)
            if piece is not None:
                self._read_piece(piece, own, part)
        is_kept = (isinstance(part, slice) or np.ndim(part) for part in key)
        return out.reshape(tuple(itertools.compress(shape, is_kept)))

    def _parts(self, wanted: list[Any], out: Any) -> Any:
        """Yields each piece that is needed, what is wanted of it, and its part of the result."""
        if self._starts is None:
            yield self._pieces[0], wanted, out
            return
        axis, times = self._axis, wanted[self._axis]
        places = np.searchsorted(self._starts, times, "right") - 1
        cuts = np.flatnonzero(np.diff(places)) + 1
        for low, high in itertools.pairwise([0, *cuts.tolist(), len(places)]):
            piece, start = self._pieces[places[low]], int(self._starts[places[low]])
            if self._has_new_axis:
                yield piece, wanted[1:], out[low, ...]
                out[low + 1 : high] = out[low, ...]  # An index may be repeated.
                continue
            own = times[low:high]
            own = (
                range(own.start - start, own.stop - start, own.step)
                if isinstance(own, range)
                else own - start
            )
            part = out[(slice(None),) * axis + (slice(low, high),)]
            yield piece, [*wanted[:axis], own, *wanted[axis + 1 :]], part


def _as_range(part: Any, size: int) -> range:
    return (
        range(size)[part]
        if isinstance(part, slice)
        else range(int(part) % size, int(part) % size + 1)
    )
