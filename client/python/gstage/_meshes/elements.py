"""The cells of an unstructured mesh: checking them, and bringing them into VTK's form."""

import dataclasses
from collections.abc import Generator
from typing import Any, NamedTuple

import numpy as np

from ..errors import Invalid
from ..region import Region
from ..variable import Variable
from .cells import SHAPES, CellShape
from .domains import Span, Table, filled, partners, span_of
from .reads import Pending, Reads

_NAMES = {shape.vtk_type: name for name, shape in SHAPES.items()}
_SIZE = np.zeros(256, np.int64)
_SIZE[list(_NAMES)] = [shape.size for shape in SHAPES.values()]
_VARIES = np.zeros(256, bool)
_VARIES[list(_NAMES)] = [shape.varies for shape in SHAPES.values()]


class Cells(NamedTuple):
    """As in a `Dataset`, but with vertex numbers that have yet to be checked."""

    types: Any
    offsets: Any
    connectivity: Any


class Domain(NamedTuple):
    """The cells of one put."""

    cells: Span
    connectivity: Region
    lists: dict[str, Region]  # its blocks of `shapes`, `sizes` and `offsets`


@dataclasses.dataclass
class Elements:
    """What a topology says of its cells. Making one checks all that the index tells.

    Attributes:
        shape: That of all cells, or None if they are mixed.
        lists: Those of the variables `shapes`, `sizes` and `offsets` that the cells need.
        shape_map: VTK's type for each number in `shapes`.
        base: The number of the first vertex, and the first offset.
        skipped: The columns at the start of each row of `connectivity` that hold no vertex.
    """

    connectivity: Variable
    shape: CellShape | None
    lists: dict[str, Variable]
    shape_map: dict[int, int]
    base: int = 0
    skipped: int = 0

    def __post_init__(self) -> None:
        for variable in (self.connectivity, *self.lists.values()):
            most = 2 if variable is self.connectivity else 1
            if variable.dtype.kind not in "iu" or not 1 <= variable.ndim <= most:
                raise Invalid(
                    f"{variable.name!r} has to be a list of integers, but is {variable.dtype} "
                    f"with shape {variable.shape}"
                )
        self._is_flat = self.connectivity.ndim == 1
        if self._is_flat and self.shape and self.shape.varies and not self.lists:
            raise Invalid(
                f"cells of shape {_NAMES[self.shape.vtk_type]!r} need 'sizes' or 'offsets'"
            )
        matched = {key: partners(self.connectivity, v) for key, v in self.lists.items()}
        self.domains: list[Domain] = []
        end = 0
        for number, block in enumerate(filled(self.connectivity.blocks)):
            lists = {key: blocks[number] for key, blocks in matched.items()}
            rows = self._rows(block, lists, end)
            self.domains.append(Domain(Span(block.rank, rows), block, lists))
            end = max(end, rows.stop)
        self.table = Table([domain.cells for domain in self.domains], end, "cells")
        for key in self.lists.keys() - {"offsets"}:  # This finds cells without connectivity.
            self.table.first_rows(self.lists[key])

    @property
    def is_padded(self) -> bool:
        """Whether `connectivity` may have entries that belong to no cell."""
        return "offsets" in self.lists or (not self._is_flat and bool(self.lists))

    def _rows(self, block: Region, lists: dict[str, Region], end: int) -> range:
        """The rows of a domain's cells. Those of the earlier domains go up to `end`."""
        name, length = self.connectivity.name, block.shape[0]
        if not self._is_flat:
            rows = span_of(block).rows
            if self.shape and not self.lists:
                self._check_sizes(self.shape.vtk_type, block.shape[1] - self.skipped, block.rank)
        elif counted := lists.get("shapes") or lists.get("sizes"):
            rows = span_of(counted).rows
        elif offsets := lists.get("offsets"):  # They may end with the length, as VTK's do.
            rows = range(end, end + offsets.shape[0] - (offsets.max == length + self.base))
        else:
            assert self.shape
            if length % (size := self.shape.size):
                raise Invalid(
                    f"rank {block.rank} put {length} entries of {name!r}, which is no multiple of "
                    f"a {_NAMES[self.shape.vtk_type]}'s {size} vertices"
                )
            rows = range(block.start[0] // size, block.start[0] // size + length // size)
        for key, other in lists.items():
            if not rows or not 0 <= other.shape[0] - len(rows) <= (key == "offsets"):
                raise Invalid(
                    f"rank {block.rank} put {other.shape[0]} entries of {self.lists[key].name!r} "
                    f"for {len(rows)} cells, with {length} rows of {name!r}"
                )
        return rows

    def _check_sizes(self, types: Any, sizes: Any, rank: int) -> None:
        types, sizes = np.atleast_1d(types, sizes)
        least = _SIZE[types]
        is_wrong = np.where(_VARIES[types], sizes < least, sizes != least)
        for shape in SHAPES.values():
            if shape.sizes and (is_such := types == shape.vtk_type).any():
                is_wrong[is_such] = ~np.isin(sizes[is_such], shape.sizes)
        if is_wrong.any():
            name = _NAMES[types[cell := is_wrong.argmax()]]
            shape = SHAPES[name]
            wanted = f"one of {shape.sizes}" if shape.sizes else "at least " * shape.varies
            raise Invalid(
                f"a cell of rank {rank} has {sizes[cell]} vertices in {self.connectivity.name!r}, "
                f"but a {name} has {wanted}{'' if shape.sizes else shape.size}"
            )

    def _types(self, shapes: Any, rank: int) -> Any:
        types = np.zeros(len(shapes), np.uint8)
        for number, vtk_type in self.shape_map.items():
            types[shapes == number] = vtk_type
        if not types.all():
            raise Invalid(
                f"rank {rank} put {shapes[types.argmin()]} into {self.lists['shapes'].name!r}, "
                "which stands for no shape in the topology's shape_map"
            )
        return types

    def _read(self, reads: Reads, block: Region, rows: range) -> Pending:
        first = block.start[0]
        key = [slice(first + rows.start, first + rows.stop)]
        key += [slice(block.start[1] + self.skipped, block.start[1] + n) for n in block.shape[1:]]
        return reads.exact(self.connectivity, tuple(key))

    def fetch(self, reads: Reads, domain: Domain, cells: range) -> Generator[None, None, Cells]:
        """Fetches some of a domain's cells, and yields whenever the reads have to be made."""
        block = domain.connectivity
        if self.lists:
            types, offsets, numbers = yield from self._fetch_listed(reads, domain, cells)
        else:
            assert self.shape
            size = self.shape.size if self._is_flat else block.shape[1] - self.skipped
            rows = range(cells.start * size, cells.stop * size) if self._is_flat else cells
            pending = self._read(reads, block, rows)
            yield
            types = np.full(len(cells), self.shape.vtk_type, np.uint8)
            offsets, numbers = np.arange(0, len(cells) * size + 1, size), pending().ravel()
        connectivity = numbers.astype(np.int64, copy=False)
        if self.base:
            connectivity -= self.base
        return Cells(types, offsets, connectivity)

    def _fetch_listed(
        self, reads: Reads, domain: Domain, cells: range
    ) -> Generator[None, None, Cells]:
        """The lists of the whole domain come first, since they say where the cells lie."""
        block, rank, count = domain.connectivity, domain.cells.rank, len(domain.cells.rows)
        pending = {key: reads.exact(self.lists[key], b.slices) for key, b in domain.lists.items()}
        yield
        lists = {key: values().astype(np.int64, copy=False) for key, values in pending.items()}
        if self.shape:
            types = np.full(count, self.shape.vtk_type, np.uint8)
        else:
            types = self._types(lists["shapes"], rank)
        starts, sizes = self._places(lists, types, block)
        types, starts, sizes = (each[cells.start : cells.stop] for each in (types, starts, sizes))
        width = 1 if self._is_flat else block.shape[1]
        rows = range(starts.min() // width, -(-(starts + sizes).max() // width))
        entries = self._read(reads, block, rows)
        yield
        offsets = np.concatenate([[0], sizes.cumsum()])
        shifts = starts - rows.start * width - offsets[:-1]
        numbers = entries().ravel()
        if shifts.any():
            numbers = numbers[np.repeat(shifts, sizes) + np.arange(offsets[-1])]
        return Cells(types, offsets, numbers[: offsets[-1]])

    def _places(self, lists: dict[str, Any], types: Any, block: Region) -> tuple[Any, Any]:
        """Where each of a domain's cells starts among its block's entries, and how many it has."""
        count, name = len(types), self.connectivity.name
        width = 1 if self._is_flat else block.shape[1]
        length = block.shape[0] * width
        starts = lists["offsets"][:count] - self.base if "offsets" in lists else None
        if "sizes" in lists:
            sizes = lists["sizes"]
        elif starts is not None:
            sizes = np.diff(starts, append=length)
        elif _VARIES[types].any():
            raise Invalid("polygons and Lagrange cells in a mixed mesh need 'sizes'")
        else:
            sizes = _SIZE[types]
        if starts is not None and (starts.min() < 0 or starts.max() >= length):
            raise Invalid(
                f"rank {block.rank}'s {self.lists['offsets'].name!r} go from "
                f"{starts.min() + self.base} to {starts.max() + self.base}, but have to point into "
                f"its own {length} entries of {name!r}, counting from {self.base}"
            )
        self._check_sizes(types, sizes, block.rank)
        if not self._is_flat:
            starts, fits = np.arange(count) * width, sizes.max() <= width
        elif starts is None:
            starts, fits = sizes.cumsum() - sizes, sizes.max() <= length == sizes.sum()
        else:
            fits = (sizes <= length - starts).all() and sizes.sum() <= length
        if not fits:
            raise Invalid(
                f"rank {block.rank}'s cells have {sizes.sum()} vertices in all, and up to "
                f"{sizes.max()} each, which does not fit its {block.shape} entries of {name!r}"
            )
        return starts, sizes
