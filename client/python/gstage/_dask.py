"""Variables as Dask arrays.

Each task fetches one of the variable's pieces, or if that is large, a box of its tiles. So a task
needs one daemon, and two fetch the same tile only where another block cuts through it.
"""

import bisect
import collections
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from . import _references
from ._arrays import Shape
from ._common import need
from .errors import Hole

Box = tuple[slice, ...]


class _Source:
    """What Dask slices. It fuses a user's slices with its own, so that only their part moves."""

    def __init__(self, variable: Any, fill: Any) -> None:
        self._variable, self._fill = variable, fill
        self.shape, self.dtype, self.ndim = variable.shape, variable.dtype, variable.ndim

    def __getitem__(self, key: Any) -> Any:
        return np.asarray(self._variable.read(key, fill=self._fill), self.dtype)


def _shape_of(box: Box) -> Shape:
    return tuple(part.stop - part.start for part in box)


def _split(box: Box, starts: Any, ends: Any, most: int) -> Iterator[Box]:
    """Cuts a box between its tiles, which are the rows of `starts` and `ends`, into boxes of up to
    `most` elements."""
    shape = _shape_of(box)
    for axis in range(len(box)) if math.prod(shape) > most else ():
        order = np.argsort(starts[:, axis], kind="stable")
        starts, ends = starts[order], ends[order]
        firsts = np.flatnonzero(starts[1:, axis] >= np.maximum.accumulate(ends[:-1, axis])) + 1
        if not len(firsts):
            continue
        rows = [0, *firsts.tolist(), len(starts)]
        edges = [box[axis].start, *starts[firsts, axis].tolist(), box[axis].stop]
        longest, low = most // (math.prod(shape) // shape[axis]), 0
        while low + 1 < len(edges):
            high = max(bisect.bisect_right(edges, edges[low] + longest) - 1, low + 1)
            part = (*box[:axis], slice(edges[low], edges[high]), *box[axis + 1 :])
            own = slice(rows[low], rows[high])
            yield from _split(part, starts[own], ends[own], most)
            low = high
        return
    yield box


def _pieces(variable: Any, most: int) -> list[Box]:
    if variable.is_text:
        return [tuple(slice(0, size) for size in variable.shape)]
    regions = [region for region in variable.pieces if all(region.shape)]
    if all(math.prod(region.shape) <= most for region in regions):
        return [region.slices for region in regions]
    by_block = collections.defaultdict(list)
    for tile in variable.tiles():
        by_block[tile.block].append((tile.start, tile.shape))
    tiles = {block: np.array(found) for block, found in by_block.items()}
    pieces: list[Box] = []
    for region in regions:
        if math.prod(region.shape) <= most:
            pieces.append(region.slices)
            continue
        starts, sizes = tiles[region.block][:, 0], tiles[region.block][:, 1]
        ends = np.add(region.start, region.shape)
        inside = ((starts >= region.start) & (starts < ends)).all(axis=1)
        pieces += _split(region.slices, starts[inside], (starts + sizes)[inside], most)
    return pieces


def _edges(shape: Shape, pieces: Sequence[Box]) -> list[list[int]]:
    """The pieces' edges along each axis. If the pieces lie on no grid, these could make far more
    chunks than there are pieces, so then some are left out."""
    edges = [
        sorted({0, size, *(end for box in pieces for end in (box[axis].start, box[axis].stop))})
        for axis, size in enumerate(shape)
    ]
    while math.prod(len(each) - 1 for each in edges) > 4 * len(pieces) + 16:
        longest = max(edges, key=len)
        del longest[1:-1:2]
    return edges


def hole_text(variable: Any) -> str:
    kind = ", a local array whose blocks differ past their first axis" if variable.local else ""
    return f"no rank wrote a part of {variable.name!r}{kind}"


def _assemble(box: Box, source: _Source, places: list[Box], *arrays: Any) -> Any:
    """Makes the chunk at `box` of the pieces that reach into it."""
    variable, fill = source._variable, source._fill
    chunk, written = np.empty(_shape_of(box), source.dtype), np.zeros(_shape_of(box), bool)
    for place, array in zip(places, arrays, strict=True):
        both = [(max(a.start, b.start), min(a.stop, b.stop)) for a, b in zip(box, place)]  # noqa: B905
        to, origin = (
            tuple(slice(low - p.start, high - p.start) for (low, high), p in zip(both, outer))  # noqa: B905
            for outer in (box, place)
        )
        chunk[to], written[to] = array[origin], True
    if not written.all():
        if fill is None:
            raise Hole(f"{hole_text(variable)}; give to_dask a `fill`")
        chunk[~written] = np.frombuffer(variable._element(fill) * chunk.itemsize, chunk.dtype, 1)
    return chunk


def _patchwork(name: str, source: _Source, pieces: list[Box], edges: list[list[int]]) -> Any:
    """A graph in which each piece is fetched once, and goes to all chunks that it reaches into."""
    tasks = need("dask.task_spec", "to_dask")
    shared = tasks.TaskRef(f"source-{name}")
    graph = {shared.key: tasks.DataNode(shared.key, source)}
    parts = collections.defaultdict(list)
    for number, box in enumerate(pieces):
        key = (f"piece-{name}", number)
        graph[key] = tasks.Task(key, _Source.__getitem__, shared, box)
        spans = [
            range(bisect.bisect_right(each, part.start) - 1, bisect.bisect_left(each, part.stop))
            for each, part in zip(edges, box, strict=True)
        ]
        for index in itertools.product(*spans):
            parts[index].append((box, tasks.TaskRef(key)))
    for index in itertools.product(*(range(len(each) - 1) for each in edges)):
        box = tuple(slice(each[i], each[i + 1]) for each, i in zip(edges, index, strict=True))
        places, arrays = [place for place, _ in parts[index]], [ref for _, ref in parts[index]]
        graph[name, *index] = tasks.Task((name, *index), _assemble, box, shared, places, *arrays)
    return graph


def array_of(variable: Any, fill: Any) -> Any:
    dask, arrays = need("dask", "to_dask"), need("dask.array", "to_dask")
    if fill is not None and not variable.is_text:
        variable._element(fill)  # It is refused now, and not in a worker.
    limit = dask.utils.parse_bytes(dask.config.get("array.chunk-size"))
    pieces = _pieces(variable, max(limit // variable.dtype.itemsize, 1))
    edges = _edges(variable.shape, pieces)
    chunks = tuple(tuple(np.diff(each).tolist()) or (0,) for each in edges)
    remote = _references.detached(variable)
    source = _Source(remote, fill)
    name = "gstage-" + dask.base.tokenize(remote._step.token, variable.name, chunks, fill)
    meta = np.empty((0,) * variable.ndim, variable.dtype)
    cells = [set(itertools.pairwise(each)) for each in edges]
    if all((p.start, p.stop) in c for box in pieces for p, c in zip(box, cells, strict=True)):
        return arrays.from_array(source, chunks, name, asarray=False, fancy=False, meta=meta)
    return arrays.Array(_patchwork(name, source, pieces, edges), name, chunks, meta=meta)
