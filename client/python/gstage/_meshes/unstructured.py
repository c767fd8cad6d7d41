"""Meshes that list the vertices of each cell."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..errors import Invalid
from ..variable import Variable
from .domains import Table, filled, partners, span_of
from .elements import Elements
from .model import Dataset, Fetch, Field, Mesh, Partition, Source, as_points, read_columns
from .reads import Reads


def _compacted(numbers: Any) -> tuple[Any, Any]:
    """The vertices that the cells use, in their order; and the cells' numbers in that list."""
    low = numbers.min()
    if (spread := numbers.max() - low + 1) > 8 * len(numbers):
        return np.unique(numbers, return_inverse=True)
    numbers -= low
    is_used = np.zeros(spread, bool)
    is_used[numbers] = True
    return np.flatnonzero(is_used) + low, (np.cumsum(is_used) - 1)[numbers]


class Unstructured(Mesh):
    """Each put of the connectivity is a partition.

    Args:
        is_global: Whether the cells count vertices through the blocks of all ranks.
    """

    def __init__(
        self, name: str, coordinates: list[Variable], elements: Elements, is_global: bool
    ) -> None:
        super().__init__(name, "unstructured")
        self.geometry = [*coordinates, elements.connectivity, *elements.lists.values()]
        self._elements = elements
        points = coordinates[0]
        blocks = filled(points.blocks)
        # With one list of points, the two ways of numbering are the same.
        self._is_global = is_global or len(blocks) == 1
        if self._is_global:
            self._vertices = Table([], len(points), "vertices")
            self._own = [range(len(points))] * len(elements.domains)
        else:
            self._vertices = Table(list(map(span_of, blocks)), len(points), "vertices")
            advice = "; if its cells count the vertices of all ranks, set 'numbering' to 'global'"
            self._own = [span_of(b).rows for b in partners(elements.connectivity, points, advice)]
        self._coordinates = [self.field_of(variable, "vertex") for variable in coordinates]
        # The blocks' ranges tell every reader of a fault, whichever partitions it fetches.
        for number, domain in enumerate(elements.domains):
            block = domain.connectivity
            if block.max is not None and not elements.is_padded and not elements.skipped:
                self._check_range(number, block.min - elements.base, block.max - elements.base)

    def _check_range(self, number: int, low: int, high: int) -> None:
        count, base = len(self._own[number]), self._elements.base
        if low >= 0 and high < count:
            return
        advice = ""
        if (low, high) == (-1, count - 2) or (low > 0 and high == count and not base):
            advice = f"; if they count from {1 - base}, set 'index_base' to {1 - base}"
        elif low >= 0 and high < self._vertices.length:
            advice = "; if they count the vertices of all ranks, set 'numbering' to 'global'"
        raise Invalid(
            f"rank {self._elements.domains[number].cells.rank}'s cells in "
            f"{self._elements.connectivity.name!r} use vertices {low + base} to {high + base}, but "
            f"{'the mesh' if self._is_global else 'the rank'} has {count}, from {base} on{advice}"
        )

    def field_of(self, variable: Variable, association: str | None) -> Field:
        """Raises `Invalid` unless the variable fits. Without an association, its length decides."""
        tables = {"vertex": self._vertices, "element": self._elements.table}
        faults = []
        for kind in [association] if association else tables:
            try:
                firsts = tables[kind].first_rows(variable)
            except Invalid as error:
                faults.append(str(error))
            else:
                return Field(variable.name, kind, [variable], parts=firsts)
        raise Invalid(f"mesh {self.name!r}: {'; and '.join(faults)}")

    def _partition(self, number: int, cells: range) -> Partition:
        return Partition(number, len(self._own[number]), len(cells), start=(cells.start, 0, 0))

    def _list_partitions(self) -> list[Partition]:
        domains = enumerate(self._elements.domains)
        return [self._partition(number, range(len(d.cells.rows))) for number, d in domains]

    def share(
        self, rank: int = 0, size: int = 1, *, window: Sequence[slice] = (), every: int = 1
    ) -> list[Partition]:
        if len(self.partitions) >= size:
            return super().share(rank, size)
        total = sum(partition.cell_count for partition in self.partitions)
        first, end = total * rank // size, total * (rank + 1) // size
        found = []
        for partition in self.partitions:
            if cells := range(max(first, 0), min(end, partition.cell_count)):
                found.append(self._partition(partition.number, cells))
            first, end = first - partition.cell_count, end - partition.cell_count
        return found

    def _fetch(self, partition: Partition, fields: list[Field], reads: Reads) -> Fetch:
        domain, own = self._elements.domains[partition.number], self._own[partition.number]
        cells = range(partition.start[0], partition.start[0] + partition.cell_count)
        wanted = [*self._coordinates, *fields]

        def read(field: Field, first: int, rows: Any) -> Any:
            first = field.parts.get(first, first)
            is_range = isinstance(rows, range)
            shifted = range(first + rows.start, first + rows.stop) if is_range else first + rows
            return read_columns(reads, [Source(field.variables[0])], shifted)

        first_cell = domain.cells.rows.start
        arrays = {f: read(f, first_cell, cells) for f in wanted if f.association == "element"}
        on_vertices = [field for field in wanted if field.association == "vertex"]
        is_whole = len(cells) == len(domain.cells.rows)
        has_all_points = is_whole and (not self._is_global or len(self._own) == 1)
        if has_all_points:
            arrays |= {f: read(f, own.start, range(len(own))) for f in on_vertices}
        types, offsets, connectivity = yield from self._elements.fetch(reads, domain, cells)
        self._check_range(partition.number, int(connectivity.min()), int(connectivity.max()))
        if not has_all_points:
            used, connectivity = _compacted(connectivity)
            arrays |= {field: read(field, own.start, used) for field in on_vertices}
            yield
        points = as_points(np.hstack([arrays[field]() for field in self._coordinates]))
        if not np.isfinite(points).all() and not np.isfinite(points).all(1)[connectivity].all():
            raise Invalid(
                f"rank {domain.cells.rank}'s cells use a vertex that is missing or not finite in "
                f"{self.geometry[0].name!r}"
            )
        dataset = Dataset(partition, points=points, types=types, offsets=offsets)
        dataset.connectivity = connectivity
        for field in fields:
            dataset.data_of(field)[field.name] = arrays[field]()
        return dataset
